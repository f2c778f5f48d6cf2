"""The output stage: from accumulators to bytes of the OFM."""

import numpy as np

from npusim.core.jobs import ACCUMULATOR, Output
from npusim.core.kernels.elements import item, store_bits, store_bits_where
from npusim.core.kernels.lanes import (
    Bytes,
    Lanes,
    first_lanes,
    lanes_of,
    load,
    maximum,
    member,
    minimum,
    move,
    peek,
    poke,
    store,
    where,
)
from npusim.jit import inline, kernel
from npusim.operations import BRICK, Lookup


@kernel
def write_output(
    output: Output, memory: Bytes, work: Bytes, tables: Bytes, pixel: int, count: int, brick: int
) -> None:
    ofm = output.ofm
    plain = output.narrow and ofm.contiguous and ofm.size == 1 and not output.lookup
    # Passing constants gives the common cases loops of their own.
    if plain and ofm.depth >= (brick + 1) * BRICK:
        _write(output, memory, work, tables, pixel, count, brick, True, True)
    elif plain:
        _write(output, memory, work, tables, pixel, count, brick, True, False)
    else:
        _write(output, memory, work, tables, pixel, count, brick, False, False)


@inline
def _write(
    output: Output,
    memory: Bytes,
    work: Bytes,
    tables: Bytes,
    pixel: int,
    count: int,
    brick: int,
    plain: bool,
    whole: bool,
) -> None:
    scales = output.scales + brick * output.scales_step
    bias = load(tables, scales, np.int64)
    multiplier = load(tables, scales + ACCUMULATOR, np.int64)
    nudge = load(tables, scales + 2 * ACCUMULATOR, np.int64)
    nudge_negative = load(tables, scales + 3 * ACCUMULATOR, np.int64)
    shift = load(tables, scales + 4 * ACCUMULATOR, np.int64)
    zero_point, low, high = output.zero_point, output.low, output.high
    ofm, c = output.ofm, brick * BRICK
    pixels, size = ofm.pixels, 1 if plain else ofm.size
    channel, depth = item(tables, ofm.channels, c), BRICK if whole else minimum(BRICK, ofm.depth - c)

    for i in range(count):
        values = load(work, i * ACCUMULATOR, np.int64) + bias
        rounding = where(values < 0, nudge_negative, nudge)
        if plain:
            values = (_as_int32(values) * _as_int32(multiplier) + rounding) >> shift
            values = lanes_of(minimum(maximum(lanes_of(values, np.int32) + zero_point, low), high), np.int64)
        else:
            # The product can pass 64 bits, so shift the multiplier's two halves separately.
            split = minimum(shift, 16)
            lower = (values * (multiplier & ((1 << split) - 1)) + rounding) >> split
            values = (values * (multiplier >> split) + lower) >> (shift - split)
            values = minimum(maximum(values + zero_point, low), high)
            if output.lookup:
                values = _look_up(output, tables if output.built_in else memory, work, values)

        address = item(tables, pixels, pixel + i)
        if not (plain or ofm.contiguous):
            store(work, 0, values)  # the first accumulators have been read
            for j in range(depth):
                move(memory, address + item(tables, ofm.channels, c + j), work, 8 * j, size)
        elif depth == BRICK:
            store_bits(memory, address + channel, size, values)
        else:
            store_bits_where(memory, address + channel, size, values, first_lanes(depth))


@inline
def _as_int32(values: Lanes) -> Lanes:
    """Changes no value that fits, but lets LLVM choose a 32-bit multiplication."""
    return lanes_of(lanes_of(values, np.int32), np.int64)


@inline
def _look_up(output: Output, array: Bytes, work: Bytes, values: Lanes) -> Lanes:
    """Lowering has narrowed the clamp to the table's span."""
    lookup, bits = member(Lookup, output.lookup), output.fraction_bits
    store(work, 0, output.entries + ((values >> bits) - output.first_index) * output.entry_size)
    for j in range(BRICK):
        poke(work, 8 * j, np.int64(peek(array, peek(work, 8 * j, np.int64), np.int32)))
    entries = load(work, 0, np.int64)
    if lookup is Lookup.DIRECT:
        spare = 64 - 8 * output.entry_size
        return entries << spare >> spare
    base, slope = lanes_of(lanes_of(entries, np.int16), np.int64), entries >> 16
    result = (base << bits) + slope * (values & ((1 << bits) - 1))
    negative = lanes_of(values < 0, np.int64)  # -1 takes a tie downwards, which keeps the curve symmetric
    if lookup is Lookup.LINEAR:
        return (result + 64) >> 7
    if lookup is Lookup.TANH:
        return minimum(maximum((result + 128 + negative) >> 8, -32767), 32767)
    if lookup is Lookup.SIGMOID:
        return minimum(maximum((result + (1 << 24) + 512 + negative) >> 10, 1), 32767)
    return result
