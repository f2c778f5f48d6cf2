"""Races that Vela's own reckoning of BLOCKDEP overlooks.

The documented rule allows each of them to go wrong. But products ship with such streams and their owners
cannot mend them, so these are warnings and do not stop a run.
"""

from collections.abc import Iterator

from npusim.geometry import Box, Shape4D
from npusim.memory.ordering import Need, closest_jobs, input_jobs
from npusim.memory.overlap import overlaps_itself
from npusim.operations import FeatureMap, Kernel


def vela_overlooks(need: Need) -> bool:
    kernel, source = need.later.operation, need.later.feature_map
    if not (need.boxes and source and isinstance(kernel, Kernel)):
        return False
    if len(source.tiles) == 4 and overlaps_itself(need.later.parts):
        jobs = _without_last_edge(input_jobs(kernel, need.later.role), source)
    else:
        jobs = _abutting_jobs(kernel, source)
    return closest_jobs(need.earlier, need.later, jobs, kernel.blockdep) is None


def _abutting_jobs(kernel: Kernel, source: FeatureMap) -> Iterator[Box]:
    """The default core tiles every input with one job's IFM window.

    That falls short where a stride skips pixels, and for a matmul's IFM2, which is read by OFM depth.
    """
    rows, columns = (
        (outputs - 1) * slide.stride + slide.extent
        for outputs, slide in ((kernel.block.h, kernel.window.y), (kernel.block.w, kernel.window.x))
    )
    return Box.of(source.shape).split(Shape4D(1, rows, columns, kernel.ifm_block_depth or kernel.block.c))


def _without_last_edge(jobs: Iterator[Box], source: FeatureMap) -> Iterator[Box]:
    """The legacy core resizes through tiles that repeat an edge, and forgets that they enlarge the IFM."""
    inner = Box.of(source.shape._replace(h=source.shape.h - 1, w=source.shape.w - 1))
    return (job & inner for job in jobs)
