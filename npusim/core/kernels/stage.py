"""Staging: copy an operand's pixels, padding included, to dense planes of the type that its kernel reads."""

import numpy as np

from npusim.core.host_cpu import dot_instruction
from npusim.core.kernels.elements import copy_bytes, item, load_bits, store_bits
from npusim.core.kernels.lanes import Lanes, lanes_of, load, minimum, peek, rarely, store
from npusim.core.kernels.scaling import narrow_scale, narrow_scaled, wide_scale, wide_scaled
from npusim.core.launch import ADJOINING, NARROW, PADDING, REPEATED, RUN_STEP, WIDE, Bytes, Input
from npusim.jit import inline, separate
from npusim.operations import BRICK

MAC_WIDTH = 1 if dot_instruction(8) else 2  # of a staged byte, as most convolutions take it

Conversion = tuple[int, int, int]  # sign, offset and left


@separate
def stage(operand: Input, moved: int, memory: Bytes, work: Bytes, tables: Bytes, band: int) -> None:
    span = item(tables, operand.spans, 2 * band), item(tables, operand.spans, 2 * band + 1)
    size, width, spacing = operand.source.size, operand.width, operand.source.spacing
    # Passing constants gives each common case a loop of its own.
    if spacing == ADJOINING and size == 1 and width == MAC_WIDTH:
        _stage(operand, moved, memory, work, tables, span, 1, MAC_WIDTH, ADJOINING)
    elif spacing == ADJOINING and size == 1 and width == 2:
        _stage(operand, moved, memory, work, tables, span, 1, 2, ADJOINING)
    elif spacing == ADJOINING and size == 1 and width == 4:
        _stage(operand, moved, memory, work, tables, span, 1, 4, ADJOINING)
    elif spacing == ADJOINING and size == 4 and width == 4:
        _stage(operand, moved, memory, work, tables, span, 4, 4, ADJOINING)
    elif spacing == REPEATED and width == 4:
        _stage(operand, moved, memory, work, tables, span, size, 4, REPEATED)
    else:
        _stage(operand, moved, memory, work, tables, span, size, width, spacing)
    if operand.scale >= 0:
        _scale(operand, work, tables, span[1] - span[0])


@inline
def _stage(
    operand: Input,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    span: tuple[int, int],
    size: int,
    width: int,
    spacing: int,
) -> None:
    """A pixel or a run may spill past its place, and what follows overwrites the spill."""
    pixels, channels, depth = operand.source.pixels, operand.source.channels, operand.source.depth
    conversion, fill = (operand.sign, operand.offset, operand.left), lanes_of(operand.fill, np.int64)
    pitch, lanes, runs = operand.pitch, operand.lanes, operand.runs
    for c in range(0, depth, BRICK):
        at, channel = operand.at + c // BRICK * operand.plane, moved + item(tables, channels, c)
        pixel, end = span
        while spacing == ADJOINING and runs >= 0 and pixel < end:
            address, count = item(tables, pixels, pixel), minimum(item(tables, runs, pixel), end) - pixel
            for first in range(0, count * lanes, RUN_STEP):
                for i in range(RUN_STEP // BRICK):
                    element = first + i * BRICK
                    if rarely(address == PADDING):
                        store_bits(work, at + element * width, width, fill)
                    else:
                        bits = load_bits(memory, address + channel + element * size, size)
                        store_bits(work, at + element * width, width, _converted(bits, conversion, width))
            at, pixel = at + count * pitch, pixel + count
        while pixel < end:
            address = item(tables, pixels, pixel)
            if rarely(address == PADDING):
                store_bits(work, at, width, fill)
            else:
                if spacing == ADJOINING:
                    bits = load_bits(memory, address + channel, size)
                elif spacing == REPEATED:
                    bits = lanes_of(
                        peek(memory, address + channel, np.int64) & (256 << 8 * size - 8) - 1, np.int64
                    )
                else:  # the accumulators are free, so collect a brick there
                    for i in range(minimum(BRICK, depth - c)):
                        copy_bytes(
                            work, i * size, memory, moved + address + item(tables, channels, c + i), size
                        )
                    bits = load_bits(work, 0, size)
                store_bits(work, at, width, _converted(bits, conversion, width))
            at, pixel = at + pitch, pixel + 1


@inline
def _converted(bits: Lanes, conversion: Conversion, width: int) -> Lanes:
    """Narrower lanes give the same low bits, in fewer registers."""
    sign, offset, left = conversion
    if width == 1:
        return lanes_of(lanes_of(bits, np.int8) + (sign + offset), np.int64)
    if width == 2:
        return lanes_of((lanes_of(bits, np.int16) ^ sign) + offset, np.int64)
    if width == 4:
        return lanes_of((lanes_of(bits, np.int32) ^ sign) + offset << left, np.int64)
    return (bits ^ sign) + offset


@inline
def _scale(operand: Input, work: Bytes, tables: Bytes, pixels: int) -> None:
    for c in range(0, operand.source.depth, BRICK):
        start = operand.at + c // BRICK * operand.plane
        if operand.width == 8:
            wide = wide_scale(tables, operand.scale)
            for at in range(start, start + pixels * WIDE, WIDE):
                store(work, at, wide_scaled(load(work, at, np.int64), wide))
        else:  # staging has shifted the values already
            narrow = narrow_scale(tables, operand.scale)
            for at in range(start, start + pixels * NARROW, NARROW):
                store(work, at, narrow_scaled(load(work, at, np.int32), narrow, False, True, True))
