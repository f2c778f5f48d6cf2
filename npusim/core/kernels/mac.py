"""Convolution and depthwise convolution."""

import numpy as np

from npusim.core.host_cpu import strip_pixels
from npusim.core.jobs import ACCUMULATOR, TAP, Bytes, Job
from npusim.core.kernels.dot import dot_bytes, dot_words
from npusim.core.kernels.elements import item
from npusim.core.kernels.lanes import Lanes, lanes_of, load, minimum, peek, registers, store
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function

STRIP = strip_pixels()
WEIGHTS = TAP * BRICK  # bytes for one tap of one brick


@kernel
def convolve(job: Job, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    depthwise, small = job.function == Function.DEPTHWISE.value, job.ifm.width == 1
    # Passing constants gives each case a loop of its own.
    if depthwise and small:
        _tile(job, work, tables, pixel, count, brick, True, True)
    elif depthwise:
        _tile(job, work, tables, pixel, count, brick, True, False)
    elif small:
        _tile(job, work, tables, pixel, count, brick, False, True)
    else:
        _tile(job, work, tables, pixel, count, brick, False, False)


@inline
def _tile(
    job: Job, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int, depthwise: bool, small: bool
) -> None:
    taps, tap_count, origins = job.taps, job.tap_count, job.ifm.origins + 4 * pixel
    weights, channels = job.weights + brick * tap_count * WEIGHTS, brick * job.ifm.brick_step
    first = 0
    while first < tap_count:
        end = minimum(first + job.taps_per_sum, tap_count)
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
