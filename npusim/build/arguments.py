"""Checks on what the builder's methods are given."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.errors import UsageError

HeightWidth = int | Sequence[int]  # (height, width), or one number for both
Margins = Sequence[Sequence[int]]  # (top, bottom), (left, right)


def whole(value: Any, what: str, least: int | None = 1, most: int | None = None) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise UsageError(f"{what} must be a whole number, not {value!r}") from None
    if (least is not None and number < least) or (most is not None and number > most):
        allowed = f"at least {least}" if most is None else f"from {least} to {most}"
        raise UsageError(f"{what} must be {allowed}, not {number}")
    return number


def several(value: Any, what: str, count: int | None = None) -> list[Any]:
    """The items of a sequence, which must have `count` if that is given."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str) and count in (None, len(value)):
        return list(value)
    raise UsageError(f"{what} must be a sequence{f' of {count}' if count else ''}, not {value!r}")


def wholes(value: Any, what: str, count: int | None = None, least: int | None = 1) -> tuple[int, ...]:
    return tuple(whole(item, f"each of {what}", least) for item in several(value, what, count))


def two(value: Any, what: str) -> list[Any]:
    """A sequence of two items, or a number that stands for both."""
    return [value, value] if np.isscalar(value) else several(value, f"{what}, if not a number,", 2)


def pair(value: HeightWidth, what: str) -> tuple[int, int]:
    height, width = two(value, what)
    return whole(height, what), whole(width, what)


def margins(value: Margins, what: str) -> tuple[tuple[int, int], tuple[int, int]]:
    what += " ((top, bottom), (left, right))"
    (top, bottom), (left, right) = (wholes(side, what, 2, least=0) for side in several(value, what, 2))
    return (top, bottom), (left, right)


def axis_index(axis: int, rank: int) -> int:
    return whole(axis, f"an axis of a rank-{rank} tensor", -rank, rank - 1) % rank


def choice(value: object, what: str, *choices: str) -> str:
    """One of `choices`, which may be given in any letter case."""
    for name in choices:
        if isinstance(value, str) and value.lower() == name.lower():
            return name
    raise UsageError(f"{what} must be {' or '.join(map(repr, choices))}, not {value!r}")


def numbers(values: ArrayLike, what: str) -> NDArray[Any]:
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise UsageError(f"{what} must be an array of numbers ({error})") from None
    if array.dtype.kind not in "iuf" or not array.size or np.isnan(array).any():
        raise UsageError(f"{what} must be one or more numbers, not {values!r}")
    return array


def integers(values: ArrayLike, what: str, low: int, high: int) -> NDArray[np.int64]:
    """Stored values, which are never rounded or wrapped."""
    array = numbers(values, what)
    if array.dtype.kind == "f":
        raise UsageError(f"{what} must be integers, not {array.dtype}; quantise them first")
    if int(array.min()) < low or int(array.max()) > high:
        raise UsageError(f"{what} must be from {low} to {high}, but span {array.min()} to {array.max()}")
    return array.astype(np.int64)
