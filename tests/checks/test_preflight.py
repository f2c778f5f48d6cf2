"""A model against a board."""

from dataclasses import replace

import pytest

import npusim
from npusim.checks.finding import Kind
from npusim.checks.preflight import preflight
from npusim.hardware.npu import NPUS
from npusim.hardware.system import resolve_system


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
    assert [finding.kind for finding in found] == [Kind.MEMORY_MODE, Kind.READ_ONLY]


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


def advice(program, size):
    (finding,) = npusim.check(
        program, resolve_system(program.npu, None, "Shared_Sram", {"sram.size": size})
    ).findings
    return finding.fix


def test_a_smaller_schedule_is_advised_only_if_it_would_fit(example_for):
    small = example_for(vela_flags=("--optimise", "Size"))
    least = npusim.check(small).memory["sram"].needed
    assert advice(example_for(), least).startswith(f"compile with --optimise Size, which needs {least:,}")
    assert advice(example_for(), least - 1).startswith("even Vela's smallest schedule needs")
    assert advice(small, least - 1).startswith("shrink the model")
    assert advice(example_for(), 96 * 96 * 3 - 1).startswith("the input alone would take 27,648 bytes")


def test_another_mode_is_advised_only_where_the_npu_has_it(example_for):
    assert "Dedicated_Sram" not in advice(example_for(), 1000)
    assert "compile for Dedicated_Sram" in advice(
        example_for("ethos-u65-256", memory_mode="Shared_Sram"), 1000
    )
