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
from npusim.core.launch import WIDE, Bytes, Call, Input, Launch
from npusim.jit import inline, separate
from npusim.operations import BRICK, Function, Rounding

Buffers = tuple[Bytes, Bytes, Bytes]  # memory, work and tables
Fetch = tuple[int, int, int, int, int, int]  # origins, what adds to them, width, sign, offset and left


@separate
def elementwise(
    launch: Launch, call: Call, arrays: Buffers, pixel: int, count: int, brick: int, dtype: Any
) -> bool:
    """Returns False on a division by zero."""
    function, narrow = member(Function, launch.function), size_of(dtype) < WIDE
    # Passing constants gives the common cases loops of their own.
    if function is Function.MUL and narrow and launch.ifm.width == 0 and launch.ifm2.width == 0:
        return _each(launch, call, arrays, pixel, count, brick, dtype, Function.MUL, True)
    if function is Function.MUL:
        return _each(launch, call, arrays, pixel, count, brick, dtype, Function.MUL, False)
    if function is Function.ADD:
        return _each(launch, call, arrays, pixel, count, brick, dtype, Function.ADD, False)
    return _each(launch, call, arrays, pixel, count, brick, dtype, function, False)


@inline
def _each(
    launch: Launch,
    call: Call,
    arrays: Buffers,
    pixel: int,
    count: int,
    brick: int,
    dtype: Any,
    function: Function,
    unstaged: bool,
) -> bool:
    _, work, tables = arrays
    first = _fetch_of(launch.ifm, call.ifm, tables, brick, unstaged)
    second = _fetch_of(launch.ifm2, call.ifm2, tables, brick, unstaged)
    rounding, mask = member(Rounding, launch.output.rounding), launch.ifm2.mask
    real = first_lanes(launch.output.ofm.depth - brick * BRICK)
    for i in range(count):
        a, b = _read(first, arrays, pixel + i, dtype), _read(second, arrays, pixel + i, dtype)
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
def _fetch_of(operand: Input, moved: int, tables: Bytes, brick: int, unstaged: bool) -> Fetch:
    """Read once: LLVM cannot tell that the loop's stores leave the launch alone."""
    width = 0 if unstaged else operand.width
    channels = (
        brick * operand.brick_step if width else moved + item(tables, operand.source.channels, brick * BRICK)
    )
    return operand.origins, channels, width, operand.sign, operand.offset, operand.left


@inline
def _read(fetch: Fetch, arrays: Buffers, pixel: int, dtype: Any) -> Lanes:
    (origins, channels, width, sign, offset, left), (memory, work, tables) = fetch, arrays
    at = item(tables, origins, pixel) + channels
    if width == 0:
        return lanes_of((lanes_of(load(memory, at, np.uint8), np.int32) ^ sign) + offset << left, dtype)
    if width == 8 and size_of(dtype) == WIDE:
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
