"""A model against a board."""

import re

import pytest

import npusim
from npusim.checks.finding import Kind
from npusim.checks.preflight import preflight
from npusim.hardware.npu import NPUS
from npusim.hardware.system import resolve_system
from npusim.performance import replace


def board(program, npu=None, **settings):
    overrides = {key.replace("_size", ".size"): value for key, value in settings.items()}
    system = resolve_system(program.npu, overrides=overrides, compiled_for=program.memory_mode)
    return preflight(program, system, npu and NPUS[npu])


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"])
def test_a_build_suits_its_own_npu_and_no_other(example_for, npu):
    assert board(example_for(npu)) == []
    (finding,) = board(example_for(npu), "ethos-u65-512")
    assert (finding.kind, finding.fix) == (Kind.DRIVER, "compile it with --accelerator-config ethos-u65-512")


@pytest.mark.parametrize(
    ("flip", "identity", "words"),
    [
        (1 << 4, None, "command stream version is 0"),
        (1 << 27, None, "custom DMA"),
        (1 << 10, None, "count of EXT ports is 2"),
        (0, 0x2010_0000, "architecture 2.1.0"),
        (1 << 12, 0x2009_0000, None),  # the driver compares neither the weight decoders nor the patch number
    ],
)
def test_the_driver_reads_the_header(example_for, flip, identity, words):
    program = example_for("ethos-u85-256")
    (stream,) = program.nodes
    header = replace(stream.header, config=stream.header.config ^ flip, identity=identity)
    found = board(replace(program, nodes=(replace(stream, header=header),)))
    assert [words in finding.message for finding in found] == ([True] if words else [])


def test_memory_is_needed_to_the_byte(example_for):
    program = example_for()
    memory = npusim.check(program).memory
    sram, ext = memory["sram"].needed, memory["ext"].needed
    assert board(program, sram_size=sram, ext_size=ext) == []
    assert [f.kind for f in board(program, sram_size=sram - 1, ext_size=ext - 1)] == [Kind.TOO_BIG] * 2
    assert board(program, sram_size=sram + ext, memory_mode="Sram_Only") == []
    assert board(program, sram_size=sram + ext - 1, memory_mode="Sram_Only") != []


def test_the_u55_cannot_write_through_its_second_port(example_for):
    found = board(example_for(), memory_mode="Dedicated_Sram")
    assert [finding.kind for finding in found] == [Kind.MEMORY_MODE]
    assert found[0].fix == "give --place arena=sram"


def test_fast_scratch_with_no_fast_memory_lands_on_the_arena(example_for):
    (finding,) = board(example_for("ethos-u65-256"), memory_mode="Shared_Sram")
    assert "would land on the arena" in finding.message


@pytest.mark.corpus
def test_no_shipped_or_measured_file_has_a_finding(shared):
    patterns = "corpus/compiled/*/model_vela.tflite", "corpus/compiled/*/*.pte", "cycles/streams/*.tflite"
    paths = [path for pattern in patterns for path in shared.glob(pattern)]
    assert len(paths) > 190
    assert {path: found for path in paths if (found := npusim.check(npusim.load(path)).findings)} == {}


def test_the_driver_moves_region_2_even_where_it_is_the_arena(example_for):
    program = example_for("ethos-u65-256", memory_mode="Shared_Sram")
    arena = program.streams[0].regions[1].size
    assert board(program, memory_mode="Dedicated_Sram", sram_size=arena) == []
    (finding,) = board(program, memory_mode="Dedicated_Sram", sram_size=arena - 1)
    assert "Fast memory area too small" in finding.message


def advice(program, **settings):
    overrides = {key.replace("_size", ".size").replace("place_", "place."): v for key, v in settings.items()}
    return npusim.check(program, program.system(overrides=overrides)).findings[0].fix


def test_a_smaller_schedule_is_advised_only_if_it_would_fit(example_for):
    small = example_for(vela_flags=("--optimise", "Size"))
    least = npusim.check(small).memory["sram"].needed
    assert advice(example_for(), sram_size=least) == "compile with --optimise Size, or raise sram.size"
    for program in (example_for(), small):
        assert advice(program, sram_size=least - 1).startswith("shrink the model's largest feature maps")
    assert advice(example_for(), sram_size=96 * 96 * 3 - 1).startswith(
        "the input alone would take 27,648 bytes"
    )


@pytest.mark.parametrize(
    ("mode", "tight"),
    [("Shared_Sram", "sram"), ("Sram_Only", "sram"), ("Dedicated_Sram", "sram"), ("Dedicated_Sram", "ext")],
)
def test_every_build_that_is_advised_fits(example, example_for, mode, tight):
    program = example_for("ethos-u65-256", memory_mode=mode)
    overrides = {
        f"{tight}.size": npusim.check(program).memory[tight].needed * (4 if tight == "ext" else 2) // 5
    }
    (finding,) = npusim.check(program, program.system(overrides=overrides)).findings
    builds = re.findall(r"compile with ([^,]+)", finding.fix)
    assert builds
    for flags in builds:
        other = npusim.load(
            example, "u65-256", memory_mode=None if "--memory-mode" in flags else mode, vela_flags=flags
        )
        assert not npusim.check(other, other.system(overrides=overrides)).findings


def test_weights_that_crowd_out_the_arena_can_be_moved(example_for):
    size = npusim.check(example_for()).memory["sram"].needed
    assert "give --place constants=ext" in advice(example_for(), sram_size=size, place_constants="sram")


def test_a_tcm_counts_as_sram(example_for, tmp_path):
    (tmp_path / "board.toml").write_text(
        '[mram]\nport = "ext"\n[tcm]\nport = "sram"\nsize = "16KB"\n[sram1]\nport = "sram"'
    )
    result = npusim.check(example_for(), tmp_path / "board.toml")
    assert [name for name, use in result.memory.items() if use.is_sram] == ["tcm", "sram1"]
    assert "bytes of tcm" in result.findings[0].message
    assert "the arena in tcm; choose with --place" in result.system.assumed
    (point,) = npusim.sweep(example_for(), {"clock_mhz": 100}, system=tmp_path / "board.toml", jobs=1).points
    assert (point.figures.sram_bytes, point.figures.ext_bytes) == (
        result.memory["tcm"].needed,
        result.memory["mram"].needed,
    )
