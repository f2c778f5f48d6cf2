"""Every read and write of a run, by the host or by the NPU."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from npusim.geometry import Box
from npusim.memory.footprint import Use, footprints, mnemonic
from npusim.memory.overlap import select, simplified
from npusim.operations import FeatureMap, Kernel, Ranges
from npusim.program import Buffer, Layer, Node, Program, Purpose, Stream, Tensor

PARAMETERS = ("weights", "scales", "table")  # roles
BEFORE = -1  # the node number of whatever precedes a run


class Moment(NamedTuple):
    node: int  # an index into Program.nodes, BEFORE, or their count for after the run
    offset: int | None = None  # of an operation in that node's stream


@dataclass(slots=True, eq=False)
class Touch:
    """A read or a write: of a tensor by the host, or in one role by an operation."""

    moment: Moment
    node: Node | None
    subject: Tensor | Use
    writes: bool
    space: Hashable
    low: int
    high: int
    time: int = 0  # its place among all touches
    # For a read, the writes that it sees, oldest first. For a write, the reads that see it.
    links: list["Touch"] = field(default_factory=list, repr=False)
    unwritten: bool = False  # it reads a byte that nothing wrote
    rows: Sequence["Touch | None"] = field(default=(), repr=False)  # the writer of each, if stripes differ
    siblings: list["Touch"] = field(default_factory=list, repr=False)  # all the touches of its operation

    @property
    def role(self) -> str | None:
        return self.subject.role if isinstance(self.subject, Use) else None

    @property
    def kernel(self) -> Kernel | None:
        operation = self.subject.operation if isinstance(self.subject, Use) else None
        return operation if isinstance(operation, Kernel) else None

    @property
    def is_constant(self) -> bool:
        return isinstance(self.space, Buffer) and self.space.purpose is Purpose.CONSTANTS

    @property
    def feature_map(self) -> FeatureMap | None:
        return self.subject.feature_map if isinstance(self.subject, Use) else None

    @property
    def layer(self) -> Layer | None:
        """A DMA that stages weights or a table belongs to the layer that reads them."""
        if not isinstance(self.node, Stream) or self.moment.offset is None:
            return None
        users = self.siblings[-1].links if not self.kernel else ()
        offsets = (touch.moment.offset or 0 for touch in (self, *users) if touch.node is self.node)
        return next((self.node.layers[offset] for offset in offsets if offset in self.node.layers), None)

    @property
    def name(self) -> str:
        """That of its tensor or layer, or else of its operation."""
        if isinstance(self.subject, Tensor):
            return self.subject.name
        operation, layer = self.subject.operation, self.layer
        return layer.name if layer else f"{mnemonic(operation)} at {operation.offset:#x}"

    def views(self, cells: NDArray[Any], origin: int = 0, box: Box | None = None) -> Iterator[NDArray[Any]]:
        """Its bytes, or a box of them, in an array with a cell for each byte from `origin` on."""
        use = self.subject
        if isinstance(use, Tensor):
            yield cells[self.low - origin : self.high - origin]
            return
        for ranges in map(simplified, use.feature_map.ranges(box) if box and use.feature_map else use.parts):
            low, high = ranges.hull
            if ranges.size > high - low:  # strides so tangled that walking them could take for ever
                ranges = Ranges(ranges.region, low, high - low)
            yield select(cells, ranges, origin - use.origin)


Touches = Mapping[Use | Tensor, Touch]  # by their subject


def all_touches(program: Program) -> Iterator[Touch]:
    """Every read and write in order, not yet linked."""

    def host(number: int, node: Node | None, tensors: Sequence[Tensor], writes: bool) -> Iterator[Touch]:
        for t in tensors:
            yield Touch(Moment(number), node, t, writes, t.buffer, t.offset, t.offset + t.nbytes)

    def run(number: int, node: Node) -> Iterator[Touch]:
        if not isinstance(node, Stream):
            yield from host(number, node, node.inputs, False)
            yield from host(number, node, node.outputs, True)
            return
        for operation, own in zip(node.operations, footprints(node), strict=True):
            moment = Moment(number, operation.offset)
            group = [Touch(moment, node, use, use.writes, use.space, use.low, use.high) for use in own]
            for touch in group:
                touch.siblings = group
            yield from group

    for node in program.setup:
        yield from run(BEFORE, node)
    yield from host(BEFORE, None, (*program.variables, *program.inputs), True)
    for number, node in enumerate(program.nodes):
        yield from run(number, node)
    yield from host(len(program.nodes), None, (*program.outputs, *program.variables), False)
