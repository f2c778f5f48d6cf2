"""Pooling, reduction and resizing."""

from typing import Any

import numpy as np

from npusim.core.kernels.elements import accumulators, item, load_staged, wrapped
from npusim.core.kernels.lanes import (
    first_lanes,
    greatest,
    lanes_of,
    load,
    maximum,
    member,
    size_of,
    store,
    total,
    where,
)
from npusim.core.kernels.scaling import wide_scale, wide_scaled
from npusim.core.launch import REDUCE_MAX, WIDE, Bytes, Launch
from npusim.jit import inline, separate
from npusim.operations import BRICK, Function


@separate
def pool(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int, dtype: Any) -> None:
    function = member(Function, launch.function)
    taps, tap_count = launch.taps, launch.tap_count
    for i in range(count):
        at = item(tables, launch.ifm.origins, pixel + i) + brick * launch.ifm.brick_step
        result = lanes_of(0, dtype)
        if function in (Function.SUM_POOL, Function.AVERAGE_POOL, Function.RESIZE_NEAREST):
            for tap in range(tap_count):
                result += load_staged(work, at + item(tables, taps, tap), dtype)
        elif function in (Function.MAX_POOL, Function.MIN_POOL):
            flip = -1 if function is Function.MIN_POOL else 0  # ~x reverses the order, and never overflows
            best = lanes_of(-(2**31), np.int32)
            for tap in range(tap_count):
                best = maximum(best, load(work, at + item(tables, taps, tap), np.int32) ^ flip)
            result = lanes_of(best ^ flip, dtype)
        elif function is Function.RESIZE_BILINEAR:
            for tap in range(4):
                weight = item(tables, launch.weights, 4 * (pixel + i) + tap)
                result += load_staged(work, at + item(tables, taps, tap), dtype) * weight
        elif function in (Function.ARGMAX_X, Function.ARGMAX_Y):
            highest = load_staged(work, at, dtype)
            for tap in range(1, tap_count):
                values = load_staged(work, at + item(tables, taps, tap), dtype)
                result, highest = where(values > highest, tap << 16, result), maximum(highest, values)
            result |= highest & 0xFFFF
        store(work, accumulators(brick, dtype) + i * size_of(dtype), result)


@separate
def reduce(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, dtype: Any) -> None:
    """The sum or the maximum of each pixel's channels."""
    last, plane = (launch.ifm.source.depth - 1) // BRICK, launch.ifm.plane
    real, adds = first_lanes(launch.ifm.source.depth - last * BRICK), launch.function != REDUCE_MAX
    for i in range(count):
        at = item(tables, launch.ifm.origins, pixel + i)
        result = where(real, load_staged(work, at + last * plane, dtype), 0 if adds else -(2**31))
        for brick in range(last):
            values = load_staged(work, at + brick * plane, dtype)
            result = result + values if adds else maximum(result, values)
        result = lanes_of(total(result) if adds else greatest(result), dtype)
        store(work, accumulators(0, dtype) + i * size_of(dtype), result)


@inline
def average(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    """Multiply each pixel's sums by the reciprocal of its number of taps."""
    for i in range(count):
        at = accumulators(brick, np.int64) + i * WIDE
        scale = wide_scale(tables, item(tables, launch.weights, pixel + i))
        store(work, at, wide_scaled(wrapped(load(work, at, np.int64), 32), scale))
