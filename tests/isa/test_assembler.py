"""Do operations survive being written as commands, and do blocks fit exactly when Vela thinks so?"""

import pytest

import npusim
from npusim import isa
from npusim.errors import UsageError
from npusim.geometry import Shape4D
from npusim.hardware.npu import NPUS
from npusim.isa.buffers import shram_layout
from npusim.operations import Function, Kernel, Ranges, Shram
from npusim.performance import replace
from tests.isa.streams import INT8, INT16, INT32, U55, U65, U85, decoded

BUILDS = [("ethos-u55-32", ()), ("ethos-u55-128", ("--optimise", "Size")), ("ethos-u65-512", ())]


def assert_round_trip(operations, npu):
    again = isa.decode(isa.assemble(operations, npu), npu)
    assert [replace(each, offset=0) for each in again] == [replace(each, offset=0) for each in operations]


def kernels(stream):
    return [operation for operation in stream.operations if isinstance(operation, Kernel)]


@pytest.mark.parametrize(("npu", "flags"), BUILDS)
def test_velas_operations_survive_a_round_trip(example_for, npu, flags):
    (stream,) = example_for(npu, vela_flags=flags).streams
    assert_round_trip(stream.operations, stream.npu)
    assert len(isa.assemble(stream.operations, stream.npu)) < 1.1 * len(stream.commands)


@pytest.mark.corpus
def test_the_operations_of_older_velas_survive_a_round_trip(shared):
    programs = [npusim.load(path) for path in sorted(shared.glob("corpus/compiled/*/*vela.tflite"))]
    streams = [stream for program in programs for stream in program.streams]
    assert len(streams) > 25
    for stream in streams:
        assert not any(isa.block_fault(kernel, stream.npu) or kernel.unset for kernel in kernels(stream))
        if stream.npu.family is not U85.family:
            assert_round_trip(stream.operations, stream.npu)


@pytest.mark.parametrize(
    ("action", "changes"),
    [
        (["ELEMENTWISE", "LRELU"], {"OFM_SCALE": {"multiplier": 99, "shift": 9}}),
        (["ELEMENTWISE", "SUB"], {"IFM2_BROADCAST": {"swap": 1, "w": 1}, "OPA_SCALE": 3, "OPB_SCALE": 5}),
        (["ELEMENTWISE", "ADD"], {"IFM_PRECISION": INT16 | {"scale_mode": "OPB_32", "rounding": "TRUNCATE"}}),
        (["ELEMENTWISE", "SHL"], {"OFM_PRECISION": INT32}),
        (["ELEMENTWISE", "MAX"], {"OFM_PRECISION": INT32, "ACTIVATION": {"clip": "INT16"}}),
        (["POOL", "AVERAGE"], {"OFM_PRECISION": INT16, "ACTIVATION": "TANH"}),
        (["POOL", "MAX"], {"IFM_WIDTH0_M1": 2, "IFM_HEIGHT0_M1": 1, "IFM_BASE3": 64, "OFM_STRIDE_X": -8}),
        (
            ["DEPTHWISE"],
            {"OFM_PRECISION": INT8, "OFM_DEPTH_M1": 0, "KERNEL_STRIDE": {"y_high": 1, "x_dilated": 1}},
        ),
        (["DMA_START"], {"DMA0_SRC_REGION": {"stride_mode": "2D"}, "DMA0_SIZE0": 3, "DMA0_SKIP0": 16}),
    ],
)
def test_rare_modes_survive_a_round_trip(action, changes):
    assert_round_trip([decoded(U65, *action, **changes)], U65)


def test_what_a_u55_cannot_do_is_refused():
    add, dma = decoded(U55, "ELEMENTWISE", "ADD"), decoded(U55, "DMA_START")
    rows = Ranges(1, 0, 16, ((2, 32),))
    for operation, message in (
        (replace(add, function=Function.XOR), "mode is 'XOR'"),
        (replace(add, output=replace(add.output, reverse=0)), "cannot transpose or reverse"),
        (replace(add, ifm=replace(add.ifm, zero_point=40_000)), "IFM_ZERO_POINT is 40000"),
        (replace(dma, source=rows._replace(repeats=((2, 16),)), destination=rows), "one contiguous range"),
    ):
        with pytest.raises(UsageError, match=message):
            isa.assemble([operation], U55)
    with pytest.raises(UsageError, match="not for the ethos-u85-256"):
        isa.assemble([], U85)


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u55-128", "ethos-u65-512"])
def test_the_shram_layout_is_velas(example_for, npu):
    (stream,) = example_for(npu).streams
    assert [shram_layout(kernel, stream.npu) for kernel in kernels(stream)] == [
        k.shram for k in kernels(stream)
    ]


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u65-512", "ethos-u85-256"])
def test_velas_blocks_fit(example_for, npu):
    (stream,) = example_for(npu).streams
    assert {isa.block_fault(kernel, NPUS[npu]) for kernel in kernels(stream)} == {None}


@pytest.mark.parametrize(
    ("npu", "changes", "message"),
    [
        (
            U55,
            {"block": Shape4D(1, 4, 3, 8)},
            "the 4x3x8 block must be a multiple of 1x2x8 and at most 32x64x128",
        ),
        (
            U55,
            {"block": Shape4D(1, 16, 16, 16)},
            "needs 4 KiB of shared buffer for the IFM and 32 for the acc",
        ),
        (
            U55,
            {"shram": Shram(5, accumulator_start=14)},
            "needs 4,096 bytes of buffer for the IFM, and its registers give 3,072",
        ),
        (
            U55,
            {"shram": Shram(6, accumulator_start=15)},
            "for the accumulators, and its registers give 7,168",
        ),
        (
            U85,
            {"block": Shape4D(1, 16, 32, 16)},
            "32,768 bytes of buffer for the accumulators, and the ethos-u85-256 has 16,384",
        ),
    ],
)
def test_a_block_that_does_not_fit_is_explained(npu, changes, message):
    conv = decoded(npu, "CONV")
    assert isa.block_fault(conv, npu) is None
    assert message in isa.block_fault(replace(conv, **changes), npu)


def test_a_lone_value_in_memory_needs_no_buffer():
    block = {"OFM_BLK_HEIGHT_M1": 15, "OFM_BLK_WIDTH_M1": 15, "OFM_BLK_DEPTH_M1": 23}
    registers = block | {"IFM_IB_END": 22, "IFM2_IB_START": 14}
    lone = decoded(U55, "ELEMENTWISE", "ADD", **registers, IFM2_BROADCAST={"h": 1, "w": 1, "c": 1})
    assert isa.block_fault(lone, U55) is None
    assert "12 for the IFM2" in isa.block_fault(decoded(U55, "ELEMENTWISE", "ADD", **registers), U55)
