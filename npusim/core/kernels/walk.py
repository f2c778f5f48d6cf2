"""The one compiled function that Python calls: it runs a whole list of jobs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.jobs import ACCUMULATOR, COPY, TILE, Copy, Input, Job
from npusim.core.kernels.elements import item
from npusim.core.kernels.elementwise import elementwise
from npusim.core.kernels.lanes import Bytes, load, minimum, move, peek, store
from npusim.core.kernels.mac import convolve
from npusim.core.kernels.output import write_output
from npusim.core.kernels.pool import pool
from npusim.core.kernels.stage import stage
from npusim.jit import entry, inline
from npusim.operations import BRICK, Function


@entry
def run_jobs(jobs: NDArray[Any], memory: Bytes, work: Bytes, tables: Bytes) -> int:
    """Returns how many jobs finished: fewer than all if one met data that hardware has no result for."""
    for index in range(len(jobs)):
        job = jobs[index]
        if not (
            _copy(job.copy, memory, tables) if job.function == COPY else _compute(job, memory, work, tables)
        ):
            return index
    return len(jobs)


@inline
def _compute(job: Job, memory: Bytes, work: Bytes, tables: Bytes) -> bool:
    function, pixel = job.function, 0
    for band in range(job.band_count):
        row = job.bands + 4 * 5 * band
        stage(job.ifm, memory, work, tables, item(tables, row, 1), item(tables, row, 2))
        stage(job.ifm2, memory, work, tables, item(tables, row, 3), item(tables, row, 4))
        end = item(tables, row, 0)
        while pixel < end:
            count = minimum(TILE, end - pixel)
            for brick in range((job.output.ofm.depth + BRICK - 1) // BRICK):
                if function == Function.CONV.value or function == Function.DEPTHWISE.value:
                    convolve(job, work, tables, pixel, count, brick)
                elif function < Function.ADD.value:
                    pool(job, work, tables, pixel, count, brick)
                elif not elementwise(job, work, tables, pixel, count, brick):
                    return False
                if job.adds_ifm2:
                    _add(job.ifm2, work, tables, pixel, count, brick)
                write_output(job.output, memory, work, tables, pixel, count, brick)
            pixel += count
    return True


@inline
def _add(start: Input, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int) -> None:
    for i in range(count):
        values = load(work, item(tables, start.origins, pixel + i) + brick * start.brick_step, np.int64)
        store(work, i * ACCUMULATOR, load(work, i * ACCUMULATOR, np.int64) + values)


@inline
def _copy(copy: Copy, memory: Bytes, tables: Bytes) -> bool:
    for i in range(copy.count):
        source, destination = item(tables, copy.sources, i), item(tables, copy.destinations, i)
        if copy.limit >= 0:
            index = peek(memory, item(tables, copy.indices, i), np.int32)
            if not 0 <= index <= copy.limit:
                return False
            source += index * copy.source_step
            destination += index * copy.destination_step
        move(memory, destination, memory, source, copy.length)
    return True
