"""Elementwise operations."""

import numpy as np

from npusim.core.kernels.elements import Scale, item, load_staged, scaled
from npusim.core.kernels.lanes import (
    Lanes,
    first_lanes,
    lanes_of,
    leading_zeros,
    maximum,
    member,
    minimum,
    quotient,
    store,
    total,
    where,
)
from npusim.core.launch import ACCUMULATOR, Bytes, Input, Launch
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function, Rounding


@kernel
def elementwise(launch: Launch, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> bool:
    """Returns False on a division by zero."""
    function, rounding = member(Function, launch.function), member(Rounding, launch.output.rounding)
    origins, channels = launch.ifm.origins, brick * launch.ifm.brick_step
    origins2, channels2 = launch.ifm2.origins, brick * launch.ifm2.brick_step
    scale, scale2, scales = _scale(launch.ifm), _scale(launch.ifm2), launch.ifm.scaled | launch.ifm2.scaled
    real, mask = first_lanes(launch.output.ofm.depth - brick * BRICK), launch.ifm2.mask
    for i in range(count):
        a = load_staged(work, item(tables, origins, pixel + i) + channels)
        b = load_staged(work, item(tables, origins2, pixel + i) + channels2)
        negative = a < 0
        if scales:
            a, b = scaled(a, scale), scaled(b, scale2)
        if function is Function.ADD:
            result = a + b
        elif function is Function.MUL:
            result = a * b
        elif function is Function.SELECT_SIGN:
            result = where(negative, b, a)
        elif function is Function.DIV:
            if total(lanes_of(real & (b == 0), np.int32)):
                return False
            result = quotient(a, where(real, b, 1))
        else:
            result = _apply(function, a, b & mask, rounding)
        store(work, i * ACCUMULATOR, result)
    return True


@inline
def _apply(function: Function, a: Lanes, b: Lanes, rounding: Rounding) -> Lanes:
    if function is Function.SUB:
        return a - b
    if function is Function.MIN:
        return minimum(a, b)
    if function is Function.MAX:
        return maximum(a, b)
    if function is Function.ABS:
        return maximum(a, 0 - a)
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
def _scale(operand: Input) -> Scale:
    """Read once: LLVM cannot tell that the loop's stores leave the launch alone."""
    return operand.multiplier, operand.nudge, operand.nudge_negative, operand.shift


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
