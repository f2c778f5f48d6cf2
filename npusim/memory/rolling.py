"""Rolling buffers with too few rows, in which a layer's stripes catch up with the layer that reads them.

A row can be replaced before its first read, or, as windows overlap, between two reads.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from npusim.memory.dataflow import Touch
from npusim.memory.evidence import clash
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use
from npusim.memory.overwrites import TOO_SOON
from npusim.memory.stripes import series
from npusim.program import Tensor

Row = tuple[int, int]  # its lowest address, and one past its highest

_FIX = "give the rolling buffer more rows, or run its reader sooner"


def laps(touches: list[Touch]) -> Iterator[Finding]:
    inversions = [
        (read, upper, lower)
        for read in touches
        for upper, lower in pairwise(read.rows or ())
        if upper and lower and upper.time > lower.time
    ]
    unread = {touch: _unread_rows(touch) for touch in touches if touch.role == "OFM"}
    if not (inversions or any(unread.values())):
        return
    numbers = series(touches)
    layers = defaultdict(list)
    for stripe in unread:
        layers[numbers[stripe]].append(stripe)
    for read, upper, lower in inversions:
        # Stripes go from the top down, so a newer row above an older one has come round again.
        if numbers[upper] == numbers[lower] and any(
            stripe.time <= lower.time and _share_a_row(stripe, upper) for stripe in layers[numbers[upper]]
        ):
            yield clash(Kind.OVERWRITTEN, upper, read, TOO_SOON, _FIX)
    for stripes in layers.values():
        yield from _lost_rows(stripes, unread, numbers)


def _lost_rows(
    stripes: list[Touch], unread: dict[Touch, set[Row]], numbers: dict[Touch, int]
) -> Iterator[Finding]:
    """Rows that a later stripe replaces unread, though the same reader then takes its rows in that place."""

    def readers(stripe: Touch) -> set[int]:
        return {numbers[t] for read in stripe.links for t in read.siblings if t.role == "OFM"}

    lost: dict[Row, Touch] = {}
    for stripe in stripes:
        for row in _rows(stripe) if lost else ():
            if row not in lost or row in unread[stripe] or not all(map(_takes_every_row, stripe.links)):
                continue
            if readers(lost[row]) <= readers(stripe) and _sources(lost[row]) != _sources(stripe):
                message = "{1} replaces rows of {0} that nothing has read yet"
                yield clash(Kind.OVERWRITTEN, lost[row], stripe, message, _FIX)
                return
        lost.update(dict.fromkeys(unread[stripe], stripe))


def _sources(stripe: Touch) -> list[tuple[int, list[Touch]]]:
    """These are equal for an operation that is merely issued twice."""
    return [(read.low, read.links) for read in stripe.siblings if read.feature_map and not read.writes]


def _share_a_row(one: Touch, other: Touch) -> bool:
    return not set(_rows(one)).isdisjoint(_rows(other))


def _rows(write: Touch) -> list[Row]:
    assert isinstance(write.subject, Use)
    rows: list[Row] = []
    for ranges in write.subject.parts:
        *inner, (count, stride) = ranges.repeats
        low, high = ranges._replace(address=ranges.address + write.subject.origin, repeats=tuple(inner)).hull
        rows += ((low + y * stride, high + y * stride) for y in range(count))
    return rows


def _unread_rows(write: Touch) -> set[Row]:
    if any(read.low <= write.low and write.high <= read.high and _is_one_piece(read) for read in write.links):
        return set()
    spans = {span for read in write.links for span in _spans(read)}
    return {row for row in _rows(write) if not any(low < row[1] and row[0] < high for low, high in spans)}


def _is_one_piece(read: Touch) -> bool:
    return not read.feature_map or len(read.feature_map.tiles) == 1


def _spans(read: Touch) -> list[Row]:
    if isinstance(read.subject, Tensor) or _is_one_piece(read):
        return [(read.low, read.high)]
    origin = read.subject.origin
    return [(low + origin, high + origin) for low, high in (ranges.hull for ranges in read.subject.parts)]


def _takes_every_row(read: Touch) -> bool:
    kernel = read.kernel
    return bool(kernel and not kernel.resize and kernel.window.y.stride <= kernel.window.y.extent)
