"""Accesses that leave their region, or write to constants."""

from collections.abc import Iterator
from itertools import chain
from weakref import WeakSet

from npusim.errors import StreamError
from npusim.memory.finding import Kind, place
from npusim.memory.footprint import Use, footprints
from npusim.operations import INTERNAL
from npusim.program import Purpose, Stream

FIX = "the file is damaged, or it is a bare payload that needs the right --region options"


def violation(stream: Stream, use: Use) -> tuple[Kind, str] | None:
    """What is wrong with an access, if it is illegal."""
    return _violation(stream, use.region, (use.low - use.origin, use.high - use.origin), use.writes)


def _violation(stream: Stream, region: int, hull: tuple[int, int], writes: bool) -> tuple[Kind, str] | None:
    size, (low, high) = stream.region_sizes.get(region), hull
    if size is None:
        return Kind.OUT_OF_BOUNDS, f"is in region {region}, which the program does not have"
    if low < 0 or high > size:
        return Kind.OUT_OF_BOUNDS, f"spans bytes {low} to {high} of {place(region)}, which has {size}"
    if writes and region != INTERNAL and stream.regions[region].buffer.purpose is Purpose.CONSTANTS:
        return Kind.READ_ONLY, f"is written to region {region}, which holds constants"
    return None


_IN_BOUNDS: WeakSet[Stream] = WeakSet()


def require_in_bounds(stream: Stream) -> None:
    """The guard that compiled code trusts. Footprints, which timing does without, only word the error."""
    if stream in _IN_BOUNDS:
        return
    for operation in stream.operations:
        for _, ranges, writes in operation.accesses():
            if _violation(stream, ranges.region, ranges.hull, writes):
                raise next(_errors(stream))
    _IN_BOUNDS.add(stream)


def _errors(stream: Stream) -> Iterator[StreamError]:
    for use in chain.from_iterable(footprints(stream)):
        if fault := violation(stream, use):
            yield StreamError(f"the {use.role} access {fault[1]}; {FIX}", use.operation.offset)
