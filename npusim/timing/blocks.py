"""A kernel operation as the hardware works through it: blocks, and the jobs of each."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from npusim.geometry import Box, Shape4D, Slide, ceil_div, round_up
from npusim.hardware.npu import Family, Npu
from npusim.operations import BRICK, FeatureMap, Kernel, Layout
from npusim.timing import compute
from npusim.timing.bursts import Bus, Move
from npusim.timing.constants import design
from npusim.weights.order import SUB_KERNEL

STRIP_ELEMENTS = 4096  # the U85 streams through elementwise blocks of any size; we follow it in strips
MOST_SLICES = 4  # of the IFM's depth, that the U85's input buffer keeps track of

Interval = tuple[int, int]


class Job(NamedTuple):
    """One slice of the IFM's depth under one sub-kernel, for one block."""

    reads: tuple[tuple[int, Move], ...]  # each with the place in the chain of the operation that wants it
    cycles: int  # in the MAC array
    weights: float  # its share of the operation's weight stream


class Block(NamedTuple):
    jobs: tuple[Job, ...]
    channels: int
    rows: int  # of microblocks
    output_cycles: float
    write: Move | None
    completes: bool = True  # False for a strip that is not its block's last


class SubKernel(NamedTuple):
    """Part of a kernel along one axis, in dilated positions."""

    first: int
    extent: int
    taps: int


