"""A stream's templates as the engine's records. Nothing here depends on the memories or on the fit."""

from functools import cache
from itertools import starmap
from struct import Struct

import numpy as np
from numpy.typing import NDArray

from npusim.geometry import Resample, Slide, ceil_div
from npusim.hardware.npu import SUB_KERNEL, Npu, U55OutputCycles, U85OutputCycles
from npusim.jit import record
from npusim.operations import (
    BRICK,
    ChainBuffer,
    CommandStream,
    Dma,
    FeatureMap,
    Function,
    Kernel,
    Place,
    Ranges,
    Traversal,
)
from npusim.timing.engine.tables import (
    BRICKS,
    MATRIX,
    NHWC,
    ONE,
    RANGES,
    RESAMPLED,
    SAME_BOX,
    AxisRecord,
    MapRecord,
    Streams,
    WeightBlock,
    Work,
)
from npusim.weights.order import weight_block

DOT = 8  # 8-bit products that each element of a microblock sums in a cycle; Vela

Words = tuple[int, ...]  # a record's fields in order, which are packed ten times as fast as nested tuples

_NO_MAP, _NO_STREAMS, _NO_WORK = ((0,) * (record(kind).itemsize // 8) for kind in (MapRecord, Streams, Work))
_pack_work = Struct(f"{len(_NO_WORK)}q").pack


def work_table(stream: CommandStream) -> NDArray[np.void]:
    """A `Work` for each template."""
    npu = stream.npu
    rows = [
        _kernel(each, npu) if isinstance(each, Kernel) else _dma(each) if isinstance(each, Dma) else _NO_WORK
        for each in stream.templates
    ]
    return np.frombuffer(b"".join(starmap(_pack_work, rows)), record(Work))


def uses_mac_array(kernel: Kernel) -> bool:
    return kernel.ifm is not None and not kernel.function.is_elementwise and kernel.resize is None


def peak_macs(kernel: Kernel, npu: Npu) -> float:
    """The MACs per active cycle that this kind of operation reaches when nothing is padded."""
    if not kernel.macs:
        return 0
    assert kernel.ifm
    peak = npu.macs / kernel.ifm.source.dtype.itemsize
    if kernel.function is Function.DEPTHWISE:
        return peak / DOT
    return peak * 2 if kernel.weights and kernel.weights.sparse else peak


def _dma(dma: Dma) -> Words:
    indices = _ranges(dma.indices.ranges.merged()) if dma.indices else _NO_MAP
    maps = *_ranges(dma.source), *indices, *_ranges(dma.destination)
    return maps + _NO_WORK[len(maps) :]


def _ranges(ranges: Ranges) -> Words:
    (width, across), (height, down), *_ = *ranges.repeats, (1, 0), (1, 0)
    shape, strides, tiles = (height, width, ranges.length), (down, across, BRICK), (ranges.address, 0, 0, 0)
    return 1, ranges.region, RANGES, *shape, *strides, width, height, 0, *tiles, 0, SAME_BOX


def _kernel(kernel: Kernel, npu: Npu) -> Words:
    function, output, weights, shram = kernel.function, kernel.output, kernel.weights, kernel.shram
    (_, height, width, depth), (_, rows, columns, channels) = kernel.shape, kernel.block
    ifm, ifm2, ofm = kernel.places
    motion, reduces = kernel.resize or kernel.window, function.reduces_depth
    item = ifm.dtype.itemsize if ifm else 1
    y, x = _axis(motion.y), _axis(motion.x)
    _, micro_height, micro_width, micro_depth = kernel.microblock
    if weights and not npu.is_u85 and height == y.taps == 1 and micro_height == 2 and width % 2 == 0:
        micro_height, micro_width = 1, 4  # one-dimensional convolutions unfold the 2x2 microblock
    group = micro_depth * npu.cores
    ifm_depth = ifm.shape.c if ifm and reduces else 0

    held = _weight_block(kernel, npu, item)
    if weights:
        groups = depth // channels * ceil_div(channels, group) + ceil_div(depth % channels, group)
        in_pass = groups * _tap_groups(y, x, held.taps) * ceil_div(ifm_depth or 1, held.depth)
        held = WeightBlock(*held[:-2], held.taps * held.depth * group, in_pass)
    # Cores that sum over the IFM's depth all take the same IFM. Otherwise each takes its own channels.
    intake = npu.timing.input_bytes * (1 if reduces else npu.cores)
    if function is Function.SELECT_SIGN:
        ifm2 = None  # it is the IFM
    return (
        *_map(ifm, intake, RESAMPLED if kernel.resize else SAME_BOX),
        *_map(ifm2, intake, MATRIX if function is Function.MATMUL else SAME_BOX),
        *_map(ofm, intake, SAME_BOX),
        *(_streams(weights.streams) if weights else _NO_STREAMS),
        *(_streams(output.records.streams) if output and output.records else _NO_STREAMS),
        uses_mac_array(kernel),
        *(height, width, depth),
        *(rows, columns, channels),
        *(micro_height, micro_width, group),
        ceil_div(height, rows) * ceil_div(width, columns),  # patches
        kernel.blockdep,
        *y,
        *x,
        *(ifm_depth, kernel.ifm_block_depth, item),
        4 if kernel.accumulator_bits <= 32 else 8,
        *held,
        *((weights.fast, len(weights.streams)) if weights else (0, 0)),
        max(BRICK * npu.cores, micro_depth),  # a piece
        round(ONE * _output_cycles(kernel, npu)),
        *(output.axes if output else (0, 1, 2)),
        output.reverse if output and output.reverse is not None else -1,
        *((shram.ifm_end, shram.accumulator_start or 0) if shram else (0, 0)),
    )


def _map(place: Place | None, intake: int, role: int) -> Words:
    if not isinstance(place, FeatureMap):
        return _NO_MAP
    (_, height, width, depth), item, first = place.shape, place.dtype.itemsize, place.tiles[0]
    heights, tiles = [first.rows[1], 0], [first.base, 0, 0, 0]
    for tile in place.tiles[1:]:
        side, is_lower = tile.columns[0] > 0, tile.rows[0] > 0
        tiles[side + 2 * is_lower] = tile.base
        if not is_lower:
            heights[1] = tile.rows[1]
    layout = BRICKS if place.is_bricked else NHWC
    if layout == NHWC and depth * item < BRICK:  # its pixels are spread over bricks, one a cycle
        intake = min(intake, depth * item)
    strides = place.stride_y, place.stride_x, place.stride_c
    tiling = first.columns[1], *heights, *tiles
    return item, place.region, layout, height, width, depth, *strides, *tiling, ONE // intake, role


def _streams(streams: tuple[Ranges, ...]) -> Words:
    regions, addresses, lengths, _ = zip(*streams, strict=True)
    filler = (0,) * (4 - len(streams))
    return sum(lengths), regions[0], *addresses, *filler, *lengths, *filler


def _axis(motion: Slide | Resample) -> AxisRecord:
    if isinstance(motion, Resample):
        return AxisRecord(motion.step, motion.offset, motion.unit)
    dilation = motion.dilation
    return AxisRecord(
        motion.stride, -motion.pad_before, motion.factor, motion.taps, dilation, SUB_KERNEL // dilation
    )


@cache
def _tap_groups(y: AxisRecord, x: AxisRecord, taps: int) -> int:
    """How many weight blocks of so many taps cover a kernel. No two sub-kernels share one."""
    rows, columns = (
        ((axis.taps // axis.sub_taps, axis.sub_taps), (1, axis.taps % axis.sub_taps)) for axis in (y, x)
    )
    return sum(m * n * ceil_div(height * width, taps) for m, height in rows for n, width in columns)


def _weight_block(kernel: Kernel, npu: Npu, item: int) -> WeightBlock:
    """A U55 or U65 spends a multiple of four cycles on one. A U85 skips taps and bricks that it lacks."""
    weights, multiple = kernel.weights, 1 if npu.is_u85 else 4
    if not weights and not kernel.function.reduces_depth:  # a pool takes a whole sub-kernel at once
        return WeightBlock(SUB_KERNEL**2, tap_cycles=item)
    lanes = DOT * 2 if weights and weights.sparse else DOT
    if not weights or weights.traversal is Traversal.DEPTH_FIRST:
        return WeightBlock(1, kernel.ifm_block_depth, max(lanes // item, 1), 1, max(multiple, 2))
    depth, taps = weight_block(kernel, npu)
    if weights.traversal is Traversal.DEPTHWISE:
        return WeightBlock(taps, 1, 1, item, 1 if npu.is_u85 else multiple * item)
    return WeightBlock(taps, depth, lanes, item, multiple)


def _output_cycles(kernel: Kernel, npu: Npu) -> float:
    """For an element."""
    if kernel.output is None:
        return 0
    if npu.timing.u85_output_cycles:
        return _u85_output_cycles(kernel, npu.timing.u85_output_cycles)
    assert npu.timing.u55_output_cycles
    return _u55_output_cycles(kernel, npu.timing.u55_output_cycles)


def _u55_output_cycles(kernel: Kernel, rates: U55OutputCycles) -> float:
    assert kernel.ifm and kernel.output
    function = kernel.function
    if not function.is_elementwise:
        wide = rates.wide_scale if kernel.accumulator_bits > 32 else rates.other
        rate = rates.max_pool if function is Function.MAX_POOL else wide
    elif kernel.ifm.source.dtype.itemsize == 4:
        rate = rates.binary32 if kernel.ifm2 else rates.unary32
    elif function is Function.MUL:
        rate = rates.widening_mul if kernel.output.ofm.dtype.itemsize == 4 else rates.wide_scale
    elif function in (Function.ADD, Function.SUB):
        shifts = (operand.scaler.shift for operand in (kernel.ifm, kernel.ifm2) if operand and operand.scaler)
        rate = rates.scaled_add if any(shifts) else rates.add
    else:
        rate = rates.other
    return max(rate, rates.table) if kernel.output.table else rate


def _u85_output_cycles(kernel: Kernel, rates: U85OutputCycles) -> float:
    assert kernel.output
    output, is_elementwise = kernel.output, kernel.function.is_elementwise
    source, result = kernel.ifm.source.dtype.itemsize if kernel.ifm else 1, output.ofm.dtype.itemsize
    if kernel.function is Function.DIV:
        return rates.divide
    if kernel.resize:
        return rates.to8 * min(source, 2)
    if isinstance(output.ofm, ChainBuffer) and 4 in (source, result):
        rate = rates.from32
    elif is_elementwise and kernel.ifm2 and source == 4 and result <= 4:
        rate = rates.binary32 if result == 4 else rates.from32
    elif is_elementwise and not kernel.ifm2 and source == result == 1:
        rate = rates.to8 / 2  # with one operand, it takes twice the elements
    else:
        rate = {1: rates.to8, 2: rates.to16, 4: rates.to32}.get(result, rates.to64)
    across_rows = output.axes in ((1, 0, 2), (1, 2, 0), (2, 1, 0)) or output.reverse == 1
    return max(rate, 2 * rates.to8) if across_rows else rate
