"""A kernel operation as the hardware works through it: blocks, and the jobs of each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import pairwise
from math import gcd, lcm, prod
from typing import NamedTuple

from npusim.geometry import Box, Slide, ceil_div, round_up
from npusim.hardware.npu import SUB_KERNEL, Npu
from npusim.isa.buffers import OUTPUT_BANKS
from npusim.operations import BRICK, FeatureMap, Kernel
from npusim.timing import compute
from npusim.timing.bursts import Bus, Interval, MapTraffic, Move
from npusim.timing.constants import BUFFERED_JOBS
from npusim.units import KIB

STRIP_ELEMENTS = 4096  # the U85 streams through an elementwise block of any size; we follow it in strips


@dataclass(slots=True)
class Job:
    """One slice of the IFM's depth under one sub-kernel, for one block."""

    read: Move | None  # None if the input buffer still holds it
    unpacking: int  # cycles to spread what is read over the buffer's bricks
    space: float  # its share of the input buffer
    cycles: int  # in the MAC array
    weights: float  # its share of the operation's weights


@dataclass(slots=True)
class Block:
    jobs: tuple[Job, ...]
    streamed: tuple[tuple[int, Move], ...]  # inputs that pass the MAC array by, with their place in the chain
    write: Move | None
    output_cycles: float
    scales: float  # its share of the operation's scales
    rows: int  # of microblocks
    groups: int  # of microblocks in depth, each of which is finished before the next
    deepest: bool  # the last of its patch of pixels
    completes: bool  # False for a strip that is not its block's last


class SubKernel(NamedTuple):
    """Part of a kernel along one axis, in dilated positions."""

    first: int
    extent: int
    taps: int


Spans = tuple[Interval, Interval, Interval]  # rows, columns and channels
# The jobs of a block, as if it had one microblock: each one's read, unpacking, space and cycles.
Sweep = tuple[tuple[Move | None, int, float, int], ...]
Classified = list[tuple[Interval, object]]
Placed = tuple[SubKernel, SubKernel, Interval, Interval]  # a sub-kernel, and the rows and columns under it


