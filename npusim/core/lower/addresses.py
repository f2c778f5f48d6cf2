"""The tables that launches point into, above all those of a feature map's addresses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npusim.core.launch import ADJOINING, LINE, PADDING, REPEATED, SCATTERED, Bytes, Ints, Map, aligned_zeros
from npusim.geometry import round_up
from npusim.operations import BRICK, FeatureMap

_SHORTEST_RUNS = 3  # pixels, on average


class Tables:
    def __init__(self) -> None:
        self._arrays: list[tuple[int, NDArray[Any]]] = []
        self.size = 0

    def add(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> int:
        """Returns the table's offset."""
        array, start = np.ascontiguousarray(values, dtype), self.size
        self._arrays.append((start, array))
        self.size += round_up(array.nbytes, LINE)
        return start

    def joined(self) -> Bytes:
        joined = aligned_zeros(self.size)
        for start, array in self._arrays:
            joined[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        return joined


@dataclass(frozen=True)
class Addresses:
    """An element lies at its pixel's address plus its channel's offset."""

    pixels: Ints
    channels: Ints
    size: int  # bytes in an element

    @cached_property
    def dense(self) -> bool:
        """Whether all of a pixel's channels adjoin."""
        return bool((self.channels == np.arange(len(self.channels)) * self.size).all())

    @cached_property
    def spacing(self) -> int:
        """How those of each brick lie."""
        if self.dense:
            return ADJOINING
        c = np.arange(len(self.channels))
        steps = self.channels - self.channels[c & -BRICK]
        return ADJOINING if (steps == c % BRICK * self.size).all() else SCATTERED if steps.any() else REPEATED

    def runs(self, lanes: int) -> Ints | None:
        """For each pixel, where the run ends of padding, or of pixels that lie `lanes` elements apart.

        None if the runs are too short to pay.
        """
        padding = self.pixels == PADDING
        adjoins = self.pixels[1:] - self.pixels[:-1] == lanes * self.size
        continues = np.where(padding[:-1] | padding[1:], padding[:-1] & padding[1:], adjoins)
        ends = np.flatnonzero(np.concatenate([[True], ~continues, [True]]))
        if self.spacing != ADJOINING or len(ends) * _SHORTEST_RUNS > len(self.pixels):
            return None
        return np.repeat(ends[1:], ends[1:] - ends[:-1])

    def lowered(self, tables: Tables) -> Map:
        return Map(
            tables.add(self.pixels), tables.add(self.channels), len(self.channels), self.size, self.spacing
        )


def addresses(
    feature_map: FeatureMap, base: int, coordinates: tuple[Ints, ...], axes: tuple[int, ...]
) -> Addresses:
    """Of these rows, columns and channels; `axes` says which of them lies along each axis of the map.

    Raises ValueError for what tables cannot express.
    """
    if any(coordinates[axis].max() >= size for axis, size in zip(axes, feature_map.shape[1:], strict=True)):
        raise ValueError(f"the operation reaches past a feature map of shape {feature_map.shape}")
    y, x, c = coordinates

    def address(*at: Ints) -> Ints:
        return feature_map.address(*(at[axis] for axis in axes))

    pixels = address(y[:, None], x, c[:1])
    channels = address(y[:1], x[:1], c) - pixels[0, 0]
    crosswise = axes[2] != 2 and len(feature_map.tiles) > 1
    if crosswise and (address(y[:, None, None], x[:, None], c) != pixels[..., None] + channels).any():
        raise ValueError("no rule is known for transposing into tiles that split both axes")
    pixels += base
    pixels[y == PADDING] = pixels[:, x == PADDING] = PADDING
    return Addresses(pixels.ravel(), channels, feature_map.dtype.itemsize)
