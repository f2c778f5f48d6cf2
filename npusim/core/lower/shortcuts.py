"""Work that needs less than a whole kernel: copies, and pixels with too few channels to fill a brick."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.binding import Binding
from npusim.core.launch import ADJOINING, COPY, STORED, TRANSLATED, Copy, Ints, Launch, Output
from npusim.core.lower.addresses import Addresses, Tables
from npusim.core.lower.scaling import is_identity
from npusim.geometry import UNIT_WINDOW, Shape4D, Window, round_up
from npusim.operations import (
    BRICK,
    ChainBuffer,
    Dma,
    FeatureMap,
    Function,
    Kernel,
    Layout,
    Operand,
    Place,
    Ranges,
    Repeats,
    Scalar,
    Start,
    Tile,
)
from npusim.performance import replace

_MOST_LISTED = 2**24  # elements that are worth an address each

MOST_LANES = 1.125  # for each channel of a merged pixel, counting those left idle in its last brick


def lower_plain_dma(length: int, source: Repeats, destination: Repeats, tables: Tables) -> Launch:
    """From address 0 to address 0, which a call moves."""
    sources, destinations = (Ranges(0, 0, length, repeats).starts() for repeats in (source, destination))
    return Launch(COPY, copy=_copy(sources, destinations, length, tables))


def lower_indexed_dma(dma: Dma, binding: Binding, tables: Tables) -> Launch:
    def starts(ranges: Ranges) -> Ints:
        return binding.bases[ranges.region] + ranges.starts()

    assert dma.indices
    source, destination, source_step, destination_step = dma.source, dma.destination, 0, 0
    if dma.indices.scatter:
        destination, destination_step = _indexed(destination)
    else:
        source, source_step = _indexed(source)
    copy = _copy(starts(source), starts(destination), source.length, tables)._replace(
        indices=tables.add(starts(dma.indices.ranges)),
        limit=dma.indices.limit,
        source_step=source_step,
        destination_step=destination_step,
    )
    return Launch(COPY, copy=copy)


def _indexed(ranges: Ranges) -> tuple[Ranges, int]:
    """The ranges that index 0 selects, and the bytes that each unit of an index moves them by."""
    (count, step), *outer = ranges.repeats
    return ranges._replace(repeats=((count, 0), *outer)), step


def is_copy(kernel: Kernel) -> bool:
    """Whether a kernel, but for its table, only moves elements.

    Compilers transpose, slice and concatenate so.
    """
    ifm, output = kernel.ifm, kernel.output
    if not (kernel.function is Function.SUM_POOL and kernel.window.is_unit and kernel.start is Start.ZERO):
        return False
    if not (ifm and output) or output.records or isinstance(ifm.source, Scalar):
        return False
    limits = np.iinfo(ifm.source.dtype)
    low, high = output.clamp or (limits.min, limits.max)
    ends = limits.min - ifm.zero_point, limits.max - ifm.zero_point
    return (
        (ifm.source.dtype, ifm.zero_point) == (output.ofm.dtype, output.zero_point)
        and low <= limits.min <= ifm.zero_point <= limits.max <= high
        and is_identity(output.scaler, *ends)
    )


def lower_copy(tables: Tables, ifm: Addresses, ofm: Addresses) -> Launch | None:
    """A copy by pixels or by elements, unless the kernels' own copy by bricks is quicker."""
    if ifm.dense and ofm.dense:
        return Launch(COPY, copy=_copy(ifm.pixels, ofm.pixels, len(ofm.channels) * ofm.size, tables))
    if ifm.spacing == ofm.spacing == ADJOINING or ofm.pixels.size * ofm.channels.size > _MOST_LISTED:
        return None
    sources, destinations = (np.add.outer(side.pixels, side.channels) for side in (ifm, ofm))
    return Launch(COPY, copy=_copy(sources, destinations, ofm.size, tables))


def passes_bytes(kernel: Kernel, ifm: Addresses, output: Output) -> bool:
    """Whether a copy takes bricks of bytes to bricks of bytes, through no table but one with each of them."""
    assert kernel.ifm
    has_all = output.form == TRANSLATED and output.first_index == np.iinfo(kernel.ifm.source.dtype).min
    return ifm.size == 1 and ifm.spacing == ADJOINING and (output.form == STORED or has_all)


def _copy(sources: NDArray[Any], destinations: NDArray[Any], length: int, tables: Tables) -> Copy:
    return Copy(tables.add(sources), tables.add(destinations), sources.size, length)


def folded(kernel: Kernel) -> Kernel:
    """A pointwise kernel with neighbouring pixels merged into deeper ones, if that gives the same bytes."""
    *_, width, depth = kernel.shape
    output = kernel.output
    if not (output and depth % BRICK and kernel.is_pointwise and kernel.start is Start.ZERO):
        return kernel
    if output.records or not all(_can_fold(place, kernel.shape) for place in kernel.places):
        return kernel
    divisors = (n for n in range(1, width) if width % n == 0)
    merged = next((n for n in divisors if round_up(n * depth, BRICK) <= MOST_LANES * n * depth), width)
    shape = kernel.shape._replace(w=width // merged, c=depth * merged)

    def fold_operand(operand: Operand | None) -> Operand | None:
        if operand and isinstance(operand.source, FeatureMap):
            return replace(operand, source=_merged(operand.source, merged))
        return operand

    assert isinstance(output.ofm, FeatureMap)
    ifm, ifm2 = fold_operand(kernel.ifm), fold_operand(kernel.ifm2)
    return replace(
        kernel, shape=shape, ifm=ifm, ifm2=ifm2, output=replace(output, ofm=_merged(output.ofm, merged))
    )


def across_depth(kernel: Kernel) -> Kernel | None:
    """A maximum over whole rows of one channel, as a reduction over the depth of one column.

    Compilers spell the maximum of a softmax so.
    """
    if not (kernel.function is Function.MAX_POOL and kernel.start is Start.ZERO and kernel.ifm):
        return None
    source, (_, height, *rest) = kernel.ifm.source, kernel.shape
    whole_rows = Window(UNIT_WINDOW.y, replace(UNIT_WINDOW.x, taps=source.shape.w))
    if rest != [1, 1] or kernel.window != whole_rows or not isinstance(source, FeatureMap):
        return None
    if not _can_fold(source, Shape4D(1, height, source.shape.w, 1)):
        return None
    ifm = replace(kernel.ifm, source=_merged(source, source.shape.w))
    return replace(kernel, function=Function.REDUCE_SUM, ifm=ifm, window=UNIT_WINDOW)


def _merged(feature_map: FeatureMap, pixels: int) -> FeatureMap:
    _, height, width, depth = feature_map.shape
    shape = Shape4D(1, height, width // pixels, depth * pixels)
    tile = Tile((0, height), (0, shape.w), feature_map.tiles[0].base)
    return replace(feature_map, shape=shape, tiles=(tile,), stride_x=feature_map.stride_x * pixels)


def _can_fold(place: Place | None, shape: Shape4D) -> bool:
    """A feature map must not be broadcast, and its rows must be dense."""
    if not isinstance(place, FeatureMap):
        return not isinstance(place, ChainBuffer)
    dense = place.layout is Layout.NHWC and place.stride_x == shape.c * place.dtype.itemsize
    return dense and place.shape == shape and len(place.tiles) == 1
