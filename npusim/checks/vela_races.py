"""Races that Vela's own reckoning overlooks.

The documented rule allows each of them to go wrong. But products ship with such streams and their owners
cannot mend them, so these are warnings and do not stop a run.
"""

from collections.abc import Iterator

import numpy as np

from npusim.analysis.footprint import Use
from npusim.analysis.ordering import Need, closest_jobs, input_jobs
from npusim.analysis.overlap import hull, overlaps_itself
from npusim.geometry import Box, Shape4D
from npusim.operations import Dma, FeatureMap, Function, Kernel, OutputStage
from npusim.performance import replace
from npusim.program import Program, Stream

_Reading = tuple[Use, Use, Iterator[Box]]  # a write, a read and its jobs, where Vela takes them to be


def vela_overlooks(need: Need, program: Program, stream: Stream) -> bool:
    """Whether a Vela that could have compiled this program would see no race here."""
    if not program.compilation.by_vela:
        return False
    maybe_legacy = not program.npu.is_u85 and not stream.header.from_default_core
    kernel, source = need.later.operation, need.later.feature_map
    if isinstance(kernel, Dma):  # the legacy core never makes one DMA wait for another
        return maybe_legacy and isinstance(need.earlier.operation, Dma)
    if not (need.boxes and source):
        return False
    examined = replace(need.later, feature_map=_examined_input(kernel, source))
    views: list[_Reading] = [(_untransposed(need.earlier, source), examined, _abutting_jobs(kernel, source))]
    views += _legacy_views(need, kernel, source) if maybe_legacy else ()
    return any(closest_jobs(*view, kernel.blockdep) is None for view in views)


def _legacy_views(need: Need, kernel: Kernel, source: FeatureMap) -> Iterator[_Reading]:
    if kernel.function is Function.REDUCE_SUM:
        yield need.earlier, need.later, _single_channels(kernel)
    if len(source.tiles) == 4 and overlaps_itself(need.later.parts):
        yield need.earlier, need.later, _without_last_edge(kernel, source)


def _single_channels(kernel: Kernel) -> Iterator[Box]:
    """The legacy core takes a job to be as deep as the OFM, which for a sum over depth is one channel."""
    return input_jobs(replace(kernel, ifm_block_depth=1), "IFM")


def _without_last_edge(kernel: Kernel, source: FeatureMap) -> Iterator[Box]:
    """The legacy core resizes through tiles that repeat an edge, and forgets that they enlarge the IFM."""
    inner = Box.of(source.shape._replace(h=source.shape.h - 1, w=source.shape.w - 1))
    return (job & inner for job in input_jobs(kernel, "IFM"))


def _abutting_jobs(kernel: Kernel, source: FeatureMap) -> Iterator[Box]:
    """The default core tiles every input with one job's IFM window.

    That falls short where a stride skips pixels, and for a matmul's IFM2, which is read by OFM depth.
    """
    rows, columns = (
        (outputs - 1) * slide.stride + slide.extent
        for outputs, slide in ((kernel.block.h, kernel.window.y), (kernel.block.w, kernel.window.x))
    )
    return Box.of(source.shape).split(Shape4D(1, rows, columns, kernel.ifm_block_depth or kernel.block.c))


def _examined_input(kernel: Kernel, source: FeatureMap) -> FeatureMap:
    """Of two interleaved slices of one tensor, it looks only at IFM2 on the U55 and U65."""
    other = kernel.ifm2.source if kernel.ifm2 and kernel.shram else None
    if not isinstance(other, FeatureMap) or replace(other, tiles=source.tiles) != source:
        return source
    (low, high), (other_low, other_high) = hull(source.ranges()), hull(other.ranges())
    return other if low < other_high and other_low < high else source


def _untransposed(write: Use, source: FeatureMap) -> Use:
    """Of a transposed OFM, it may take the blocks' coordinates before the store for the next input's.

    It does so where strides swap height and width, or an activation is fused. Otherwise it sets BLOCKDEP 0.
    """
    kernel, ofm = write.operation, write.feature_map
    assert isinstance(kernel, Kernel) and kernel.output and ofm
    by_strides = 0 < ofm.stride_y < ofm.stride_x
    swaps_pixels = by_strides and ofm.stride_y == source.stride_x
    if not (swaps_pixels or ((by_strides or kernel.output.reorders) and _has_activation(kernel.output))):
        return write
    plain = replace(kernel.output, axes=(0, 1, 2), reverse=None)
    return replace(write, operation=replace(kernel, output=plain), feature_map=source)


def _has_activation(output: OutputStage) -> bool:
    limits = np.iinfo(output.ofm.dtype)
    return output.table is not None or output.clamp not in (None, (limits.min, limits.max))
