"""Accesses that leave their region, or write to constants."""

from collections.abc import Iterator

from npusim.errors import StreamError
from npusim.operations import INTERNAL, Access, Dma, Kernel, Wait
from npusim.program import Purpose, Stream


def violations(stream: Stream) -> Iterator[tuple[Kernel | Dma, Access, str]]:
    """Each illegal access, with what is wrong with it."""
    sizes = {region: extent.size for region, extent in stream.regions.items()}
    sizes[INTERNAL] = stream.npu.internal_bytes
    constant = {r for r, extent in stream.regions.items() if extent.buffer.purpose is Purpose.CONSTANTS}
    for operation in stream.operations:
        if isinstance(operation, Wait):
            continue
        for access in operation.accesses():
            region, (low, high) = access.ranges.region, access.ranges.hull
            if region not in sizes:
                fault = f"is in region {region}, which the program does not have"
            elif low < 0 or high > sizes[region]:
                place = "the NPU's internal memory" if region == INTERNAL else f"region {region}"
                fault = f"spans bytes {low} to {high} of {place}, which has {sizes[region]}"
            elif access.writes and region in constant:
                fault = f"is written to region {region}, which holds constants"
            else:
                continue
            yield operation, access, f"the {access.role} access {fault}"


def require_in_bounds(stream: Stream) -> None:
    for operation, _, fault in violations(stream):
        raise StreamError(
            f"{fault}; the file is damaged, or its regions are not the right ones", operation.offset
        )
