"""Every rounding mode is a nudge that is added before a shift to the right."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.operations import Rounding, Scaler

Shift = TypeVar("Shift", int, NDArray[np.int64])


def nudges(scaler: Scaler, shift: Shift) -> tuple[Shift, Shift]:
    """The nudge for values from zero up, and for negative ones, when this scaler's mode shifts so far."""
    half = (shift > 0) * (1 << (shift - (shift > 0)))
    first_step = (shift > 31 - scaler.dbl_rnd) * (2**30 >> scaler.dbl_rnd)
    match scaler.rounding:
        case Rounding.DOUBLE:
            return half + first_step, half - first_step
        case Rounding.DOUBLE_ASYMMETRIC:
            return half + first_step, half + first_step
        case Rounding.NATURAL:
            return half, half
        case Rounding.SYMMETRIC:
            return half, half - (shift > 0)
        case Rounding.TOWARD_ZERO:
            return 0 * half, half - (shift > 0) + half
        case Rounding.FLOOR:
            return 0 * half, 0 * half


def scaled(value: int, scaler: Scaler) -> int:
    return value * scaler.multiplier + nudges(scaler, scaler.shift)[value < 0] >> scaler.shift
