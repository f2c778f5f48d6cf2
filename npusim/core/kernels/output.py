"""The output stage: from accumulators to bytes of the OFM."""

import numpy as np

from npusim.core.kernels.elements import as_int32, copy_bytes, item, store_bits, store_bits_where, wrapped
from npusim.core.kernels.lanes import (
    Lanes,
    first_lanes,
    gather,
    lanes_of,
    load,
    maximum,
    member,
    minimum,
    store,
    where,
)
from npusim.core.launch import ACCUMULATOR, Bytes, Output
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Lookup


@kernel
def write_output(
    output: Output, moved: int, memory: Bytes, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int
) -> None:
    # Passing constants gives the common cases loops of their own.
    if not output.plain:
        _write(output, moved, memory, work, tables, pixel, count, brick, False, False)
    elif output.lookup or output.ofm.depth < (brick + 1) * BRICK:
        _write(output, moved, memory, work, tables, pixel, count, brick, True, False)
    else:
        _write(output, moved, memory, work, tables, pixel, count, brick, True, True)


@inline
def _write(
    output: Output,
    moved: int,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    plain: bool,
    bare: bool,  # a whole brick, with no table
) -> None:
    scales = output.scales + brick * output.scales_step
    bias = load(tables, scales, np.int64)
    multiplier = load(tables, scales + ACCUMULATOR, np.int64)
    nudge = load(tables, scales + 2 * ACCUMULATOR, np.int64)
    nudge_negative = load(tables, scales + 3 * ACCUMULATOR, np.int64)
    shift = load(tables, scales + 4 * ACCUMULATOR, np.int64)
    correction = load(tables, scales + 5 * ACCUMULATOR, np.int64)
    both, accumulator_bits, sum_bits = correction + bias, output.accumulator_bits, output.sum_bits
    zero_point, low, high = output.zero_point, output.low, output.high
    has_table, entries, first_index = not bare and output.lookup != 0, output.entries, output.first_index
    ofm, c = output.ofm, brick * BRICK
    pixels, size = ofm.pixels, 1 if plain else ofm.size
    channel, depth = item(tables, ofm.channels, c), BRICK if bare else minimum(BRICK, ofm.depth - c)

    for i in range(count):
        values = load(work, i * ACCUMULATOR, np.int64)
        values = values + both if plain else wrapped(values + correction, accumulator_bits) + bias
        rounding = where(values < 0, nudge_negative, nudge)
        if plain:
            narrow = lanes_of((as_int32(values) * as_int32(multiplier) + rounding) >> shift, np.int32)
            narrow = minimum(maximum(narrow + zero_point, low), high)
            if has_table:
                narrow = gather(memory, entries, narrow - first_index)  # the store keeps the low byte
            values = lanes_of(narrow, np.int64)
        else:
            # The product can pass 64 bits, so shift the multiplier's two halves separately.
            split = minimum(shift, 16)
            lower = (values * (multiplier & ((1 << split) - 1)) + rounding) >> split
            values = (values * (multiplier >> split) + lower) >> (shift - split)
            values = minimum(maximum(wrapped(values + zero_point, sum_bits), low), high)
            if has_table:
                values = look_up(output, tables if output.built_in else memory, values)

        address = moved + item(tables, pixels, pixel + i)
        if not (plain or ofm.contiguous):
            store(work, 0, values)  # the first accumulators have been read
            for j in range(depth):
                copy_bytes(memory, address + item(tables, ofm.channels, c + j), work, 8 * j, size)
        elif depth == BRICK:
            store_bits(memory, address + channel, size, values)
        else:
            store_bits_where(memory, address + channel, size, values, first_lanes(depth))


@inline
def look_up(output: Output, array: Bytes, values: Lanes) -> Lanes:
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
