"""Activation tables. Lowering narrows the clamp to a table's span, so every index is inside it."""

import numpy as np

from npusim.core.jobs import Bytes, Output
from npusim.core.kernels.elements import wrapped
from npusim.core.kernels.lanes import (
    Lanes,
    gather,
    lanes_of,
    maximum,
    member,
    minimum,
)
from npusim.jit import inline
from npusim.operations import Lookup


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
