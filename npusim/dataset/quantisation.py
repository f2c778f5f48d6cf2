"""Between real values and the integers that a tensor stores."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.errors import UsageError
from npusim.program import Tensor

LEAST_HELD = 0.5  # of a range, that the input must be able to hold
LEAST_STEPS = 16  # of the input's scale, that a range must span


def quantised(values: ArrayLike, tensor: Tensor) -> NDArray[Any]:
    """Real values in a tensor's type, rounded and saturated as TFLite's QUANTIZE does it."""
    if tensor.dtype.kind == "f":
        return np.asarray(values, tensor.dtype)
    if not tensor.scale:
        raise UsageError(f"the file gives input {tensor.name!r} no scale; give it {tensor.dtype} values")
    limits, zero_point = np.iinfo(tensor.dtype), tensor.zero_point
    steps = np.asarray(values, np.float32) / np.float32(tensor.scale)
    if np.isnan(steps).any():
        raise UsageError(f"the values for input {tensor.name!r} hold NaN, which {tensor.dtype} cannot")
    exact: NDArray[Any] = np.asarray(steps, np.float32 if limits.bits <= 16 else np.float64)
    exact = exact.clip(limits.min - zero_point, limits.max - zero_point)
    rounded = np.trunc(2 * exact) - np.trunc(exact)  # ties away from zero
    return np.asarray(rounded + zero_point, tensor.dtype)


def dequantised(array: NDArray[Any], tensor: Tensor) -> NDArray[Any]:
    """The real values that a tensor's integers stand for. Without a scale, they stand for themselves."""
    if not tensor.scale or array.dtype.kind == "f":
        return array
    return np.asarray((array.astype(np.float64) - tensor.zero_point) * tensor.scale, np.float32)


def real_range(tensor: Tensor) -> tuple[float, float] | None:
    """The least and the greatest real value of an integer tensor that has a scale."""
    if not tensor.scale or tensor.dtype.kind not in "iu":
        return None
    limits = np.iinfo(tensor.dtype)
    return (limits.min - tensor.zero_point) * tensor.scale, (limits.max - tensor.zero_point) * tensor.scale


def suits(low: float, high: float, tensor: Tensor) -> bool:
    """A range that is far from the one that a model was calibrated for cannot be the one that it takes."""
    if not (held := real_range(tensor)):
        return True
    shared = min(high, held[1]) - max(low, held[0])
    return shared >= max(LEAST_HELD * (high - low), LEAST_STEPS * (tensor.scale or 0))


def range_text(tensor: Tensor) -> str:
    """For messages. Empty if the file does not say."""
    held = real_range(tensor)
    return f"input {tensor.name!r} holds values from {held[0]:.3g} to {held[1]:.3g}" if held else ""
