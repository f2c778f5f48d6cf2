"""Limits on a stream, far above any real model's, so that a damaged one cannot ask for terabytes or hours."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from npusim.errors import StreamError
from npusim.geometry import round_up
from npusim.operations import BRICK, CommandStream, Dma, Operation, Wait
from npusim.performance import replace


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
MAX_BASIC_BLOCKS, MAX_PARSED_BYTES = 2**12, 2**24
MAX_BRANCHES = 2**16  # in one run
_UNITS = (
    "elements in one operand",
    "weights in one operation",
    "pixels in one operand",
    "operations",
    "block jobs and DMA ranges",
    "pixels",
    "arithmetic steps",
)


def require_few_paths(blocks: int, parsed: int, offset: int) -> None:
    """Each state of the registers in which a run can reach some commands makes a basic block of them."""
    if blocks > MAX_BASIC_BLOCKS or (blocks > 1 and parsed > MAX_PARSED_BYTES):
        limit = f"{MAX_BASIC_BLOCKS:,} basic blocks and {MAX_PARSED_BYTES:,} bytes of commands"
        raise StreamError(f"its branches have too many outcomes; npusim's limit is {limit}", offset)


def require_short_path(stream: CommandStream, path: Sequence[int]) -> None:
    """For each branch of a run. The path so far is held to the limits whenever it has doubled."""
    if len(path) > MAX_BRANCHES:
        message = f"it has not ended after {MAX_BRANCHES:,} branches, npusim's limit; check the input"
        raise StreamError(message, stream.basic_blocks[path[-1]].branch_offset)
    if len(path) >= 64 and len(path).bit_count() == 1:
        within_limits(stream.along(path)).whole()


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
