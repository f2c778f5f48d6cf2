"""Exact overlap between sets of bytes: interleaved slices of one tensor do not meet."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from math import gcd
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.geometry import Box, Window
from npusim.operations import FeatureMap, Kernel, Ranges
from npusim.program import Extent, Stream

Regions = Mapping[int, Extent]

_UNLIMITED = 1 << 48  # beyond any address


def overlap(a: Ranges, b: Ranges, regions: Regions | None = None) -> bool:
    """Whether two sets share a byte. With `regions`, two regions that lie in one buffer can."""
    if a.region != b.region:
        shift = displacement(a.region, b.region, regions or {})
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


def displacement(region: int, other: int, regions: Regions) -> int | None:
    """The address in `region` of byte 0 of `other`, or None if they lie in different buffers."""
    if region == other:
        return 0
    if region in regions and other in regions and regions[region].buffer is regions[other].buffer:
        return regions[other].offset - regions[region].offset
    return None


def any_overlap(these: Iterable[Ranges], those: Iterable[Ranges], regions: Regions | None = None) -> bool:
    those = list(those)
    return any(overlap(a, b, regions) for a in these for b in those)


def boxes_overlap(
    a: FeatureMap, a_box: Box, b: FeatureMap, b_box: Box, regions: Regions | None = None
) -> bool:
    """Whether a box of one feature map shares a byte with a box of another."""
    return any_overlap(a.ranges(a_box), b.ranges(b_box), regions)


def simplified(ranges: Ranges) -> Ranges:
    """The same bytes in rising order, with ranges that touch or coincide joined."""
    if not ranges.repeats:
        return ranges
    length, repeats = ranges.length, []
    for stride, count in sorted((abs(stride), count) for count, stride in ranges.repeats if count != 1):
        if stride <= length and count:
            length += (count - 1) * stride
        else:
            repeats.append((count, stride))
    return Ranges(ranges.region, ranges.hull[0], length, tuple(repeats))


def select(cells: NDArray[Any], ranges: Ranges, origin: int = 0) -> NDArray[Any]:
    """A view of these bytes' cells, in an array that has a cell for each address from `origin` on."""
    start = ranges.address - origin
    if not ranges.repeats:
        return cells[start : start + ranges.length]
    shape, strides = zip(*reversed(ranges.repeats), (ranges.length, 1), strict=True)
    width = cells.itemsize
    return np.ndarray(shape, cells.dtype, cells, start * width, [stride * width for stride in strides])


def hull(parts: Iterable[Ranges]) -> tuple[int, int]:
    lows, highs = zip(*(ranges.hull for ranges in parts), strict=True)
    return min(lows), max(highs)


def overlaps_itself(parts: Sequence[Ranges]) -> bool:
    """Whether any byte is touched twice."""
    for ranges in parts:
        inner = Ranges(ranges.region, 0, ranges.length)
        for stride, count in sorted((abs(stride), count) for count, stride in ranges.repeats):
            if stride < inner.hull[1] and count > 1:  # copies of the inner axes interleave
                others = inner._replace(address=stride, repeats=(*inner.repeats, (count - 1, stride)))
                if overlap(inner, others):
                    return True
            inner = inner._replace(repeats=(*inner.repeats, (count, stride)))
    return any(overlap(a, b) for a, b in combinations(parts, 2))


class Overrun(NamedTuple):
    """A block that writes bytes which a later block has yet to read."""

    written: Box  # of the OFM
    reader: Kernel
    role: str
    read: Box  # of the input in that role


def first_overrun(chain: Sequence[Kernel], regions: Regions | None = None) -> Overrun | None:
    """Where a kernel, or the last of a chain that shares its blocks, destroys an input in place."""
    writer = chain[-1]
    if not (writer.output and isinstance(ofm := writer.output.ofm, FeatureMap)):
        return None
    whole = Box.of(ofm.shape)
    for reader in chain:
        for role, source, box in reader.maps():
            if role == "OFM" or not boxes_overlap(ofm, whole, source, box, regions):
                continue
            if source == ofm and writer.output.ofm_box(box) == box and _is_pointwise(reader, writer):
                continue
            shift = displacement(ofm.region, source.region, regions or {}) or 0
            (low, high), (ofm_low, ofm_high) = hull(source.ranges(box)), hull(ofm.ranges())
            origin = min(low + shift, ofm_low)
            writers = np.zeros(max(high + shift, ofm_high) - origin, np.int32)
            done: list[Box] = []
            for block in writer.blocks():
                part = reader.ifm_box(block) if role == "IFM" else reader.ifm2_box(block)
                for ranges in source.ranges(part):
                    if number := select(writers, simplified(ranges), origin - shift).max():
                        return Overrun(done[number - 1], reader, role, part)
                done.append(writer.output.ofm_box(block))
                for ranges in ofm.ranges(done[-1]):
                    select(writers, simplified(ranges), origin)[...] = len(done)
    return None


def _is_pointwise(reader: Kernel, writer: Kernel) -> bool:
    """Whether each block reads only the box that it writes."""
    assert writer.output
    return (
        reader.window == Window()
        and not (reader.resize or reader.function.reduces_depth)
        and (writer.output.axes, writer.output.reverse) == ((0, 1, 2), None)
    )


def overruns(stream: Stream, kernel: Kernel) -> bool:
    """Whether computing block after block could differ from reading everything first."""
    if not (kernel.output and isinstance(kernel.output.ofm, FeatureMap)):
        return False
    written = kernel.output.ofm.ranges()
    return (
        overlaps_itself(written)
        or any_overlap(written, (access.ranges for access in kernel.parameters()), stream.regions)
        or first_overrun([kernel], stream.regions) is not None
    )


def headroom(kernel: Kernel, role: str = "IFM") -> int:
    """How far the OFM may move up and still trail the reading of an input; negative if it must move down.

    The two are taken to share a region. Every lower place is safe too.
    """
    reads, writes = [], []
    for block in kernel.blocks():
        touched = {name: source.ranges(box) for name, source, box in kernel.maps(block)}
        reads.append(hull(touched[role])[0] if touched[role] else _UNLIMITED)
        writes.append(hull(touched["OFM"])[1])
    unread = np.minimum.accumulate([_UNLIMITED, *reads[:0:-1]])[
        ::-1
    ]  # the lowest byte that later blocks need
    return int((unread - writes).min())
