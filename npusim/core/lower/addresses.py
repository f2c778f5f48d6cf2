"""The tables that launches point into, above all those of a feature map's addresses."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npusim.core.launch import ADJOINING, LINE, PADDING, REPEATED, SCATTERED, Bytes, Ints, Map, aligned_zeros
from npusim.core.lower.sampling import Axis
from npusim.geometry import round_up
from npusim.operations import BRICK, FeatureMap, Tile
from npusim.performance import Memoised, replace

_SHORTEST_RUNS = 3  # pixels, on average


class Tables(Memoised):
    """Launches of like geometry share tables, through `memo`."""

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
            np.ndarray(array.shape, array.dtype, joined, start)[...] = array
        return joined


@dataclass(frozen=True, eq=False)
class Addresses:
    """An element lies at the origin, plus its pixel's address, plus its channel's offset."""

    pixels: NDArray[np.int32]
    channels: Ints
    size: int  # bytes in an element
    origin: int = 0  # from the base of the feature map's first tile
    is_padded: bool = False

    @cached_property
    def _gaps(self) -> list[int]:
        """The channels that the next does not adjoin."""
        gaps: list[int] = (self.channels[1:] - self.channels[:-1] != self.size).nonzero()[0].tolist()
        return gaps

    @property
    def dense(self) -> bool:
        """Whether all of a pixel's channels adjoin."""
        return not self._gaps

    @cached_property
    def spacing(self) -> int:
        """How those of each brick lie."""
        if all(c % BRICK == BRICK - 1 for c in self._gaps):
            return ADJOINING
        firsts = self.channels[np.arange(len(self.channels)) & -BRICK]
        return REPEATED if (self.channels == firsts).all() else SCATTERED


def lower_map(tables: Tables, source: Addresses) -> Map:
    pixels, channels = tables.add(source.pixels), tables.add(source.channels)
    return Map(pixels, channels, len(source.channels), source.size, source.spacing)


def lower_runs(tables: Tables, source: Addresses, lanes: int) -> int:
    """A table of where each pixel's run ends: of padding, or of pixels that lie `lanes` elements apart.

    -1 if the runs are too short to pay.
    """
    pixels = source.pixels
    if source.spacing != ADJOINING or len(pixels) < 2 * _SHORTEST_RUNS:
        return -1
    breaks = np.ones(len(pixels) + 1, bool)
    np.not_equal(pixels[1:] - pixels[:-1], lanes * source.size, out=breaks[1:-1])
    if source.is_padded:
        padding = pixels == PADDING
        np.copyto(breaks[1:-1], padding[:-1] != padding[1:], where=padding[:-1] | padding[1:])
    if np.count_nonzero(breaks) * _SHORTEST_RUNS > len(pixels):
        return -1
    (ends,) = breaks.nonzero()
    return tables.add(ends[1:].astype(np.int32).repeat(ends[1:] - ends[:-1]))


def addresses(
    tables: Tables, feature_map: FeatureMap, coordinates: Sequence[Axis], axes: tuple[int, ...]
) -> Addresses:
    """Of these rows, columns and channels; `axes` says which of them lies along each axis of the map.

    Maps that differ only in where they start share them. Raises ValueError for what tables cannot express.
    """
    base = feature_map.tiles[0].base
    tiles = tuple([Tile(tile.rows, tile.columns, tile.base - base) for tile in feature_map.tiles])
    return tables.memo(_addresses, replace(feature_map, region=0, tiles=tiles), *coordinates, axes)


def _addresses(
    _: Tables, feature_map: FeatureMap, rows: Axis, columns: Axis, depth: Axis, axes: tuple[int, ...]
) -> Addresses:
    highest = rows.highest, columns.highest, depth.highest
    if any(highest[axis] >= size for axis, size in zip(axes, feature_map.shape[1:], strict=True)):
        raise ValueError(f"the operation reaches past a feature map of shape {feature_map.shape}")
    y, x, c = rows.stored, columns.stored, depth.sources

    def address(*at: Ints | int) -> Any:
        return feature_map.address(at[axes[0]], at[axes[1]], at[axes[2]])  # type: ignore[type-var]

    pixels = address(y[:, None], x, c.item(0))
    channels = address(y.item(0), x.item(0), c) - pixels.item(0)
    crosswise = axes[2] != 2 and len(feature_map.tiles) > 1
    if crosswise and (address(y[:, None, None], x[:, None], c) != pixels[..., None] + channels).any():
        raise ValueError("no rule is known for transposing into tiles that split both axes")
    origin = pixels.item(pixels.argmin())  # so that no address can be taken for padding
    pixels = (pixels - origin if origin else pixels).astype(np.int32)
    if is_padded := bool(rows.padding.size or columns.padding.size):
        pixels[rows.padding] = pixels[:, columns.padding] = PADDING
    return Addresses(pixels.ravel(), channels, feature_map.dtype.itemsize, origin, is_padded)