class Cutter:
    """Cuts up one operation, together with the elementwise operations that are chained to it."""

    def __init__(self, chain: Sequence[Kernel], npu: Npu, buses: Mapping[int, Bus]) -> None:
        self.npu, self.buses = npu, buses
        self.kernel = kernel = chain[0]
        self.uses_array = compute.uses_mac_array(kernel)
        self.depth = kernel.shape.c
        _, self.micro_height, self.micro_width, micro_depth = kernel.microblock
        self.group = micro_depth * npu.cores  # the channels of a microblock on every core
        self.output_depth = min(self.group, BRICK)  # and those that the output stage takes together
        self.output_rate: float = 0

        self.ifm = self.ofm = None
        output = chain[-1].output
        self.reordering = output if output and output.reorders else None
        self.streamed = []
        for place, link in enumerate(chain):
            self.output_rate += compute.output_rate(link, npu)
            if link.output and isinstance(link.output.ofm, FeatureMap):
                self.ofm = self._traffic(link.output.ofm, in_pieces=True)
            for role, feature_map in link.inputs():
                elementwise = link.function.is_elementwise
                traffic = self._traffic(feature_map, in_pieces=elementwise and npu.is_u85)
                if role == "IFM" and place == 0 and self.uses_array:
                    self.ifm = traffic
                else:
                    same_box = elementwise and feature_map.shape == kernel.shape
                    self.streamed.append(
                        (place, None if same_box else partial(link.input_box, role), traffic)
                    )

        y, x = kernel.window.y, kernel.window.x
        self.decomposed = y.extent > SUB_KERNEL or x.extent > SUB_KERNEL
        # The U85's input buffer is a ring of rows, down which the sub-kernels of a column slide.
        self.sub_rows = (SubKernel(0, y.extent, y.taps),) if npu.is_u85 else _sub_kernels(y.taps, y.dilation)
        self.sub_columns = _sub_kernels(x.taps, x.dilation)
        self.costs: dict[object, tuple[float, int]] = {}  # a job's space and cycles, by its size
        self.jobs: dict[object, tuple[Job, ...]] = {}  # of blocks that are alike
        self.slices: Sequence[Interval] = ()
        if kernel.ifm and kernel.function.reduces_depth:
            self.slices = _cut(kernel.ifm.source.shape.c, kernel.ifm_block_depth)

    def _traffic(self, feature_map: FeatureMap, in_pieces: bool) -> MapTraffic:
        """The output stage's pieces are a brick's depth from each core, or a microblock's."""
        channels = None
        if in_pieces:
            channels = max(BRICK * self.npu.cores, self.kernel.microblock.c if feature_map.is_bricked else 0)
        return MapTraffic(feature_map, self.buses[feature_map.region], channels)

    @property
    def job_count(self) -> int:
        blocks = prod(map(ceil_div, self.kernel.shape, self.kernel.block))
        return blocks * (len(self.slices) or 1) * len(self.sub_rows) * len(self.sub_columns)

    def blocks(self) -> list[Block]:
        shape, block = self.kernel.shape, self.kernel.block
        depths, across = _cut(shape.c, block.c), self._classes(_cut(shape.w, block.w), 1)
        alike: dict[object, list[Block]] = {}
        blocks = []
        for rows, row_class in self._classes(_cut(shape.h, block.h), 0):
            if (row := alike.get(row_class)) is None:
                row = alike[row_class] = self._row(rows, across, depths)
            blocks += row
        return blocks

    def _row(self, rows: Interval, across: Classified, depths: Sequence[Interval]) -> list[Block]:
        alike: dict[object, list[Block]] = {}
        blocks = []
        for columns, column_class in across:
            if (patch := alike.get(column_class)) is None:
                cut = self._patch if self.uses_array else self._strips
                patch = alike[column_class] = cut(rows, columns, depths)
            blocks += patch
        return blocks

    def _classes(self, spans: Sequence[Interval], axis: int) -> Classified:
        """Spans of rows or of columns, each with what decides its cost: those that agree in it cost alike."""
        if len(spans) < 4:
            return [(span, span) for span in spans]
        maps = [each for each in (self.ifm, self.ofm, *(traffic for *_, traffic in self.streamed)) if each]
        if any(len(each.map.tiles) > 1 for each in maps) or self.reordering or self.kernel.resize:
            return [(span, span) for span in spans]
        slide = (self.kernel.window.y, self.kernel.window.x)[axis]
        size = slide.upscaled_size(spans[-1][1])
        period = slide.factor  # after which the upscaling and every map's alignment repeat
        for each in maps:
            cycle = each.burst_bytes * slide.factor
            period = lcm(period, cycle // gcd(each.map.stride_x if axis else each.map.stride_y, cycle))
        classes: Classified = []
        for span in spans:
            first, end = slide.covered(*span)
            padding = first if first < 0 else 0, end if end > size else size
            classes.append((span, (span[1] - span[0], padding, span[0] % period)))
        return classes

    def _patch(self, rows: Interval, columns: Interval, depths: Sequence[Interval]) -> list[Block]:
        """The blocks of one patch of pixels, in order of depth."""
        window, size = self.kernel.window, (rows[1] - rows[0], columns[1] - columns[0])
        windows = [
            (y, x, _under(y, window.y, rows), _under(x, window.x, columns))
            for y in self.sub_rows
            for x in self.sub_columns
        ]
        blocks, kept = [], 0
        sweep = self._sweep(size, windows, self.slices)
        for channels in depths:
            sweep = sweep if self.slices else self._sweep(size, windows, (channels,))
            key = sweep, kept, size, channels[1] - channels[0]
            if (jobs := self.jobs.get(key)) is None:
                jobs = self.jobs[key] = self._jobs(*key)
            blocks.append(self._block(jobs, rows, columns, channels))
            if self.slices and not self.decomposed and channels is not depths[-1]:
                sweep, kept = self._turn(sweep)
        return blocks

    def _jobs(self, sweep: Sweep, kept: int, size: tuple[int, int], depth: int) -> tuple[Job, ...]:
        """Those of a block of this size and depth. The first `kept` read nothing."""
        microblocks = compute.microblocks(self.kernel, self.npu, *size) * ceil_div(depth, self.group)
        share = depth / self.depth / sum([cycles for _, _, _, cycles in sweep])
        return tuple(
            [
                Job(read if n >= kept else None, unpacking, space, cycles * microblocks, cycles * share)
                for n, (read, unpacking, space, cycles) in enumerate(sweep)
            ]
        )

    def _sweep(self, size: tuple[int, int], windows: list[Placed], slices: Sequence[Interval]) -> Sweep:
        ifm, sweep = self.ifm, []
        for channels in slices:
            depth = channels[1] - channels[0]
            for y, x, rows, columns in windows:
                if (cost := self.costs.get(key := (size, depth, y, x))) is None:
                    cycles = compute.microblock_cycles(self.kernel, self.npu, y.taps * x.taps, depth)
                    cost = self.costs[key] = self._space(*size, depth, y, x), cycles
                read = ifm.move(rows, columns, channels) if ifm else None
                unpacking = ifm.unpacking(rows, columns, channels) if ifm else 0
                sweep.append((read, unpacking, cost[0], cost[1]))
        return tuple(sweep)

    def _turn(self, sweep: Sweep) -> tuple[Sweep, int]:
        """The sweep of the next block in depth, and how many of its jobs need not be read again."""
        if not self.npu.is_u85:
            return sweep, len(sweep) if len(sweep) <= 2 else 0
        sweep, kept, filled = sweep[::-1], 0, 0.0
        for _, _, space, _ in sweep[:BUFFERED_JOBS]:
            filled += space
            kept += filled <= 1
        return sweep, kept

    def _space(self, height: int, width: int, depth: int, y: SubKernel, x: SubKernel) -> float:
        """The share of the input buffer that a job takes, padding included."""
        kernel = self.kernel
        assert kernel.ifm
        down, across, micro = kernel.window.y, kernel.window.x, kernel.microblock
        height = ceil_div(
            (round_up(height, micro.h) - 1) * down.stride + min(y.extent, SUB_KERNEL), down.factor
        )
        width = ceil_div((round_up(width, micro.w) - 1) * across.stride + x.extent, across.factor)
        depth *= kernel.ifm.source.dtype.itemsize
        if kernel.shram:
            size = round_up(height, micro.h) * round_up(width, micro.w) * round_up(depth, 8)
            share = min(size / max((kernel.shram.ifm_end - OUTPUT_BANKS) * KIB, 1), 1 / 2)
        else:
            share = min(height * width * round_up(depth, BRICK) / self.npu.ifm_buffer_bytes, 1)
        return max(share, 1 / BUFFERED_JOBS)

    def _strips(self, rows: Interval, columns: Interval, depths: Sequence[Interval]) -> list[Block]:
        """The blocks of one patch of pixels, where the MAC array is passed by. A U85 has them in strips."""
        blocks, (first, end) = [], rows
        for channels in depths:
            row = (columns[1] - columns[0]) * (channels[1] - channels[0])
            height = (STRIP_ELEMENTS // row or 1) if self.npu.is_u85 else end - first
            for top in range(first, end, height):
                strip = top, min(top + height, end)
                blocks.append(self._block(_NO_ARRAY, strip, columns, channels, top == first, strip[1] == end))
        return blocks

    def _block(
        self,
        jobs: tuple[Job, ...],
        rows: Interval,
        columns: Interval,
        channels: Interval,
        begins: bool = True,
        completes: bool = True,
    ) -> Block:
        spans, streamed = (rows, columns, channels), []
        for place, part, traffic in self.streamed:
            if not begins and traffic.map.shape.h == 1:
                continue  # a row that is broadcast is read once for each block
            if (move := traffic.move(*(_mapped(part, spans) if part else spans))).bursts:
                streamed.append((place, move))
        if self.reordering:
            spans = _mapped(self.reordering.ofm_box, spans)
        height, width, depth = rows[1] - rows[0], columns[1] - columns[0], channels[1] - channels[0]
        elements = height * round_up(width, self.micro_width) * round_up(depth, self.output_depth)
        return Block(
            jobs,
            tuple(streamed),
            self.ofm.move(*spans) if self.ofm else None,
            elements * self.output_rate,
            depth / self.depth,
            ceil_div(height, self.micro_height),
            ceil_div(depth, self.group),
            channels[1] == self.depth,
            completes,
        )


_NO_ARRAY = (Job(None, 0, 1 / 2, 0, 0),)


def _mapped(mapping: Callable[[Box], Box], spans: Spans) -> Spans:
    box = mapping(Box.spanning(*spans))
    return box.h, box.w, box.c


@lru_cache
def _cut(size: int, step: int) -> tuple[Interval, ...]:
    return tuple(pairwise([*range(0, size, step), size]))


@lru_cache
def _sub_kernels(taps: int, dilation: int) -> tuple[SubKernel, ...]:
    parts = _cut(taps, SUB_KERNEL // dilation)
    return tuple(SubKernel(a * dilation, (b - a - 1) * dilation + 1, b - a) for a, b in parts)


def _under(part: SubKernel, slide: Slide, outputs: Interval) -> Interval:
    """The stored positions that part of a kernel covers for these outputs, padding included."""
    first = outputs[0] * slide.stride - slide.pad_before + part.first
    end = first + (outputs[1] - outputs[0] - 1) * slide.stride + part.extent
    return first // slide.factor, ceil_div(end, slide.factor)
