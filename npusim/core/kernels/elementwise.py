"""Elementwise operations."""

from typing import Any

import numpy as np

from npusim.core.kernels.elements import accumulators, item, load_staged
from npusim.core.kernels.lanes import (
    Lanes,
    first_lanes,
    lanes_of,
    leading_zeros,
    load,
    maximum,
    member,
    minimum,
    quotient,
    size_of,
    store,
    total,
    where,
)
from npusim.core.launch import WIDE, Bytes, Launch
from npusim.jit import inline, separate
from npusim.operations import BRICK, Function, Rounding


@separate
def elementwise(
    launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int, dtype: Any
) -> bool:
    """Returns False on a division by zero."""
    function = member(Function, launch.function)
    # Passing constants gives the common cases loops of their own.
    if function is Function.ADD:
        return _each(launch, work, tables, pixel, count, brick, dtype, Function.ADD)
    if function is Function.MUL:
        return _each(launch, work, tables, pixel, count, brick, dtype, Function.MUL)
    return _each(launch, work, tables, pixel, count, brick, dtype, function)


@inline
def _each(
    launch: Launch,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    dtype: Any,
    function: Function,
) -> bool:
    rounding = member(Rounding, launch.output.rounding)
    origins, channels, width = launch.ifm.origins, brick * launch.ifm.brick_step, launch.ifm.width
    origins2, channels2, width2 = launch.ifm2.origins, brick * launch.ifm2.brick_step, launch.ifm2.width
    real, mask = first_lanes(launch.output.ofm.depth - brick * BRICK), launch.ifm2.mask
    for i in range(count):
        a = _operand(work, item(tables, origins, pixel + i) + channels, width, dtype)
        b = _operand(work, item(tables, origins2, pixel + i) + channels2, width2, dtype)
        if function is Function.ADD:
            result = a + b
        elif function is Function.MUL:
            result = a * b
        elif function is Function.SUB:
            result = a - b
        elif function is Function.MIN:
            result = minimum(a, b)
        elif function is Function.MAX:
            result = maximum(a, b)
        elif function is Function.ABS:
            result = maximum(a, 0 - a)
        elif function is Function.SELECT_SIGN:
            result = where((a | b) < 0, b, a)  # scaling keeps the IFM's sign, or gives zero
        elif function is Function.DIV:
            if total(lanes_of(real & (b == 0), np.int32)):
                return False
            result = quotient(a, where(real, b, 1))
        else:
            wide_a, wide_b = lanes_of(a, np.int64), lanes_of(b, np.int64)
            result = lanes_of(_apply(function, wide_a, wide_b & mask, rounding), dtype)
        store(work, accumulators(brick, dtype) + i * size_of(dtype), result)
    return True


@inline
def _operand(work: Bytes, at: int, width: int, dtype: Any) -> Lanes:
    if size_of(dtype) == WIDE and width == 8:
        return load(work, at, dtype)
    return load_staged(work, at, dtype)


@inline
def _apply(function: Function, a: Lanes, b: Lanes, rounding: Rounding) -> Lanes:
    if function is Function.CLZ:
        return lanes_of(leading_zeros(lanes_of(a, np.int32)), np.int64)
    if function is Function.SHL:
        return a << minimum(maximum(b, 0), 32)
    if function is Function.SHR:
        return _shift_right(a, minimum(maximum(b, 0), 62), rounding)
    if function is Function.LSR:
        return (a & 0xFFFF_FFFF) >> minimum(maximum(b, 0), 32)
    if function is Function.AND:
        return a & b
    if function is Function.AND_NOT:
        return a & (b ^ -1)
    if function is Function.OR:
        return a | b
    if function is Function.XOR:
        return a ^ b
    if function is Function.NOT:
        return a ^ -1
    if function is Function.EQUAL:
        return lanes_of(a == b, np.int64)
    if function is Function.NOT_EQUAL:
        return lanes_of(a != b, np.int64)
    if function is Function.GREATER:
        return lanes_of(a > b, np.int64)
    return lanes_of(a >= b, np.int64)


@inline
def _shift_right(values: Lanes, amount: Lanes, rounding: Rounding) -> Lanes:
    """As `nudges` has it, for an amount that differs from lane to lane."""
    fraction = (1 << amount) - 1
    if rounding is Rounding.FLOOR:
        return values >> amount
    if rounding is Rounding.TOWARD_ZERO:
        return where(values < 0, values + fraction, values) >> amount
    half = (fraction + 1) >> 1
    if rounding is Rounding.SYMMETRIC:
        half = where(values < 0, fraction >> 1, half)
    return (values + half) >> amount
