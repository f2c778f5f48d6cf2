"""The layer that each operation belongs to: as the compiler names it, or else as the addresses show.

A compiler spells one layer as depth slices, as stripes that take turns with other layers' in a cascade, or as
thousands of repeats. Repeats are joined in arrays, so Python takes a step only for each kernel that is left.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.operations import (
    SLOT_SPAN,
    ChainBuffer,
    CommandStream,
    Dma,
    FeatureMap,
    Kernel,
    Operation,
    Place,
    Ranges,
)
from npusim.program import Layer, Program, Stream

Ints = NDArray[np.int64]

_STAGED = 64  # how many DMAs back a kernel's weights are looked for


class Layering(NamedTuple):
    layers: list[Layer]  # in order of beginning
    owners: list[Ints]  # for each stream: the index in `layers` of each operation, and then of the stop


def layering(program: Program) -> Layering:
    return program.memo(_layering)


def _layering(program: Program) -> Layering:
    found: dict[Hashable, tuple[int, Layer]] = {}

    def index(key: Hashable, name: str, operator: str, source: str | None = None) -> int:
        return found.setdefault(key, (len(found), Layer(len(found), name, operator, source)))[0]

    owners = []
    for number, stream in enumerate(program.streams):
        decoded, where = stream.decoded, f" of stream {number}" if number else ""
        owner = np.full(len(decoded.offsets) + 1, -1)
        named = _named(stream)
        for at, layer in named.items():
            owner[at] = index(layer.index, layer.name, layer.operator, layer.source)
        # Of the operations that repeat one step, Vela names only the last. Others that it leaves out are few.
        for first, members in _unnamed(decoded, max(named, default=-1)):
            kernel = decoded.templates[decoded.template_of[first]]
            assert isinstance(kernel, Kernel)
            name = f"{kernel.function.name.lower()} at {decoded.offsets[first]:#x}{where}"
            owner[members] = index((number, first), name, kernel.function.name)
        if owner.max() < 0:
            owner[-1] = index((number, None), f"stream {number}", "DMA")
        known = np.flatnonzero(owner >= 0)  # any other operation serves the next of these
        owners.append(owner[known[np.searchsorted(known, np.arange(len(owner))).clip(max=len(known) - 1)]])
    return Layering([layer for _, layer in found.values()], owners)


def _named(stream: Stream) -> dict[int, Layer]:
    """By the number of the operation, in order."""
    if not stream.layers:
        return {}
    return {n: stream.layers[at] for n, at in enumerate(stream.decoded.offsets) if at in stream.layers}


def _unnamed(stream: CommandStream, after: int) -> Iterator[tuple[int, list[int]]]:
    """The layers that addresses show after an operation: the first kernel of each, and those that mark it."""
    if any(isinstance(stream.templates[each], Kernel) for each in set(stream.template_of[after + 1 :])):
        for members in stream.memo(_inferred):
            if later := [number for number in members if number > after]:
                yield later[0], later


class _Operand(NamedTuple):
    """Where a feature map is in a template, and how far on the part after it would be."""

    slot: int = 0
    region: int = -1
    size: int = 0  # of its first tile's hull
    rows: int = 0
    columns: int = 0
    channels: int = 0  # 0 if its strides leave no room for more


class _Outline(NamedTuple):
    """What matters here of a template. Only a kernel with an output has one."""

    work: int = -1  # equal for kernels that do the same to tensors that are laid out alike
    operands: tuple[_Operand, ...] = (_Operand(),) * 3  # IFM, IFM2 and OFM
    weights: Ranges | None = None
    reduces_depth: bool = False
    reads_wide: bool = False  # 32 bits or more
    writes_wide: bool = False


class _Run(NamedTuple):
    """A lone kernel, or repeats of one."""

    first: int
    last: int
    outline: _Outline  # of the last
    start: list[int]  # the addresses of the first one's operands
    end: list[int]  # and of the last one's
    source: Hashable  # of its weights, if it has any

    def steps_from(self, other: "_Run") -> list[int]:
        return [new - old for new, old in zip(self.start, other.end, strict=True)]


@dataclass(slots=True, eq=False)
class _Step:
    """The runs that do one piece of work on all parts of a tensor, so far."""

    layer: list[int]  # of its kernels, and of any other steps of that layer
    first: _Run
    latest: _Run
    resumed: bool = False  # whether other steps have run since it began


def _inferred(stream: CommandStream) -> list[list[int]]:
    """For each layer, the numbers of its kernels. Of a run of repeats, only the first and last are listed."""
    runs = _runs(stream)
    weighted = [run for run in runs if run.source]
    layers: list[list[int]] = []
    by_work: dict[int, _Step] = {}
    by_source: dict[Hashable, tuple[_Step, _Run]] = {}
    before, done = None, 0  # the step that has just run, and how many runs with weights have
    for run in runs:
        step = by_work.get(run.outline.work)
        if run.source:
            done += 1
            known, earlier = by_source.get(run.source, (None, run))
            if known and (known is before or _in_one_loop(known, before) or _moves_down(earlier, run)):
                step = known
            elif step and not _is_next_slice(step.latest, run):
                step = None
        elif step and not _in_one_loop(step, before):
            # If layers with weights have run since, only their return shows that this is a cascade.
            is_loop = done == 0 or weighted[done - 1].last < step.latest.last
            is_loop = is_loop or any(each.source in by_source for each in weighted[done : done + 1])
            step = step if is_loop and step is not before and _is_next_part(step, run) else None
        if step:
            step.resumed |= step is not before
        elif before and before.latest.outline.writes_wide and run.outline.reads_wide:
            step = _Step(before.layer, run, run)  # tensors are narrow between layers, unlike a softmax's
        else:
            step = _Step([], run, run)
            layers.append(step.layer)
        step.layer += run.first, run.last
        before = by_work[run.outline.work] = step
        step.latest, by_source[run.source] = run, (step, run)
    return layers


def _in_one_loop(step: _Step, before: _Step | None) -> bool:
    """Whether what has just run is on a later turn of a loop that this step has been in."""
    return bool(before and before is not step and before.resumed and step.latest.last > before.first.first)


def _moves_down(earlier: _Run, run: _Run) -> bool:
    (ifm, _, ofm), steps = earlier.outline.operands, run.steps_from(earlier)
    return steps[0] == ifm.rows > 0 or steps[2] == ofm.rows > 0


def _is_next_slice(earlier: _Run, run: _Run) -> bool:
    """Whether a kernel computes the channels after another's, for the same pixels."""
    (ifm, _, ofm), steps = earlier.outline.operands, run.steps_from(earlier)
    is_chained = ofm.region < 0
    reads_on = steps[0] == 0 if run.outline.reduces_depth else steps[0] == ifm.channels > 0
    return reads_on and (is_chained or steps[2] == ofm.channels > 0)


