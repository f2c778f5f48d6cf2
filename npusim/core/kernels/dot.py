"""The one primitive that depends on the CPU: an integer dot product within each 32-bit lane."""

from functools import reduce
from typing import Any

from llvmlite import ir

from npusim.core.host_cpu import dot_instruction
from npusim.core.kernels.primitive import CallSite, primitive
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
