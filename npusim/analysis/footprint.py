"""The bytes that each operation touches, in a form that is quick to compare."""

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
    parts: list[Ranges]  # in one region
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
    uses = _operands(operation, origins, {})
    return uses + _workspace(operation, uses, npu, origins)


def _operands(operation: Kernel | Dma, origins: Origins, alike: dict[str, Use]) -> list[Use]:
    """`alike` keeps, by role, the feature maps that other operations of this template need only move."""
    if isinstance(operation, Dma):
        return [
            _use(operation, role, writes, [ranges], origins) for role, ranges, writes in operation.accesses()
        ]
    uses = [_use(operation, role, False, [ranges], origins) for role, ranges, _ in operation.parameters()]
    for role, feature_map, box in operation.maps():
        if role in alike:
            uses.append(_moved(alike[role], operation, feature_map))
        elif parts := feature_map.ranges(box):
            uses.append(_use(operation, role, role == "OFM", parts, origins, feature_map))
            if len(feature_map.tiles) == 1:
                alike[role] = uses[-1]
    return uses


def _workspace(operation: Kernel | Dma, operands: list[Use], npu: Npu, origins: Origins) -> list[Use]:
    if npu.is_u85 or isinstance(operation, Dma):
        return []
    size = _workspace_bytes(npu, has_table=any(use.role == "table" for use in operands))
    return [_use(operation, WORKSPACE, True, [Ranges(INTERNAL, 0, size)], origins)]


def _workspace_bytes(npu: Npu, has_table: bool) -> int:
    return npu.internal_bytes - (TABLE_MEMORY if has_table or not npu.lends_table_memory else 0)


def _use(
    operation: Kernel | Dma,
    role: str,
    writes: bool,
    parts: list[Ranges],
    origins: Origins,
    feature_map: FeatureMap | None = None,
) -> Use:
    (low, high), (space, at) = hull(parts), origins[parts[0].region]
    return Use(operation, role, writes, parts, feature_map, origins, space, at, low + at, high + at)


def _moved(use: Use, kernel: Kernel, feature_map: FeatureMap) -> Use:
    assert use.feature_map
    by = feature_map.tiles[0].base - use.feature_map.tiles[0].base
    parts = [Ranges(region, address + by, length, repeats) for region, address, length, repeats in use.parts]
    where = use.origins, use.space, use.origin, use.low + by, use.high + by
    return Use(kernel, use.role, use.writes, parts, feature_map, *where)


def footprints(stream: CommandStream, origins: Origins) -> list[list[Use]]:
    """The uses of each of a stream's operations, which several analyses share. A wait has none."""
    return stream.memo(_footprints, origins)


def _footprints(stream: CommandStream, origins: Origins) -> list[list[Use]]:
    """Where no operand lies in the workspace, the first kernel's use of it stands for all."""
    internal = stream.reach.get(INTERNAL)
    is_shared = internal is not None and internal.low < _workspace_bytes(stream.npu, has_table=False)
    alike: list[dict[str, Use]] = [{} for _ in stream.templates]
    found, is_first = list[list[Use]](), True
    for operation, template in zip(stream.operations, stream.template_of, strict=True):
        if isinstance(operation, Wait):
            found.append([])
            continue
        uses = _operands(operation, origins, alike[template])
        if isinstance(operation, Kernel) and (is_shared or is_first):
            uses += _workspace(operation, uses, stream.npu, origins)
            is_first = False
        found.append(uses)
    return found


def mnemonic(operation: Kernel | Dma) -> str:
    return operation.function.name if isinstance(operation, Kernel) else "DMA"
