"""One function over whole tensors, and how it falls into pieces that are each one kernel operation."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from npusim.build.axes import map_axes
from npusim.build.filters import Filter
from npusim.build.tensor import GraphTensor, has_int32
from npusim.build.view import Home, View
from npusim.geometry import UNIT_WINDOW, Shape4D, Slide, Window
from npusim.operations import Function, Scalar, Scaler, Traversal
from npusim.performance import replace
from npusim.program import Layer

Rows = tuple[int, int]


class TaskInput(NamedTuple):
    source: GraphTensor | Scalar
    zero_point: int = 0
    scaler: Scaler | None = None


class Stripe(NamedTuple):
    image: tuple[int, ...]  # its index in the batch
    rows: Rows  # of the OFM


class Piece(NamedTuple):
    views: list[View]  # (height, width, depth) of the OFM, then of each input in memory
    window: Window


@dataclass(frozen=True, eq=False)
class Task:
    function: Function
    ofm: GraphTensor
    inputs: tuple[TaskInput, ...]
    scaler: Scaler = Scaler()
    zero_point: int = 0
    clamp: tuple[int, int] | None = None  # by default, the limits of the OFM's type
    window: Window = UNIT_WINDOW
    repeated: int | None = None  # which of the views the NPU broadcasts
    traversal: Traversal | None = None
    filter: Filter | None = None
    table: Home | None = None
    block: Shape4D | None = None
    layer: Layer = Layer(0, "", "")
    default_blocks: dict[Shape4D, Shape4D] = field(default_factory=dict, init=False)  # by OFM shape

    @property
    def sources(self) -> list[GraphTensor]:
        return [source for source, _, _ in self.inputs if isinstance(source, GraphTensor)]

    def homes(self) -> Iterator[Home]:
        yield from (tensor.view.home for tensor in (self.ofm, *self.sources))
        if self.filter:
            yield from (piece.home for piece in self.filter.slices)
            yield from self.filter.buffers
        if self.table:
            yield self.table

    def views(self) -> list[View]:
        """The OFM and the sources, with their channels last."""
        views = [source.view for source in self.sources]
        if self.function.is_elementwise:
            views = [view.broadcast(self.ofm.shape) for view in views]
        return [view.transposed(self.ofm.axes) for view in (self.ofm.view, *views)]

    def pieces(self, stripe: Stripe | None = None) -> Iterator[Piece]:
        if stripe:
            yield self._piece(stripe)
        elif self.window.is_unit:  # nothing ties the NPU's axes to the image's own
            whole_depth = self.function.reduces_depth or self.traversal is not None
            mapping = map_axes(self.views(), whole_depth=whole_depth, repeated=self.repeated)
            yield from (Piece(views, self.window) for views in mapping)
        else:
            *batch, height, _, _ = self.ofm.nhwc
            yield from (self._piece(Stripe(image, (0, height))) for image in np.ndindex(*batch))

    def channels(self, piece: Piece, channels: slice) -> Piece:
        """The part of a piece that gives some of the output channels."""
        (ofm, ifm), cut = piece.views, (slice(None), slice(None), channels)
        return Piece([ofm[cut], ifm if self.function.reduces_depth else ifm[cut]], piece.window)

    def rows_read(self, source: GraphTensor, rows: Rows) -> Rows:
        height = source.nhwc[-3]
        return (0, 1) if height == 1 else _crop(self.window.y, rows, height)[1]

    def can_start_at(self, row: int) -> bool:
        """No register can make an upscaled IFM begin with the second copy of a row."""
        first = self.window.y.covered(row, row + 1)[0]
        return first <= 0 or first % self.window.y.factor == 0

    def _piece(self, stripe: Stripe) -> Piece:
        ofm, *ifms = self.views()
        y, rows = _crop(self.window.y, stripe.rows, ifms[0].shape[-3])
        x, columns = _crop(self.window.x, (0, ofm.shape[-2]), ifms[0].shape[-2])
        image, every = [slice(index, index + 1) for index in stripe.image], slice(None)
        views = [ofm[*image, slice(*stripe.rows), every, every]]
        views += (ifm[*image, slice(*rows), slice(*columns), every] for ifm in ifms)
        return Piece([view.transposed(range(len(image), len(image) + 3)) for view in views], Window(y, x))


def copy_task(source: GraphTensor, destination: GraphTensor) -> Task:
    """A 1x1 pool copies 8- and 16-bit values. Only elementwise operations take 32-bit ones."""
    if has_int32(source, destination):
        return Task(Function.ADD, destination, (TaskInput(source), TaskInput(Scalar(0, source.dtype))))
    return Task(Function.SUM_POOL, destination, (TaskInput(source),))


def _crop(slide: Slide, outputs: Rows, size: int) -> tuple[Slide, Rows]:
    """For some outputs along an axis: the slide with only the padding that they meet, and what they read."""
    first, last = slide.covered(*outputs)
    start, end = slide.input_range(*outputs)
    cropped = replace(slide, pad_before=max(-first, 0), pad_after=max(last - size * slide.factor, 0))
    return cropped, (max(start, 0), min(end, size))


class GraphStep(NamedTuple):
    """Tasks, or stripes of them, in the order that they run. All their tensors are live throughout."""

    tasks: tuple[Task, ...]
    stripes: tuple[tuple[Task, Stripe], ...] = ()
