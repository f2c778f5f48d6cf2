"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from collections.abc import Iterable, Iterator

from npusim.errors import StreamError
from npusim.geometry import ceil_div
from npusim.hardware.npu import SUB_KERNEL
from npusim.operations import Dma, Kernel, Operation

MAX_OPERATIONS = 2**20
MAX_ELEMENTS = 2**28  # in one feature map, or bytes in one DMA
MAX_JOBS = 2**23  # passes of a block through the MAC array, and DMA ranges, over the whole stream
MAX_WORK = 2**39  # products, pooled elements and bytes copied, over the whole stream


def limited(operations: Iterable[Operation]) -> Iterator[Operation]:
    jobs = work = 0
    for count, operation in enumerate(operations, 1):
        elements, more_jobs, more_work = _demand(operation)
        jobs += more_jobs
        work += more_work
        for amount, limit, what in (
            (count, MAX_OPERATIONS, "operations"),
            (elements, MAX_ELEMENTS, "elements in one operand"),
            (jobs, MAX_JOBS, "block jobs and DMA ranges"),
            (work, MAX_WORK, "arithmetic steps"),
        ):
            if amount > limit:
                raise StreamError(
                    f"the stream asks for {amount:,} {what}, and npusim's limit is {limit:,}"
                    "; it is probably damaged",
                    operation.offset,
                )
        yield operation


def _demand(operation: Operation) -> tuple[int, int, int]:
    """The elements in its largest operand, its jobs and its work."""
    if isinstance(operation, Dma):
        reach = max(access.ranges.size for access in operation.accesses())  # an index can select any range
        return reach, operation.source.size // operation.source.length, operation.source.size
    if not isinstance(operation, Kernel):
        return 0, 0, 0
    shape, block, window = operation.shape, operation.block, operation.window
    inputs = [operand.source.shape for operand in (operation.ifm, operation.ifm2) if operand]
    jobs = ceil_div(shape.h, block.h) * ceil_div(shape.w, block.w) * ceil_div(shape.c, block.c)
    jobs *= ceil_div(window.y.extent, SUB_KERNEL) * ceil_div(window.x.extent, SUB_KERNEL)
    per_pixel = shape.c * window.taps
    if operation.function.reduces_depth:
        jobs *= ceil_div(inputs[0].c, operation.ifm_block_depth)
        per_pixel *= inputs[0].c
    return max(shape.size, per_pixel, *(each.size for each in inputs)), jobs, shape.h * shape.w * per_pixel
