"""Rolling buffers with too few rows, in which a layer's stripes catch up with the layer that reads them.

A row can be replaced before its first read, or, as windows overlap, between two reads.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import accumulate, filterfalse, groupby, pairwise
from operator import attrgetter, itemgetter

from npusim.geometry import Box
from npusim.memory.evidence import clash
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use
from npusim.memory.overlap import hull
from npusim.memory.overwrites import TOO_SOON
from npusim.memory.stripes import series
from npusim.memory.touch import Touch
from npusim.operations import Kernel

Span = tuple[int, int]  # the lowest address, and one past the highest

_FIX = "give the rolling buffer more rows, or run its reader sooner"


def laps(touches: list[Touch]) -> Iterator[Finding]:
    """A cascade lies within one stream."""
    for _, own in groupby(touches, attrgetter("node")):
        yield from _laps(list(own))


def _laps(touches: list[Touch]) -> Iterator[Finding]:
    stripes = [touch for touch in touches if touch.role == "OFM"]
    inversions = [inversion for read in touches for inversion in _inversions(read)]
    suspects = {upper for _, upper, _ in inversions}.union(filterfalse(_is_read_whole, stripes))
    if not suspects:
        return
    numbers = series(touches)
    layers = defaultdict(list)
    for stripe in stripes:
        layers[numbers[stripe]].append(stripe)
    rolled: dict[Touch, int] = {}
    for layer in layers.values():
        if len(layer) > 1 and not suspects.isdisjoint(layer) and (reuses := _reuses(layer)):
            rolled |= reuses
            yield from _lost_rows(layer, numbers)
    for read, upper, lower in inversions:
        if upper in rolled and numbers[upper] == numbers.get(lower) and rolled[upper] <= lower.time:
            yield clash(Kind.OVERWRITTEN, upper, read, TOO_SOON, _FIX)


def _inversions(read: Touch) -> Iterator[tuple[Touch, Touch, Touch]]:
    """Stripes go from the top down, so a newer row above an older one may have come round again."""
    for upper, lower in pairwise(read.rows):
        if upper and lower and upper.time > lower.time:
            yield read, upper, lower


def _reuses(layer: list[Touch]) -> dict[Touch, int]:
    """The stripes that take the place of earlier ones, each with the time when that was first written."""
    first_written: dict[Span, int] = {}
    times = {
        stripe: min(first_written.setdefault(row, stripe.time) for row in _rows(stripe)) for stripe in layer
    }
    return {stripe: time for stripe, time in times.items() if time < stripe.time}


def _lost_rows(layer: list[Touch], numbers: dict[Touch, int]) -> Iterator[Finding]:
    """Rows that a later stripe replaces unread, and without which too few are left for a reader."""
    readers = _readers(layer, numbers)
    if not readers:
        return
    # A reader leaves rows between its windows and after the last, but always fewer than its stride.
    stride = max(kernels[0].window.y.stride for kernels in readers)
    rows = [(is_read, row, stripe) for stripe in layer for row, is_read in _fates(stripe)]
    runs = [(is_read, list(run)) for is_read, run in groupby(rows, itemgetter(0))]
    unread = sum(len(run) for is_read, run in runs if not is_read and len(run) >= stride)
    if len(rows) - unread >= max(map(_rows_needed, readers)):  # they were merely cropped
        return
    lost: dict[Span, Touch] = {}
    for is_read, run in runs:
        for _, row, stripe in run:
            if is_read and row in lost and _reads(lost[row]) != _reads(stripe):
                message = "{1} replaces rows of {0} that nothing has read yet"
                yield clash(Kind.OVERWRITTEN, lost[row], stripe, message, _FIX)
                return
            if not is_read and len(run) >= stride:
                lost[row] = stripe


def _reads(stripe: Touch) -> list[Hashable]:
    """Equal for two stripes that are one operation given twice, so that the second restores the first."""
    return [(read.low, read.high, *read.links) for read in stripe.siblings if not read.writes]


def _readers(layer: list[Touch], numbers: dict[Touch, int]) -> list[list[Kernel]]:
    """The stripes of each layer that slides a window over this one."""
    found: dict[Hashable, dict[int, Kernel]] = defaultdict(dict)
    for read in (read for stripe in layer for read in stripe.links if read.node is stripe.node):
        if (kernel := read.kernel) and read.feature_map and not kernel.resize:
            results = (numbers[touch] for touch in read.siblings if touch.role == "OFM")
            found[next(results, (kernel.function, kernel.weights))][kernel.offset] = kernel
    return [[kernels[offset] for offset in sorted(kernels)] for kernels in found.values()]


def _rows_needed(stripes: list[Kernel]) -> int:
    whole = replace(stripes[0].window.y, pad_after=stripes[-1].window.y.pad_after)
    return whole.input_size(sum(kernel.shape.h for kernel in stripes))


def _rows(stripe: Touch) -> Iterator[Span]:
    ofm = stripe.feature_map
    assert ofm and isinstance(stripe.subject, Use)
    if ofm.shape.h == 1 == len(ofm.tiles):
        yield stripe.low, stripe.high
        return
    for tile in ofm.tiles:
        top, bottom = tile.rows
        low, high = hull(ofm.ranges(Box.spanning((top, top + 1), tile.columns, (0, ofm.shape.c))))
        shifts = (stripe.subject.origin + y * ofm.stride_y for y in range(bottom - top))
        yield from ((low + shift, high + shift) for shift in shifts)


def _is_read_whole(stripe: Touch) -> bool:
    spans = (span for read in stripe.links for span in _spans(read))
    return any(low <= stripe.low and stripe.high <= high for low, high in spans)


def _fates(stripe: Touch) -> Iterator[tuple[Span, bool]]:
    """Each row, and whether any read reaches into it."""
    spans = sorted(span for read in stripe.links for span in _spans(read))
    reach = [0, *accumulate((high for _, high in spans), max)]
    return ((row, row[0] < reach[bisect_left(spans, (row[1],))]) for row in _rows(stripe))


def _spans(read: Touch) -> list[Span]:
    """A read that wraps around a buffer has one for each side."""
    use = read.subject
    if not isinstance(use, Use) or len(use.parts) == 1:
        return [(read.low, read.high)]
    return [(low + use.origin, high + use.origin) for low, high in (ranges.hull for ranges in use.parts)]
