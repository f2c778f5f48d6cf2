"""Accesses that leave their region, or write to constants."""

from weakref import WeakSet

from npusim.errors import StreamError
from npusim.memory.finding import Kind, place
from npusim.memory.footprint import Use, footprints
from npusim.operations import INTERNAL
from npusim.program import Purpose, Stream

FIX = "the file is damaged, or it is a bare payload that needs the right --region options"


def violation(stream: Stream, use: Use) -> tuple[Kind, str] | None:
    """What is wrong with an access, if it is illegal."""
    region = use.region
    if extent := stream.regions.get(region):
        origin, size = extent.offset, extent.size
    elif region == INTERNAL:
        origin, size = 0, stream.npu.internal_bytes
    else:
        return Kind.OUT_OF_BOUNDS, f"is in region {region}, which the program does not have"
    low, high = use.low - origin, use.high - origin
    if low < 0 or high > size:
        return Kind.OUT_OF_BOUNDS, f"spans bytes {low} to {high} of {place(region)}, which has {size}"
    if use.writes and extent and extent.buffer.purpose is Purpose.CONSTANTS:
        return Kind.READ_ONLY, f"is written to region {region}, which holds constants"
    return None


_IN_BOUNDS: WeakSet[Stream] = WeakSet()


def require_in_bounds(stream: Stream) -> None:
    if stream in _IN_BOUNDS:
        return
    for uses in footprints(stream):
        for use in uses:
            if fault := violation(stream, use):
                raise StreamError(f"the {use.role} access {fault[1]}; {FIX}", use.operation.offset)
    _IN_BOUNDS.add(stream)
