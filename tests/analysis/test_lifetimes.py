"""The memory map, against programs whose tensors are known and against Vela's own allocation."""

import pytest

from examples.tflite_builder import Model
from npusim.analysis.dataflow import Moment
from npusim.analysis.lifetimes import Content, memory_map
from npusim.operations import Function
from npusim.program import Purpose
from tests.checks.programs import nhwc, pool, program


def test_each_tensor_lives_from_its_first_write_to_its_last_read():
    built = program(pool(nhwc(0), nhwc(2048)), pool(nhwc(2048), nhwc(4096)), output=(4096, 1024), given=1024)
    memory = memory_map(built)
    assert [(a.name, a.kind, a.start, a.size, a.first, a.last) for a in memory.activations] == [
        ("x", Content.INPUT, 0, 1024, Moment(-1), Moment(0, 0)),
        ("max_pool at 0x0", Content.ACTIVATION, 2048, 1024, Moment(0, 0), Moment(0, 4)),
        ("y", Content.OUTPUT, 4096, 1024, Moment(0, 4), Moment(1)),
    ]
    assert list(memory.live([built.inputs[0].buffer]).values()) == [1024, 2048, 2048, 1024]


def test_in_place_takes_no_more_room():
    built = program(pool(nhwc(0), nhwc(0)), given=1024)
    assert memory_map(built).peak([built.inputs[0].buffer]) == 1024


def test_concatenation_and_split_are_sub_tensors():
    halves = nhwc(4096, pitch=32), nhwc(4112, pitch=32)
    joined = program(
        pool(nhwc(0), halves[0]), pool(nhwc(1024), halves[1], function=Function.MIN_POOL), output=(4096, 2048)
    )
    whole = memory_map(joined).activations[-1]
    assert (whole.size, [(part.start, part.size) for part in whole.parts]) == (
        2048,
        [(4096, 1024), (4112, 1024)],
    )
    split = program(
        pool(nhwc(0, pitch=32), nhwc(4096)), pool(nhwc(16, pitch=32), nhwc(8192)), output=(8192, 1024)
    )
    assert [(part.start, part.size) for part in memory_map(split).activations[0].parts] == [
        (0, 1024),
        (16, 1024),
    ]


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
@pytest.mark.parametrize("goal", ["Performance", "Size"])
def test_the_peak_is_near_what_vela_reserved(example_for, npu, goal):
    built = example_for(npu, memory_mode="Shared_Sram", vela_flags=("--optimise", goal))
    memory = memory_map(built)
    (arena,) = (buffer for buffer in built.buffers if buffer.purpose is Purpose.ARENA)
    assert 0.9 * arena.size < memory.peak([arena]) <= arena.size
    assert (Content.ROLLING_BUFFER in {a.kind for a in memory.activations}) == (goal == "Size")
    assert {a.buffer.purpose for a in memory.constants} == {Purpose.CONSTANTS}
    assert Content.WEIGHTS in {a.kind for a in memory.constants}
    layers = {layer.name for layer in built.streams[0].layers.values()}
    assert {a.name for a in memory.constants} <= layers


def test_what_a_chain_reads_and_writes_is_live_together(compile_model):
    model = Model()
    x = model.input((1, 16, 16, 16))
    y = model.conv(x, 32, kernel=3)
    built = compile_model(model, model.add(y, model.input((1, 1, 1, 32))), npu="ethos-u85-256")
    assert max(map(len, built.streams[0].decoded.chains.values())) == 2
    memory = memory_map(built)
    (output,) = (a for a in memory.activations if a.kind is Content.OUTPUT)
    assert {16 * 16 * 16, 16 * 16 * 32} <= {a.size for a in memory.alive(output.first, [output.buffer])}
