"""Kernels that can be computed more cheaply than as written, with the same bytes."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from npusim.core.rounding import scaled
from npusim.geometry import round_up
from npusim.operations import (
    BRICK,
    ChainBuffer,
    FeatureMap,
    Function,
    Kernel,
    Layout,
    Operand,
    Scalar,
    Start,
    Tile,
)

Place = FeatureMap | ChainBuffer | Scalar


def places(kernel: Kernel) -> tuple[Place | None, Place | None, Place | None]:
    """The IFM, IFM2 and OFM."""
    return (
        kernel.ifm.source if kernel.ifm else None,
        kernel.ifm2.source if kernel.ifm2 else None,
        kernel.output.ofm if kernel.output else None,
    )


def is_copy(kernel: Kernel) -> bool:
    """Whether a kernel only moves elements. Compilers transpose, slice and concatenate so."""
    ifm, output = kernel.ifm, kernel.output
    if (
        kernel.function is not Function.SUM_POOL
        or not kernel.window.is_unit
        or kernel.start is not Start.ZERO
    ):
        return False
    if not (ifm and output) or output.table or output.records or isinstance(ifm.source, Scalar):
        return False
    limits = np.iinfo(ifm.source.dtype)
    low, high = output.clamp or (limits.min, limits.max)
    # The scaler's error grows steadily away from zero, so it is largest at the ends of the range.
    ends = limits.min - ifm.zero_point, limits.max - ifm.zero_point
    return (
        (ifm.source.dtype, ifm.zero_point) == (output.ofm.dtype, output.zero_point)
        and low <= limits.min <= ifm.zero_point <= limits.max <= high
        and all(scaled(value, output.scaler) == value for value in (*ends, -1, 0))
    )


def folded(kernel: Kernel) -> Kernel:
    """A pointwise kernel with neighbouring pixels merged into deeper ones, so that it fills whole bricks."""
    _, height, width, depth = kernel.shape
    output = kernel.output
    if (
        not (output and depth % BRICK and kernel.is_pointwise)
        or output.records
        or kernel.start is not Start.ZERO
    ):
        return kernel
    for place in places(kernel):
        foldable = isinstance(place, FeatureMap) and place.shape == kernel.shape and _has_dense_rows(place)
        if not (foldable or place is None or isinstance(place, Scalar)):
            return kernel
    fills = (n for n in range(1, width) if width % n == 0 and round_up(n * depth, BRICK) <= 1.125 * n * depth)
    merged = next(fills, width)
    shape = kernel.shape._replace(w=width // merged, c=depth * merged)

    def fold(feature_map: FeatureMap) -> FeatureMap:
        tile = Tile((0, height), (0, shape.w), feature_map.tiles[0].base)
        return replace(feature_map, shape=shape, tiles=(tile,), stride_x=feature_map.stride_x * merged)

    def fold_operand(operand: Operand | None) -> Operand | None:
        if operand and isinstance(operand.source, FeatureMap):
            return replace(operand, source=fold(operand.source))
        return operand

    assert isinstance(output.ofm, FeatureMap)
    ifm, ifm2 = fold_operand(kernel.ifm), fold_operand(kernel.ifm2)
    return replace(kernel, shape=shape, ifm=ifm, ifm2=ifm2, output=replace(output, ofm=fold(output.ofm)))


def _has_dense_rows(feature_map: FeatureMap) -> bool:
    pixel = feature_map.shape.c * feature_map.dtype.itemsize
    return (feature_map.layout, len(feature_map.tiles), feature_map.stride_x) == (Layout.NHWC, 1, pixel)


def likeness(kernel: Kernel) -> Hashable | None:
    """Equal for kernels that differ only in where their feature maps start; None if parameters could differ.

    A compiler may spell one transposition or arg-max as tens of thousands of such kernels.
    """
    output = kernel.output
    if kernel.weights or not output or output.records:
        return None
    operands = tuple(
        (operand.zero_point, operand.scaler) if operand else None for operand in (kernel.ifm, kernel.ifm2)
    )
    stage = output.scaler, output.zero_point, output.clamp, output.table, output.axes, output.reverse
    geometry = kernel.shape, kernel.window, kernel.resize, *map(_unplaced, places(kernel))
    return kernel.function, kernel.start, kernel.accumulator_bits, operands, stage, geometry


def _unplaced(place: Place | None) -> Hashable:
    if not isinstance(place, FeatureMap):
        return place
    tiles = tuple((tile.rows, tile.columns, tile.base - place.tiles[0].base) for tile in place.tiles)
    return place.shape, place.dtype, place.stride_y, place.stride_x, place.stride_c, tiles
