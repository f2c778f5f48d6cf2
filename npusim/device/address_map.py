"""Which memory answers at each address, and so where a job's regions lie."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from npusim import isa
from npusim.errors import UsageError
from npusim.hardware.npu import Npu
from npusim.operations import INTERNAL, REGIONS, CommandStream, region_name


class Segment(NamedTuple):
    """Addresses at which one of a system's memories answers."""

    memory: str
    address: int
    size: int
    writable: bool = True  # by the NPU. Weights are decoded only once if they lie where it cannot write

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Job:
    """What a driver gives an NPU. Its regions may overlap."""

    commands: bytes  # without the driver's header
    bases: Sequence[int | None]  # by region; None for one that is not set
    address: int | None = None  # of the commands, if they are not in the same memory as region 0

    def __post_init__(self) -> None:
        """A device knows a job by its content, which must therefore not change."""
        object.__setattr__(self, "commands", bytes(self.commands))
        object.__setattr__(self, "bases", tuple(self.bases))


class AddressMap:
    def __init__(self, segments: Iterable[Segment]) -> None:
        self.segments: Sequence[Segment] = sorted(segments, key=lambda segment: segment.address)
        self._starts = [segment.address for segment in self.segments]
        for lower, upper in pairwise(self.segments):
            if lower.end > upper.address:
                raise UsageError(f"{lower.memory} and {upper.memory} both lie at {upper.address:#x}")

    def find(self, address: int, size: int = 0) -> Segment | None:
        """The segment that holds all of these bytes."""
        below = bisect_right(self._starts, address)
        return self.segments[below - 1] if below and address + size <= self.segments[below - 1].end else None

    def locate(self, job: Job, npu: Npu) -> tuple[CommandStream, dict[int, tuple[Segment, int]]]:
        """A job's stream, and each region's segment and offset there. Raises StreamError for a bus fault."""
        stream = isa.command_stream(job.commands, npu).whole()
        homes = {}
        for region, base in enumerate(job.bases[:REGIONS]):
            # A base may lie before its memory, if the stream keeps to higher addresses.
            first = stream.reach[region].low if region in stream.reach else 0
            if base is not None and (segment := self.find(base + first)):
                homes[region] = segment, base - segment.address
        stream.require_legal(partial(_bus_fault, homes, npu), "check the job's base addresses")
        return stream, homes


def _bus_fault(
    homes: dict[int, tuple[Segment, int]], npu: Npu, region: int, low: int, high: int, writes: bool
) -> str | None:
    if region == INTERNAL:
        fits = low >= 0 and high <= npu.internal_bytes
        return None if fits else f"spans bytes {low} to {high} of {region_name(region)}"
    if region not in homes:
        return f"is in region {region}, whose base address is not in any memory"
    segment, offset = homes[region]
    if offset + high > segment.size:
        return f"runs to {segment.address + offset + high:#x}, past the end of {segment.memory}"
    return f"is written to {segment.memory}, which is read-only" if writes and not segment.writable else None
