"""The primitives that depend on the CPU. Each has a portable form, in plain LLVM."""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from npusim.core.host_cpu import dot_instruction, has_masked_stores, permutes_bytes
from npusim.core.kernels.primitive import I32, CallSite, primitive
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


@primitive(lambda array, offset, indices: indices)
def translate(site: CallSite) -> Any:
    """For lanes of uint8, their entries of a table of 256 bytes."""
    builder, indices, byte = site.builder, site.values[2], ir.IntType(8)
    table = site.pointer(byte, 256)
    if not permutes_bytes():
        return site.gather(table, indices, byte)
    quarter = ir.VectorType(byte, 64)
    quarters = builder.bitcast(table, quarter.as_pointer())
    a, b, c, d = (builder.load(builder.gep(quarters, [I32(i)]), align=1) for i in range(4))
    name, selectors = "llvm.x86.avx512.vpermi2var.qi.512", site.pick(indices, [*range(BRICK)] * 4)
    lower, upper = site.call(name, quarter, a, selectors, b), site.call(name, quarter, c, selectors, d)
    entries = builder.select(builder.icmp_signed("<", selectors, quarter(None)), upper, lower)
    return site.pick(entries, range(BRICK))


@primitive(lambda array, offset, lanes, mask: types.none)
def store_where(site: CallSite) -> None:
    builder, kind, (lanes, mask) = site.builder, site.types[2], site.values[2:]
    pointer = site.pointer(kind.vector, BRICK * kind.bits // 8)
    if has_masked_stores():
        site.call(f"llvm.masked.store.v{BRICK}i{kind.bits}.p0", ir.VoidType(), lanes, pointer, I32(1), mask)
    else:
        builder.store(builder.select(mask, lanes, builder.load(pointer, align=1)), pointer, align=1)
