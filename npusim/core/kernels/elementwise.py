"""Elementwise operations."""

import numpy as np

from npusim.core.jobs import ACCUMULATOR, Job, Scale
from npusim.core.kernels.elements import item, load_staged
from npusim.core.kernels.lanes import (
    Bytes,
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
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function, Rounding


@kernel
def elementwise(job: Job, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> bool:
    """Returns False on a division by zero."""
    function, rounding = member(Function, job.function), member(Rounding, job.output.rounding)
    ifm, ifm2 = job.ifm, job.ifm2
    for i in range(count):
        raw = load_staged(work, item(tables, ifm.origins, pixel + i) + brick * ifm.brick_step)
        a = _scaled(raw, ifm.scale)
        b = load_staged(work, item(tables, ifm2.origins, pixel + i) + brick * ifm2.brick_step)
        b = _scaled(b, ifm2.scale)
        if function is Function.ADD:
            result = a + b
        elif function is Function.SUB:
            result = a - b
        elif function is Function.MUL:
            result = a * b
        elif function is Function.DIV:
            real = first_lanes(job.output.ofm.depth - brick * BRICK)
            if total(lanes_of(real & (b == 0), np.int32)):
                return False
            result = quotient(a, where(real, b, 1))
        elif function is Function.MIN:
            result = minimum(a, b)
        elif function is Function.MAX:
            result = maximum(a, b)
        elif function is Function.SELECT_SIGN:
            result = where(raw < 0, b, a)
        elif function is Function.ABS:
            result = maximum(a, 0 - a)
        elif function is Function.CLZ:
            result = lanes_of(leading_zeros(lanes_of(a, np.int32)), np.int64)
        elif function is Function.SHL:
            result = a << minimum(maximum(b, 0), 32)
        elif function is Function.SHR:
            result = _shift_right(a, minimum(maximum(b, 0), 62), rounding)
        elif function is Function.LSR:
            result = (a & 0xFFFF_FFFF) >> minimum(maximum(b, 0), 32)
        elif function is Function.AND:
            result = a & b
        elif function is Function.AND_NOT:
            result = a & (b ^ -1)
        elif function is Function.OR:
            result = a | b
        elif function is Function.XOR:
            result = a ^ b
        elif function is Function.NOT:
            result = a ^ -1
        elif function is Function.EQUAL:
            result = lanes_of(a == b, np.int64)
        elif function is Function.NOT_EQUAL:
            result = lanes_of(a != b, np.int64)
        elif function is Function.GREATER:
            result = lanes_of(a > b, np.int64)
        else:
            result = lanes_of(a >= b, np.int64)
        store(work, i * ACCUMULATOR, result)
    return True


@inline
def _scaled(values: Lanes, scale: Scale) -> Lanes:
    nudge = where(values < 0, lanes_of(scale.nudge_negative, np.int64), scale.nudge)
    return (values * scale.multiplier + nudge) >> scale.shift


@inline
def _shift_right(values: Lanes, amount: Lanes, rounding: Rounding) -> Lanes:
    """As rounding.nudges has it, for an amount that differs from lane to lane."""
    fraction = (1 << amount) - 1
    if rounding is Rounding.FLOOR:
        return values >> amount
    if rounding is Rounding.TOWARD_ZERO:
        return where(values < 0, values + fraction, values) >> amount
    half = (fraction + 1) >> 1
    if rounding is Rounding.SYMMETRIC:
        half = where(values < 0, fraction >> 1, half)
    return (values + half) >> amount
