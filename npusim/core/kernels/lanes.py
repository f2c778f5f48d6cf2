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
    pointers = builder.gep(first, [steps], source_etype=ir.IntType(8))
    pointers.type = ir.VectorType(first.type, BRICK)  # llvmlite knows only of single indices
    name, every = f"llvm.masked.gather.v{BRICK}i32.v{BRICK}p0", MASK.vector([1] * BRICK)
    return site.call(name, steps.type, pointers, I32(1), every, steps.type(ir.Undefined))


@primitive(lambda array, offset, lanes: types.none)
def store(site: CallSite) -> None:
    kind = site.types[2]
    site.builder.store(site.values[2], site.pointer(kind.vector, BRICK * kind.bits // 8), align=1)


@primitive(lambda array, offset, lanes, mask: types.none)
def store_where(site: CallSite) -> None:
    kind = site.types[2]
    pointer = site.pointer(kind.vector, BRICK * kind.bits // 8)
    name = f"llvm.masked.store.v{BRICK}i{kind.bits}.p0"
    site.call(name, ir.VoidType(), site.values[2], pointer, I32(1), site.values[3])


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


@primitive(lambda count: MASK)
def first_lanes(site: CallSite) -> Any:
    """The mask of the first `count` lanes."""
    kind = LanesType(types.int32)
    return site.builder.icmp_signed("<", kind.vector(list(range(BRICK))), site.lanes(0, kind))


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


@primitive(lambda enum, value: enum.member_type)
def member(site: CallSite) -> Any:
    """The member of an enum that has this value."""
    return site.values[1]