def _is_next_part(step: _Step, run: _Run) -> bool:
    """Whether a kernel reads on from where a step left off, and writes into the same buffer."""
    *inputs, ofm = step.latest.outline.operands
    low, latest = step.first.start[2], step.latest.end[2]
    moves = [(move, each) for move, each in zip(run.steps_from(step.latest), inputs, strict=False) if move]
    reads_on = bool(moves) and all(move in (each.rows, each.columns, each.channels) for move, each in moves)
    reads_itself = any(
        each.region == ofm.region and low <= address < latest + ofm.size
        for address, each in zip(run.start, inputs, strict=False)
    )
    return reads_on and not reads_itself and low <= run.start[2] <= latest + ofm.rows


def _runs(stream: CommandStream) -> list[_Run]:
    """A kernel without weights repeats the one before if it does the same work, and not on that one's OFM."""
    works: dict[Hashable, int] = {}
    outlines = [_outline(template, works) for template in stream.templates]
    template_of = np.asarray(stream.template_of)
    kernels = np.flatnonzero(np.array([each.work >= 0 for each in outlines])[template_of])
    if not len(kernels):
        return []
    own = template_of[kernels]
    work, weighted = np.array([(each.work, bool(each.weights)) for each in outlines])[own].T
    table = np.array([[operand[:3] for operand in each.operands] for each in outlines])
    slot, region, size = table[own].transpose(2, 0, 1)
    low = stream.bases[kernels[:, None], slot]
    high = low + size
    meets = (region[1:] == region[:-1, 2:]) & (low[1:] < high[:-1, 2:]) & (low[:-1, 2:] < high[1:])
    repeats = (work[1:] == work[:-1]) & (weighted[1:] == 0) & ~meets[:, 0] & ~meets[:, 1]
    firsts = np.flatnonzero(np.append(True, ~repeats))
    lasts = np.append(firsts[1:], len(kernels)) - 1
    sources = _sources(stream, outlines, template_of)
    columns = kernels[firsts], kernels[lasts], own[lasts], low[firsts], low[lasts]
    return [
        _Run(first, last, outlines[template], start, end, sources.get(first))
        for first, last, template, start, end in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _sources(stream: CommandStream, outlines: list[_Outline], template_of: Ints) -> dict[int, Hashable]:
    """For each kernel with weights: its work, and where they are, or were before a DMA staged them."""
    pairs = zip(outlines, stream.templates, strict=True)
    matters = np.array([bool(outline.weights) or isinstance(each, Dma) for outline, each in pairs])
    numbers = np.flatnonzero(matters[template_of])
    staged = defaultdict[int, deque[tuple[Ranges, Ranges]]](lambda: deque(maxlen=_STAGED))
    found: dict[int, Hashable] = {}
    for number, bases in zip(numbers.tolist(), stream.bases[numbers].tolist(), strict=True):
        template = stream.template_of[number]
        if isinstance(dma := stream.templates[template], Dma):
            staged[dma.destination.region].appendleft((dma.source.at(bases), dma.destination.at(bases)))
        elif weights := outlines[template].weights:
            region, address, length, _ = weights.at(bases)
            for source, copy in staged[region]:
                if 0 <= address - copy.address < copy.length:
                    region, address = source.region, source.address + address - copy.address
                    break
            found[number] = outlines[template].work, region, address, length
    return found


def _outline(kernel: Operation, works: dict[Hashable, int]) -> _Outline:
    if not isinstance(kernel, Kernel) or not (output := kernel.output):
        return _Outline()
    (ifm, ifm2, ofm), y, x = kernel.places, kernel.window.y, kernel.window.x
    work = (
        (kernel.function, y.taps, y.stride, x.taps, x.stride),
        (output.scaler, output.zero_point, output.clamp, output.table and output.table.lookup),
        *((each.zero_point, each.scaler) for each in (kernel.ifm, kernel.ifm2) if each),
        *map(_layout, (ifm, ifm2, ofm)),
    )
    height = kernel.shape.h
    return _Outline(
        works.setdefault(work, len(works)),
        (_operand(ifm, height * y.stride - y.pad_before), _operand(ifm2, height), _operand(ofm, height)),
        kernel.weights.streams[0] if kernel.weights else None,
        kernel.function.reduces_depth,
        _is_wide(ifm) or _is_wide(ifm2),
        _is_wide(ofm),
    )


def _is_wide(place: Place | None) -> bool:
    return isinstance(place, FeatureMap | ChainBuffer) and place.dtype.itemsize >= 4


def _layout(place: Place | None) -> Hashable:
    if isinstance(place, FeatureMap):
        return place.region, place.dtype.itemsize, place.stride_y, place.stride_x, place.stride_c
    return type(place).__name__


def _operand(place: Place | None, rows: int) -> _Operand:
    if not isinstance(place, FeatureMap):
        return _Operand()
    tile, depth = place.tiles[0], place.shape.c
    channels = place.channel_offset(depth)
    corner = (tile.rows[1] - 1) * place.stride_y + (tile.columns[1] - 1) * place.stride_x
    room = place.stride_y if place.is_bricked else place.stride_x
    return _Operand(
        tile.base // SLOT_SPAN,
        place.region,
        corner + place.channel_offset(depth - 1) + 1,
        rows * place.stride_y,
        place.shape.w * place.stride_x,
        channels if channels < room else 0,
    )
