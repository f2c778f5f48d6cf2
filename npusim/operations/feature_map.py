"""Where an operation's operands live: in memory, in a register, or in a chain buffer."""

from enum import Enum
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from npusim.geometry import Box, Shape4D
from npusim.operations.ranges import SLOT_SPAN, Bases, Ranges

BRICK = 16  # channels

DType = np.dtype[Any]
Coordinate = TypeVar("Coordinate", int, NDArray[np.int64])


class Layout(Enum):
    NHWC = "NHWC"
    NHCWB16 = "NHCWB16"


_BRICKED = Layout.NHCWB16


class Tile(Struct, frozen=True):
    """A rectangle of pixels with its own base address, at which coordinates restart from 0."""

    rows: tuple[int, int]
    columns: tuple[int, int]
    base: int


class FeatureMap(Struct, frozen=True):
    """A tensor in memory. Its tiles are not empty, and cover its pixels exactly once.

    Strides are signed bytes, and hold what the hardware uses, whatever the registers say:
    in NHWC `stride_c` is 16 elements, and in NHCWB16 `stride_x` is.
    """

    region: int
    shape: Shape4D
    dtype: DType
    layout: Layout
    tiles: tuple[Tile, ...]
    stride_y: int
    stride_x: int
    stride_c: int  # from one brick of 16 channels to the next

    @property
    def is_bricked(self) -> bool:
        return self.layout is _BRICKED

    def at(self, bases: Bases) -> "FeatureMap":
        tiles = [Tile(t.rows, t.columns, bases[t.base // SLOT_SPAN] + t.base % SLOT_SPAN) for t in self.tiles]
        strides = self.stride_y, self.stride_x, self.stride_c
        return FeatureMap(self.region, self.shape, self.dtype, self.layout, tuple(tiles), *strides)

    def pixel_address(self, y: Coordinate, x: Coordinate) -> Coordinate:
        """The address of channel 0. Coordinates may be arrays, which broadcast."""
        origin: Any = 0
        for tile in self.tiles:
            (top, bottom), (left, right) = tile.rows, tile.columns
            inside = len(self.tiles) == 1 or (top <= y) & (y < bottom) & (left <= x) & (x < right)
            origin = origin + inside * (tile.base - top * self.stride_y - left * self.stride_x)
        address: Coordinate = origin + y * self.stride_y + x * self.stride_x
        return address

    def channel_offset(self, c: Coordinate) -> Coordinate:
        return c // BRICK * self.stride_c + c % BRICK * self.dtype.itemsize

    def address(self, y: Coordinate, x: Coordinate, c: Coordinate) -> Coordinate:
        return self.pixel_address(y, x) + self.channel_offset(c)

    def rectangles(self, rows: tuple[int, int], columns: tuple[int, int]) -> list[tuple[int, int, int]]:
        """What each tile holds of these pixels: the address of its corner, its height and its width."""
        found = []
        for tile in self.tiles:
            (top, bottom), (left, right) = tile.rows, tile.columns
            y = rows[0] if rows[0] > top else top
            x = columns[0] if columns[0] > left else left
            height = (rows[1] if rows[1] < bottom else bottom) - y
            width = (columns[1] if columns[1] < right else right) - x
            if height > 0 and width > 0:
                corner = tile.base + (y - top) * self.stride_y + (x - left) * self.stride_x
                found.append((corner, height, width))
        return found

    def ranges(self, box: Box | None = None) -> list[Ranges]:
        """Exactly the bytes of a box, or of the whole map: channels innermost, then x, bricks and y."""
        (_, first_y, first_x, first_c), (_, end_y, end_x, end_c) = box or ((0, 0, 0, 0), self.shape)
        found, runs = [], self._channel_runs(first_c, end_c)
        for corner, height, width in self.rectangles((first_y, end_y), (first_x, end_x)):
            for first, channels, bricks in runs:
                repeats = (width, self.stride_x), (bricks, self.stride_c), (height, self.stride_y)
                address = corner + self.channel_offset(first) if first else corner
                found.append(Ranges(self.region, address, channels * self.dtype.itemsize, repeats))
        return found

    def hulls(self, box: Box | None = None) -> list[tuple[int, int, int]]:
        """Of `ranges`, singly or joined: an address, the lowest touched, and one past the highest."""
        (_, height, width, depth), size = self.shape, self.dtype.itemsize
        ascends = self.stride_y >= 0 and self.stride_x >= 0 and self.stride_c >= BRICK * size
        if box or len(self.tiles) > 1 or not ascends:
            return [(ranges.address, *ranges.hull) for ranges in self.ranges(box)]
        base = self.tiles[0].base
        last_pixel = base + (height - 1) * self.stride_y + (width - 1) * self.stride_x
        return [(base, base, last_pixel + self.channel_offset(depth - 1) + size)]

    def _channel_runs(self, start: int, end: int) -> list[tuple[int, int, int]]:
        """Contiguous channels, as (first, count, how many bricks alike)."""
        if start >= end or not self.is_bricked:
            return [(start, end - start, 1)] if start < end else []
        if start % BRICK == end % BRICK == 0:
            return [(start, BRICK, (end - start) // BRICK)]
        head = min(-start % BRICK, end - start)
        whole, tail = divmod(end - start - head, BRICK)
        runs = (start, head, 1), (start + head, BRICK, whole), (end - tail, tail, 1)
        return [run for run in runs if run[1] > 0 and run[2] > 0]


class ChainBuffer(Struct, frozen=True):
    """One of the U85's internal buffers, which hands an OFM to a later operation of the same chain."""

    index: int
    shape: Shape4D
    dtype: DType


class Scalar(Struct, frozen=True):
    value: int
    dtype: DType

    @property
    def shape(self) -> Shape4D:
        return Shape4D(1, 1, 1, 1)


Place = FeatureMap | ChainBuffer | Scalar
