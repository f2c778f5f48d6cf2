"""The bytes that each operation touches, in a form that is quick to compare."""

from collections.abc import Sequence
from functools import cache

from msgspec import Struct

from npusim.analysis.overlap import any_overlap, hull
from npusim.hardware.npu import TABLE_MEMORY, Npu
from npusim.operations import APART, INTERNAL, CommandStream, Dma, FeatureMap, Kernel, Origins, Ranges, Wait

WORKSPACE = "SHRAM buffers"  # the role of a U55 or U65 kernel's input buffers and accumulators


class Use(Struct, eq=False, gc=False):
    """All that one operation reads, or writes, in one role."""

    operation: Kernel | Dma
    role: str
    writes: bool
    parts: Sequence[Ranges]  # in one region
    feature_map: FeatureMap | None
    origins: Origins
    space: int  # which stands for the memory that the region lies in
    origin: int  # where the region starts in that space
    low: int  # the hull, within that space
    high: int

    @property
    def region(self) -> int:
        return self.parts[0].region

    def meets(self, other: "Use") -> bool:
        return (
            self.low < other.high
            and other.low < self.high
            and self.space == other.space
            and any_overlap(self.parts, other.parts, self.origins)
        )


def footprint(operation: Kernel | Dma, npu: Npu, origins: Origins = APART) -> list[Use]:
    """An operation's uses, reads first."""
    uses = []

    def add(role: str, writes: bool, parts: Sequence[Ranges], feature_map: FeatureMap | None = None) -> None:
        if not parts:
            return
        (low, high), (space, at) = hull(parts), origins[parts[0].region]
        uses.append(Use(operation, role, writes, parts, feature_map, origins, space, at, low + at, high + at))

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
        add(WORKSPACE, True, _workspace(npu.internal_bytes - spared))
    return uses


@cache
def _workspace(size: int) -> Sequence[Ranges]:
    return (Ranges(INTERNAL, 0, size),)


def footprints(stream: CommandStream, origins: Origins) -> list[list[Use]]:
    """The uses of each of a stream's operations, which several analyses share. A wait has none."""
    return stream.memo(_footprints, origins)


def _footprints(stream: CommandStream, origins: Origins) -> list[list[Use]]:
    return [[] if isinstance(op, Wait) else footprint(op, stream.npu, origins) for op in stream.operations]


def mnemonic(operation: Kernel | Dma) -> str:
    return operation.function.name if isinstance(operation, Kernel) else "DMA"
