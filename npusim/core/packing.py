"""Weights in the order that the MAC kernel reads them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.host_cpu import dot_instruction
from npusim.core.jobs import TAP, Ints
from npusim.geometry import ceil_div
from npusim.operations import BRICK


@dataclass(frozen=True)
class Packed:
    """A tap is four bytes of staged IFM, and the four bytes of weights that each channel meets them with."""

    lanes: NDArray[Any]  # (bricks, taps, channels of a brick, weights of a tap)
    taps: Ints  # for each: its row and column of the kernel, and its bytes from that pixel's start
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
    channels, height, width, _ = weights.shape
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

    taps = np.indices((height, runs, groups), np.int64).reshape(3, -1)
    taps[-1] *= TAP
    sums = weights.reshape(channels, -1).sum(axis=1, dtype=np.int64)
    return Packed(words.view(dtype).reshape(bricks, -1, BRICK, group), taps, sums, max(-low, high, 1))
