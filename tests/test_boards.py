"""Does a board give the right NPU, build and placement, and say how it was checked?"""

import re
from itertools import product

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Model
from npusim.errors import FormatError, UsageError
from npusim.hardware.board import BOARDS, find_board
from npusim.loading import recompiled
from npusim.study.result import Result

OWN = """
npus = ["U55-128"]
clock_mhz = 100
[sram]
size = "{sram}"
[flash]
port = "ext"
writable = false
size = "{flash}"
bandwidth = 0.25
[psram]
port = "ext"
either_port = true
size = "{psram}"
bandwidth = 0.125
"""


@pytest.fixture
def own(tmp_path):
    def own(sram="1MB", flash="1MB", psram="1MB"):
        (tmp_path / "mine.toml").write_text(OWN.format(sram=sram, flash=flash, psram=psram))
        return tmp_path / "mine.toml"

    return own


def _time(model, **options):
    return npusim.Simulator(npusim.load(model, **options)).time()


def _homes(timing):
    return tuple(timing.system.home(area).name for area in ("constants", "arena"))


@pytest.mark.parametrize("name", BOARDS)
def test_each_board_runs_a_source_model_within_its_memories(name, example, example_for):
    program = npusim.load(example, board=name)
    simulator, inputs = npusim.Simulator(program), npusim.random_inputs(program)
    assert program.npu == BOARDS[name].npu() and not npusim.check(program).findings
    np.testing.assert_array_equal(simulator.run(inputs), npusim.Simulator(example_for()).run(inputs))
    result = Result.of(simulator.time())
    assert result.system == name and "checked against" in result.board_check
    assert all(0 <= use.needed <= use.size for use in result.memory.values())


@pytest.mark.parametrize("name", BOARDS)
def test_each_stated_number_has_its_source(name):
    stated = BOARDS.path(name).read_text().partition("# The rest is written")[0]
    assert re.findall(r'(?m)^(?!version)\w+ = "?\d[^#\n]*$', stated) == []


def test_the_placement_is_the_fastest_of_all_that_fit(example_for, own):
    program, board = example_for(), find_board(own())
    chosen = npusim.Simulator(program, board=board)
    others = (
        board.changed({"place.constants": constants, "place.arena": arena})
        for constants, arena in product(["sram", "flash", "psram"], ["sram", "psram"])
    )
    assert chosen.time().cycles == min(npusim.Simulator(program, board=b).time().cycles for b in others)
    assert any("the fastest placement that fits" in text for text in chosen.system.assumed)


@pytest.mark.parametrize(
    ("sizes", "homes"),
    [
        ({}, ("sram", "sram")),
        ({"sram": "120KB"}, ("flash", "sram")),
        ({"sram": "120KB", "flash": "16KB"}, ("psram", "sram")),
        ({"sram": "70KB"}, ("flash", "sram")),  # which Vela's first schedule overflows
        ({"sram": "16KB"}, ("flash", "psram")),
    ],
)
def test_a_source_model_goes_where_it_fits(example, own, sizes, homes):
    timing = _time(example, board=own(**sizes))
    assert _homes(timing) == homes and not timing.program.overflow(timing.system)


def test_a_u55_writes_external_ram_through_its_sram_port(example, own):
    result = Result.of(_time(example, board=own(), place={"arena": "psram", "constants": "flash"}))
    assert result.counters["AXI0_WR_DATA_BEAT_WRITTEN"] and not result.counters["AXI1_WR_DATA_BEAT_WRITTEN"]
    assert result.memory["psram"].needed and not result.memory["psram"].is_sram
    assert next(iter(result.causes)) == "external bandwidth" and "SRAM bandwidth" not in result.causes


def test_a_board_has_only_the_memories_that_it_names(example_for, tmp_path):
    (tmp_path / "small.toml").write_text('npus = ["u55-128"]\n[sram]\nsize = "150KB"')
    result = npusim.check(example_for(), board=tmp_path / "small.toml")
    assert list(result.memory) == ["sram"] and "the model needs" in result.findings[0].message
    assert any("gives no clock_mhz" in text for text in result.system.assumed)


def test_a_program_keeps_the_places_that_it_was_loaded_with(example):
    program = npusim.load(example, board="himax-we2", place={"constants": "flash"})
    assert _homes(npusim.Simulator(program, board="himax-we2").time()) == ("flash", "sram")


def test_an_unpriced_memory_meets_no_goal_on_energy(example_for):
    prices = {"mram.read_pj": 1, "energy.mac_pj": 0.1}
    options = {"board": "alif-e7-he", "goals": "energy<1J", "jobs": 1}
    for more, met in ({}, False), ({"sram.read_pj": 1}, True):
        assert npusim.sweep(example_for(), overrides=prices | more, **options).met is met


def test_a_model_that_fits_nowhere_is_a_finding(example, own):
    result = npusim.check(npusim.load(example, board=own("8KB", "8KB", "8KB")))
    assert "no placement fits" in " ".join(result.system.assumed)
    assert result.findings and all("the model needs" in finding.message for finding in result.findings)


