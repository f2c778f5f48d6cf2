"""Rounded multiplication by a scale: in 32-bit lanes where lowering has found room, and otherwise in 64."""

import numpy as np

from npusim.core.kernels.lanes import Lanes, high_half, lanes_of, load, peek, where
from npusim.core.launch import NARROW, Bytes
from npusim.jit import inline

NarrowScale = tuple[Lanes, Lanes, Lanes, Lanes, Lanes]
WideScale = tuple[int, int, int, int]


@inline
def narrow_scale(tables: Bytes, at: int) -> NarrowScale:
    """The fields of NARROW_SCALE."""
    left, multiplier = load(tables, at, np.int32), load(tables, at + NARROW, np.int32)
    zero, right = load(tables, at + 2 * NARROW, np.int32), load(tables, at + 3 * NARROW, np.int32)
    return left, multiplier, zero, right, load(tables, at + 4 * NARROW, np.int64)


@inline
def narrow_scaled(values: Lanes, scale: NarrowScale, shifts: bool, multiplies: bool, signed: bool) -> Lanes:
    """`core.lower.scaling.narrow` derives this. Unless `signed`, a result below zero may be one too high."""
    left, multiplier, zero, right, addend = scale
    shifted = values << left if shifts else values
    if not multiplies:
        return shifted
    product = high_half(shifted ^ -(2**31), multiplier, addend)
    return (where(values < zero, product - 1, product) if signed else product) >> right


@inline
def wide_scale(tables: Bytes, at: int) -> WideScale:
    multiplier, nudge = peek(tables, at, np.int64), peek(tables, at + 8, np.int64)
    return multiplier, nudge, peek(tables, at + 16, np.int64), peek(tables, at + 24, np.int64)


@inline
def wide_scaled(values: Lanes, scale: WideScale) -> Lanes:
    multiplier, nudge, nudge_negative, shift = scale
    return (values * multiplier + where(values < 0, lanes_of(nudge_negative, np.int64), nudge)) >> shift
