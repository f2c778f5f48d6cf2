"""Where the elements of a tensor of any rank lie, before its address is known."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.geometry import Shape4D, ceil_div
from npusim.operations import BRICK, DType, FeatureMap, Layout, Tile
from npusim.performance import replace


@dataclass(eq=False)
class Home:
    """A stretch of memory that is placed as one."""

    size: int
    content: bytes | None = field(default=None, repr=False)  # a constant's
    staging: bool = False  # a weight buffer or a rolling buffer: offsets wrap around at `size`
    rigid: bool = False  # the host, or a reshaped tensor, counts on its strides


class Address(NamedTuple):
    region: int
    offset: int


Locator = Callable[[Home], Address]


@dataclass(frozen=True, slots=True)
class View:
    """Strides are in bytes. That of the axis `bricks` leads from one brick of 16 channels to the next."""

    home: Home
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    bricks: int | None = None
    offset: int = 0

    @staticmethod
    def plain(shape: tuple[int, ...], dtype: DType) -> "View":
        """A new home, filled in the order of the axes."""
        return View(Home(math.prod(shape) * dtype.itemsize), dtype, shape, _dense(shape, dtype.itemsize))

    @staticmethod
    def bricked(shape: tuple[int, ...], dtype: DType) -> "View":
        """A new home in NHCWB16 order, for a shape whose last axis is its channels."""
        *rows, width, depth = (1, *shape)
        stored = (*rows, ceil_div(depth, BRICK), width, BRICK)
        *row_strides, stride_c, stride_x, _ = _dense(stored, dtype.itemsize)
        strides = (*row_strides, stride_x, stride_c)[1:]
        return View(Home(math.prod(stored) * dtype.itemsize), dtype, shape, strides, len(shape) - 1)

    @property
    def is_dense(self) -> bool:
        """Whether it lies as a numpy array of its shape does."""
        return self.lies_like(self.reshaped(self.shape))

    def lies_like(self, other: "View") -> bool:
        strides = zip(self.shape, self.strides, other.strides, strict=True)
        return self.bricks == other.bricks and all(size == 1 or a == b for size, a, b in strides)

    def reshaped(self, shape: tuple[int, ...]) -> "View":
        """The same bytes of a dense view, under another shape."""
        return replace(self, shape=shape, strides=_dense(shape, self.dtype.itemsize), bricks=None)

    def transposed(self, axes: Sequence[int | None]) -> "View":
        """Only these axes, in this order. None makes a new one of size 1."""
        return replace(
            self,
            shape=tuple(1 if axis is None else self.shape[axis] for axis in axes),
            strides=tuple(0 if axis is None else self.strides[axis] for axis in axes),
            bricks=axes.index(self.bricks) if self.bricks is not None and self.bricks in axes else None,
        )

    def broadcast(self, shape: tuple[int, ...]) -> "View":
        """Repeated to fill a shape, by numpy's rules."""
        axes = enumerate(shape, len(self.shape) - len(shape))
        kept = [axis if axis >= 0 and self.shape[axis] == size else None for axis, size in axes]
        return replace(self.transposed(kept), shape=shape)

    def __getitem__(self, cuts: Sequence[slice]) -> "View":
        """A slice of each axis. One of the channels begins a brick, or stays within one."""
        shape, strides, offset = [], [], self.offset
        for axis, (cut, size, stride) in enumerate(zip(cuts, self.shape, self.strides, strict=True)):
            start, stop, step = cut.indices(size)
            if axis == self.bricks:
                offset += start // BRICK * stride + start % BRICK * self.dtype.itemsize
            else:
                offset += start * stride
            shape.append(len(range(start, stop, step)))
            strides.append(stride * step)
        return View(self.home, self.dtype, tuple(shape), tuple(strides), self.bricks, offset)

    def keeps_bricks(self, x: int | None) -> bool:
        """Whether this axis can be the width of an NHCWB16 feature map, in which the x stride is fixed."""
        return x is None or self.shape[x] == 1 or self.strides[x] == BRICK * self.dtype.itemsize

    def feature_map(self, place: Locator) -> FeatureMap:
        """The NPU's form of a view of (height, width, depth). A second tile holds the rows that wrap."""
        (height, width, depth), (stride_y, stride_x, stride_c) = self.shape, self.strides
        brick = BRICK * self.dtype.itemsize
        if self.bricks == 2 and self.keeps_bricks(1) and self.offset % brick == 0 == stride_y % brick:
            layout, stride_x = Layout.NHCWB16, brick
        elif depth <= BRICK if self.bricks == 2 else depth == 1 or stride_c == self.dtype.itemsize:
            layout, stride_c = Layout.NHWC, brick
        else:
            raise UsageError(
                "the NPU cannot step through an operand as it is stored; make a plain copy of it"
            )
        (region, base), size = place(self.home), self.home.size
        wrap = ceil_div(size - self.offset % size, stride_y) if self.home.staging and stride_y else height
        tiles = tuple(
            Tile((top, bottom), (0, width), base + (self.offset + top * stride_y) % size)
            for top, bottom in ((0, min(wrap, height)), (wrap, height))
            if top < bottom
        )
        shape = Shape4D(1, height, width, depth)
        return FeatureMap(region, shape, self.dtype, layout, tiles, stride_y, stride_x, stride_c)


def _dense(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))
