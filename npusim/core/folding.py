"""Pointwise kernels with few channels, reshaped so that they fill whole bricks."""

from dataclasses import replace

from npusim.geometry import Shape4D, round_up
from npusim.operations import BRICK, ChainBuffer, FeatureMap, Kernel, Layout, Operand, Place, Start, Tile

MOST_LANES = 1.125  # for each channel of a merged pixel, counting those left idle in its last brick


def folded(kernel: Kernel) -> Kernel:
    """The kernel with neighbouring pixels merged into deeper ones, if that gives the same bytes."""
    _, height, width, depth = kernel.shape
    output = kernel.output
    if not (output and depth % BRICK and kernel.is_pointwise and kernel.start is Start.ZERO):
        return kernel
    if output.records or not all(_can_fold(place, kernel.shape) for place in kernel.places):
        return kernel
    divisors = (n for n in range(1, width) if width % n == 0)
    merged = next((n for n in divisors if round_up(n * depth, BRICK) <= MOST_LANES * n * depth), width)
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


def _can_fold(place: Place | None, shape: Shape4D) -> bool:
    """A feature map must not be broadcast, and its rows must be dense."""
    if not isinstance(place, FeatureMap):
        return not isinstance(place, ChainBuffer)
    dense = place.layout is Layout.NHWC and place.stride_x == shape.c * place.dtype.itemsize
    return dense and place.shape == shape and len(place.tiles) == 1
