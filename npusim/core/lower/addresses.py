"""The tables that launches point into, above all those of a feature map's addresses."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npusim.core.launch import LINE, PADDING, Bytes, Ints, Map, aligned_zeros
from npusim.geometry import round_up
from npusim.operations import BRICK, FeatureMap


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
    def contiguous(self) -> bool:
        """Whether those of each brick do."""
        if self.dense:
            return True
        c = np.arange(len(self.channels))
        return bool((self.channels - self.channels[c & -BRICK] == c % BRICK * self.size).all())

    def runs(self) -> Ints:
        """For each pixel, where the run ends of dense pixels that adjoin it, or of padding."""
        padding = self.pixels == PADDING
        adjoins = np.diff(self.pixels) == len(self.channels) * self.size
        continues = np.where(padding[:-1] | padding[1:], padding[:-1] & padding[1:], adjoins)
        ends = np.append(np.flatnonzero(~continues) + 1, len(self.pixels))
        return np.repeat(ends, np.diff(ends, prepend=0))

    def lowered(self, tables: Tables) -> Map:
        return Map(
            tables.add(self.pixels), tables.add(self.channels), len(self.channels), self.size, self.contiguous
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
