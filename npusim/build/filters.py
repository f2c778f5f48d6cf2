"""A convolution's weights and scale records, encoded in slices of its output channels."""

from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.build.view import Address, Home
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT, Npu
from npusim.operations import Kernel, Ranges
from npusim.performance import replace
from npusim.weights.codec import encode_weights
from npusim.weights.order import weight_order
from npusim.weights.scales import encode_scales


class DepthSlice(NamedTuple):
    channels: slice
    home: Home  # holds the scale records of each core, then the weights of each
    lengths: tuple[int, ...]

    def streams(self, at: Address) -> tuple[tuple[Ranges, ...], tuple[Ranges, ...]]:
        """The scale streams and the weight streams, when the slice lies at this address."""
        starts = accumulate(self.lengths, initial=at.offset)
        ranges = [
            Ranges(at.region, start, length) for start, length in zip(starts, self.lengths, strict=False)
        ]
        return tuple(ranges[: len(ranges) // 2]), tuple(ranges[len(ranges) // 2 :])


@dataclass(frozen=True, slots=True)
class Filter:
    block_depth: int  # which the order of the weights depends on
    slices: tuple[DepthSlice, ...]
    buffers: tuple[Home, ...]  # that the slices are copied to in turn; none if they are read where they lie


def encode_filter(
    kernel: Kernel, npu: Npu, weights: NDArray[np.int64], records: NDArray[np.int64], depth_slice: int | None
) -> Filter:
    """`records` has a row of bias, multiplier and shift for each channel."""
    order, slices, step = weight_order(kernel, npu), [], depth_slice or len(weights)
    for start in range(0, len(weights), step):
        channels = slice(start, start + step)
        streams = encode_weights(replace(order, ofm_depth=len(weights[channels])), weights[channels])
        scales = [encode_scales(*records[channels][core :: npu.cores].T) for core in range(len(streams))]
        parts = [part.ljust(round_up(len(part), ALIGNMENT), b"\0") for part in (*scales, *streams)]
        content = b"".join(parts)
        slices.append(DepthSlice(channels, Home(len(content), content), tuple(map(len, parts))))
    turns = (slices[0::2], slices[1::2]) if depth_slice else ()
    buffers = (Home(max(piece.home.size for piece in turn), staging=True) for turn in turns if turn)
    return Filter(kernel.block.c, tuple(slices), tuple(buffers))
