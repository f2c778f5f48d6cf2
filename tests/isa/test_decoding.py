"""Is each quirk of the registers settled on the way to an operation?"""

import numpy as np
import pytest

from npusim import isa
from npusim.geometry import Resample, Shape4D, Slide
from npusim.operations import (
    INTERNAL,
    ChainBuffer,
    Function,
    Lookup,
    Ranges,
    Rounding,
    Scalar,
    Scaler,
    Start,
    Tile,
)
from tests.isa.streams import INT8, INT16, INT32, U55, U65, U85, decoded, stream

families = pytest.mark.parametrize("npu", [U55, U85], ids=str)
GLOBAL = {"global_scale": 1}


@families
def test_the_ifm_size_follows_from_the_ofm_kernel_and_padding(npu):
    strides = {"y_high": 1, "x_low": 1, "x_dilated": 1}
    conv = decoded(
        npu,
        "CONV",
        KERNEL_STRIDE=strides,
        KERNEL_HEIGHT_M1=1,
        KERNEL_WIDTH_M1=4,
        IFM_PAD_LEFT=2,
        IFM_DEPTH_M1=2,
    )
    assert (conv.window.y, conv.window.x) == (Slide(2, 3), Slide(3, 2, dilation=2, pad_before=2))
    assert conv.ifm.source.shape == (1, 11, 13, 3)


@families
def test_upscaling_halves_the_stored_ifm(npu):
    assert decoded(npu, "DEPTHWISE", IFM_UPSCALE="ZEROS", KERNEL_HEIGHT_M1=1).ifm.source.shape == (1, 3, 3, 8)


@families
def test_tiles_are_clipped_to_the_shape(npu):
    pool = decoded(
        npu, "POOL", "MAX", IFM_WIDTH0_M1=1, IFM_HEIGHT0_M1=0, IFM_HEIGHT1_M1=99, IFM_BASE1=10, IFM_BASE2=20
    )
    assert pool.ifm.source.tiles == (
        Tile((0, 1), (0, 2), 0),
        Tile((1, 4), (0, 2), 20),
        Tile((0, 4), (2, 6), 10),
    )


@families
def test_zero_points_are_signed_if_their_tensor_is(npu):
    pool = decoded(
        npu, "POOL", "MAX", IFM_PRECISION={"precision": "B16"}, IFM_ZERO_POINT=0x8000, OFM_ZERO_POINT=0xFFFE
    )
    assert (pool.ifm.zero_point, pool.output.zero_point) == (32768, -2)


@families
def test_stale_registers_do_not_reach_an_operation(npu):
    stale = {"KERNEL_HEIGHT_M1": 2, "IFM_PAD_TOP": 99, "IFM_DEPTH_M1": 0, "WEIGHT_LENGTH": 64}
    assert decoded(npu, "ELEMENTWISE", "ADD", **stale) == decoded(npu, "ELEMENTWISE", "ADD")
    assert decoded(npu, "CONV", OFM_PRECISION=INT8, OFM_SCALE=77) == decoded(npu, "CONV", OFM_PRECISION=INT8)


@families
def test_only_the_needed_registers_count_as_unset(npu):
    missing = {"IFM_BASE0": None, "IFM_BASE2": None, "KERNEL_WIDTH_M1": None, "DMA0_DST": None}
    assert decoded(npu, "ELEMENTWISE", "ABS", **missing).unset == ("IFM_BASE0",)
    assert decoded(npu, "CONV", **missing).unset == ("KERNEL_WIDTH_M1", "IFM_BASE0")
    assert decoded(npu, "DMA_START", **missing).unset == ("DMA0_DST",)


@families
def test_a_32_bit_mul_uses_only_the_shift(npu):
    scale = {"multiplier": 1 << 30, "shift": 31}
    narrow = decoded(npu, "ELEMENTWISE", "MUL", OFM_SCALE=scale)
    wide = decoded(npu, "ELEMENTWISE", "MUL", OFM_SCALE=scale, IFM_PRECISION=INT32, IFM2_PRECISION=INT32)
    assert narrow.output.scaler == Scaler(1 << 30, 31, Rounding.DOUBLE)
    assert wide.output.scaler == Scaler(1, 31, Rounding.DOUBLE)


@families
def test_what_follows_the_stop_is_not_read(npu):
    assert isa.decode(stream(npu, "CONV") + b"\xff" * 7, npu) == (decoded(npu, "CONV"),)


def test_u55_scales_its_operands_after_swapping_them():
    sub = decoded(
        U55,
        "ELEMENTWISE",
        "SUB",
        IFM2_BROADCAST={"swap": 1, "scalar": 1},
        IFM2_SCALAR=0xFFFB,
        IFM_PRECISION=INT8 | {"scale_mode": "OPB_32"},
        OPA_SCALE={"multiplier": 12345, "shift": 9},
    )
    assert (sub.ifm.source, sub.ifm.scaler) == (Scalar(-5, np.dtype("i1")), Scaler(1 << 19))
    assert sub.ifm2.scaler == Scaler(12345, 9, Rounding.DOUBLE, dbl_rnd=20)


