"""Access to tables, and to elements whose size is known only when a launch runs."""

from typing import Any

import numpy as np

from npusim.core.kernels.instructions import store_first
from npusim.core.kernels.lanes import Lanes, lanes_of, load, move, peek, poke, size_of, store
from npusim.core.launch import STRIP_BRICKS, TILE, WIDE, Bytes
from npusim.jit import inline


@inline
def item(tables: Bytes, table: int, index: int) -> int:
    return int(peek(tables, table + 4 * index, np.int32))


@inline
def load_bits(array: Bytes, at: int, size: int) -> Lanes:
    """A brick of elements, zero-extended."""
    if size == 1:
        return lanes_of(load(array, at, np.uint8), np.int64)
    if size == 2:
        return lanes_of(load(array, at, np.uint16), np.int64)
    if size == 4:
        return lanes_of(load(array, at, np.uint32), np.int64)
    return load(array, at, np.int64)


@inline
def load_staged(work: Bytes, at: int, dtype: Any) -> Lanes:
    return lanes_of(load(work, at, np.int32), dtype)


@inline
def accumulators(brick: int, dtype: Any) -> int:
    """Where in `work` a brick's accumulators of this type start. The wide ones come first."""
    size = size_of(dtype)
    return int(TILE * ((size != WIDE) * STRIP_BRICKS * WIDE + brick % STRIP_BRICKS * size))


@inline
def store_bits(array: Bytes, at: int, size: int, values: Lanes) -> None:
    """A brick of elements, truncated."""
    if size == 1:
        store(array, at, lanes_of(values, np.int8))
    elif size == 2:
        store(array, at, lanes_of(values, np.int16))
    elif size == 4:
        store(array, at, lanes_of(values, np.int32))
    else:
        store(array, at, lanes_of(values, np.int64))


@inline
def store_first_bits(array: Bytes, at: int, size: int, values: Lanes, count: int) -> None:
    if size == 1:
        store_first(array, at, lanes_of(values, np.int8), count)
    elif size == 2:
        store_first(array, at, lanes_of(values, np.int16), count)
    elif size == 4:
        store_first(array, at, lanes_of(values, np.int32), count)
    else:
        store_first(array, at, lanes_of(values, np.int64), count)


@inline
def copy_bytes(array: Bytes, at: int, source: Bytes, source_at: int, size: int) -> None:
    """Single elements are copied without a call."""
    if size == 1:
        poke(array, at, np.int8, peek(source, source_at, np.int8))
    elif size == 2:
        poke(array, at, np.int16, peek(source, source_at, np.int16))
    elif size == 4:
        poke(array, at, np.int32, peek(source, source_at, np.int32))
    else:
        move(array, at, source, source_at, size)


@inline
def wrapped(values: Lanes, bits: int) -> Lanes:
    """The low bits, as a signed number."""
    return values << (64 - bits) >> (64 - bits)