class Blocks:
    """Cuts up one operation, with the elementwise operations that are chained to it."""

    def __init__(self, chain: Sequence[Kernel], npu: Npu, buses: Mapping[int, Bus]) -> None:
        self.chain, self.npu, self.buses = chain, npu, buses
        self.kernel = kernel = chain[0]
        self.is_u85 = npu.family is Family.U85
        self.uses_array = compute.uses_mac_array(kernel)
        self.output_rate = sum(compute.output_rate(link, npu) for link in chain)
        self.output = chain[-1].output

        source = kernel.ifm and kernel.ifm.source
        self.ifm = source if self.uses_array and isinstance(source, FeatureMap) else None
        self.streamed = [
            (place, link, role, feature_map)
            for place, link in enumerate(chain)
            for role, feature_map, _ in link.maps()
            if role != "OFM" and not (place == 0 and role == "IFM" and self.ifm)
        ]
        # The U85's input buffer is a ring of rows, down which the sub-kernels of a column slide.
        self.sub_rows, self.sub_columns = _sub_kernels(kernel.window.y), _sub_kernels(kernel.window.x)
        self.tall = len(self.sub_rows) > 1
        if self.is_u85:
            self.sub_rows = [SubKernel(0, kernel.window.y.extent, kernel.window.y.taps)]
        self.slices: list[Interval] = []
        if source and kernel.function.reduces_depth:
            self.slices = _cut(source.shape.c, kernel.ifm_block_depth)
        self.ifm_slots, self.accumulator_slots = self._slots()

    @property
    def passes(self) -> int:
        """How often the weights and scales are read: once for each block of pixels."""
        shape, block = self.kernel.shape, self.kernel.block
        return ceil_div(shape.h, block.h) * ceil_div(shape.w, block.w)

    def __iter__(self) -> Iterator[Block]:
        shape, block = self.kernel.shape, self.kernel.block
        depths = _cut(shape.c, block.c)
        alike: dict[object, list[Block]] = {}
        for rows, columns in product(_cut(shape.h, block.h), _cut(shape.w, block.w)):
            key = self._likeness(rows, columns) if self.passes > 4 else (rows, columns)
            if key not in alike:
                alike[key] = list(self._column(rows, columns, depths))
            yield from alike[key]

    def _likeness(self, rows: Interval, columns: Interval) -> object:
        """Blocks of pixels that agree in this cost the same."""
        box = Box.spanning(rows, columns, (0, 1))
        key: list[object] = [box.shape]
        for link in self.chain:
            for _, feature_map, part in link.maps(box):
                burst = self.buses[feature_map.region].burst_bytes
                key += ((ranges.address % burst, ranges.repeats) for ranges in feature_map.ranges(part))
        if self.tall or len(self.sub_columns) > 1:  # padding before and after is not shared out alike
            window = self.kernel.window
            key += min(window.y.covered(*rows)[0], 0), min(window.x.covered(*columns)[0], 0)
        return tuple(key)

    def _column(self, rows: Interval, columns: Interval, depths: list[Interval]) -> Iterator[Block]:
        """The blocks of one patch of pixels, in order of depth."""
        kernel = self.kernel
        if not self.uses_array:
            for channels in depths:
                yield from self._strips(rows, columns, channels)
            return
        sweep = self._sweep(rows, columns, self.slices)
        kept = self._kept(len(sweep))
        for i, channels in enumerate(depths):
            box = Box.spanning(rows, columns, channels)
            shape = box.shape
            if not self.slices:
                sweep = self._sweep(rows, columns, [channels])
            elif i and self.is_u85:
                sweep.reverse()
            microblocks = compute.microblocks(kernel, self.npu, shape)
            share = shape.c / kernel.shape.c / sum(cycles for _, cycles in sweep)
            jobs = [
                Job(reads if n >= kept or not i else (), cycles * microblocks, cycles * share)
                for n, (reads, cycles) in enumerate(sweep)
            ]
            if self.streamed:
                jobs[-1] = jobs[-1]._replace(reads=jobs[-1].reads + self._streamed_reads(box))
            yield self._block(tuple(jobs), box)

    def _sweep(
        self, rows: Interval, columns: Interval, slices: list[Interval]
    ) -> list[tuple[tuple[tuple[int, Move], ...], int]]:
        """For each job of a block: what it reads, and its cycles for each microblock."""
        kernel, ifm, jobs = self.kernel, self.ifm, []
        for channels, y, x in product(slices, self.sub_rows, self.sub_columns):
            reads: tuple[tuple[int, Move], ...] = ()
            if ifm:
                box = Box.spanning(
                    _under(y, kernel.window.y, rows, ifm.shape.h),
                    _under(x, kernel.window.x, columns, ifm.shape.w),
                    channels,
                )
                reads = ((0, self.buses[ifm.region].read(ifm, box)),)
            depth = channels[1] - channels[0]
            jobs.append((reads, compute.microblock_cycles(kernel, self.npu, y.taps * x.taps, depth)))
        return jobs

    def _kept(self, jobs: int) -> int:
        """How many of a block's jobs find their IFM still in the buffer from the block before."""
        if not self.slices or self.tall or len(self.sub_columns) > 1:
            return 0
        if self.is_u85:
            return self.ifm_slots
        return jobs if jobs <= self.ifm_slots else 0

    def _strips(self, rows: Interval, columns: Interval, channels: Interval) -> Iterator[Block]:
        row = (columns[1] - columns[0]) * (channels[1] - channels[0])
        height = max(STRIP_ELEMENTS // row, 1) if self.is_u85 else rows[1] - rows[0]
        for top in range(*rows, height):
            box = Box.spanning((top, min(top + height, rows[1])), columns, channels)
            job = Job(self._streamed_reads(box, again=top > rows[0]), 0, 0)
            yield self._block((job,), box, completes=top + height >= rows[1])

    def _streamed_reads(self, box: Box, again: bool = False) -> tuple[tuple[int, Move], ...]:
        return tuple(
            (
                place,
                self.buses[source.region].read(
                    source, (link.ifm_box if role == "IFM" else link.ifm2_box)(box)
                ),
            )
            for place, link, role, source in self.streamed
            if not (again and source.shape.h == 1)
        )

    def _block(self, jobs: tuple[Job, ...], box: Box, completes: bool = True) -> Block:
        write = None
        if self.output and isinstance(ofm := self.output.ofm, FeatureMap):
            channels = BRICK * self.npu.cores
            if ofm.layout is Layout.NHCWB16:
                channels = max(channels, self.kernel.microblock.c)
            write = self.buses[ofm.region].write(ofm, self.output.ofm_box(box), channels)
        _, height, width, depth = box.shape
        micro = self.kernel.microblock
        granule = BRICK if self.is_u85 else micro.c * self.npu.cores
        elements = height * round_up(width, micro.w) * round_up(depth, granule)
        return Block(jobs, depth, ceil_div(height, micro.h), elements * self.output_rate, write, completes)

    def _slots(self) -> tuple[int, int]:
        """How many jobs the input buffer holds, and how many blocks the accumulators."""
        kernel, sizes = self.kernel, design(self.npu)
        if not (self.is_u85 and self.ifm):
            return 2, 2
        block = Shape4D(*map(min, kernel.block, kernel.shape))
        window, micro = kernel.window, kernel.microblock
        height = (round_up(block.h, micro.h) - 1) * window.y.stride + min(window.y.extent, SUB_KERNEL)
        width = (round_up(block.w, micro.w) - 1) * window.x.stride + min(window.x.extent, SUB_KERNEL)
        depth = round_up(self.slices[0][1] if self.slices else block.c, BRICK)
        ifm_bytes = height * width * depth * self.ifm.dtype.itemsize
        accumulator_bytes = kernel.block.size * (4 if kernel.accumulator_bits <= 32 else 8)
        return (
            min(max(sizes.ifm_bytes // ifm_bytes, 2), MOST_SLICES),
            2,
        )


def _cut(size: int, step: int) -> list[Interval]:
    return [(at, min(at + step, size)) for at in range(0, size, step)]


def _sub_kernels(slide: Slide) -> list[SubKernel]:
    parts = _cut(slide.taps, SUB_KERNEL // slide.dilation)
    return [SubKernel(a * slide.dilation, (b - a - 1) * slide.dilation + 1, b - a) for a, b in parts]


def _under(part: SubKernel, slide: Slide, outputs: Interval, size: int) -> Interval:
    """The stored positions that part of a kernel covers for these outputs."""
    first, end = slide.covered(*outputs)
    first, end = first + part.first, end - slide.extent + part.first + part.extent
    return max(first // slide.factor, 0), min(ceil_div(end, slide.factor), size)
