"""Data that the stream itself replaces too soon, however it is timed."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import pairwise

from npusim.memory.dataflow import Touch
from npusim.memory.evidence import clash
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import WORKSPACE, Use
from npusim.memory.stripes import series
from npusim.program import Stream, Tensor

_PARAMETERS = ("weights", "scales", "table")
_TOO_SOON = "{0} replaces bytes that {1} still needs"
_MORE_ROWS = "give the rolling buffer more rows, or run its reader sooner"


def overwrites(touches: list[Touch]) -> Iterator[Finding]:
    homes: dict[Tensor, Touch] = {}  # the host's write of each tensor
    idle: list[Touch] = []  # copies that nothing will read
    for touch in touches:
        if isinstance(touch.subject, Tensor):
            if touch.writes:
                homes[touch.subject] = touch
            elif (home := homes.get(touch.subject)) and (intruder := _intruder(home, touch)):
                yield clash(Kind.OVERWRITTEN, intruder, touch, _TOO_SOON, "move one of them in the arena")
        elif touch.role == "destination" and not touch.links and touch.siblings[-2].is_constant:
            idle = [*idle[-7:], touch]
        elif touch.role in _PARAMETERS and (intruder := _spoiler(touch, idle)):
            fix = f"load the {touch.role} again, or into another place"
            yield clash(Kind.OVERWRITTEN, intruder, touch, _TOO_SOON, fix)
        elif touch.rows and (intruder := _lapping_stripe(touch.rows)):
            yield clash(Kind.OVERWRITTEN, intruder, touch, _TOO_SOON, _MORE_ROWS)
    yield from _lost_rows(touches)


def _intruder(home: Touch, read: Touch) -> Touch | None:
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


def _spoiler(read: Touch, idle: list[Touch]) -> Touch | None:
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


def _lapping_stripe(rows: list[Touch | None]) -> Touch | None:
    """In a rolling buffer, rows are written from the top down; a newer one above an older has lapped it."""
    for upper, lower in pairwise(rows):
        if upper and lower and upper.time > lower.time and series(upper) == series(lower):
            return upper
    return None


def _lost_rows(touches: list[Touch]) -> Iterator[Finding]:
    """Rows of a stripe that a later stripe replaces unread, although its own rows there are then read."""
    stripes = [(touch, _unread_rows(touch)) for touch in touches if touch.role == "OFM"]
    layouts = {touch.feature_map.stride_y for touch, lost in stripes if lost and touch.feature_map}
    earlier: dict[Hashable, dict[tuple[int, int], Touch]] = defaultdict(dict)
    for stripe, unread in stripes:
        if not (stripe.feature_map and stripe.feature_map.stride_y in layouts):
            continue
        lost = earlier[series(stripe)]
        for row in _rows(stripe) if lost else ():
            if row in lost and row not in unread and all(map(_takes_every_row, stripe.links)):
                message = "{1} replaces rows of {0} that nothing has read yet"
                yield clash(Kind.OVERWRITTEN, lost[row], stripe, message, _MORE_ROWS)
                lost.clear()
        lost.update(dict.fromkeys(unread, stripe))


def _rows(write: Touch) -> list[tuple[int, int]]:
    """The lowest and one past the highest address of each row of an OFM, in its space."""
    assert isinstance(write.subject, Use)
    rows: list[tuple[int, int]] = []
    for ranges in write.subject.parts:
        *inner, (count, stride) = ranges.repeats
        low, high = ranges._replace(address=ranges.address + write.subject.origin, repeats=tuple(inner)).hull
        rows += ((low + y * stride, high + y * stride) for y in range(count))
    return rows


def _unread_rows(write: Touch) -> set[tuple[int, int]]:
    if any(read.low <= write.low and write.high <= read.high and _is_one_piece(read) for read in write.links):
        return set()
    spans = {span for read in write.links for span in _spans(read)}
    return {row for row in _rows(write) if not any(low < row[1] and row[0] < high for low, high in spans)}


def _is_one_piece(read: Touch) -> bool:
    return not read.feature_map or len(read.feature_map.tiles) == 1


def _spans(read: Touch) -> list[tuple[int, int]]:
    if isinstance(read.subject, Tensor) or _is_one_piece(read):
        return [(read.low, read.high)]
    origin = read.subject.origin
    return [(low + origin, high + origin) for low, high in (ranges.hull for ranges in read.subject.parts)]


def _takes_every_row(read: Touch) -> bool:
    kernel = read.kernel
    return bool(kernel and not kernel.resize and kernel.window.y.stride <= kernel.window.y.extent)
