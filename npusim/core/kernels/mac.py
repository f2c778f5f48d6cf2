"""The MAC array: convolutions and matrix products."""

from typing import Any

import numpy as np

from npusim.core.host_cpu import dot_instruction, strip_shape
from npusim.core.kernels.elements import accumulators, item, load_staged
from npusim.core.kernels.instructions import dot_bytes, dot_words, unpack_order
from npusim.core.kernels.lanes import (
    Lanes,
    first_lanes,
    interleaved,
    lanes_of,
    load,
    minimum,
    peek,
    registers,
    size_of,
    store,
    where,
)
from npusim.core.launch import NARROW, TAP, WIDE, Bytes, Launch
from npusim.jit import inline, separate
from npusim.operations import BRICK, Function

PIXELS, BRICKS, UNSHARED_PIXELS, WIDE_PIXELS = strip_shape()
SUMS, CHANNELS = PIXELS * BRICKS, BRICK * BRICKS
FEW_PIXELS = UNSHARED_PIXELS // 2  # in the strips that finish a tile
WEIGHTS = TAP * BRICK  # bytes for one tap of one brick
DOTS_BYTES = dot_instruction(8) is not None

Reads = tuple[int, int, int, int, int]  # origins, what adds to them, taps, weights and tap count


@separate
def convolve(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> int:
    """Fills the accumulators of one brick or more, and returns how many."""
    depthwise, small = launch.function == Function.DEPTHWISE.value, DOTS_BYTES and launch.ifm.width == 1
    channels = launch.output.ofm.depth - brick * BRICK
    bricks = 1 if depthwise or channels <= (BRICKS - 1) * BRICK else BRICKS
    first = 0
    while first < launch.tap_count:
        taps = first, minimum(first + launch.taps_per_sum, launch.tap_count)
        # Passing constants gives each case a loop of its own.
        if depthwise and small:
            _tile(launch, work, tables, pixel, count, brick, taps, BRICK, True, True)
        elif depthwise:
            _tile(launch, work, tables, pixel, count, brick, taps, BRICK, True, False)
        elif channels > CHANNELS // 2 and small:
            _tile(launch, work, tables, pixel, count, brick, taps, CHANNELS, False, True)
        elif channels > CHANNELS // 2:
            _tile(launch, work, tables, pixel, count, brick, taps, CHANNELS, False, False)
        elif small:
            _tile(launch, work, tables, pixel, count, brick, taps, CHANNELS // 2, False, True)
        else:
            _tile(launch, work, tables, pixel, count, brick, taps, CHANNELS // 2, False, False)
        if not launch.narrow:
            for j in range(bricks):
                _widen(work, count, brick + j, first == 0)
        first = taps[1]
    return bricks


@inline
def _tile(
    launch: Launch,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    taps: tuple[int, int],
    channels: int,
    depthwise: bool,
    small: bool,
) -> None:
    """A strip may run past the end, into accumulators that nothing reads."""
    # Read once: LLVM cannot tell that the strips' stores leave the launch alone.
    ifm, tap_count = launch.ifm, launch.tap_count
    weights = launch.weights + brick * tap_count * WEIGHTS
    reads = ifm.origins + 4 * pixel, brick * ifm.brick_step, launch.taps, weights, tap_count
    done, pixels = 0, UNSHARED_PIXELS if depthwise else PIXELS
    while count - done > pixels - FEW_PIXELS:
        _strip(reads, work, tables, done, brick, taps, (pixels, channels), depthwise, small)
        done += pixels
    while done < count:
        _strip(reads, work, tables, done, brick, taps, (FEW_PIXELS, channels), depthwise, small)
        done += FEW_PIXELS


@inline
def _strip(
    reads: Reads,
    work: Bytes,
    tables: Bytes,
    done: int,
    brick: int,
    taps: tuple[int, int],
    shape: tuple[int, int],
    depthwise: bool,
    small: bool,
) -> None:
    """The sums of a few pixels and channels, which stay in registers throughout."""
    (origins, plane, offsets, first_weights, tap_count), (pixels, channels) = reads, shape
    bricks, reordered = (channels + BRICK - 1) // BRICK, depthwise and not small
    sums = registers(SUMS, np.int32)
    for tap in range(taps[0], taps[1]):
        at = plane + item(tables, offsets, tap)
        for i in range(pixels):
            inputs = _inputs(work, at + item(tables, origins, done + i), depthwise, small)
            for j in range(bricks):
                weights = load(tables, first_weights + (j * tap_count + tap) * WEIGHTS, np.int32)
                weights = unpack_order(weights) if reordered else weights
                sums[j * PIXELS + i] = _dot(sums[j * PIXELS + i], inputs, weights, small)
    for j in range(bricks):
        for i in range(pixels):
            result = unpack_order(sums[j * PIXELS + i]) if reordered else sums[j * PIXELS + i]
            result = where(first_lanes(channels), result, 0)  # so LLVM drops the registers of idle lanes
            store(work, accumulators(brick + j, np.int32) + (done + i) * NARROW, result)


@inline
def _inputs(work: Bytes, at: int, depthwise: bool, small: bool) -> Lanes:
    """A depthwise lane gets its own channel of neighbouring pixels. Otherwise all get the same channels."""
    if not depthwise:
        return lanes_of(peek(work, at, np.int32), np.int32)
    pixels = load(work, at, np.int32)
    return interleaved(pixels, np.int8) if small else unpack_order(interleaved(pixels, np.int16))


@inline
def _dot(sums: Lanes, inputs: Lanes, weights: Lanes, small: bool) -> Lanes:
    return dot_bytes(sums, inputs, weights) if small else dot_words(sums, inputs, weights)


@inline
def _widen(work: Bytes, count: int, brick: int, fresh: bool) -> None:
    """Add 32-bit sums, of as many taps as cannot overflow them, to the 64-bit accumulators."""
    for i in range(count):
        at = accumulators(brick, np.int64) + i * WIDE
        sums = load_staged(work, accumulators(brick, np.int32) + i * NARROW, np.int64)
        store(work, at, sums if fresh else sums + load(work, at, np.int64))


@separate
def multiply(
    launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int, dtype: Any
) -> None:
    """Both sides of a matrix product may have 16 bits, so it cannot use the 32-bit dot product."""
    pixels = UNSHARED_PIXELS if size_of(dtype) == NARROW else WIDE_PIXELS
    for done in range(0, count, pixels):
        sums = registers(PIXELS, dtype)
        for c in range(launch.tap_count):
            channel, row = item(tables, launch.taps, c), c * NARROW + brick * launch.ifm2.brick_step
            for i in range(pixels):
                a = peek(work, item(tables, launch.ifm.origins, pixel + done + i) + channel, np.int32)
                b = load_staged(work, item(tables, launch.ifm2.origins, pixel + done + i) + row, dtype)
                sums[i] += b * a
        for i in range(pixels):
            store(work, accumulators(brick, dtype) + (done + i) * size_of(dtype), sums[i])
