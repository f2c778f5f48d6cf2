"""A stream bound to one flat array, which holds all the memory that the kernels see."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from npusim.analysis.footprint import Use, footprints
from npusim.core.launch import LINE
from npusim.geometry import Shape4D, round_up
from npusim.operations import (
    BRICK,
    INTERNAL,
    ChainBuffer,
    CommandStream,
    FeatureMap,
    Kernel,
    Layout,
    Origins,
    Ranges,
    Start,
    Tile,
)
from npusim.performance import Memoised

HELD = INTERNAL + 1  # the pseudo-region of chain buffers and accumulators
ACCUMULATORS = -1  # their index among the chain buffers


@dataclass(frozen=True, eq=False)
class Binding(Memoised):
    """Whoever makes one has checked every access of the stream: the kernels check no address."""

    stream: CommandStream
    bases: Mapping[int, int]  # where each region starts in the array, INTERNAL and HELD included
    origins: Origins
    read_only: frozenset[int]  # the regions that hold the same bytes on every run

    @property
    def footprints(self) -> list[list[Use]]:
        return footprints(self.stream, self.origins)

    def hull(self, ranges: Ranges) -> slice:
        base, (low, high) = self.bases[ranges.region], ranges.hull
        return slice(base + low, base + high)

    def mapped(self, source: FeatureMap | ChainBuffer) -> FeatureMap:
        """A chain buffer as the dense feature map that stands in for it."""
        if isinstance(source, FeatureMap):
            return source
        (_, height, width, depth), size = source.shape, source.dtype.itemsize
        tile = Tile((0, height), (0, width), self.stream.memo(_held_layout)[source.index].start)
        strides = width * depth * size, depth * size, BRICK * size
        return FeatureMap(
            HELD, Shape4D(1, height, width, depth), source.dtype, Layout.NHWC, (tile,), *strides
        )


def accumulators(kernel: Kernel) -> ChainBuffer:
    """Accumulators that outlive an operation behave as one more chain buffer."""
    return ChainBuffer(ACCUMULATORS, kernel.shape, np.dtype(np.int64))


def held_bytes(stream: CommandStream) -> int:
    """The size of the region HELD."""
    return sum(map(len, stream.memo(_held_layout).values()))


def _held_layout(stream: CommandStream) -> dict[int, range]:
    sizes: dict[int, int] = {}
    for kernel in (template for template in stream.templates if isinstance(template, Kernel)):
        lasting = kernel.start is Start.KEEP or not kernel.output
        for place in *kernel.places, accumulators(kernel) if lasting else None:
            if isinstance(place, ChainBuffer):
                size = round_up(math.prod(place.shape) * place.dtype.itemsize, LINE)
                sizes[place.index] = max(sizes.get(place.index, 0), size)
    layout, start = {}, 0
    for index, size in sizes.items():
        layout[index], start = range(start, start + size), start + size
    return layout
