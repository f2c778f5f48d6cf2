"""The bytes that each operation touches, in a form that is quick to compare."""

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from npusim.hardware.npu import TABLE_MEMORY, Npu
from npusim.memory.overlap import Regions, hull, overlap
from npusim.operations import INTERNAL, Dma, FeatureMap, Kernel, Ranges, Wait
from npusim.program import Stream

WORKSPACE = "SHRAM buffers"  # the role of a U55 or U65 kernel's input buffers and accumulators


@dataclass(slots=True, eq=False)
class Use:
    """All that one operation reads, or writes, in one role."""

    operation: Kernel | Dma
    role: str
    writes: bool
    parts: list[Ranges]  # in one region
    feature_map: FeatureMap | None
    regions: Regions
    space: Hashable  # the buffer that the region lies in, or else the region's number
    low: int  # the hull, within that space
    high: int

    @property
    def region(self) -> int:
        return self.parts[0].region

    @property
    def origin(self) -> int:
        """Where the region starts in its space."""
        return self.regions[self.region].offset if self.region in self.regions else 0

    def meets(self, other: "Use") -> bool:
        return (
            self.low < other.high
            and other.low < self.high
            and self.space == other.space
            and any(overlap(a, b, self.regions) for a in self.parts for b in other.parts)
        )


def footprint(operation: Kernel | Dma, npu: Npu, regions: Regions) -> list[Use]:
    """An operation's uses, reads first."""
    uses = []

    def add(role: str, writes: bool, parts: list[Ranges], feature_map: FeatureMap | None = None) -> None:
        if not parts:
            return
        low, high = hull(parts)
        space: Hashable = parts[0].region
        if extent := regions.get(parts[0].region):
            space, low, high = extent.buffer, low + extent.offset, high + extent.offset
        uses.append(Use(operation, role, writes, parts, feature_map, regions, space, low, high))

    if isinstance(operation, Dma):
        for access in operation.accesses():
            add(access.role, access.writes, [access.ranges])
        return uses
    for access in operation.parameters():
        add(access.role, False, [access.ranges])
    has_table = bool(uses) and uses[-1].role == "table"
    for role, feature_map, box in operation.maps():
        add(role, role == "OFM", feature_map.ranges(box), feature_map)
    if not npu.is_u85:
        spared = TABLE_MEMORY if has_table or not npu.lends_table_memory else 0
        add(WORKSPACE, True, [Ranges(INTERNAL, 0, npu.internal_bytes - spared)])
    return uses


_FOOTPRINTS: WeakKeyDictionary[Stream, list[list[Use]]] = WeakKeyDictionary()


def footprints(stream: Stream) -> list[list[Use]]:
    """The uses of each of a stream's operations, which several analyses share. A wait has none."""
    if stream not in _FOOTPRINTS:
        _FOOTPRINTS[stream] = [
            [] if isinstance(operation, Wait) else footprint(operation, stream.npu, stream.regions)
            for operation in stream.operations
        ]
    return _FOOTPRINTS[stream]


def mnemonic(operation: Kernel | Dma) -> str:
    return operation.function.name if isinstance(operation, Kernel) else "DMA"
