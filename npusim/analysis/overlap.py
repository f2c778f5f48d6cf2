"""Exact overlap between sets of bytes: interleaved slices of one tensor do not meet."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.operations import APART, Origins, Ranges, Repeats

_PATTERNS = 1024  # a long stream uses few patterns of strides, at many addresses


def overlap(a: Ranges, b: Ranges, origins: Origins = APART) -> bool:
    """Whether two sets share a byte. Two regions can, if their `origins` are in one memory."""
    if a.region != b.region:
        shift = displacement(a.region, b.region, origins)
        if shift is None:
            return False
        b = b._replace(address=b.address + shift)
    (a_low, a_high), (b_low, b_high) = a.hull, b.hull
    if a_low >= b_high or b_low >= a_high or not (a.size and b.size):
        return False
    # Count a's ranges up from its bottom and b's down from its top: both then close the same gap.
    steps: dict[int, int] = {}
    for count, stride in (*a.repeats, *b.repeats):
        if count > 1 and stride:
            steps[abs(stride)] = steps.get(abs(stride), 0) + count - 1
    gap = b_high - 1 - a_low
    return _reaches(sorted(steps.items()), gap - (a.length + b.length - 2), gap)


def _reaches(steps: list[tuple[int, int]], low: int, high: int) -> bool:
    """Whether taking each (stride, times) at most that many times can add up to between low and high."""
    while steps and steps[0][0] <= high - low + 1:  # too short to jump the target, so it only widens it
        (stride, times), *steps = steps
        low -= stride * times
    if not steps:
        return low <= 0 <= high
    unit = gcd(*(stride for stride, _ in steps))
    if high // unit * unit < low:
        return False
    *rest, (stride, times) = steps
    reach = sum(stride * times for stride, times in rest)
    fewest, most = max(-((reach - low) // stride), 0), min(high // stride, times)
    return any(_reaches(rest, low - n * stride, high - n * stride) for n in range(fewest, most + 1))


def displacement(region: int, other: int, origins: Origins) -> int | None:
    """The address in `region` of byte 0 of `other`, or None if they lie in different memories."""
    here, there = origins[region], origins[other]
    return there.offset - here.offset if here.space == there.space else None


def any_overlap(these: Sequence[Ranges], those: Sequence[Ranges], origins: Origins = APART) -> bool:
    return any(overlap(a, b, origins) for a in these for b in those)


def simplified(ranges: Ranges) -> Ranges:
    """The same bytes in rising order, with ranges that touch or coincide joined."""
    if not ranges.repeats:
        return ranges
    shift, length, repeats = _joined(ranges.length, ranges.repeats)
    return Ranges(ranges.region, ranges.address + shift, length, repeats)


@lru_cache(maxsize=_PATTERNS)
def _joined(length: int, repeats: Repeats) -> tuple[int, int, Repeats]:
    """The lowest address, the length and the repeats of a pattern at address 0, once simplified."""
    low, apart = Ranges(0, 0, length, repeats).hull[0], []
    for stride, count in sorted((abs(stride), count) for count, stride in repeats if count != 1):
        if stride <= length and count:
            length += (count - 1) * stride
        else:
            apart.append((count, stride))
    return low, length, tuple(apart)


def select(cells: NDArray[Any], ranges: Ranges, origin: int = 0) -> NDArray[Any]:
    """A view of these bytes' cells, in an array that has a cell for each address from `origin` on."""
    start = ranges.address - origin
    if not ranges.repeats:
        return cells[start : start + ranges.length]
    shape, strides = zip(*reversed(ranges.repeats), (ranges.length, 1), strict=True)
    width = cells.itemsize
    return np.ndarray(shape, cells.dtype, cells, start * width, [stride * width for stride in strides])


def cover(cells: NDArray[Any], ranges: Ranges, origin: int) -> NDArray[Any]:
    """As `select`, where the order does not count. Of ranges that pile on each other, it takes the hull."""
    _, address, length, repeats = ranges
    if not repeats:
        return cells[address - origin : address - origin + length]
    width = cells.itemsize
    shift, shape, strides = _covering(length, repeats, width)
    return np.ndarray(shape, cells.dtype, cells, (address - origin + shift) * width, strides)


@lru_cache(maxsize=_PATTERNS)
def _covering(length: int, repeats: Repeats, width: int) -> tuple[int, tuple[int, ...], tuple[int, ...]]:
    """The start, shape and strides of a view of a pattern at address 0."""
    ranges = simplified(Ranges(0, 0, length, repeats))
    low, high = ranges.hull
    if ranges.size > high - low:  # strides so tangled that walking them could take for ever
        return low, (high - low,), (width,)
    shape, strides = zip(*reversed(ranges.repeats), (ranges.length, 1), strict=True)
    return low, shape, tuple(stride * width for stride in strides)


def hull(parts: Sequence[Ranges]) -> tuple[int, int]:
    low, high = parts[0].hull
    for ranges in parts[1:]:
        first, end = ranges.hull
        low, high = first if first < low else low, end if end > high else high
    return low, high


def overlaps_itself(parts: Sequence[Ranges]) -> bool:
    """Whether any byte is touched twice."""
    if len(parts) == 1:
        return _repeats_collide(parts[0].length, parts[0].repeats)
    return any(_repeats_collide(ranges.length, ranges.repeats) for ranges in parts) or any(
        overlap(a, b) for a, b in combinations(parts, 2)
    )


@lru_cache(maxsize=_PATTERNS)
def _repeats_collide(length: int, repeats: Repeats) -> bool:
    inner = Ranges(0, 0, length)
    for stride, count in sorted((abs(stride), count) for count, stride in repeats):
        if stride < inner.hull[1] and count > 1:  # copies of the inner axes interleave
            others = inner._replace(address=stride, repeats=(*inner.repeats, (count - 1, stride)))
            if overlap(inner, others):
                return True
        inner = inner._replace(repeats=(*inner.repeats, (count, stride)))
    return False
