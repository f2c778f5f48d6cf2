"""Files that people really have give their known answers."""

import pytest

import npusim
from npusim.hardware.system import resolve_system
from npusim.study.conditions import assumptions
from tests.support.paths import SHARED

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("shared")]

CASES, CORPUS = SHARED / "cases", SHARED / "corpus"


def check(path, npu=None, vela="", **settings):
    program = npusim.load(path, npu, vela_flags=vela)
    overrides = {key.replace("_size", ".size"): value for key, value in settings.items()}
    return npusim.check(
        program, resolve_system(program.npu, None, None, overrides, compiled_for=program.memory_mode)
    )


def test_the_arena_holds_the_fast_scratch_too():
    parts = check(CORPUS / "compiled/mlek_ad_u65-256_v3.12/model_vela.tflite").memory["ext"].parts
    assert 305_824 < parts["arena"] + parts["interpreter"] < 305_824 + 1024


def test_the_whole_file_must_fit():
    (finding,) = check(CORPUS / "source/kws_svdf_scrambled.tflite", "u55-128", ext_size=12288).findings
    assert "model file" in finding.message


def test_delegates_reuse_one_scratch():
    assert check(CASES / "memory/six_delegates.pte").memory["sram"].needed == 82_688


@pytest.mark.parametrize(
    ("file", "options", "words"),
    [
        ("memory/dedicated.pte", {"memory_mode": "Shared_Sram"}, "null address"),
        (
            "memory/big_input.tflite",
            {"npu": "u55-64", "vela": "--optimise Size", "sram_size": 1135736},
            "input alone",
        ),
        ("containers/u65_256_vela3.2.tflite", {}, "upgrade Vela"),
        ("containers/u65_512_vela3.2.tflite", {}, "upgrade Vela"),
        ("containers/output_type.pte", {}, "export it again"),
    ],
)
def test_finding(file, options, words):
    (finding,) = check(CASES / file, **options).findings
    assert words in str(finding)


def test_a_guessed_mode_comes_with_the_other():
    timing = npusim.Simulator(npusim.load(CASES / "memory/sram_only_vela.tflite")).time()
    assert "Sram_Only gives" in assumptions(timing)[-1]


@pytest.mark.parametrize(
    ("file", "npu", "runs"),
    [
        ("three_files/sub_0000_command_stream.c", None, True),
        ("two_arrays.cpp", None, True),
        ("string_literals.c", None, True),
        ("header.bin", None, True),
        ("all_cpu_vela.tflite", None, True),
        ("no_cop_header.bin", "ethos-u65-256", False),
        ("cop2_unknown_entry.bin", None, False),
    ],
)
def test_container_opens(file, npu, runs):
    program = npusim.load(CASES / "containers" / file, npu)
    simulator = npusim.Simulator(program)
    assert not npusim.check(program).findings
    assert bool(simulator.time().cycles) == bool(program.streams)
    if runs:
        assert len(simulator.run(npusim.random_inputs(program))) == len(program.outputs)


def timed(path, npu=None, system=None, vela=""):
    return npusim.Simulator(npusim.load(path, npu, vela_flags=vela), system).time()


def test_a_pte_is_timed_on_the_system_in_its_flags():
    assert timed(CASES / "memory/u85.pte").system.clock_mhz == 1000


def test_a_memory_mode_of_any_name_is_known_by_its_areas():
    flags = f"--config {CASES}/vela_ini/own_mode.ini --system-config Ethos_U55_Board --memory-mode My_Board"
    system = timed(CORPUS / "source/mlperf_ad.tflite", "u55-128", vela=flags).system
    assert (system.name, system.memory_mode) == ("Ethos_U55_Board", "Sram_Only")


def test_velas_ports_are_only_labels():
    system = timed(CASES / "vela_ini/swapped_vela.tflite", system=CASES / "vela_ini/swapped.ini").system
    assert (system.sram.bandwidth, system.ext.bandwidth) == (8, 1)


def test_a_u55_with_a_cache_runs():
    program = npusim.load(CASES / "vela_ini/dtcm_cache_vela.tflite")
    assert npusim.Simulator(program).run(npusim.random_inputs(program))
    assert npusim.Simulator(program).time().ports.ext.write_beats == 0