def test_u55_average_divides_only_with_padding():
    assert decoded(U55, "POOL", "AVERAGE", KERNEL_WIDTH_M1=2).function is Function.SUM_POOL
    assert (
        decoded(U55, "POOL", "AVERAGE", KERNEL_WIDTH_M1=2, IFM_PAD_RIGHT=1).function is Function.AVERAGE_POOL
    )


def test_a_u55_32_bit_ofm_has_no_zero_point_unless_its_range_is_forced():
    wide = {"OFM_PRECISION": INT32 | GLOBAL, "OFM_ZERO_POINT": 127}
    plain = decoded(U55, "ELEMENTWISE", "SUB", **wide).output
    looked_up = decoded(
        U55, "ELEMENTWISE", "SUB", **wide, ACTIVATION={"function": "TABLE_4", "clip": "INT8"}
    ).output
    assert (plain.zero_point, plain.clamp) == (0, (-(2**31), 2**31 - 1))
    assert (looked_up.zero_point, looked_up.clamp) == (127, (-128, 127))
    assert looked_up.table.entries == Ranges(INTERNAL, 23 * 1024, 1024)


def test_the_built_in_sigmoid_follows_the_function():
    output = decoded(U55, "POOL", "AVERAGE", OFM_PRECISION=INT16 | GLOBAL, ACTIVATION="SIGMOID").output
    base, slope = np.frombuffer(output.table.entries, "<i2").reshape(512, 2).T
    assert output.clamp is None
    assert np.abs(base - (65536 / (1 + np.exp(-np.arange(-256, 256) / 24)) - 32768)).max() < 1.5
    assert np.array_equal(np.diff(base)[1:], slope[1:-1])


def test_the_second_core_has_streams_only_if_it_has_a_channel():
    assert len(decoded(U65, "CONV").weights.streams) == 2
    assert len(decoded(U65, "CONV", OFM_DEPTH_M1=0).weights.streams) == 1


def test_u65_dma_skips_become_strides():
    dma = decoded(
        U65,
        "DMA_START",
        DMA0_DST_REGION={"stride_mode": "3D"},
        DMA0_SIZE0=3,
        DMA0_SIZE1=2,
        DMA0_SKIP0=4,
        DMA0_SKIP1=52,
    )
    assert (dma.source.repeats, dma.destination.repeats) == (((3, 16), (2, 48)), ((3, 20), (2, 100)))


def test_u85_transposes_on_the_store():
    pool = decoded(U85, "POOL", "SUM", OFM_PRECISION=INT8 | GLOBAL | {"transpose": "CHW"})
    assert (pool.shape, pool.output.ofm.shape, pool.output.axes) == ((1, 4, 6, 8), (1, 8, 4, 6), (2, 0, 1))


def test_u85_operands_broadcast_and_chain():
    add = decoded(
        U85,
        "ELEMENTWISE",
        "ADD",
        IFM_BROADCAST="HC",
        IFM2_PRECISION=INT8 | {"storage": "CHAINED"},
        IFM2_REGION=2,
    )
    assert add.ifm.source.shape == (1, 1, 6, 1)
    assert add.ifm2.source == ChainBuffer(2, Shape4D(1, 4, 6, 8), np.dtype("i1"))


def test_u85_can_load_the_accumulators_and_store_nothing():
    accumulator = {"start": "IFM2", "no_output": 1, "microblock": "1X2"}
    load = decoded(U85, "POOL", "NONE", ACC_FORMAT=accumulator, IFM2_PRECISION=INT32)
    assert (load.ifm, load.output, load.start, load.microblock) == (None, None, Start.IFM2, (1, 1, 2, 16))


def test_a_resize_loses_its_16_extra_bits_of_shift():
    axis = {"RESIZE_X_SCALE_N_M1": 3, "RESIZE_X_STEP": {"whole": 1, "fraction": 2}, "RESIZE_X_OFFSET": -1}
    resize = decoded(
        U85, "RESIZE", "BILINEAR", **axis, KERNEL_WIDTH_M1=8, OFM_SCALE={"multiplier": 1, "shift": 20}
    )
    assert (resize.resize.x, resize.output.scaler.shift) == (Resample(unit=4, step=6, offset=-1, size=9), 4)


def test_u85_numbers_its_tables_in_whole_tables():
    table = decoded(U85, "POOL", "SUM", ACTIVATION={"function": "S8_S16", "table": 3}).output.table
    assert (table.lookup, table.entries, table.first_index) == (
        Lookup.DIRECT,
        Ranges(INTERNAL, 1536, 512),
        -128,
    )


def test_a_gather_of_one_range_still_has_a_stride_to_index_by():
    dma = decoded(U85, "DMA_START", DMA0_SRC_REGION={"indexed": 1}, DMA0_SRC_STRIDE0=32, DMA0_IDX_MAX=9)
    assert (dma.source.repeats, dma.indices.limit, dma.indices.scatter) == (((1, 32),), 9, False)
