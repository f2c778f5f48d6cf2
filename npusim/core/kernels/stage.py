"""Staging: copy an operand's pixels, padding included, to a dense array of the type that its kernel reads."""

import numpy as np

from npusim.core.jobs import PADDING, Input
from npusim.core.kernels.elements import item, load_bits, store_bits
from npusim.core.kernels.lanes import Bytes, lanes_of, minimum, move
from npusim.jit import inline, kernel
from npusim.operations import BRICK


@kernel
def stage(operand: Input, memory: Bytes, work: Bytes, tables: Bytes, first: int, end: int) -> None:
    size, width = operand.source.size, operand.width
    # Passing constants gives each common case a loop of its own.
    if operand.source.contiguous and size == 1 and width == 1:
        _stage(operand, memory, work, tables, first, end, 1, 1, True)
    elif operand.source.contiguous and size == 1 and width == 2:
        _stage(operand, memory, work, tables, first, end, 1, 2, True)
    elif operand.source.contiguous and size == 1 and width == 4:
        _stage(operand, memory, work, tables, first, end, 1, 4, True)
    else:
        _stage(operand, memory, work, tables, first, end, size, width, operand.source.contiguous != 0)


@inline
def _stage(
    operand: Input,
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
    sign, offset, fill = operand.sign, operand.offset, lanes_of(operand.fill, np.int64)
    at = operand.at
    for pixel in range(first, end):
        address = item(tables, pixels, pixel)
        c = 0
        while c < depth:  # a partial brick spills over, and the next pixel overwrites the spill
            if address == PADDING:
                values = fill
            elif contiguous:
                values = (load_bits(memory, address + item(tables, channels, c), size) ^ sign) + offset
            else:
                for i in range(
                    minimum(BRICK, depth - c)
                ):  # the accumulators are free: collect the brick there
                    move(work, i * size, memory, address + item(tables, channels, c + i), size)
                values = (load_bits(work, 0, size) ^ sign) + offset
            store_bits(work, at + c * width, width, values)
            c += BRICK
        at += depth * width
