"""Every rounding mode is a nudge that is added before a shift to the right."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.operations import Rounding, Scaler

Shift = TypeVar("Shift", int, NDArray[np.int64])


def nudges(scaler: Scaler, shift: Shift) -> tuple[Shift, Shift]:
    """The nudge for values from zero up, and for negative ones, when this scaler's mode shifts so far."""
    fraction = ~(-1 << shift)  # the bits that are shifted out
    half, nothing = fraction - (fraction >> 1), 0 * shift
    first_step = (shift > 31 - scaler.dbl_rnd) * (2**30 >> scaler.dbl_rnd)
    match scaler.rounding:
        case Rounding.DOUBLE:
            return half + first_step, half - first_step
        case Rounding.DOUBLE_ASYMMETRIC:
            return half + first_step, half + first_step
        case Rounding.NATURAL:
            return half, half
        case Rounding.SYMMETRIC:
            return half, fraction >> 1
        case Rounding.TOWARD_ZERO:
            return nothing, fraction
        case Rounding.FLOOR:
            return nothing, nothing


def reciprocal(count: int, like: Scaler) -> Scaler:
    """What an average multiplies its sum by. It is a little high, so that ties round away from zero."""
    bits = (count - 1).bit_length()
    return replace(like, multiplier=((2**30 + 1) << bits) // count, shift=30 + bits)


def scaled(value: int, scaler: Scaler) -> int:
    return (value * scaler.multiplier + nudges(scaler, scaler.shift)[value < 0]) >> scaler.shift
