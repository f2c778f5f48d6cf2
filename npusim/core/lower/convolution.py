"""Packs a kernel's weights as the MAC kernel reads them, and fits its IFM to the dot product."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.core.host_cpu import dot_instruction
from npusim.core.launch import TAP, Ints, Launch
from npusim.core.lower.addresses import Tables
from npusim.core.lower.operands import Staged
from npusim.errors import StreamError
from npusim.geometry import Box, ceil_div
from npusim.hardware.npu import Npu
from npusim.operations import BRICK, Function, Kernel
from npusim.performance import replace
from npusim.weights.codec import decode_weights
from npusim.weights.order import weight_order


@dataclass(frozen=True)
class Packed:
    """A tap is four bytes of staged IFM, and the four bytes of weights that each channel meets them with."""

    lanes: NDArray[Any]  # (bricks, taps, channels of a brick, weights of a tap)
    taps: Ints  # for each: the row and column of the kernel, and the IFM channel, at which it starts
    sums: Ints  # of each channel's weights, which turn a zero point into a bias
    largest: int  # the greatest magnitude of a weight

    @property
    def width(self) -> int:
        """Bytes in a weight, and in an element of the staged IFM."""
        return self.lanes.itemsize


def pack(weights: NDArray[np.int16], ifm_bytes: int, adjoining: bool) -> Packed:
    """Pack weights shaped (OFM depth, height, width, IFM depth), for an IFM with elements of this size.

    Where the inputs of a kernel's row are `adjoining`, a tap may straddle pixels: few channels waste little.
    """
    channels, height, width, depth = weights.shape
    low, high = int(weights.min()), int(weights.max())
    small = ifm_bytes == 1 and low >= -128 and high <= 127 and dot_instruction(8)
    dtype = np.dtype(np.int8 if small else np.int16)
    group = TAP // dtype.itemsize

    runs = 1 if adjoining else width
    by_run = weights.reshape(channels, height * runs, -1)
    bricks, groups = ceil_div(channels, BRICK), ceil_div(by_run.shape[2], group)
    padded = np.zeros((bricks * BRICK, height * runs, groups * group), dtype)
    padded[:channels, :, : by_run.shape[2]] = by_run
    words = np.ascontiguousarray(padded.view(np.int32).reshape(bricks, BRICK, -1).transpose(0, 2, 1))

    taps = _taps(height, runs, groups, group, depth)
    sums = weights.reshape(channels, -1).sum(axis=1, dtype=np.int64)
    return Packed(words.view(dtype).reshape(bricks, -1, BRICK, group), taps, sums, max(-low, high, 1))


@lru_cache(maxsize=64)
def _taps(height: int, runs: int, groups: int, group: int, depth: int) -> Ints:
    rows, columns, steps = np.indices((height, runs, groups), np.int64).reshape(3, -1)
    further, first_channels = np.divmod(steps * group, depth)
    return np.array([rows, columns + further, first_channels])


class Convolution(NamedTuple):
    launch: Launch  # so far, only its weights
    taps: Ints  # as in Packed
    ifm: Staged
    correction: Ints  # for each channel, what takes the zero point out of its sums
    reach: int  # a bound on the sums' magnitude


class ConvolutionLowering:
    """Those of one batch. The stripes of a layer share their weights."""

    def __init__(self, npu: Npu, tables: Tables) -> None:
        self._npu, self._tables = npu, tables
        self._packed: dict[Hashable, tuple[Packed, int]] = {}

    def lower(self, kernel: Kernel, box: Box, ifm: Staged, streams: tuple[bytes, ...]) -> Convolution:
        limits, zero_point = np.iinfo(ifm.dtype), -ifm.offset
        if limits.bits > 16 or not limits.min <= zero_point <= limits.max:
            raise StreamError(
                f"no rule is known for {limits.dtype} with zero point {zero_point}", kernel.offset
            )
        packed, weights = self._weights(kernel, box, ifm.dtype.itemsize, streams)

        # The dot product takes unsigned bytes or signed words, so move the IFM's range onto that.
        offset = -limits.min - (2**15 if limits.bits == 16 else 0)
        depthwise = (
            kernel.function is Function.DEPTHWISE and len(ifm.source.channels) > 1
        )  # or it is no different
        lanes = BRICK if depthwise else min(len(ifm.source.channels), BRICK)
        ifm = replace(ifm, width=packed.width, offset=offset, fill=zero_point + offset, lanes=lanes)

        per_tap = TAP // packed.width * packed.largest * (limits.max + offset + 1)
        launch = Launch(
            (Function.DEPTHWISE if depthwise else Function.CONV).value,
            taps_per_sum=np.iinfo(np.int32).max // per_tap,
            weights=weights,
        )
        return Convolution(launch, packed.taps, ifm, -ifm.fill * packed.sums, per_tap * packed.taps.shape[1])

    def _weights(
        self, kernel: Kernel, box: Box, ifm_bytes: int, streams: tuple[bytes, ...]
    ) -> tuple[Packed, int]:
        """The box's weights, and their table."""
        assert kernel.ifm
        one_plane = kernel.function is Function.DEPTHWISE or kernel.ifm.source.shape.c <= BRICK
        adjoining = one_plane and kernel.window.x.dilation == 1
        key = weight_order(kernel, self._npu), streams, box.c, ifm_bytes, adjoining
        if (known := self._packed.get(key)) is None:
            packed = pack(_decoded(kernel, self._npu, streams)[slice(*box.c)], ifm_bytes, adjoining)
            known = self._packed[key] = packed, self._tables.add(packed.lanes, packed.lanes.dtype)
        return known


@lru_cache(maxsize=1)  # the blocks of an operation come one after another
def _decoded(kernel: Kernel, npu: Npu, streams: tuple[bytes, ...]) -> NDArray[np.int16]:
    return decode_weights(kernel, npu, [np.frombuffer(stream, np.uint8) for stream in streams])
