"""What stored integers stand for, and how real ratios become the NPU's multipliers and shifts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npusim.build.arguments import choice, numbers, whole
from npusim.errors import UsageError
from npusim.operations import DType, Rounding, Scaler

Activation = str | tuple[float, float]  # a name, or the real limits

DTYPES = ("int8", "uint8", "int16", "int32")
_ACTIVATIONS = {"relu": (0, math.inf), "relu6": (0, 6)}
_LONGEST_SHIFT = 63


@dataclass(frozen=True, slots=True)
class Quantisation:
    """real = scale * (stored - zero_point)"""

    dtype: DType
    scale: float
    zero_point: int

    @staticmethod
    def checked(dtype: DTypeLike, scale: float, zero_point: int) -> "Quantisation":
        dtype = stored_type(dtype)
        zero_point = whole(zero_point, f"the zero point of {dtype}", np.iinfo(dtype).min, np.iinfo(dtype).max)
        if dtype.itemsize > 1 and zero_point != 0:
            raise UsageError(
                f"only 8-bit tensors have a zero point, so an {dtype} one cannot have {zero_point}"
            )
        return Quantisation(dtype, scales(scale, "the scale", 1).item(), zero_point)

    @property
    def limits(self) -> tuple[int, int]:
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max

    def real(self, stored: NDArray[np.int64]) -> NDArray[np.float64]:
        return (stored - self.zero_point) * np.float64(self.scale)

    def nearest(self, real: ArrayLike) -> NDArray[np.float64]:
        """The stored values for real ones, with ties away from zero. They may not fit the type."""
        steps = np.asarray(real, np.float64) / self.scale
        return np.asarray(np.trunc(steps + np.copysign(0.5, steps)) + self.zero_point)

    def saturated(self, real: ArrayLike) -> NDArray[np.int64]:
        return self.nearest(real).clip(*self.limits).astype(np.int64)

    def clamp(self, activation: Activation | None) -> tuple[int, int]:
        if activation is None:
            return self.limits
        if self.dtype.itemsize == 4:
            raise UsageError(
                "the NPU cannot apply an activation to an int32 result; use minimum() or maximum()"
            )
        if isinstance(activation, str):
            activation = _ACTIVATIONS[choice(activation, "a named activation", *_ACTIVATIONS)]
        bounds = numbers(activation, "the activation")
        if bounds.shape != (2,) or bounds[0] > bounds[1]:
            raise UsageError(f"the activation must be a name or rising limits (low, high), not {activation}")
        low, high = self.saturated(bounds).tolist()
        return low, high

    def __str__(self) -> str:
        return f"{self.dtype} with scale {self.scale:.9g} and zero point {self.zero_point}"


def stored_type(dtype: DTypeLike) -> DType:
    try:
        name = np.dtype(dtype).name
    except TypeError:
        name = str(dtype)
    return np.dtype(choice(name, "the type", *DTYPES))


def require_narrow(quantisation: Quantisation, operator: str) -> None:
    if quantisation.dtype.itemsize == 4:
        raise UsageError(
            f"{operator}() takes 8- or 16-bit values, not int32; narrow them with copy(x, dtype=...)"
        )


def scales(values: ArrayLike, what: str, channels: int) -> NDArray[Any]:
    """One scale, or one for each channel."""
    array = numbers(values, what).astype(np.float64).ravel()
    if array.size not in (1, channels):
        allowed = f" or one for each of {channels} channels" if channels > 1 else ""
        raise UsageError(f"{what} must be one number{allowed}, not {array.size}")
    if not (np.isfinite(array) & (array > 0)).all():
        raise UsageError(f"{what} must be positive and finite, not {values!r}")
    return array


def scaler(ratio: float, *, short: bool = False) -> Scaler:
    """As TensorFlow Lite multiplies: by 31 bits, rounding twice, or by 15 `short` ones, rounding once."""
    fraction, exponent = math.frexp(min(ratio, 2.0**31))
    multiplier, shift = math.floor(fraction * 2**31 + 0.5), 31 - exponent
    if multiplier == 2**31:
        multiplier, shift = 2**30, shift - 1
    if short:
        multiplier, shift = min(multiplier + 2**15 >> 16, 2**15 - 1), shift - 16
    if shift < 0:
        raise UsageError(f"the NPU cannot multiply by {ratio:.3g}; give the result a larger scale")
    excess = max(shift - _LONGEST_SHIFT, 0)
    return Scaler(multiplier >> excess, shift - excess, Rounding.NATURAL if short else Rounding.DOUBLE)


def shifter(ratio: float) -> Scaler:
    """The scaler of an elementwise operation with a 32-bit input or result, which has no multiplier."""
    fraction, exponent = math.frexp(ratio)
    if fraction != 0.5 or not 0 <= 1 - exponent <= _LONGEST_SHIFT:
        raise UsageError(
            f"these scales multiply by {ratio:.9g}, and with int32 the NPU can only divide by a power of 2"
        )
    return Scaler(1, 1 - exponent)


def divider(count: int) -> Scaler:
    """Divides a sum of `count` 16-bit values. It errs upwards by just enough to take ties away from zero."""
    bits = (count - 1).bit_length()
    return Scaler(((2**31 + 1) << bits) // count, 31 + bits)
