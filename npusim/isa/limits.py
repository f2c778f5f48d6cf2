"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np

from npusim.errors import StreamError
from npusim.geometry import round_up
from npusim.operations import BRICK, CommandStream, Dma, Operation, Wait


class Demand(NamedTuple):
    """The first three are of one operation, and the rest of a whole stream."""

    elements: int
    weights: int
    area: int
    operations: int
    jobs: int  # passes of a block through the MAC array, and DMA ranges
    pixels: int  # the core keeps an address for each
    work: int  # products, pooled elements and bytes copied


LIMITS = Demand(
    elements=2**28, weights=2**28, area=2**24, operations=2**20, jobs=2**23, pixels=2**27, work=2**41
)
_UNITS = (
    "elements in one operand",
    "weights in one operation",
    "pixels in one operand",
    "operations",
    "block jobs and DMA ranges",
    "pixels",
    "arithmetic steps",
)


def within_limits(stream: CommandStream) -> CommandStream:
    """The stream up to the first operation that passes a limit, which is then its fault."""
    demands = np.fromiter(chain.from_iterable(map(_demand, stream.templates)), float).reshape(-1, len(LIMITS))
    amounts = demands[np.asarray(stream.template_of, np.intp)]
    np.cumsum(amounts[:, 3:], axis=0, out=amounts[:, 3:])
    excesses = amounts > np.array(LIMITS, float)
    if not excesses.any():
        return stream
    end, which = np.argwhere(excesses)[0].tolist()
    message = f"the stream asks for {int(amounts[end, which]):,} {_UNITS[which]}, and npusim's limit is"
    return replace(
        stream,
        template_of=stream.template_of[:end],
        offsets=stream.offsets[:end],
        bases=stream.bases[:end],
        fault=StreamError(f"{message} {LIMITS[which]:,}", stream.offsets[end]),
    )


def _demand(operation: Operation) -> tuple[int, ...]:
    """Of one operation, in the order of `Demand`."""
    if isinstance(operation, Wait):
        return 0, 0, 0, 1, 0, 0, 0
    if isinstance(operation, Dma):
        reach = moved = operation.source.size
        if operation.indices:  # an index can select any range
            reach = max(access.ranges.size for access in operation.accesses())
        return reach, 0, 0, 1, moved // operation.source.length, 0, reach
    (_, height, width, depth), window = operation.shape, operation.window
    y, x = window.y, window.x
    reads = window.taps  # for each element of the result
    if operation.ifm and operation.function.reduces_depth:
        reads *= operation.ifm.source.shape.c
    elements = height * width * depth
    area = ((height - 1) * y.stride + y.extent) * ((width - 1) * x.stride + x.extent)  # with its padding
    for operand in operation.ifm, operation.ifm2:
        if operand:
            shape = operand.source.shape
            area, elements = max(area, shape.h * shape.w), max(elements, shape.size)
    work = height * width * round_up(depth, BRICK) * reads  # a brick costs the same however full it is
    return elements, depth * reads, area, 1, operation.job_count, area, max(work, elements)
