"""Suspected faults. A stream names no tensor or layer, so these guess at what it was meant to do."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import accumulate, filterfalse, groupby, pairwise
from operator import attrgetter, itemgetter

from npusim.analysis.dataflow import PARAMETERS, Touch, stripe_numbers
from npusim.analysis.footprint import WORKSPACE, Use
from npusim.analysis.overlap import hull
from npusim.checks.finding import Finding, Kind, clash
from npusim.geometry import Box
from npusim.operations import BRICK, FeatureMap, Kernel, Layout
from npusim.performance import replace
from npusim.program import Stream, Tensor

TOO_SOON = "{0} replaces bytes that {1} still needs"

Hull = tuple[int, int]  # the lowest address, and one past the highest

_MORE_ROWS = "give the rolling buffer more rows, or run its reader sooner"


def overwrites(touches: list[Touch]) -> Iterator[Finding]:
    """Tensors, weights and tables that the stream itself replaces too soon, however it is timed."""
    homes: dict[Tensor, Touch] = {}  # the host's write of each tensor
    idle: list[Touch] = []  # copies that nothing will read
    for touch in touches:
        if isinstance(touch.subject, Tensor):
            if touch.writes:
                homes[touch.subject] = touch
            elif (home := homes.get(touch.subject)) and (culprit := _overwriter(home, touch)):
                yield clash(Kind.OVERWRITTEN, culprit, touch, TOO_SOON, "move one of them in the arena")
        elif touch.role == "destination" and not touch.links and touch.siblings[-2].is_constant:
            idle = [*idle[-7:], touch]
        elif touch.role in PARAMETERS and (culprit := _replacer(touch, idle)):
            fix = f"load the {touch.role} again, or into another place"
            yield clash(Kind.OVERWRITTEN, culprit, touch, TOO_SOON, fix)


def _overwriter(home: Touch, read: Touch) -> Touch | None:
    """An operation that wrote over a tensor between the host's write and its read, and was not meant to."""
    return next(
        (
            writer
            for writer in read.links
            if writer.time > home.time
            and isinstance(writer.node, Stream)
            and read.subject not in (*writer.node.inputs, *writer.node.outputs)
        ),
        None,
    )


def _replacer(read: Touch, idle: list[Touch]) -> Touch | None:
    """What replaced some or all of the weights, scales or table that a DMA had loaded for this read."""
    if not read.links:
        return None
    oldest, newest = read.links[0], read.links[-1]
    if newest.role == WORKSPACE:
        return newest
    for load in (oldest, *idle):
        covers = load.space == read.space and load.low <= read.low and read.high <= load.high
        if covers and load.role == "destination" and load.node is read.node and load.time < newest.time:
            if load is not oldest:
                idle.remove(load)
            return newest
    return None


def misreads(touches: list[Touch]) -> dict[Touch, Touch]:
    """Each read that finds another tensor's bytes, with the write that it was not meant to see.

    This shows only where bytes cannot be what a read takes them for.
    """
    return {
        read: write
        for write in touches
        if write.writes and write.links
        for read in (*_of_another_width(write), *_for_another_purpose(write))
    }


def _of_another_width(write: Touch) -> Iterator[Touch]:
    """However a tensor in bricks is cut, its bricks stay the same distance apart."""
    if (ofm := write.feature_map) and ofm.shape.c > BRICK:
        for read in write.links:
            source = read.feature_map
            deep_bricks = source and source.shape.c > BRICK and Layout.NHCWB16 in (source.layout, ofm.layout)
            if source and deep_bricks and source.stride_c != ofm.stride_c and not _both_adjoin(source, ofm):
                yield read


def _both_adjoin(*maps: FeatureMap) -> bool:
    """Bricks that adjoin are plain bytes, which may be read as elements of any size."""
    return all(each.stride_c == BRICK * each.dtype.itemsize for each in maps)


def _for_another_purpose(write: Touch) -> Iterator[Touch]:
    """What has served as weights, scales or a table is nothing else, nor is it part of other weights."""
    if not any(read.role in PARAMETERS for read in write.links):
        return
    firsts = {(read.low, read.high, read.role): read for read in reversed(write.links) if read.kernel}
    for lower, upper in pairwise(firsts[key] for key in sorted(firsts)):
        alike = (lower.feature_map and upper.feature_map) or lower.role == upper.role != "weights"
        if upper.low < lower.high and not alike:
            yield max(lower, upper, key=lambda read: read.time)


def short_rolling_buffers(touches: list[Touch]) -> Iterator[Finding]:
    """Those in which a layer's stripes catch up with the layer that reads them, within one stream.

    A row can be replaced before its first read, or, as windows overlap, between two reads.
    """
    for _, own in groupby(touches, attrgetter("node")):
        yield from _overtaken_rows(list(own))


def _overtaken_rows(touches: list[Touch]) -> Iterator[Finding]:
    stripes = [touch for touch in touches if touch.role == "OFM"]
    inversions = [inversion for read in touches if read.rows for inversion in _inversions(read)]
    suspects = {upper for _, upper, _ in inversions}.union(filterfalse(_is_read_whole, stripes))
    if not suspects:
        return
    numbers = stripe_numbers(touches)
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
            yield clash(Kind.OVERWRITTEN, upper, read, TOO_SOON, _MORE_ROWS)


def _inversions(read: Touch) -> Iterator[tuple[Touch, Touch, Touch]]:
    """Stripes go from the top down, so a newer row above an older one may have come round again."""
    for upper, lower in pairwise(read.rows):
        if upper and lower and upper.time > lower.time:
            yield read, upper, lower


def _reuses(layer: list[Touch]) -> dict[Touch, int]:
    """The stripes that take the place of earlier ones, each with the time when that was first written."""
    first_written: dict[Hull, int] = {}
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
    lost: dict[Hull, Touch] = {}
    for is_read, run in runs:
        for _, row, stripe in run:
            if is_read and row in lost and _reads(lost[row]) != _reads(stripe):
                message = "{1} replaces rows of {0} that nothing has read yet"
                yield clash(Kind.OVERWRITTEN, lost[row], stripe, message, _MORE_ROWS)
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


def _rows(stripe: Touch) -> Iterator[Hull]:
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
    for read in stripe.links:
        for low, high in _spans(read):
            if low <= stripe.low and stripe.high <= high:
                return True
    return False


def _fates(stripe: Touch) -> Iterator[tuple[Hull, bool]]:
    """Each row, and whether any read reaches into it."""
    spans = sorted(span for read in stripe.links for span in _spans(read))
    reach = [0, *accumulate((high for _, high in spans), max)]
    return ((row, row[0] < reach[bisect_left(spans, (row[1],))]) for row in _rows(stripe))


def _spans(read: Touch) -> list[Hull]:
    """A read that wraps around a buffer has one for each side."""
    use = read.subject
    if not isinstance(use, Use) or len(use.parts) == 1:
        return [(read.low, read.high)]
    return [(low + use.origin, high + use.origin) for low, high in (ranges.hull for ranges in use.parts)]