def test_a_memory_mode_narrows_the_choice(example, own):
    assert _homes(_time(example, board=own(), memory_mode="Shared_Sram")) == ("flash", "sram")


def test_an_arena_outside_sram_gets_a_cache(example):
    timing = _time(example, board="alif-e8-u85", place={"arena": "hyperram"})
    assert timing.program.memory_mode == "Dedicated_Sram" and timing.memories["sram"].write_bytes


def test_a_board_builds_as_its_makers_tools_do(example):
    program = npusim.load(example, board="renesas-ra8p1", place={"constants": "mram"})
    assert program.memory_mode == "Sram_Only"
    assert "OffChipFlash_read_latency=64" in program.compilation.board_config  # not the fitted one
    smaller = recompiled(program, ["--optimise", "Size"])
    assert _homes(npusim.Simulator(smaller).time()) == ("mram", "sram")


def test_a_check_counts_only_for_the_memories_that_it_used(example):
    on_mram, on_ospi = (_time(example, board="alif-e7-he", place={"constants": m}) for m in ("mram", "ospi"))
    assert Result.of(on_mram).board_check.startswith("checked against")
    assert Result.of(on_ospi).board_check.startswith("not checked against silicon with this placement")
    in_hyperram = _time(example, board="nuvoton-m55m1", place={"arena": "hyperram"})
    changed = npusim.Simulator(on_mram.program, on_mram.system.replace({"mram.bandwidth": 1})).time()
    assert all(Result.of(timing).board_check.startswith("not checked") for timing in (in_hyperram, changed))


def test_a_board_refuses_what_it_cannot_have(example, example_for, tmp_path):
    example_for().save(tmp_path / "u55.npz")
    for message, attempt in {
        "compiled for ethos-u55-128, and himax-we2 has ethos-u55-64": lambda: npusim.load(
            tmp_path / "u55.npz", board="himax-we2"
        ),
        "cannot have ethos-u85-256": lambda: npusim.load(example, "u85-256", board="himax-we2"),
        "has no memory 'mram'": lambda: npusim.load(example, board="himax-we2", place={"constants": "mram"}),
        "flash is read-only|cannot write": lambda: _time(
            example, board="himax-we2", place={"arena": "flash"}
        ),
        "either --board or --system": lambda: npusim.Simulator(example_for(), "ideal", board="alif-e7-he"),
        "the areas are": lambda: npusim.load(example, board="himax-we2", place={"weights": "flash"}),
        "a cache on": lambda: npusim.load(example, board="himax-we2", place={"cache": "sram"}),
        "unknown board": lambda: npusim.load(example, board="himax"),
    }.items():
        with pytest.raises(UsageError, match=message):
            attempt()
    (finding,) = npusim.check(example_for(), board="himax-we2").findings
    assert "the board has ethos-u55-64" in finding.message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("clock_mhz = 1", "needs its NPU"),
        ('npus = ["u55-32"]\nclock_mhz = 1', "needs its memories"),
        ('npus = ["u99"]\nclock_mhz = 1', "unknown NPU"),
        ('npus = ["u55-32"]\nclock = 1', "did you mean 'clock_mhz'"),
        ('npus = ["u55-32"]\n[sram]\nsize = 9\n[fitted]\nrom.bandwidth = 1', "of no memory"),
        ('npus = ["u55-32"]\nversion = 2', "upgrade npusim"),
    ],
)
def test_a_bad_board_file_is_named(tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(FormatError, match=f"bad.toml: .*{message}"):
        find_board(tmp_path / "bad.toml")


def test_a_sweep_over_boards_gives_what_each_board_does(example):
    sweep = npusim.sweep(example, {"board": "alif-e7-*,himax-we2"}, goals="latency<1ms", jobs=1)
    expected = {name: _time(example, board=name).latency_ms for name in sweep.axes["board"]}
    assert {point.values["board"]: point.figures.latency_ms for point in sweep.points} == expected
    meeting = [point.values["board"] for point in sweep.points if sweep.meets_goals(point)]
    assert meeting == [name for name, ms in expected.items() if ms < 1] != list(expected)


def test_a_compiled_model_fails_on_boards_with_another_npu(tmp_path):
    model = Model()
    path = model.save(tmp_path / "m.tflite", model.conv(model.input((1, 8, 8, 8)), 8))
    sweep = npusim.sweep(npusim.load(path, "u55-64"), {"board": "himax-we2,alif-e7-hp"}, jobs=1)
    assert [point.problem for point in sweep.points] == [
        None,
        "alif-e7-hp cannot have ethos-u55-64; it has ethos-u55-256",
    ]


@pytest.mark.corpus
def test_each_boards_stated_error_is_what_its_runs_give(shared):
    from benchmarks.boards import CALIBRATIONS

    for calibration in CALIBRATIONS:
        board, check = BOARDS[calibration.board], calibration.check()
        assert check in board.checked and calibration.fit().items() <= board.fitted.items()
        if (
            sum(record["group"] == "network" for record in calibration.records) >= 3
            and check == board.checked[0]
        ):
            assert check.median <= 0.10 and check.worst <= 0.25
