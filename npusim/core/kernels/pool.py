"""Pooling, reduction and resizing."""

import numpy as np

from npusim.core.kernels.elements import item, load_staged, scaled, wrapped
from npusim.core.kernels.lanes import (
    first_lanes,
    lanes_of,
    load,
    maximum,
    member,
    peek,
    store,
    total,
    where,
)
from npusim.core.launch import ACCUMULATOR, Bytes, Launch
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function


@kernel
def pool(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    function = member(Function, launch.function)
    taps, tap_count, depth = launch.taps, launch.tap_count, launch.ifm.source.depth
    for i in range(count):
        at = item(tables, launch.ifm.origins, pixel + i) + brick * launch.ifm.brick_step
        result = lanes_of(0, np.int64)
        if function in (Function.SUM_POOL, Function.AVERAGE_POOL, Function.RESIZE_NEAREST):
            for tap in range(tap_count):
                result += load_staged(work, at + item(tables, taps, tap))
        elif function in (Function.MAX_POOL, Function.MIN_POOL):
            flip = -1 if function is Function.MIN_POOL else 0  # ~x reverses the order, and never overflows
            best = lanes_of(-(2**31), np.int32)
            for tap in range(tap_count):
                narrow = load(work, at + item(tables, taps, tap), np.int32)
                best = maximum(best, narrow ^ flip)
            result = lanes_of(best ^ flip, np.int64)
        elif function is Function.RESIZE_BILINEAR:
            for tap in range(4):
                weight = item(tables, launch.weights, 4 * (pixel + i) + tap)
                result += load_staged(work, at + item(tables, taps, tap)) * weight
        elif function is Function.REDUCE_SUM:
            for c in range(0, depth, BRICK):
                result += where(first_lanes(depth - c), load_staged(work, at + 4 * c), 0)
            result = lanes_of(total(result), np.int64)
        elif function in (Function.ARGMAX_X, Function.ARGMAX_Y):
            highest = load_staged(work, at)
            for tap in range(1, tap_count):
                values = load_staged(work, at + item(tables, taps, tap))
                result, highest = where(values > highest, tap << 16, result), maximum(highest, values)
            result |= highest & 0xFFFF
        store(work, i * ACCUMULATOR, result)


@inline
def average(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int) -> None:
    """Multiply each pixel's sums by the reciprocal of its number of taps."""
    for i in range(count):
        at = item(tables, launch.weights, pixel + i)
        multiplier, nudge = peek(tables, at, np.int64), peek(tables, at + 8, np.int64)
        scale = multiplier, nudge, peek(tables, at + 16, np.int64), peek(tables, at + 24, np.int64)
        sums = wrapped(load(work, i * ACCUMULATOR, np.int64), 32)
        store(work, i * ACCUMULATOR, scaled(sums, scale))
