"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from collections.abc import Iterable, Iterator

from npusim.errors import StreamError
from npusim.geometry import ceil_div
from npusim.operations import Dma, Kernel, Operation

MAX_OPERATIONS = 2**18
MAX_ELEMENTS = 2**28  # in one feature map, or bytes in one DMA
MAX_BLOCKS = 2**22  # OFM blocks and DMA ranges, over the whole stream
MAX_WORK = 2**39  # products, pooled elements and bytes copied, over the whole stream


def limited(operations: Iterable[Operation]) -> Iterator[Operation]:
    blocks = work = 0
    for count, operation in enumerate(operations, 1):
        elements, more_blocks, more_work = _demand(operation)
        blocks += more_blocks
        work += more_work
        for amount, limit, what in (
            (count, MAX_OPERATIONS, "operations"),
            (elements, MAX_ELEMENTS, "elements in one operand"),
            (blocks, MAX_BLOCKS, "blocks and DMA ranges"),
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
    """The elements in its largest operand, its blocks and its work."""
    if isinstance(operation, Dma):
        size = operation.source.size
        return size, size // operation.source.length, size
    if not isinstance(operation, Kernel):
        return 0, 0, 0
    shape, block, taps = operation.shape, operation.block, operation.window.taps
    ifm = operation.ifm.source.shape if operation.ifm else shape
    depth = ifm.c if operation.function.reduces_depth else 1
    weights = shape.c * taps * depth
    blocks = ceil_div(shape.h, block.h) * ceil_div(shape.w, block.w) * ceil_div(shape.c, block.c)
    return max(shape.size, ifm.size, weights), blocks, shape.h * shape.w * weights
