"""The one compiled function that Python calls: it runs a whole batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.jobs import ACCUMULATOR, COPY, TILE, Bytes, Call, Copy, Input, Job
from npusim.core.kernels.elements import copy_bytes, item
from npusim.core.kernels.elementwise import elementwise
from npusim.core.kernels.lanes import load, maximum, minimum, peek, store
from npusim.core.kernels.mac import convolve
from npusim.core.kernels.matmul import multiply
from npusim.core.kernels.output import write_output
from npusim.core.kernels.pool import average, pool
from npusim.core.kernels.stage import stage
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function


@kernel
def run_calls(calls: NDArray[Any], jobs: NDArray[Any], memory: Bytes, work: Bytes, tables: Bytes) -> int:
    """Returns how many calls finished: fewer than all if one divided by zero."""
    for index in range(len(calls)):
        call = calls[index]
        job = jobs[call.job]
        if job.function == COPY:
            _copy(job.copy, call, memory, tables)
        elif not _compute(job, call, memory, work, tables):
            return index
    return len(calls)


@inline
def _compute(job: Job, call: Call, memory: Bytes, work: Bytes, tables: Bytes) -> bool:
    function, band, pixel = job.function, 0, 0
    while pixel < job.bands.pixels:
        stage(job.ifm, call.ifm, memory, work, tables, band)
        stage(job.ifm2, call.ifm2, memory, work, tables, band)
        stage(job.start, call.start, memory, work, tables, band)
        band, end = band + 1, minimum(pixel + job.bands.pixels_each, job.bands.pixels)
        while pixel < end:
            count = minimum(TILE, end - pixel)
            for brick in range((job.output.ofm.depth + BRICK - 1) // BRICK):
                if function == Function.CONV.value or function == Function.DEPTHWISE.value:
                    convolve(job, work, tables, pixel, count, brick)
                elif function == Function.MATMUL.value:
                    multiply(job, work, tables, pixel, count, brick)
                elif function < Function.ADD.value:  # the elementwise functions come last
                    pool(job, work, tables, pixel, count, brick)
                elif not elementwise(job, work, tables, pixel, count, brick):
                    return False
                if job.start.width:
                    _combine(function, job.start, work, tables, pixel, count, brick)
                if function == Function.AVERAGE_POOL.value:
                    average(job, work, tables, pixel, count)
                write_output(job.output, call.ofm, memory, work, tables, pixel, count, brick)
            pixel += count
    return True


@inline
def _combine(
    function: int, start: Input, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int
) -> None:
    """Carry on from the starting values, as if they had been accumulated first."""
    for i in range(count):
        values = load(work, item(tables, start.origins, pixel + i) + brick * start.brick_step, np.int64)
        new = load(work, i * ACCUMULATOR, np.int64)
        if function == Function.MAX_POOL.value:
            values = maximum(values, new)
        elif function == Function.MIN_POOL.value:
            values = minimum(values, new)
        else:
            values += new
        store(work, i * ACCUMULATOR, values)


@inline
def _copy(copy: Copy, call: Call, memory: Bytes, tables: Bytes) -> None:
    sources, destinations, length, limit = copy.sources, copy.destinations, copy.length, copy.limit
    source_moved, destination_moved = call.ifm, call.ofm
    for i in range(copy.ranges):
        source = source_moved + item(tables, sources, i)
        destination = destination_moved + item(tables, destinations, i)
        if limit >= 0:
            index = peek(memory, item(tables, copy.indices, i), np.int32)
            if not 0 <= index <= limit:
                continue
            source += index * copy.source_step
            destination += index * copy.destination_step
        copy_bytes(memory, destination, memory, source, length)
