"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from collections.abc import Iterable, Iterator
from operator import gt
from typing import NamedTuple

from npusim.errors import StreamError
from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import SUB_KERNEL
from npusim.operations import BRICK, Dma, Kernel, Operation


class Demand(NamedTuple):
    """The first three are of one operation, and the rest of a whole stream."""

    elements: int = 0
    weights: int = 0
    area: int = 0
    operations: int = 0
    jobs: int = 0  # passes of a block through the MAC array, and DMA ranges
    pixels: int = 0  # the core keeps an address for each
    work: int = 0  # products, pooled elements and bytes copied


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
        own = demand(operation)
        jobs, pixels, work = jobs + own.jobs, pixels + own.pixels, work + own.work
        amounts = *own[:3], count, jobs, pixels, work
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


def demand(operation: Operation) -> Demand:
    if isinstance(operation, Dma):
        reach = max(access.ranges.size for access in operation.accesses())  # an index can select any range
        return Demand(reach, jobs=operation.source.size // operation.source.length, work=reach)
    if not isinstance(operation, Kernel):
        return Demand()
    shape, block, (y, x) = operation.shape, operation.block, (operation.window.y, operation.window.x)
    inputs = [operand.source.shape for operand in (operation.ifm, operation.ifm2) if operand]
    jobs = ceil_div(shape.h, block.h) * ceil_div(shape.w, block.w) * ceil_div(shape.c, block.c)
    jobs *= ceil_div(y.extent, SUB_KERNEL) * ceil_div(x.extent, SUB_KERNEL)
    reads = y.taps * x.taps  # for each element of the result
    if operation.function.reduces_depth:
        jobs *= ceil_div(inputs[0].c, operation.ifm_block_depth)
        reads *= inputs[0].c
    elements = max([shape.size, *[each.size for each in inputs]])
    padded = ((shape.h - 1) * y.stride + y.extent) * ((shape.w - 1) * x.stride + x.extent)
    area = max([padded, *[each.h * each.w for each in inputs]])
    work = shape.h * shape.w * round_up(shape.c, BRICK) * reads  # a brick costs the same however full it is
    return Demand(elements, shape.c * reads, area, jobs=jobs, pixels=area, work=max(work, elements))
