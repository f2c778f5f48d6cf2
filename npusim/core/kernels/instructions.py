"""The primitives that depend on the CPU. Each has a portable form, in plain LLVM."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from npusim.core.host_cpu import (
    dot_instruction,
    has_masked_stores,
    has_split_vectors,
    permutes_bytes,
    shuffles_bytes,
)
from npusim.core.kernels.primitive import I8, I32, I64, CallSite, primitive
from npusim.operations import BRICK


@primitive(lambda sums, inputs, weights: sums)
def dot_bytes(site: CallSite) -> Any:
    """Add to each lane four products, of an unsigned input byte and a signed weight byte."""
    return _dot(site, 8)


@primitive(lambda sums, inputs, weights: sums)
def dot_words(site: CallSite) -> Any:
    """Add to each lane two products of signed 16-bit halves."""
    return _dot(site, 16)


def _dot(site: CallSite, bits: int) -> Any:
    builder, group = site.builder, 32 // bits
    instruction = dot_instruction(bits)
    lanes = instruction.lanes if instruction else BRICK
    packed, wide = (ir.VectorType(ir.IntType(width), lanes * group) for width in (bits, 32))

    def part(first: int) -> Any:
        sums, inputs, weights = (site.pick(value, range(first, first + lanes)) for value in site.values)
        inputs, weights = builder.bitcast(inputs, packed), builder.bitcast(weights, packed)
        if instruction is None:
            extend = builder.zext if bits == 8 else builder.sext
            products = builder.mul(extend(inputs, wide), builder.sext(weights, wide))
            terms = (site.pick(products, range(i, lanes * group, group)) for i in range(group))
            return builder.add(sums, reduce(builder.add, terms))
        if instruction.accumulates:
            return site.call(instruction.name, sums.type, sums, inputs, weights)
        return builder.add(sums, site.call(instruction.name, sums.type, inputs, weights))

    parts = [part(first) for first in range(0, BRICK, lanes)]
    while len(parts) > 1:
        parts = [
            site.pick(a, range(2 * a.type.count), b) for a, b in zip(parts[::2], parts[1::2], strict=True)
        ]
    return parts[0]


@primitive(lambda lanes: lanes)
def unpack_order(site: CallSite) -> Any:
    """To or from the order of lanes in which the CPU interleaves two bricks of words most cheaply."""
    quarters = (0, 2, 1, 3) if has_split_vectors() else range(4)
    return site.pick(site.values[0], [4 * quarter + lane for quarter in quarters for lane in range(4)])


@primitive(lambda array, offset, indices: indices)
def translate(site: CallSite) -> Any:
    """For lanes of uint8, their entries of a table of 256 bytes."""
    table, indices = site.pointer(I8, 256), site.values[2]
    if permutes_bytes():
        return _permuted(site, table, indices)
    return _shuffled(site, table, indices) if shuffles_bytes() else site.gather(table, indices, I8)


def _rows(builder: Any, table: Any, size: int) -> list[Any]:
    rows = builder.bitcast(table, ir.VectorType(I8, size).as_pointer())
    return [builder.load(builder.gep(rows, [I32(i)]), align=1) for i in range(256 // size)]


def _permuted(site: CallSite, table: Any, indices: Any) -> Any:
    builder, quarter = site.builder, ir.VectorType(I8, 64)
    a, b, c, d = _rows(builder, table, 64)
    name, selectors = "llvm.x86.avx512.vpermi2var.qi.512", site.pick(indices, [*range(BRICK)] * 4)
    lower, upper = site.call(name, quarter, a, selectors, b), site.call(name, quarter, c, selectors, d)
    entries = builder.select(builder.icmp_signed("<", selectors, quarter(None)), upper, lower)
    return site.pick(entries, range(BRICK))


def _shuffled(site: CallSite, table: Any, indices: Any) -> Any:
    """The low four bits of an index pick from every 16 entries, and each other bit halves the candidates."""
    builder, row = site.builder, ir.VectorType(I8, 32)

    def by_bit(bit: int, indices: Any, clear: Any, set_: Any) -> Any:
        words = ir.VectorType(ir.IntType(16), indices.type.count // 2)  # x86 has no shift of bytes
        signs = builder.bitcast(builder.shl(builder.bitcast(indices, words), words(7 - bit)), indices.type)
        return builder.select(builder.icmp_signed("<", signs, signs.type(0)), set_, clear)

    twice = site.pick(indices, [*range(BRICK)] * 2)
    columns = builder.and_(twice, row(15))
    found = [site.call("llvm.x86.avx2.pshuf.b", row, each, columns) for each in _rows(builder, table, 32)]
    for bit in 5, 6, 7:
        found = [by_bit(bit, twice, *pair) for pair in zip(found[::2], found[1::2], strict=True)]
    return by_bit(4, indices, site.pick(found[0], range(16)), site.pick(found[0], range(16, 32)))


@primitive(lambda array, offset, lanes, count: types.none)
def store_first(site: CallSite) -> None:
    """The first `count` lanes, or all if there are no more."""
    builder, kind, lanes, count = site.builder, site.types[2], site.values[2], site.integer(3)
    pointer = site.pointer(kind.vector, BRICK * kind.bits // 8)
    if has_masked_stores():
        name = f"llvm.masked.store.v{BRICK}i{kind.bits}.p0"
        site.call(name, ir.VoidType(), lanes, pointer, I32(1), site.first_lanes(3))
        return
    with builder.if_else(builder.icmp_signed(">=", count, I64(BRICK)), likely=True) as (whole, partial):
        with whole:
            builder.store(lanes, pointer, align=1)
        with partial:
            _store_pieces(site, pointer, lanes, count, BRICK // 2)


def _store_pieces(site: CallSite, pointer: Any, lanes: Any, count: Any, size: int) -> None:
    """A piece for each bit of the count. Blending with memory would wait for the last pixel's store."""
    builder, piece = site.builder, site.pick(lanes, range(size))
    pointer = builder.bitcast(pointer, piece.type.as_pointer())
    wanted = builder.icmp_signed("!=", builder.and_(count, I64(size)), I64(0))
    with builder.if_then(wanted):
        builder.store(piece, pointer, align=1)
    if size > 1:
        rest = builder.select(wanted, site.pick(lanes, range(size, 2 * size)), piece)
        _store_pieces(site, builder.gep(pointer, [builder.zext(wanted, I64)]), rest, count, size // 2)
