"""The output stage: from accumulators to bytes of the OFM."""

import numpy as np

from npusim.core.host_cpu import permutes_bytes
from npusim.core.kernels.elements import accumulators, copy_bytes, item, store_first_bits, wrapped
from npusim.core.kernels.instructions import store_first, translate
from npusim.core.kernels.lanes import (
    Lanes,
    gather,
    lanes_of,
    load,
    maximum,
    member,
    minimum,
    store,
    where,
)
from npusim.core.kernels.scaling import narrow_scale, narrow_scaled
from npusim.core.launch import (
    ADJOINING,
    GENERAL,
    NARROW,
    SCRATCH,
    STORED,
    TRANSLATED,
    WIDE,
    Bytes,
    Call,
    Launch,
    Output,
)
from npusim.jit import inline, separate
from npusim.operations import BRICK, Lookup

# The commonest cases of the form STORED.
SATURATED = -1  # to the whole range of int8
RECTIFIED = -2  # the same, with zero at its bottom, as after a ReLU

TRANSLATES_APART = not permutes_bytes()  # a lookup of many instructions needs the registers to itself

Accumulated = tuple[
    int, int, int, int
]  # where the values are, their first pixel, how many pixels, which brick


@separate
def write_narrow(
    output: Output, moved: int, memory: Bytes, work: Bytes, tables: Bytes, tile: Accumulated
) -> None:
    """From 32-bit accumulators."""
    scales_down = output.multiplies and not output.shifts
    saturates = scales_down and output.ofm.size == 1 and output.low == -128 and output.high == 127
    # Passing constants gives the common cases loops of their own.
    if output.form == GENERAL:
        _write_narrow(output, moved, memory, work, tables, tile, GENERAL, False)
    elif output.form == TRANSLATED and scales_down:
        _write_narrow(output, moved, memory, work, tables, tile, TRANSLATED, True)
    elif output.form == TRANSLATED:
        _write_narrow(output, moved, memory, work, tables, tile, TRANSLATED, False)
    elif saturates and output.zero_point == -128:
        _write_narrow(output, moved, memory, work, tables, tile, RECTIFIED, True)
    elif saturates:
        _write_narrow(output, moved, memory, work, tables, tile, SATURATED, True)
    else:
        _write_narrow(output, moved, memory, work, tables, tile, STORED, False)


@inline
def _write_narrow(
    output: Output,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    tile: Accumulated,
    form: int,
    scales_down: bool,
) -> None:
    at, pixel, count, brick = tile
    scale = narrow_scale(tables, output.scales + brick * output.scales_step)
    multiplies, entries = scales_down or output.multiplies != 0, output.entries
    size, low, high = (1, -128, 127) if form <= SATURATED else (output.ofm.size, output.low, output.high)
    first = output.first_index if form == TRANSLATED else 0
    zero_point, low, high = output.zero_point - first, low - first, high - first
    pixels, channel = output.ofm.pixels, moved + item(tables, output.ofm.channels, brick * BRICK)
    real = output.ofm.depth - brick * BRICK
    indices = accumulators(brick, np.int64)  # which are free
    for i in range(count):
        values = load(work, at + i * NARROW, np.int32)
        values = narrow_scaled(values, scale, not scales_down, multiplies, form != RECTIFIED)
        values = minimum(maximum(values + zero_point, low), high)
        address = channel + item(tables, pixels, pixel + i)
        if form == GENERAL:
            _finish(output, moved, memory, work, tables, pixel + i, brick, lanes_of(values, np.int64))
        elif form == TRANSLATED and TRANSLATES_APART:
            store(work, indices + i * BRICK, lanes_of(values, np.uint8))
        elif form == TRANSLATED:
            store_first(memory, address, translate(memory, entries, lanes_of(values, np.uint8)), real)
        else:
            store_first_bits(memory, address, size, values, real)
    for i in range(count if form == TRANSLATED and TRANSLATES_APART else 0):
        values = translate(memory, entries, load(work, indices + i * BRICK, np.uint8))
        store_first(memory, channel + item(tables, pixels, pixel + i), values, real)


