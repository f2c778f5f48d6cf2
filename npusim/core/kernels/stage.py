"""Staging: copy an operand's pixels, padding included, to a dense array of the type that its kernel reads."""

import numpy as np

from npusim.core.host_cpu import dot_instruction
from npusim.core.kernels.elements import copy_bytes, item, load_bits, store_bits
from npusim.core.kernels.lanes import Lanes, lanes_of, minimum
from npusim.core.launch import PADDING, Bytes, Input
from npusim.jit import inline, kernel
from npusim.operations import BRICK

MAC_WIDTH = 1 if dot_instruction(8) else 2  # of a staged byte, as most convolutions take it


@kernel
def stage(operand: Input, moved: int, memory: Bytes, work: Bytes, tables: Bytes, band: int) -> None:
    if not operand.width:
        return
    first, end = item(tables, operand.spans, 2 * band), item(tables, operand.spans, 2 * band + 1)
    size, width, contiguous = operand.source.size, operand.width, operand.source.contiguous != 0
    # Passing constants gives each common case a loop of its own.
    if contiguous and size == 1 and width == MAC_WIDTH:
        _stage(operand, moved, memory, work, tables, first, end, 1, MAC_WIDTH, True)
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
                store_bits(work, at + c * width, width, fill)
            else:
                if contiguous:
                    channel = c * size if dense else item(tables, channels, c)
                    bits = load_bits(memory, moved + address + channel, size)
                else:  # the accumulators are free, so collect a brick there
                    for i in range(minimum(BRICK, depth - c)):
                        channel = item(tables, channels, c + i)
                        copy_bytes(work, i * size, memory, moved + address + channel, size)
                    bits = load_bits(work, 0, size)
                store_bits(work, at + c * width, width, _converted(bits, sign, offset, width))
            c += BRICK
        at += run * depth * width
        pixel += run


@inline
def _converted(bits: Lanes, sign: int, offset: int, width: int) -> Lanes:
    if width == 8:
        return (bits ^ sign) + offset
    return lanes_of((lanes_of(bits, np.int32) ^ sign) + offset, np.int64)  # the same, in half the registers
