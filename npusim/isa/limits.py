"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from collections.abc import Iterable, Iterator
from operator import gt
from typing import NamedTuple

from npusim.errors import StreamError
from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import SUB_KERNEL
from npusim.operations import BRICK, Dma, Operation, Wait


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
    elements=2**27, weights=2**28, area=2**24, operations=2**20, jobs=2**23, pixels=2**27, work=2**39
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


def limited(operations: Iterable[Operation]) -> Iterator[Operation]:
    jobs = pixels = work = 0
    for count, operation in enumerate(operations, 1):
        elements, weights, area, own_jobs, own_work = _demand(operation)
        jobs, pixels, work = jobs + own_jobs, pixels + area, work + own_work
        amounts = elements, weights, area, count, jobs, pixels, work
        if any(map(gt, amounts, LIMITS)):
            amount, limit, unit = next(
                row for row in zip(amounts, LIMITS, _UNITS, strict=True) if row[0] > row[1]
            )
            raise StreamError(
                f"the stream asks for {amount:,} {unit}, and npusim's limit is {limit:,}"
                "; it is probably damaged",
                operation.offset,
            )
        yield operation


def _demand(operation: Operation) -> tuple[int, int, int, int, int]:
    """An operation's elements, weights, area, jobs and work."""
    if isinstance(operation, Wait):
        return 0, 0, 0, 0, 0
    if isinstance(operation, Dma):
        reach = moved = operation.source.size
        if operation.indices:  # an index can select any range
            reach = max(access.ranges.size for access in operation.accesses())
        return reach, 0, 0, moved // operation.source.length, reach
    (_, height, width, depth), block, window = operation.shape, operation.block, operation.window
    y, x = window.y, window.x
    jobs = ceil_div(height, block.h) * ceil_div(width, block.w) * ceil_div(depth, block.c)
    jobs *= ceil_div(y.extent, SUB_KERNEL) * ceil_div(x.extent, SUB_KERNEL)
    reads = window.taps  # for each element of the result
    if operation.ifm and operation.function.reduces_depth:
        jobs *= ceil_div(operation.ifm.source.shape.c, operation.ifm_block_depth)
        reads *= operation.ifm.source.shape.c
    elements = height * width * depth
    area = ((height - 1) * y.stride + y.extent) * ((width - 1) * x.stride + x.extent)  # with its padding
    for operand in operation.ifm, operation.ifm2:
        if operand:
            shape = operand.source.shape
            area, elements = max(area, shape.h * shape.w), max(elements, shape.size)
    work = height * width * round_up(depth, BRICK) * reads  # a brick costs the same however full it is
    return elements, depth * reads, area, jobs, max(work, elements)
