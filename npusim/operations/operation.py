"""The decoded operation: one frozen form for all three families, with every register quirk settled."""

from collections.abc import Iterator
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from npusim.geometry import UNIT_WINDOW, Box, Resize, Shape4D, Window, ceil_div, input_box
from npusim.hardware.npu import SUB_KERNEL
from npusim.operations.feature_map import ChainBuffer, FeatureMap, Place
from npusim.operations.output import OutputStage, Scaler
from npusim.operations.ranges import Bases, Ranges
from npusim.performance import replace


class Function(Enum):
    """What an operation accumulates for each output element, from IFM (a) and IFM2 (b)."""

    CONV = auto()
    DEPTHWISE = auto()
    MATMUL = auto()  # IFM2 is (height, OFM depth, IFM depth): a matrix for each row

    MAX_POOL = auto()
    MIN_POOL = auto()
    SUM_POOL = auto()
    AVERAGE_POOL = auto()  # a sum, times the reciprocal of the taps that are not padding; rounded as SHR is
    REDUCE_SUM = auto()  # over depth
    ARGMAX_X = auto()  # the first maximum's index, above the low 16 bits of that maximum
    ARGMAX_Y = auto()
    NOTHING = auto()  # passes on the accumulator's starting value; has no IFM

    RESIZE_BILINEAR = auto()  # weighted without dividing
    RESIZE_NEAREST = auto()

    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()  # toward zero
    MIN = auto()
    MAX = auto()
    SELECT_SIGN = auto()  # a where the IFM is not negative, else b: leaky ReLU, with the IFM as both operands
    ABS = auto()
    CLZ = auto()
    SHL = auto()
    SHR = auto()  # arithmetic, rounded as the output stage's scaler rounds
    LSR = auto()
    AND = auto()
    AND_NOT = auto()
    OR = auto()
    XOR = auto()
    NOT = auto()
    EQUAL = auto()  # compares give -1 for true
    NOT_EQUAL = auto()
    GREATER = auto()
    GREATER_EQUAL = auto()

    @cached_property
    def is_elementwise(self) -> bool:
        return self.value >= Function.ADD.value

    @cached_property
    def multiplies(self) -> bool:
        return self in (Function.CONV, Function.MATMUL, Function.DEPTHWISE)

    @cached_property
    def reduces_depth(self) -> bool:
        return self in (Function.CONV, Function.MATMUL, Function.REDUCE_SUM)


class Operand(Struct, frozen=True):
    """An input, less its zero point, then scaled. An elementwise one broadcasts along its axes of size 1."""

    source: Place
    zero_point: int = 0
    scaler: Scaler | None = None
    mask: int = -1  # the bits that count, if it is the amount of a shift

    def at(self, bases: Bases) -> "Operand":
        return replace(self, source=self.source.at(bases)) if isinstance(self.source, FeatureMap) else self


class Traversal(Enum):
    DEPTH_FIRST = auto()
    PART_KERNEL = auto()
    DEPTHWISE = auto()


class Weights(Struct, frozen=True):
    streams: tuple[Ranges, ...]  # one for each core or decoder that has work
    traversal: Traversal
    fast: bool = False  # the U85's fast decoder
    sparse: bool = False  # 2:4


class Start(Enum):
    """What the accumulators hold when an operation begins."""

    ZERO = auto()
    KEEP = auto()  # what the previous operation left
    IFM2 = auto()


class Access(NamedTuple):
    """Bytes that an operation reads or writes, under the field's name for them."""

    role: str  # IFM, IFM2, OFM, weights, scales, table, source, destination or indices
    ranges: Ranges
    writes: bool = False


class Shram(NamedTuple):
    """How a U55 or U65 operation divides the shared buffer, in 1 KiB banks. A part it lacks is None."""

    ifm_end: int
    ifm2_start: int | None = None
    accumulator_start: int | None = None


