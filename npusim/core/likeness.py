"""Kernels that can share one job. A compiler may spell a transposition or an arg-max as thousands of them."""

from collections.abc import Hashable

from npusim.operations import FeatureMap, Kernel, Place


def likeness(kernel: Kernel) -> Hashable | None:
    """Equal for kernels that differ only in where their maps start; None if parameters may differ."""
    output = kernel.output
    if kernel.weights or not output or output.records:
        return None
    operands = tuple(
        (operand.zero_point, operand.scaler, operand.mask) if operand else None
        for operand in (kernel.ifm, kernel.ifm2)
    )
    stage = (
        output.scaler,
        output.zero_point,
        output.wraps,
        output.clamp,
        output.table,
        output.axes,
        output.reverse,
    )
    geometry = kernel.shape, kernel.window, kernel.resize, *map(_unplaced, kernel.places)
    return kernel.function, kernel.start, kernel.accumulator_bits, operands, stage, geometry


def _unplaced(place: Place | None) -> Hashable:
    if not isinstance(place, FeatureMap):
        return place
    tiles = tuple((tile.rows, tile.columns, tile.base - place.tiles[0].base) for tile in place.tiles)
    return place.shape, place.dtype, place.stride_y, place.stride_x, place.stride_c, tiles
