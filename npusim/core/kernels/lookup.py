"""Activation tables. Lowering narrows the clamp to a table's span, so every index is inside it."""

import numpy as np

from npusim.core.jobs import Bytes, Output
from npusim.core.kernels.lanes import (
    Lanes,
    lanes_of,
    load,
    maximum,
    member,
    minimum,
    peek,
    permute,
    poke,
    store,
    where,
)
from npusim.jit import inline
from npusim.operations import BRICK, Lookup


@inline
def look_up_byte(array: Bytes, entries: int, index: Lanes) -> Lanes:
    """A table of 256 bytes fits in four vectors, where picking lanes is far quicker than loading them."""
    word = index >> 2
    words = permute(load(array, entries, np.int32), word)
    for quarter in range(1, 4):
        picked = permute(load(array, entries + 4 * BRICK * quarter, np.int32), word)
        words = where(word >= BRICK * quarter, picked, words)
    return words >> ((index & 3) << 3)


@inline
def look_up(output: Output, array: Bytes, work: Bytes, values: Lanes) -> Lanes:
    lookup, bits = member(Lookup, output.lookup), output.fraction_bits
    store(work, 0, output.entries + ((values >> bits) - output.first_index) * output.entry_size)
    for j in range(BRICK):
        poke(work, 8 * j, np.int64, peek(array, peek(work, 8 * j, np.int64), np.int32))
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
