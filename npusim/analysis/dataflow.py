"""Every read and write of a run, by the host or the NPU, and who wrote the bytes that each read finds."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.footprint import Use, footprints, mnemonic
from npusim.analysis.overlap import cover
from npusim.geometry import Box
from npusim.operations import INTERNAL, FeatureMap, Kernel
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
    role: str | None = None  # this and the next two are those of a use
    feature_map: FeatureMap | None = field(default=None, repr=False)
    kernel: Kernel | None = field(default=None, repr=False)
    siblings: Sequence["Touch"] = field(default=(), repr=False)  # all the touches of its operation
    time: int = 0  # its place among all touches
    # For a read, the writes that it sees, oldest first. For a write, the reads that see it.
    links: list["Touch"] = field(default_factory=list, repr=False)
    unwritten: bool = False  # it reads a byte that nothing wrote
    rows: Sequence["Touch | None"] = field(default=(), repr=False)  # the writer of each, if stripes differ

    @property
    def is_constant(self) -> bool:
        return isinstance(self.space, Buffer) and self.space.purpose is Purpose.CONSTANTS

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

    def views(self, cells: NDArray[Any], origin: int = 0, box: Box | None = None) -> list[NDArray[Any]]:
        """Its bytes, or a box of them, in an array with a cell for each byte from `origin` on."""
        use = self.subject
        if isinstance(use, Tensor):
            return [cells[self.low - origin : self.high - origin]]
        parts = use.feature_map.ranges(box) if box and use.feature_map else use.parts
        origin -= use.origin
        return [cover(cells, ranges, origin) for ranges in parts]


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
        buffers = {region: extent.buffer for region, extent in node.regions.items()}
        for operation, own in zip(node.operations, footprints(node.decoded, node.origins), strict=True):
            moment = Moment(number, operation.offset)
            group: list[Touch] = []
            kernel = operation if isinstance(operation, Kernel) else None
            for use in own:
                where = buffers.get(use.space, use.space), use.low, use.high
                group.append(
                    Touch(moment, node, use, use.writes, *where, use.role, use.feature_map, kernel, group)
                )
            yield from group

    for node in program.setup:
        yield from run(BEFORE, node)
    yield from host(BEFORE, None, (*program.variables, *program.inputs), True)
    for number, node in enumerate(program.nodes):
        yield from run(number, node)
    yield from host(len(program.nodes), None, (*program.outputs, *program.variables), False)


def trace(program: Program) -> list[Touch]:
    """Every read and write in order, linked. Raises StreamError for an access that is out of bounds."""
    return program.memo(_trace)


def _trace(program: Program) -> list[Touch]:
    for stream in program.all_streams:
        stream.require_in_bounds()
    touches = list(all_touches(program))
    _link(program, touches)
    return touches


def _link(program: Program, touches: list[Touch]) -> None:
    """Tell each read its writers, and each write its readers."""
    writers: list[Touch | None] = [None, *touches]  # a cell holds 1 more than the time of its last write
    cell = np.min_scalar_type(len(writers))
    shadows: dict[Hashable, NDArray[Any]] = {
        buffer: np.zeros(buffer.size, cell)
        for buffer in program.buffers
        if buffer.purpose is not Purpose.CONSTANTS
    }
    node = None
    for time, touch in enumerate(touches):
        touch.time = time
        if touch.node is not node:  # the NPU may be reset between jobs
            node, shadows[INTERNAL] = touch.node, np.zeros(program.npu.internal_bytes, cell)
        if (shadow := shadows.get(touch.space)) is None:
            continue
        if touch.writes:
            for view in touch.views(shadow):
                view[...] = time + 1
            continue
        for number in _distinct(touch.views(shadow)):
            if writer := writers[number]:
                touch.links.append(writer)
                writer.links.append(touch)
            else:
                touch.unwritten = True
        if len(touch.links) > 1:
            touch.rows = [writers[number] for number in _row_starts(touch, shadow)]


def _row_starts(read: Touch, shadow: NDArray[Any]) -> list[int]:
    """The cell of each row's first byte, if the read is of an image that was written row by row."""
    use, source = read.subject, read.feature_map
    pitches = {ofm.stride_y for writer in read.links if (ofm := writer.feature_map)}
    if not (isinstance(use, Use) and source and source.stride_y in pitches):
        return []
    corners = source.pixel_address(np.arange(source.shape.h), np.zeros(1, np.int64)) + use.origin
    cells: list[int] = shadow.take(corners, mode="clip").tolist()
    return cells


def _distinct(views: list[NDArray[Any]]) -> list[int]:
    """The values of their cells, in rising order."""
    found = set()
    for view in views:
        if not view.size:
            continue
        cells = view.ravel()
        found.add(cells.item(-1))
        (changes,) = (cells[1:] != cells[:-1]).nonzero()
        if changes.size:
            values = cells.take(changes)
            found.update((values if changes.size < 256 else np.bincount(values).nonzero()[0]).tolist())
    return sorted(found)


def stripe_numbers(touches: Iterable[Touch]) -> dict[Touch, int]:
    """A number for each write, shared by kernels that do the same work on other rows of the same inputs.

    A stream does not say which operations are stripes of one layer, so it is read from what they share.
    """
    numbers: dict[Hashable, int] = {}
    found: dict[Touch, int] = {}
    for touch in touches:
        if touch.writes:
            work = _work(touch, found) if touch.role == "OFM" else touch
            found[touch] = numbers.setdefault(work, len(numbers))
    return found


def _work(write: Touch, found: dict[Touch, int]) -> Hashable:
    kernel = write.kernel
    assert kernel and kernel.output
    operands: list[Hashable] = []
    for touch in write.siblings:
        if source := touch.feature_map:
            writers = None if touch.writes else frozenset(found.get(w, w.node) for w in touch.links)
            operands.append((touch.space, source.stride_y, source.stride_x, source.shape[2:], writers))
        elif not touch.writes:
            operands.append(_origin(touch))
    operands += ((operand.zero_point, operand.scaler) for operand in (kernel.ifm, kernel.ifm2) if operand)
    output = kernel.output.scaler, kernel.output.zero_point, kernel.output.clamp
    motion = kernel.window.x, kernel.window.y.taps, kernel.window.y.stride
    return write.node, write.layer, kernel.function, *motion, *output, *operands


def _origin(read: Touch) -> int:
    """The address that parameters have, or had before a DMA staged them."""
    if read.links and (copy := read.links[-1]).role == "destination":
        return copy.siblings[-2].low + read.low - copy.low
    return read.low
