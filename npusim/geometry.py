"""Shapes, boxes, and the input box that an output box depends on."""

from collections.abc import Iterator
from enum import Enum
from functools import cached_property
from itertools import product
from typing import NamedTuple

from msgspec import Struct


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return a + -a % b


class Shape4D(NamedTuple):
    """An extent or a coordinate, in NHWC order. The NPU itself has no batch axis."""

    n: int
    h: int
    w: int
    c: int

    @property
    def size(self) -> int:
        return self.n * self.h * self.w * self.c

    def __str__(self) -> str:
        return "x".join(map(str, self))


class Box(NamedTuple):
    """The coordinates from `start` up to, but not including, `end`."""

    start: Shape4D
    end: Shape4D

    @staticmethod
    def of(shape: Shape4D) -> "Box":
        return Box(Shape4D(0, 0, 0, 0), shape)

    @staticmethod
    def spanning(h: tuple[int, int], w: tuple[int, int], c: tuple[int, int]) -> "Box":
        """The box with these (start, end) pairs, in a batch of one."""
        return Box(Shape4D(0, h[0], w[0], c[0]), Shape4D(1, h[1], w[1], c[1]))

    @property
    def h(self) -> tuple[int, int]:
        return self.start.h, self.end.h

    @property
    def w(self) -> tuple[int, int]:
        return self.start.w, self.end.w

    @property
    def c(self) -> tuple[int, int]:
        return self.start.c, self.end.c

    @property
    def shape(self) -> Shape4D:
        a, b = self
        return Shape4D(max(b.n - a.n, 0), max(b.h - a.h, 0), max(b.w - a.w, 0), max(b.c - a.c, 0))

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.end))

    def __and__(self, other: "Box") -> "Box":
        """The intersection; its shape has size 0 if the boxes do not meet."""
        return Box(Shape4D(*map(max, self.start, other.start)), Shape4D(*map(min, self.end, other.end)))

    def split(self, block: Shape4D) -> Iterator["Box"]:
        """Cut into blocks, advancing in depth, then width, then height."""
        for start in product(*map(range, self.start, self.end, block)):
            end = (min(at + step, limit) for at, step, limit in zip(start, block, self.end, strict=True))
            yield Box(Shape4D(*start), Shape4D(*end))

    def __str__(self) -> str:
        return "[" + ", ".join(f"{a}:{b}" for a, b in zip(self.start, self.end, strict=True)) + "]"


class Upscale(Enum):
    """How the IFM is doubled in height and width before it is padded."""

    NONE = "none"
    NEAREST = "nearest"  # each pixel repeats
    ZEROS = "zeros"  # pixels sit at even coordinates, with zeros between them


class Slide(Struct, frozen=True, dict=True):
    """How a kernel moves along one axis."""

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    upscale: Upscale = Upscale.NONE

    @cached_property
    def extent(self) -> int:
        """The kernel's size with its dilation."""
        return (self.taps - 1) * self.dilation + 1

    @cached_property
    def factor(self) -> int:
        return 1 if self.upscale is Upscale.NONE else 2

    def covered(self, start: int, end: int) -> tuple[int, int]:
        """The positions under the kernel for these outputs: upscaled, and negative in the leading padding."""
        return start * self.stride - self.pad_before, (end - 1) * self.stride + self.extent - self.pad_before

    def upscaled_size(self, outputs: int) -> int:
        return self.covered(0, outputs)[1] - self.pad_after

    def input_size(self, outputs: int) -> int:
        """The stored IFM's size, which no register holds."""
        return ceil_div(self.upscaled_size(outputs), self.factor)

    def input_range(self, start: int, end: int) -> tuple[int, int]:
        """The stored positions that these outputs read, before clipping to the IFM."""
        first, last = self.covered(start, end)
        return first // self.factor, ceil_div(last, self.factor)


class Resample(Struct, frozen=True):
    """How a resize moves along one axis: output i samples the input at (i * step + offset) / unit."""

    unit: int
    step: int
    offset: int
    size: int

    def input_size(self, outputs: int) -> int:
        return self.size

    def input_range(self, start: int, end: int) -> tuple[int, int]:
        first, last = ((i * self.step + self.offset) // self.unit for i in (start, end - 1))
        return min(max(first, 0), self.size - 1), min(max(last + 2, 1), self.size)


class Window(Struct, frozen=True, dict=True):
    """The neighbourhood of the IFM that one output pixel reads."""

    y: Slide = Slide()
    x: Slide = Slide()

    @cached_property
    def taps(self) -> int:
        return self.y.taps * self.x.taps

    @cached_property
    def is_unit(self) -> bool:
        """Whether it is just the pixel at the output's own coordinates."""
        return self == UNIT_WINDOW

    @cached_property
    def is_padded(self) -> bool:
        return any((self.y.pad_before, self.y.pad_after, self.x.pad_before, self.x.pad_after))


UNIT_WINDOW = Window()


class Resize(Struct, frozen=True):
    y: Resample
    x: Resample


def input_box(motion: Window | Resize, output: Box, ifm: Shape4D, channels: tuple[int, int]) -> Box:
    """The part of an IFM of this shape that an output box reads. Padding is not part of it."""
    (top, bottom), (left, right) = motion.y.input_range(*output.h), motion.x.input_range(*output.w)
    start = Shape4D(0, max(top, 0), max(left, 0), channels[0])
    return Box(start, Shape4D(1, min(bottom, ifm.h), min(right, ifm.w), min(channels[1], ifm.c)))
