"""The order in which an operation's weights reach the MAC array.

Every family nests the same loops, outermost first: OFM block, IFM block, sub-kernel, slice of the IFM block,
microblock of output channels, tap, run of input channels, output channel. Only their sizes and the way that
the taps are walked differ. A loop always runs whole, and zeros fill the places that the weights lack.
"""

from functools import cached_property, lru_cache
from itertools import accumulate, product
from typing import TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import SUB_KERNEL, Npu
from npusim.operations import Kernel, Traversal

Index = NDArray[np.intp]
Count = TypeVar("Count", int, Index)


class Taps(Struct, frozen=True, dict=True):
    """How one kernel's taps are walked. Pairs are (y, x)."""

    size: tuple[int, int]
    sub_kernel: tuple[int, int]
    group: int  # each sub-kernel is filled up to a multiple of this many taps
    gap: int = 0  # more filler, after every group
    phases: tuple[int, int] | None = None  # the U85's walk: stride phase by phase, snaking along the rows

    def slots(self, taps: int) -> int:
        """The places that a sub-kernel of this many taps takes."""
        return ceil_div(taps, self.group) * (self.group + self.gap)

    @cached_property
    def total_slots(self) -> int:
        rows, columns = (
            ((size // step, step), (1, size % step))
            for size, step in zip(self.size, self.sub_kernel, strict=True)
        )
        return sum(m * n * self.slots(h * w) for (m, h), (n, w) in product(rows, columns))

    def walk(self, rows: range, columns: range) -> list[tuple[int, int]]:
        """One sub-kernel's taps, in order."""
        if self.phases is None:
            return list(product(rows, columns))
        step_y, step_x = self.phases
        return [
            (y, x)
            for phase_y, phase_x in product(range(step_y), range(step_x))
            for line, y in enumerate(rows[phase_y::step_y])
            for x in columns[phase_x::step_x][:: -1 if line % 2 else 1]
        ]


_shared_taps = lru_cache(Taps)  # a model has only a few


@lru_cache(maxsize=64)
def _tap_places(taps: Taps) -> Index:
    """For each tap: the slots of earlier sub-kernels, the slots of its own, and its slot among those."""
    rows, columns = (
        [range(at, min(at + step, size)) for at in range(0, size, step)]
        for size, step in zip(taps.size, taps.sub_kernel, strict=True)
    )
    sub_kernels = [(y, x) for x in columns for y in rows] if taps.phases else list(product(rows, columns))
    places, earlier = np.empty((3, *taps.size, 1), np.intp), 0
    for sub_kernel in sub_kernels:
        walk = taps.walk(*sub_kernel)
        slots = taps.slots(len(walk))
        for i, (y, x) in enumerate(walk):
            places[:, y, x, 0] = earlier, slots, i + i // taps.group * taps.gap
        earlier += slots
    return places


class WeightOrder(Struct, frozen=True, dict=True):
    """The sizes of the loops, in channels."""

    ofm_depth: int
    ifm_depth: int  # 1 for depthwise
    taps: Taps
    ofm_block: int
    ifm_block: int
    ifm_slice: int
    run: int  # input channels that lie side by side in a stream
    lanes: int  # output channels of one microblock that one stream carries
    streams: int
    deal: int  # the streams take this many output channels each, in turn
    lockstep: bool = False  # the U85: streams are of one length, and odd OFM blocks take the IFM backwards
    merged: bool = False  # the fast format, whose one stream takes a group of taps from each order in turn

    @property
    def shape(self) -> tuple[int, int, int, int]:
        return self.ofm_depth, *self.taps.size, self.ifm_depth

    def block_size(self, depth: int, stream: int = 0) -> int:
        """The weights, filler included, that a stream holds for an OFM block of `depth` channels."""
        first = 0 if self.lockstep else stream
        size = _microblocks(depth, first, self.lanes * self.streams) * self._microblock_size
        return size * self.streams if self.merged else size

    def stream_size(self, stream: int) -> int:
        """The weights, filler included, that a stream holds in all."""
        blocks, rest = divmod(self.ofm_depth, self.ofm_block)
        return blocks * self.block_size(self.ofm_block, stream) + self.block_size(rest, stream)

    @cached_property
    def stream_sizes(self) -> list[int]:
        """Of each stream that has any weights."""
        return list(filter(None, map(self.stream_size, range(1 if self.merged else self.streams))))

    def gather(self, ordered: NDArray[np.int16]) -> NDArray[np.int16]:
        """The OHWI weights that these streams, joined end to end, hold."""
        runs = ordered.reshape(-1, self.run).take(_places(self), axis=0)
        return np.ascontiguousarray(runs.reshape(*self.shape[:3], -1)[..., : self.ifm_depth])

    def scatter(self, weights: NDArray[np.int64]) -> list[NDArray[np.int16]]:
        """The streams that hold these OHWI weights."""
        sizes, places = self.stream_sizes, _places(self)
        runs = np.pad(weights, [(0, 0)] * 3 + [(0, -self.ifm_depth % self.run)])
        ordered = np.zeros(sum(sizes), np.int16)
        ordered.reshape(-1, self.run)[places] = runs.reshape(*places.shape, self.run)
        return np.split(ordered, np.cumsum(sizes[:-1], dtype=int))

    @cached_property
    def _microblock_size(self) -> int:
        return self.lanes * self.taps.total_slots * round_up(self.ifm_depth, self.ifm_slice)


@lru_cache(maxsize=8)
def _places(order: WeightOrder) -> Index:
    """Which run of the joined streams holds each (output channel, y, x, run of input channels)."""
    parity, stream, lane, microblock, microblocks, earlier_microblocks = _channel_places(
        order.ofm_depth, order.ofm_block, order.lanes, order.streams, order.deal, order.lockstep
    )
    earlier, run = _run_places(order.ifm_depth, order.ifm_block, order.ifm_slice, order.run, order.taps)
    _, slots, slot = _tap_places(order.taps)
    all_slots = ceil_div(order.ifm_depth, order.ifm_slice) * order.taps.total_slots

    # Only `tap` has an element for each run, and it is changed in place.
    tap: Index = earlier[parity if order.lockstep else 0] * microblocks
    tap += earlier_microblocks * all_slots + microblock * slots + slot
    if order.merged:
        tap += (tap // order.taps.group * (order.streams - 1) + stream) * order.taps.group
    elif order.streams > 1:
        starts = [start // order.run for start in accumulate(order.stream_sizes, initial=0)]
        lane = lane + np.take(starts, stream)
    tap *= order.ifm_slice // order.run * order.lanes
    tap += run * order.lanes
    tap += lane
    return tap


@lru_cache(maxsize=64)
def _channel_places(
    depth: int, ofm_block: int, lanes: int, streams: int, deal: int, lockstep: bool
) -> tuple[Index, ...]:
    """For each output channel: whether its block is odd, its stream, its lane and its microblock.

    Then how many microblocks its stream has in that block, and in those before.
    """
    block, channel = np.divmod(np.arange(depth).reshape(-1, 1, 1, 1), ofm_block)
    turn, dealt = np.divmod(channel, deal)
    turn, stream = np.divmod(turn, streams)
    microblock, lane = np.divmod(turn * deal + dealt, lanes)
    first, step = stream * (not lockstep), lanes * streams
    own = _microblocks(np.minimum(ofm_block, depth - block * ofm_block), first, step)
    return block.ravel() % 2, stream, lane, microblock, own, block * _microblocks(ofm_block, first, step)


@lru_cache(maxsize=64)
def _run_places(depth: int, ifm_block: int, ifm_slice: int, run: int, taps: Taps) -> tuple[Index, Index]:
    """For each tap and run of input channels: the slots before its sub-kernel, and its place in its slice.

    Those slots are for one microblock, first with the IFM taken forwards and then with it backwards.
    """
    slices_per_block, all_slices = ifm_block // ifm_slice, ceil_div(depth, ifm_slice)
    own_slice, place = np.divmod(np.arange(ceil_div(depth, run)), ifm_slice // run)
    in_block = own_slice % slices_per_block
    forwards = own_slice - in_block
    slices = np.minimum(slices_per_block, all_slices - forwards)
    earlier_slices = np.array([forwards, all_slices - slices - forwards])[:, None, None]
    earlier_slots, slots, _ = _tap_places(taps)
    return earlier_slices * taps.total_slots + (slices * earlier_slots + in_block * slots), place


def _microblocks(depth: Count | int, first: Count, step: int) -> Count:
    """Those of an OFM block this deep in which a stream has a channel, if its own start at `first`."""
    return (depth - 1 - first) // step + 1


def weight_block(kernel: Kernel, npu: Npu) -> tuple[int, int]:
    """The IFM channels and the taps whose weights the MAC array holds at once, for one microblock."""
    assert kernel.weights and kernel.ifm
    wide, sparse = kernel.ifm.source.dtype.itemsize > 1, kernel.weights.sparse
    match kernel.weights.traversal:
        case Traversal.DEPTHWISE:
            return 1, 10 if npu.is_u85 else 4
        case Traversal.PART_KERNEL if npu.is_u85:
            return 8 if wide and not sparse else 16, 10 if wide or sparse else 5
        case Traversal.PART_KERNEL:
            return 8, 2 if wide else 4
        case Traversal.DEPTH_FIRST:
            return kernel.ifm_block_depth, 1


def weight_order(kernel: Kernel, npu: Npu) -> WeightOrder:
    """The order of a convolution's or a depthwise convolution's weights."""
    assert kernel.weights and kernel.ifm
    traversal, u85 = kernel.weights.traversal, npu.is_u85
    (ifm_slice, group), gap, run = weight_block(kernel, npu), 0, 16 if kernel.weights.sparse else 8
    if traversal is Traversal.DEPTHWISE:
        gap, run = npu.depthwise_gaps[kernel.ifm.source.dtype.itemsize > 1], 1
    y, x = kernel.window.y, kernel.window.x
    phases = (1, 1) if traversal is Traversal.DEPTH_FIRST else (y.stride, x.stride)
    taps = _shared_taps(
        (y.taps, x.taps),
        (SUB_KERNEL // y.dilation, SUB_KERNEL // x.dilation),
        group,
        gap,
        phases if u85 else None,
    )
    return WeightOrder(
        ofm_depth=kernel.shape.c,
        ifm_depth=1 if traversal is Traversal.DEPTHWISE else kernel.ifm.source.shape.c,
        taps=taps,
        ofm_block=kernel.block.c,
        ifm_block=kernel.ifm_block_depth or 1,
        ifm_slice=ifm_slice,
        run=run,
        lanes=kernel.microblock.c * npu.cores // npu.weight_decoders,
        streams=npu.weight_decoders,
        deal=4 if u85 else 1,
        lockstep=u85,
        merged=kernel.weights.fast,
    )
