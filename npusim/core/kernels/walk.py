"""The one compiled function that Python calls: it runs a whole batch."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.kernels.elements import accumulators, copy_bytes, item
from npusim.core.kernels.elementwise import elementwise
from npusim.core.kernels.lanes import load, maximum, minimum, peek, poke, store
from npusim.core.kernels.mac import convolve, multiply
from npusim.core.kernels.output import pass_bytes, write_narrow, write_wide
from npusim.core.kernels.pool import average, pool, reduce
from npusim.core.kernels.stage import stage
from npusim.core.launch import (
    COPY,
    PASS,
    PASS_BYTES,
    REDUCE_MAX,
    TILE,
    WIDE,
    Bytes,
    Call,
    Copy,
    Input,
    Launch,
)
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Function


@kernel
def run_calls(calls: NDArray[Any], launches: NDArray[Any], memory: Bytes, work: Bytes, tables: Bytes) -> int:
    """Returns how many calls finished: fewer than all if one divided by zero."""
    for index in range(len(calls)):
        call = calls[index]
        launch = launches[call.launch]
        if launch.function == COPY:
            _copy(launch.copy, call, memory, tables)
        elif not _compute(launch, call, memory, work, tables):
            return index
    return len(calls)


@inline
def _compute(launch: Launch, call: Call, memory: Bytes, work: Bytes, tables: Bytes) -> bool:
    band, pixel = 0, 0
    while pixel < launch.bands.pixels:
        if launch.ifm.width:
            stage(launch.ifm, call.ifm, memory, work, tables, band)
        if launch.ifm2.width:
            stage(launch.ifm2, call.ifm2, memory, work, tables, band)
        if launch.start.width:
            stage(launch.start, call.start, memory, work, tables, band)
        band, end = band + 1, minimum(pixel + launch.bands.pixels_each, launch.bands.pixels)
        while pixel < end:
            count = minimum(TILE, end - pixel)
            if not _tile(launch, call, memory, work, tables, pixel, count):
                return False
            pixel += count
    return True


@inline
def _tile(
    launch: Launch, call: Call, memory: Bytes, work: Bytes, tables: Bytes, pixel: int, count: int
) -> bool:
    function, moved, convolved = launch.function, call.ofm, 0
    for brick in range((launch.output.ofm.depth + BRICK - 1) // BRICK):
        if function == PASS_BYTES:
            pass_bytes(launch, call, memory, tables, pixel, count, brick)
            continue
        at = accumulators(brick, np.int32) if launch.narrow else accumulators(brick, np.int64)
        if function == PASS:
            at = item(tables, launch.ifm.origins, pixel) + brick * launch.ifm.brick_step
        elif function == Function.CONV.value or function == Function.DEPTHWISE.value:
            if brick == convolved:
                convolved += convolve(launch, work, tables, pixel, count, brick)
        elif launch.narrow:
            _accumulate(launch, call, memory, work, tables, pixel, count, brick, np.int32)
        elif not _accumulate(launch, call, memory, work, tables, pixel, count, brick, np.int64):
            return False

        if launch.narrow:
            write_narrow(launch.output, moved, memory, work, tables, (at, pixel, count, brick))
            continue
        if launch.start.width:
            _combine(function, launch.start, work, tables, pixel, count, brick)
        if function == Function.AVERAGE_POOL.value:
            average(launch, work, tables, pixel, count, brick)
        write_wide(launch.output, moved, memory, work, tables, (at, pixel, count, brick))
    return True


@inline
def _accumulate(
    launch: Launch,
    call: Call,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    dtype: Any,
) -> bool:
    if launch.function >= Function.ADD.value:  # the elementwise functions come last
        return elementwise(launch, call, (memory, work, tables), pixel, count, brick, dtype)
    if launch.function == Function.MATMUL.value:
        multiply(launch, work, tables, pixel, count, brick, dtype)
    elif launch.function == Function.REDUCE_SUM.value or launch.function == REDUCE_MAX:
        reduce(launch, work, tables, pixel, count, dtype)
    else:
        pool(launch, work, tables, pixel, count, brick, dtype)
    return True


@inline
def _combine(
    function: int, start: Input, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int
) -> None:
    """Carry on from the starting values, as if they had been accumulated first."""
    for i in range(count):
        values = load(work, item(tables, start.origins, pixel + i) + brick * start.brick_step, np.int64)
        at = accumulators(brick, np.int64) + i * WIDE
        new = load(work, at, np.int64)
        if function == Function.MAX_POOL.value:
            values = maximum(values, new)
        elif function == Function.MIN_POOL.value:
            values = minimum(values, new)
        else:
            values += new
        store(work, at, values)


@inline
def _copy(copy: Copy, call: Call, memory: Bytes, tables: Bytes) -> None:
    sources, destinations, length, limit = copy.sources, copy.destinations, copy.length, copy.limit
    source_moved, destination_moved = call.ifm, call.ofm
    if length == 1 and limit < 0:  # transpositions of bytes are common enough for a loop of their own
        for i in range(copy.ranges):
            byte = peek(memory, source_moved + item(tables, sources, i), np.int8)
            poke(memory, destination_moved + item(tables, destinations, i), np.int8, byte)
        return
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
