"""Staging: copy an operand's pixels, padding included, to a dense array of the type that its kernel reads."""

import numpy as np

from npusim.core.jobs import PADDING, Bytes, Input
from npusim.core.kernels.elements import copy_bytes, item, load_bits, store_bits
from npusim.core.kernels.lanes import lanes_of, minimum
from npusim.jit import inline, kernel
from npusim.operations import BRICK


@kernel
def stage(operand: Input, moved: int, memory: Bytes, work: Bytes, tables: Bytes, band: int) -> None:
    if not operand.width:
        return
    first, end = item(tables, operand.spans, 2 * band), item(tables, operand.spans, 2 * band + 1)
    size, width, contiguous = operand.source.size, operand.width, operand.source.contiguous != 0
    # Passing constants gives each common case a loop of its own.
    if contiguous and size == 1 and width == 1:
        _stage(operand, moved, memory, work, tables, first, end, 1, 1, True)
    elif contiguous and size == 1 and width == 4:
        _stage(operand, moved, memory, work, tables, first, end, 1, 4, True)
    else:
        _stage(operand, moved, memory, work, tables, first, end, size, width, contiguous)


@inline
def _stage(
    operand: Input,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    first: int,
    end: int,
    size: int,
    width: int,
    contiguous: bool,
) -> None:
    pixels, channels, depth = operand.source.pixels, operand.source.channels, operand.source.depth
    dense, runs = operand.dense, operand.runs
    sign, offset, fill = operand.sign, operand.offset, lanes_of(operand.fill, np.int64)
    at, pixel = operand.at, first
    while pixel < end:
        address = item(tables, pixels, pixel)
        run = minimum(item(tables, runs, pixel), end) - pixel if dense else 1
        c = 0
        while c < run * depth:  # a partial brick spills over, and what follows overwrites the spill
            if address == PADDING:
                values = fill
            elif contiguous:
                channel = c * size if dense else item(tables, channels, c)
                values = (load_bits(memory, moved + address + channel, size) ^ sign) + offset
            else:
                for i in range(minimum(BRICK, depth - c)):  # the accumulators are free: collect a brick there
                    copy_bytes(work, i * size, memory, moved + address + item(tables, channels, c + i), size)
                values = (load_bits(work, 0, size) ^ sign) + offset
            store_bits(work, at + c * width, width, values)
            c += BRICK
        at += run * depth * width
        pixel += run
