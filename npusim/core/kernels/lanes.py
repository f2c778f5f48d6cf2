"""A vector of 16 integers for numba, one lane for each channel of a brick.

The kernels are written in these terms, and LLVM maps them onto whatever vectors the CPU has.
Lanes take Python's operators, with each other or with an int, and comparisons give a mask.
Arrays are bytes and offsets count bytes. With NUMBA_BOUNDSCHECK=1 every access is checked.
"""

from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from npusim.core.kernels.primitive import I32, I64, MASK, CallSite, LanesType, common_type, primitive
from npusim.operations import BRICK

Lanes: TypeAlias = Any  # exists only in compiled code


@primitive(lambda array, offset, dtype: types.int64)
def peek(site: CallSite) -> Any:
    """One signed integer."""
    bits = site.types[2].instance_type.bitwidth
    return site.builder.sext(site.builder.load(site.pointer(ir.IntType(bits), bits // 8), align=1), I64)


@primitive(lambda array, offset, dtype, value: types.none)
def poke(site: CallSite) -> None:
    value = site.integer(3, site.types[2].instance_type)
    site.builder.store(value, site.pointer(value.type, value.type.width // 8), align=1)


@primitive(lambda array, offset, dtype: LanesType(dtype.instance_type))
def load(site: CallSite) -> Any:
    return site.builder.load(site.pointer(site.result.vector, BRICK * site.result.bits // 8), align=1)


@primitive(lambda array, offset, steps: steps)
def gather(site: CallSite) -> Any:
    """For each int32 lane of `steps`, the int32 that lies so many bytes past the offset."""
    builder, steps = site.builder, site.values[2]
    furthest = site.call(f"llvm.vector.reduce.umax.v{BRICK}i32", I32, steps)
    first = site.pointer(ir.IntType(8), builder.add(builder.zext(furthest, I64), I64(4)))
    return site.gather(first, steps, I32)


@primitive(lambda array, offset, lanes: types.none)
def store(site: CallSite) -> None:
    kind = site.types[2]
    site.builder.store(site.values[2], site.pointer(kind.vector, BRICK * kind.bits // 8), align=1)


@primitive(lambda array, offset, source, source_offset, size: types.none)
def move(site: CallSite) -> None:
    size, byte = site.integer(4), ir.IntType(8)
    cgutils.raw_memmove(site.builder, site.pointer(byte, size), site.pointer(byte, size, array=2), size, 1)


@primitive(lambda value, dtype: LanesType(dtype.instance_type))
def lanes_of(site: CallSite) -> Any:
    """An int in every lane, or lanes extended or truncated to another type."""
    source, target, value = site.types[0], site.result, site.lanes(0, site.result)
    if not isinstance(source, LanesType) or source.bits == target.bits:
        return value
    if source.bits > target.bits:
        return site.builder.trunc(value, target.vector)
    unsigned = source != MASK and not source.element.signed  # a mask's true lanes become -1
    return (site.builder.zext if unsigned else site.builder.sext)(value, target.vector)


@primitive(lambda dtype: types.int64)
def size_of(site: CallSite) -> Any:
    """The bytes in lanes of this type."""
    return I64(BRICK * site.types[0].instance_type.bitwidth // 8)


@primitive(lambda lanes, dtype: lanes)
def interleaved(site: CallSite) -> Any:
    """Takes the lanes' bytes as several bricks of a narrower type. Lane n gets element n of each."""
    bits = site.types[1].instance_type.bitwidth
    bricks = site.result.bits // bits
    elements = site.builder.bitcast(site.values[0], ir.VectorType(ir.IntType(bits), bricks * BRICK))
    order = [brick * BRICK + lane for lane in range(BRICK) for brick in range(bricks)]
    return site.builder.bitcast(site.pick(elements, order), site.result.vector)


@primitive(lambda a, b, addend: a)
def high_half(site: CallSite) -> Any:
    """The upper 32 bits of a * b + addend, for unsigned 32-bit factors and a 64-bit addend.

    CPUs multiply the low halves of 64-bit lanes, so this takes the even lanes and then the odd ones.
    """
    builder, (*factors, addend), pairs = site.builder, site.values, ir.VectorType(I64, BRICK // 2)
    sums = []
    for parity in 0, 1:
        lanes = range(parity, BRICK, 2)
        twice = (builder.bitcast(site.pick(factor, sorted([*lanes] * 2)), pairs) for factor in factors)
        a, b = (builder.and_(factor, pairs([2**32 - 1] * pairs.count)) for factor in twice)
        sums.append(
            builder.bitcast(builder.add(builder.mul(a, b), site.pick(addend, lanes)), site.result.vector)
        )
    return site.pick(sums[0], [lane | 1 | lane % 2 * BRICK for lane in range(BRICK)], sums[1])


@primitive(lambda count: MASK)
def first_lanes(site: CallSite) -> Any:
    """The mask of the first `count` lanes."""
    return site.first_lanes(0)


@primitive(lambda a, b: common_type(a, b) or types.int64)
def minimum(site: CallSite) -> Any:
    return site.choose("<")


@primitive(lambda a, b: common_type(a, b) or types.int64)
def maximum(site: CallSite) -> Any:
    return site.choose(">")


@primitive(lambda mask, a, b: common_type(a, b))
def where(site: CallSite) -> Any:
    return site.builder.select(site.values[0], site.lanes(1, site.result), site.lanes(2, site.result))


@primitive(lambda lanes: lanes.element)
def total(site: CallSite) -> Any:
    vector = site.values[0]
    return site.call(f"llvm.vector.reduce.add.v{BRICK}i{site.types[0].bits}", vector.type.element, vector)


@primitive(lambda lanes: lanes.element)
def greatest(site: CallSite) -> Any:
    vector = site.values[0]
    return site.call(f"llvm.vector.reduce.smax.v{BRICK}i{site.types[0].bits}", vector.type.element, vector)


@primitive(lambda lanes: lanes)
def leading_zeros(site: CallSite) -> Any:
    name = f"llvm.ctlz.v{BRICK}i{site.result.bits}"
    return site.call(name, site.result.vector, site.values[0], ir.IntType(1)(0))


@primitive(lambda a, b: common_type(a, b))
def quotient(site: CallSite) -> Any:
    """a / b toward zero. CPUs divide only vectors of floats, which is exact below 2^53."""
    real = ir.VectorType(ir.DoubleType(), BRICK)
    a, b = (site.builder.sitofp(site.lanes(index, site.result), real) for index in (0, 1))
    return site.builder.fptosi(site.builder.fdiv(a, b), site.result.vector)


@intrinsic  # type: ignore[untyped-decorator]
def registers(_: Any, count: Any, dtype: Any) -> Any:
    """A few lanes, all zero, to index in loops of constant length, which LLVM keeps in registers."""
    if not isinstance(count, types.IntegerLiteral):
        return None
    kind = LanesType(dtype.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        slots = ir.ArrayType(kind.vector, count.literal_value)
        return builder.bitcast(cgutils.alloca_once_value(builder, slots(None)), kind.vector.as_pointer())

    return types.CPointer(kind)(count, dtype), emit


@primitive(lambda condition: condition)
def rarely(site: CallSite) -> Any:
    """The condition, with a hint to keep its branch out of a loop's way."""
    condition = site.values[0]
    return site.call("llvm.expect.i1", condition.type, condition, condition.type(0))


@primitive(lambda enum, value: enum.member_type)
def member(site: CallSite) -> Any:
    """The member of an enum that has this value."""
    return site.values[1]
