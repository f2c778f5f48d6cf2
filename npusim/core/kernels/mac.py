"""The MAC array: convolutions and matrix products."""

import numpy as np

from npusim.core.host_cpu import strip_pixels
from npusim.core.kernels.dot import dot_bytes, dot_words
from npusim.core.kernels.elements import item, load_staged
from npusim.core.kernels.lanes import Lanes, lanes_of, load, minimum, peek, registers, store
from npusim.core.launch import ACCUMULATOR, TAP, Bytes, Launch
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function

STRIP = strip_pixels()
WEIGHTS = TAP * BRICK  # bytes for one tap of one brick


@kernel
def convolve(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    depthwise, small = launch.function == Function.DEPTHWISE.value, launch.ifm.width == 1
    # Passing constants gives each case a loop of its own.
    if depthwise and small:
        _tile(launch, work, tables, pixel, count, brick, True, True)
    elif depthwise:
        _tile(launch, work, tables, pixel, count, brick, True, False)
    elif small:
        _tile(launch, work, tables, pixel, count, brick, False, True)
    else:
        _tile(launch, work, tables, pixel, count, brick, False, False)


@inline
def _tile(
    launch: Launch,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    depthwise: bool,
    small: bool,
) -> None:
    taps, tap_count, origins = launch.taps, launch.tap_count, launch.ifm.origins + 4 * pixel
    weights, channels = launch.weights + brick * tap_count * WEIGHTS, brick * launch.ifm.brick_step
    first = 0
    while first < tap_count:
        end = minimum(first + launch.taps_per_sum, tap_count)
        done = 0
        # A strip may run past the end, into accumulators that nothing reads.
        while count - done >= STRIP // 2:
            sums = registers(STRIP, np.int32)
            for tap in range(first, end):
                at = channels + item(tables, taps, tap)
                lanes = load(tables, weights + tap * WEIGHTS, np.int32)
                for i in range(STRIP):
                    origin = item(tables, origins, done + i)
                    sums[i] = _mac(sums[i], work, origin + at, lanes, depthwise, small)
            for i in range(STRIP):
                _accumulate(work, done + i, sums[i], first == 0)
            done += STRIP
        while done < count:
            total = zero = lanes_of(0, np.int32)
            origin = item(tables, origins, done) + channels
            for tap in range(first, end):  # adding apart from the dot product hides its latency
                lanes = load(tables, weights + tap * WEIGHTS, np.int32)
                total += _mac(zero, work, origin + item(tables, taps, tap), lanes, depthwise, small)
            _accumulate(work, done, total, first == 0)
            done += 1
        first = end


@inline
def _mac(sums: Lanes, work: Bytes, at: int, weights: Lanes, depthwise: bool, small: bool) -> Lanes:
    """A depthwise lane reads its own channel. In a convolution, all lanes read the same four bytes."""
    if not depthwise:
        inputs = lanes_of(peek(work, at, np.int32), np.int32)
    elif small:
        inputs = lanes_of(load(work, at, np.uint8), np.int32)
    else:
        inputs = lanes_of(load(work, at, np.uint16), np.int32)
    return dot_bytes(sums, inputs, weights) if small else dot_words(sums, inputs, weights)


@inline
def _accumulate(work: Bytes, pixel: int, sums: Lanes, fresh: bool) -> None:
    wide = lanes_of(sums, np.int64)
    store(work, pixel * ACCUMULATOR, wide if fresh else wide + load(work, pixel * ACCUMULATOR, np.int64))


@kernel
def multiply(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    """Both sides of a matrix product may have 16 bits, so it cannot use the 32-bit dot product."""
    pitch = 4 * launch.ifm2.source.depth
    for done in range(0, count, STRIP):
        sums = registers(STRIP, np.int64)
        for c in range(launch.ifm.source.depth):
            row = c * pitch + brick * launch.ifm2.brick_step
            for i in range(STRIP):
                a = peek(work, item(tables, launch.ifm.origins, pixel + done + i) + 4 * c, np.int32)
                sums[i] += load_staged(work, item(tables, launch.ifm2.origins, pixel + done + i) + row) * a
        for i in range(STRIP):
            store(work, (done + i) * ACCUMULATOR, sums[i])
