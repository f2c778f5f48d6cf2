"""Scales and their rounding, as the kernels take them: for 64-bit values, or if there is room, for 32."""

from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.core.launch import NARROW_SCALE, Ints
from npusim.geometry import ceil_div
from npusim.operations import BRICK, Rounding, Scaler
from npusim.performance import replace

Shift = TypeVar("Shift", int, NDArray[np.int64])


def nudges(scaler: Scaler, shift: Shift) -> tuple[Shift, Shift]:
    """The nudge for values from zero up, and for negative ones, when this scaler's mode shifts so far.

    Every rounding mode is a nudge that is added before a shift to the right.
    """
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


def is_identity(scaler: Scaler, low: int, high: int) -> bool:
    """Whether it changes no value in this range. Its error grows steadily away from zero."""
    multiplier, *rounding, shift = wide(scaler)
    return all((v * multiplier + rounding[v < 0]) >> shift == v for v in (low, high, -1, 0))


def wide(scaler: Scaler) -> tuple[int, int, int, int]:
    """A value becomes (value * multiplier + the nudge for its sign) >> shift."""
    return scaler.multiplier, *nudges(scaler, scaler.shift), scaler.shift


def wide_rows(like: Scaler, records: Ints, corrections: Ints) -> Ints:
    """For each brick: lanes of bias, multiplier, both nudges, shift and correction."""
    biases, multipliers, shifts = records
    return _by_brick(biases, multipliers, *nudges(like, shifts), shifts, corrections).transpose(1, 0, 2)


class Narrow(NamedTuple):
    bricks: NDArray[np.void]  # of NARROW_SCALE
    shifts: bool
    multiplies: bool


def narrow(like: Scaler, biases: Ints, multipliers: Ints, shifts: Ints, reach: float) -> Narrow | None:
    """Each channel's scale for 32-bit values of up to this magnitude, or None if there is no room for it.

    The result is ((value + bias) * multiplier + nudge) >> shift. Take all of that 2^gain times, so that the
    shift reaches 32 and the two nudges differ by 2^32 or not at all. Then only the upper half of the sum
    counts, less one for a value below `zero`. The multiplier takes as much of the gain as it has room for,
    and the value the rest. The value is made unsigned by adding 2^31, which the addend takes out again.
    """
    products = (reach + 1.0 + abs(biases)) * multipliers
    if shifts.max() > 61 and like.rounding is not Rounding.FLOOR:
        # Converters give a dead channel a shift whose nudge leaves no room, and which rounds all to zero.
        dead = (shifts > 61) & (products < np.ldexp(0.49, shifts))
        multipliers, products, shifts = multipliers * ~dead, products * ~dead, np.where(dead, 32, shifts)
    terms, limits = _by_shift(like.rounding, like.dbl_rnd)
    nudge, gain, right, by_sign = terms.take(shifts, axis=1, mode="clip")
    left = np.maximum(gain + np.frexp(multipliers)[1] - 32, 0)
    most_left, has_room = int(left.max()), (products + nudge < limits.take(shifts, mode="clip")).all()
    if not (has_room and reach < 2**31 >> most_left and biases.min() > -(2**31)):
        return None
    factor = multipliers << gain - left
    zero = np.where(by_sign, np.maximum(-biases, -(2**31)), -(2**31))
    addend = ((biases * multipliers + nudge) << gain) - (factor << 31)
    rows = _by_brick(left, factor, zero, right, addend)
    bricks = np.empty(rows.shape[1], NARROW_SCALE)
    for name, row in zip(NARROW_SCALE.names or (), rows, strict=True):
        bricks[name] = row
    return Narrow(bricks, most_left > 0, True)


@cache
def _by_shift(rounding: Rounding, dbl_rnd: int) -> tuple[Ints, NDArray[np.float64]]:
    """What `narrow` makes of each shift up to 64, which stands for all that are too long.

    There are rows of the nudge, the gain, the shift that remains, and whether the nudge depends on the sign;
    then the limit on a product with its nudge, which none meets if the shift cannot be narrowed.
    """
    shifts = np.arange(65)
    nudge, nudge_negative = nudges(Scaler(rounding=rounding, dbl_rnd=dbl_rnd), shifts)
    gap = nudge - nudge_negative
    gain = np.where(gap, 33 - np.frexp(gap)[1], np.maximum(32 - shifts, 0))
    right = shifts + gain - 32
    room = np.where(right, 2.0**63 - 2.0**32, 2.0**62)  # so that a zero point can still be added
    fits = (gap >= 0) & (gap << gain == (gap != 0) * 2**32) & (right < 32) & (shifts < 64)
    return np.array([nudge, gain, right, gap != 0]), np.where(fits, np.ldexp(room, -gain), -np.inf)


@lru_cache(maxsize=1024)
def narrow_for_all(scaler: Scaler, reach: float) -> Narrow | None:
    """One brick's worth of a scale that all channels share."""
    if reach >= 2**31:
        return None
    if is_identity(scaler, -int(reach), int(reach)):
        scaler = Scaler()
    left = scaler.multiplier.bit_length() - 1 - scaler.shift
    if left >= 0 and scaler.multiplier.bit_count() == 1 and reach * 2**left < 2**30:
        bricks = np.zeros(1, NARROW_SCALE)
        bricks["left"] = left
        return Narrow(bricks, left > 0, False)
    biases, multipliers, shifts = records_for_all(scaler, BRICK)
    return narrow(scaler, biases, multipliers, shifts, reach)


def records_for_all(scaler: Scaler, depth: int) -> Ints:
    """Rows of bias, multiplier and shift."""
    return np.repeat([[0], [scaler.multiplier], [scaler.shift]], depth, axis=1)


def _by_brick(*rows: Ints) -> Ints:
    padded = np.zeros((len(rows), ceil_div(len(rows[0]), BRICK) * BRICK), np.int64)
    padded[:, : len(rows[0])] = rows
    return padded.reshape(len(rows), -1, BRICK)