class Kernel(Struct, frozen=True):
    """A kernel operation. It computes `shape` one `block` at a time."""

    offset: int  # of its NPU_OP command, in bytes from the start of the stream
    function: Function
    shape: Shape4D  # of the result, before any transposition on store
    ifm: Operand | None
    output: OutputStage | None  # None leaves the result in the accumulators
    block: Shape4D
    microblock: Shape4D
    ifm2: Operand | None = None
    window: Window = UNIT_WINDOW
    resize: Resize | None = None
    weights: Weights | None = None
    ifm_block_depth: int = 0  # IFM channels held at once, where depth is reduced
    accumulator_bits: int = 32  # sums wrap at this width; elementwise operations and resizes have none
    start: Start = Start.ZERO
    blockdep: int = 0
    shram: Shram | None = None
    unset: tuple[str, ...] = ()  # registers that it needs and the stream never wrote; they read as 0

    @property
    def box(self) -> Box:
        return Box.of(self.shape)

    @property
    def places(self) -> tuple[Place | None, Place | None, Place | None]:
        """Where the IFM, IFM2 and OFM are."""
        return (
            self.ifm.source if self.ifm else None,
            self.ifm2.source if self.ifm2 else None,
            self.output.ofm if self.output else None,
        )

    @property
    def macs(self) -> int:
        """Useful multiply-accumulates."""
        if self.ifm is None or not self.function.multiplies:
            return 0
        depth = self.ifm.source.shape.c if self.function.reduces_depth else 1
        return self.shape.size * self.window.taps * depth

    @property
    def is_pointwise(self) -> bool:
        """Whether each element of the OFM depends only on the inputs at its own coordinates."""
        if self.output is None or self.output.reorders:
            return False
        return self.function.is_elementwise or (self.function is Function.SUM_POOL and self.window.is_unit)

    @property
    def sets_flag(self) -> bool:
        """A U85's conditional branch tests bit 0 of the latest result that was a single element."""
        return self.output is not None and self.shape.size == 1

    @property
    def continues_chain(self) -> bool:
        """Whether it hands its result to a later operation, inside the NPU."""
        return self.output is not None and isinstance(self.output.ofm, ChainBuffer)

    @property
    def job_count(self) -> int:
        """Block jobs: one for each block, slice of the IFM's depth and sub-kernel."""
        (_, height, width, depth), block, window = self.shape, self.block, self.window
        count = ceil_div(height, block.h) * ceil_div(width, block.w) * ceil_div(depth, block.c)
        if self.ifm and self.function.reduces_depth:
            count *= ceil_div(self.ifm.source.shape.c, self.ifm_block_depth)
        return count * ceil_div(window.y.extent, SUB_KERNEL) * ceil_div(window.x.extent, SUB_KERNEL)

    def at(self, offset: int, bases: Bases) -> "Kernel":
        """The operation that this template stands for."""
        output, weights = self.output, self.weights
        if output:
            ofm, records = output.ofm, output.records
            output = replace(
                output,
                ofm=ofm.at(bases) if isinstance(ofm, FeatureMap) else ofm,
                records=records and replace(records, streams=_all_at(records.streams, bases)),
            )
        return replace(
            self,
            offset=offset,
            ifm=self.ifm and self.ifm.at(bases),
            ifm2=self.ifm2 and self.ifm2.at(bases),
            output=output,
            weights=weights and replace(weights, streams=_all_at(weights.streams, bases)),
        )

    def blocks(self) -> Iterator[Box]:
        """Boxes of the result, in the order that the hardware computes them."""
        return self.box.split(self.block)

    def ifm_box(self, box: Box) -> Box:
        """The part of the IFM that a box of the result reads."""
        assert self.ifm is not None
        shape = self.ifm.source.shape
        if self.function.is_elementwise:
            return _broadcast_box(box, shape)
        channels = (0, shape.c) if self.function.reduces_depth else box.c
        return input_box(self.resize or self.window, box, shape, channels)

    def ifm2_box(self, box: Box) -> Box:
        assert self.ifm2 is not None
        shape = self.ifm2.source.shape
        if self.function is Function.MATMUL:
            box = Box.spanning(box.h, box.c, (0, shape.c))
        return _broadcast_box(box, shape)

    def inputs(self) -> Iterator[tuple[str, FeatureMap]]:
        """Each feature map that is read from memory, with its role."""
        if self.ifm and isinstance(self.ifm.source, FeatureMap):
            yield "IFM", self.ifm.source
        if (
            self.ifm2
            and isinstance(self.ifm2.source, FeatureMap)
            and self.function is not Function.SELECT_SIGN
        ):
            yield "IFM2", self.ifm2.source

    def input_box(self, role: str, box: Box) -> Box:
        return self.ifm_box(box) if role == "IFM" else self.ifm2_box(box)

    def maps(self, box: Box | None = None) -> Iterator[tuple[str, FeatureMap, Box | None]]:
        """Each feature map in memory that a box of the result touches, with its role and the part touched.

        None stands for the whole. The whole result touches the whole of each map, except in a resize.
        """
        box = box or (self.box if self.resize else None)
        for role, source in self.inputs():
            yield role, source, box and self.input_box(role, box)
        if self.output and isinstance(self.output.ofm, FeatureMap):
            yield "OFM", self.output.ofm, box and self.output.ofm_box(box)

    def parameters(self) -> Iterator[Access]:
        """The weights, scales and table that the operation reads."""
        for stream in self.weights.streams if self.weights else ():
            yield Access("weights", stream)
        if self.output:
            for stream in self.output.records.streams if self.output.records else ():
                yield Access("scales", stream)
            if self.output.table and isinstance(self.output.table.entries, Ranges):
                yield Access("table", self.output.table.entries)

    def accesses(self) -> Iterator[Access]:
        yield from self.parameters()
        for role, feature_map, box in self.maps():
            for ranges in feature_map.ranges(box):
                yield Access(role, ranges, role == "OFM")


