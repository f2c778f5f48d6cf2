"""Accesses that leave their region, or write to constants."""

from weakref import WeakSet

from npusim.errors import StreamError
from npusim.memory.finding import Kind, place
from npusim.operations import INTERNAL
from npusim.program import Purpose, Stream

FIX = "the file is damaged, or it is a bare payload that needs the right --region options"


def violation(stream: Stream, region: int, low: int, high: int, writes: bool) -> tuple[Kind, str] | None:
    """What is wrong with an access from `low` up to `high`, if it is illegal."""
    if (size := stream.region_sizes.get(region)) is None:
        return Kind.OUT_OF_BOUNDS, f"is in region {region}, which the program does not have"
    if low < 0 or high > size:
        return Kind.OUT_OF_BOUNDS, f"spans bytes {low} to {high} of {place(region)}, which has {size}"
    if writes and region != INTERNAL and stream.regions[region].buffer.purpose is Purpose.CONSTANTS:
        return Kind.READ_ONLY, f"is written to region {region}, which holds constants"
    return None


_IN_BOUNDS: WeakSet[Stream] = WeakSet()


def require_in_bounds(stream: Stream) -> None:
    if stream in _IN_BOUNDS:
        return
    for operation in stream.operations:
        for role, ranges, writes in operation.accesses():
            low, high = ranges.hull
            if fault := violation(stream, ranges.region, low, high, writes):
                raise StreamError(f"the {role} access {fault[1]}; {FIX}", operation.offset)
    _IN_BOUNDS.add(stream)