@separate
def pass_bytes(
    launch: Launch, call: Call, memory: Bytes, tables: Bytes, pixel: int, count: int, brick: int
) -> None:
    """Straight from the IFM, where the stage changes no value before its table."""
    ifm, ofm, c = launch.ifm, launch.output.ofm, brick * BRICK
    sources, source = ifm.origins, call.ifm + item(tables, ifm.source.channels, c)
    destinations, destination = ofm.pixels, call.ofm + item(tables, ofm.channels, c)
    has_table, entries, sign = launch.output.lookup, launch.output.entries, ifm.sign
    real = ofm.depth - c
    for i in range(pixel, pixel + count):
        values = load(memory, source + item(tables, sources, i), np.uint8)
        if has_table:
            values = translate(memory, entries, values ^ sign)
        store_first(memory, destination + item(tables, destinations, i), values, real)


@separate
def write_wide(
    output: Output, moved: int, memory: Bytes, work: Bytes, tables: Bytes, tile: Accumulated
) -> None:
    """From 64-bit accumulators."""
    if output.form == STORED and output.accumulator_bits == 64 and not output.multiplies:
        _write_wide(output, moved, memory, work, tables, tile, True)
    else:
        _write_wide(output, moved, memory, work, tables, tile, False)


@inline
def _write_wide(
    output: Output,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    tile: Accumulated,
    only_shifts: bool,
) -> None:
    at, pixel, count, brick = tile
    scales = output.scales + brick * output.scales_step
    bias = load(tables, scales, np.int64)
    multiplier = load(tables, scales + WIDE, np.int64)
    nudge = load(tables, scales + 2 * WIDE, np.int64)
    nudge_negative = load(tables, scales + 3 * WIDE, np.int64)
    shift = load(tables, scales + 4 * WIDE, np.int64)
    correction = load(tables, scales + 5 * WIDE, np.int64)
    accumulator_bits, sum_bits = output.accumulator_bits, output.sum_bits
    zero_point, low, high = output.zero_point, output.low, output.high
    split = minimum(shift, 16)
    pixels, channel = output.ofm.pixels, moved + item(tables, output.ofm.channels, brick * BRICK)
    size, real = output.ofm.size, output.ofm.depth - brick * BRICK
    for i in range(count):
        values = load(work, at + i * WIDE, np.int64)
        values = (values if only_shifts else wrapped(values + correction, accumulator_bits)) + bias
        rounding = where(values < 0, nudge_negative, nudge)
        if only_shifts:
            values = (values + rounding) >> shift
        else:  # the product can pass 64 bits, so shift the multiplier's two halves separately
            lower = (values * (multiplier & ((1 << split) - 1)) + rounding) >> split
            values = (values * (multiplier >> split) + lower) >> (shift - split)
        values = minimum(maximum(wrapped(values + zero_point, sum_bits), low), high)
        if only_shifts:
            store_first_bits(memory, channel + item(tables, pixels, pixel + i), size, values, real)
        else:
            _finish(output, moved, memory, work, tables, pixel + i, brick, values)


@inline
def _finish(
    output: Output,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    brick: int,
    values: Lanes,
) -> None:
    """Look clamped values up in any kind of table, and store them in any kind of OFM."""
    ofm, c = output.ofm, brick * BRICK
    if output.lookup:
        values = _look_up(output, tables if output.built_in else memory, values)
    address = moved + item(tables, ofm.pixels, pixel)
    if ofm.spacing == ADJOINING:
        real = ofm.depth - c
        store_first_bits(memory, address + item(tables, ofm.channels, c), ofm.size, values, real)
    else:
        store(work, SCRATCH, values)
        for j in range(minimum(BRICK, ofm.depth - c)):
            copy_bytes(memory, address + item(tables, ofm.channels, c + j), work, SCRATCH + 8 * j, ofm.size)


@inline
def _look_up(output: Output, array: Bytes, values: Lanes) -> Lanes:
    lookup, bits = member(Lookup, output.lookup), output.fraction_bits
    index = lanes_of((values >> bits) - output.first_index, np.int32)
    entries = lanes_of(gather(array, output.entries, index * output.entry_size), np.int64)
    if lookup is Lookup.DIRECT:
        return wrapped(entries, 8 * output.entry_size)
    base, slope = lanes_of(lanes_of(entries, np.int16), np.int64), entries >> 16
    result = (base << bits) + slope * (values & ((1 << bits) - 1))
    negative = lanes_of(values < 0, np.int64)  # -1 takes a tie downwards, which keeps the curve symmetric
    if lookup is Lookup.LINEAR:
        return (result + 64) >> 7
    if lookup is Lookup.TANH:
        return minimum(maximum((result + 128 + negative) >> 8, output.least), output.most)
    if lookup is Lookup.SIGMOID:
        return minimum(maximum((result + (1 << 24) + 512 + negative) >> 10, output.least), output.most)
    return result