def _all_at(streams: tuple[Ranges, ...], bases: Bases) -> tuple[Ranges, ...]:
    return tuple([stream.at(bases) for stream in streams])


def _broadcast_box(box: Box, shape: Shape4D) -> Box:
    spans = zip((box.h, box.w, box.c), shape[1:], strict=True)
    return Box.spanning(*((0, 1) if size == 1 else span for span, size in spans))


class Indices(Struct, frozen=True):
    """An int32 for each range of a DMA, which replaces the innermost counter on one side."""

    ranges: Ranges  # four bytes each, repeated as the DMA's own ranges are
    limit: int  # a range whose index is above this, or negative, is skipped
    scatter: bool  # they select the destination, rather than the source


class Dma(Struct, frozen=True):
    """A copy. Both sides have the same length and counts."""

    offset: int
    source: Ranges
    destination: Ranges
    indices: Indices | None = None
    unset: tuple[str, ...] = ()

    def at(self, offset: int, bases: Bases) -> "Dma":
        indices = self.indices and replace(self.indices, ranges=self.indices.ranges.at(bases))
        return Dma(offset, self.source.at(bases), self.destination.at(bases), indices, self.unset)

    def accesses(self) -> Iterator[Access]:
        """On an indexed side, every range that an index up to the limit could select."""
        sides = [self.source, self.destination]
        if self.indices:
            yield Access("indices", self.indices.ranges)
            side = sides[self.indices.scatter]
            (_, stride), *outer = side.repeats
            sides[self.indices.scatter] = side._replace(repeats=((self.indices.limit + 1, stride), *outer))
        yield Access("source", sides[0])
        yield Access("destination", sides[1], writes=True)


class Queue(Enum):
    KERNEL = auto()
    DMA = auto()


class Wait(Struct, frozen=True):
    """Holds the command parser until at most `outstanding` operations of a queue are unfinished."""

    offset: int
    queue: Queue
    outstanding: int

    def at(self, offset: int, bases: Bases) -> "Wait":
        return Wait(offset, self.queue, self.outstanding)

    def accesses(self) -> Iterator[Access]:
        return iter(())


Operation = Kernel | Dma | Wait
