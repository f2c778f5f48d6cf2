"""The MAC array: convolutions and matrix products."""

from typing import Any

import numpy as np

from npusim.core.host_cpu import strip_shape
from npusim.core.kernels.elements import accumulators, item, load_staged
from npusim.core.kernels.instructions import dot_bytes, dot_words
from npusim.core.kernels.lanes import (
    Lanes,
    interleaved,
    lanes_of,
    load,
    minimum,
    peek,
    registers,
    size_of,
    store,
)
from npusim.core.launch import NARROW, TAP, WIDE, Bytes, Launch
from npusim.jit import inline, separate
from npusim.operations import BRICK, Function

PIXELS, BRICKS = strip_shape()
SUMS = PIXELS * BRICKS
WEIGHTS = TAP * BRICK  # bytes for one tap of one brick


@separate
def convolve(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> int:
    """Fills the accumulators of one brick or more, and returns how many."""
    depthwise, small = launch.function == Function.DEPTHWISE.value, launch.ifm.width == 1
    bricks = 1 if depthwise or launch.output.ofm.depth <= (brick + BRICKS - 1) * BRICK else BRICKS
    first = 0
    while first < launch.tap_count:
        taps = first, minimum(first + launch.taps_per_sum, launch.tap_count)
        # Passing constants gives each case a loop of its own.
        if depthwise and small:
            _tile(launch, work, tables, pixel, count, brick, taps, 1, True, True)
        elif depthwise:
            _tile(launch, work, tables, pixel, count, brick, taps, 1, True, False)
        elif bricks == BRICKS and small:
            _tile(launch, work, tables, pixel, count, brick, taps, BRICKS, False, True)
        elif bricks == BRICKS:
            _tile(launch, work, tables, pixel, count, brick, taps, BRICKS, False, False)
        elif small:
            _tile(launch, work, tables, pixel, count, brick, taps, 1, False, True)
        else:
            _tile(launch, work, tables, pixel, count, brick, taps, 1, False, False)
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
    bricks: int,
    depthwise: bool,
    small: bool,
) -> None:
    """A strip may run past the end, into accumulators that nothing reads."""
    done = 0
    while count - done > PIXELS // 2:
        _strip(launch, work, tables, pixel, done, brick, taps, (PIXELS, bricks), depthwise, small)
        done += PIXELS
    if done < count:
        _strip(launch, work, tables, pixel, done, brick, taps, (PIXELS // 2, bricks), depthwise, small)


@inline
def _strip(
    launch: Launch,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    done: int,
    brick: int,
    taps: tuple[int, int],
    shape: tuple[int, int],
    depthwise: bool,
    small: bool,
) -> None:
    """The sums of a few pixels and bricks, which stay in registers throughout."""
    (pixels, bricks), tap_count = shape, launch.tap_count
    origins, channels = launch.ifm.origins + 4 * (pixel + done), brick * launch.ifm.brick_step
    first_weights = launch.weights + brick * tap_count * WEIGHTS
    sums = registers(SUMS, np.int32)
    for tap in range(taps[0], taps[1]):
        at = channels + item(tables, launch.taps, tap)
        for i in range(pixels):
            inputs = _inputs(work, at + item(tables, origins, i), depthwise, small)
            for j in range(bricks):
                weights = load(tables, first_weights + (j * tap_count + tap) * WEIGHTS, np.int32)
                sums[j * PIXELS + i] = _dot(sums[j * PIXELS + i], inputs, weights, small)
    for j in range(bricks):
        for i in range(pixels):
            store(work, accumulators(brick + j, np.int32) + (done + i) * NARROW, sums[j * PIXELS + i])


@inline
def _inputs(work: Bytes, at: int, depthwise: bool, small: bool) -> Lanes:
    """A depthwise lane gets its own channel of neighbouring pixels. Otherwise all get the same channels."""
    if not depthwise:
        return lanes_of(peek(work, at, np.int32), np.int32)
    pixels = load(work, at, np.int32)
    return interleaved(pixels, np.int8) if small else interleaved(pixels, np.int16)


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
    for done in range(0, count, PIXELS):
        sums = registers(PIXELS, dtype)
        for c in range(launch.tap_count):
            channel, row = item(tables, launch.taps, c), c * NARROW + brick * launch.ifm2.brick_step
            for i in range(PIXELS):
                a = peek(work, item(tables, launch.ifm.origins, pixel + done + i) + channel, np.int32)
                b = load_staged(work, item(tables, launch.ifm2.origins, pixel + done + i) + row, dtype)
                sums[i] += b * a
        for i in range(PIXELS):
            store(work, accumulators(brick, dtype) + (done + i) * size_of(dtype), sums[i])
