"""A vector of 16 integers for numba, one lane for each channel of a brick.

The kernels are written in these terms, and LLVM maps them onto whatever vectors the CPU has.
Lanes take Python's operators, with each other or with an int, and comparisons give a mask.
Arrays are bytes and offsets count bytes. With NUMBA_BOUNDSCHECK=1 every access is checked.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

from npusim.operations import BRICK

Bytes = NDArray[np.uint8]
Lanes: TypeAlias = Any  # exists only in compiled code
Emitter = Callable[..., Any]


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.bits = 1 if element is types.boolean else element.bitwidth
        self.vector = ir.VectorType(ir.IntType(self.bits), BRICK)
        super().__init__(f"Lanes({element})")


register_model(LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.vector))
MASK = LanesType(types.boolean)


class Site:
    """A call that is being turned into LLVM instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, signature.return_type

    def integer(self, index: int, kind: Any = types.int64) -> Any:
        return self.context.cast(self.builder, self.values[index], self.types[index], kind)

    def lanes(self, index: int, kind: LanesType) -> Any:
        """An argument as lanes; an int goes to every lane."""
        if isinstance(self.types[index], LanesType):
            return self.values[index]
        first = self.builder.insert_element(kind.vector(None), self.integer(index, kind.element), _I32(0))
        return self.pick(first, [0] * BRICK)

    def choose(self, relation: str) -> Any:
        """The first argument where it has this relation to the second, and otherwise the second."""
        scalar = not isinstance(self.result, LanesType)
        a, b = (self.integer(index) if scalar else self.lanes(index, self.result) for index in (0, 1))
        return self.builder.select(self.builder.icmp_signed(relation, a, b), a, b)

    def pick(self, vector: Any, lanes: Any, second: Any = None) -> Any:
        order = ir.VectorType(_I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector if second is None else second, order)

    def pointer(self, target: Any, size: Any, array: int = 0) -> Any:
        """A pointer to `size` bytes, from the array and the offset that are consecutive arguments."""
        view = self.context.make_array(self.types[array])(self.context, self.builder, self.values[array])
        offset = self.integer(array + 1)
        if self.context.enable_boundscheck:
            size = _I64(size) if isinstance(size, int) else size
            for edge in offset, self.builder.add(offset, size):
                cgutils.do_boundscheck(
                    self.context, self.builder, edge, self.builder.add(view.nitems, _I64(1))
                )
        return self.builder.bitcast(self.builder.gep(view.data, [offset]), target.as_pointer())

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)


_I32, _I64 = ir.IntType(32), ir.IntType(64)


def primitive(result_type: Callable[..., Any]) -> Callable[[Emitter], Callable[..., Any]]:
    """Declare an operation of compiled code: its type from its arguments' types, and its instructions."""

    def declare(emit: Emitter) -> Callable[..., Any]:
        type_callable(emit)(lambda _: result_type)
        lower_builtin(emit, types.VarArg(types.Any))(lambda *call: emit(Site(*call)))
        return emit

    return declare


@primitive(lambda array, offset, dtype: types.int64)
def peek(site: Site) -> Any:
    """One signed integer."""
    bits = site.types[2].instance_type.bitwidth
    return site.builder.sext(site.builder.load(site.pointer(ir.IntType(bits), bits // 8), align=1), _I64)


@primitive(lambda array, offset, dtype, value: types.none)
def poke(site: Site) -> None:
    value = site.integer(3, site.types[2].instance_type)
    site.builder.store(value, site.pointer(value.type, value.type.width // 8), align=1)


@primitive(lambda array, offset, dtype: LanesType(dtype.instance_type))
def load(site: Site) -> Any:
    return site.builder.load(site.pointer(site.result.vector, BRICK * site.result.bits // 8), align=1)


@primitive(lambda array, offset, lanes: types.none)
def store(site: Site) -> None:
    kind = site.types[2]
    site.builder.store(site.values[2], site.pointer(kind.vector, BRICK * kind.bits // 8), align=1)


@primitive(lambda array, offset, lanes, mask: types.none)
def store_where(site: Site) -> None:
    kind = site.types[2]
    pointer = site.pointer(kind.vector, BRICK * kind.bits // 8)
    name = f"llvm.masked.store.v{BRICK}i{kind.bits}.p0"
    site.call(name, ir.VoidType(), site.values[2], pointer, _I32(1), site.values[3])


@primitive(lambda array, offset, source, source_offset, size: types.none)
def move(site: Site) -> None:
    size, byte = site.integer(4), ir.IntType(8)
    cgutils.raw_memmove(site.builder, site.pointer(byte, size), site.pointer(byte, size, array=2), size, 1)


@primitive(lambda value, dtype: LanesType(dtype.instance_type))
def lanes_of(site: Site) -> Any:
    """An int in every lane, or lanes extended or truncated to another type."""
    source, target, value = site.types[0], site.result, site.lanes(0, site.result)
    if not isinstance(source, LanesType) or source.bits == target.bits:
        return value
    if source.bits > target.bits:
        return site.builder.trunc(value, target.vector)
    return (site.builder.zext if source.bits > 1 and not source.element.signed else site.builder.sext)(
        value, target.vector
    )


@primitive(lambda count: MASK)
def first_lanes(site: Site) -> Any:
    """The mask of the first `count` lanes."""
    kind = LanesType(types.int32)
    return site.builder.icmp_signed("<", kind.vector(list(range(BRICK))), site.lanes(0, kind))


@primitive(lambda a, b: _common(a, b) or types.int64)
def minimum(site: Site) -> Any:
    return site.choose("<")


@primitive(lambda a, b: _common(a, b) or types.int64)
def maximum(site: Site) -> Any:
    return site.choose(">")


@primitive(lambda lanes, index: lanes)
def permute(site: Site) -> Any:
    """Each lane takes the one that its index names, modulo 16."""
    builder, (source, index), result = site.builder, site.values, site.result.vector(None)
    index = builder.and_(index, index.type([BRICK - 1] * BRICK))
    for i in map(_I32, range(BRICK)):
        result = builder.insert_element(
            result, builder.extract_element(source, builder.extract_element(index, i)), i
        )
    return result


@primitive(lambda mask, a, b: _common(a, b))
def where(site: Site) -> Any:
    return site.builder.select(site.values[0], site.lanes(1, site.result), site.lanes(2, site.result))


@primitive(lambda lanes: lanes.element)
def total(site: Site) -> Any:
    vector = site.values[0]
    return site.call(f"llvm.vector.reduce.add.v{BRICK}i{site.types[0].bits}", vector.type.element, vector)


@primitive(lambda lanes: lanes)
def leading_zeros(site: Site) -> Any:
    name = f"llvm.ctlz.v{BRICK}i{site.result.bits}"
    return site.call(name, site.result.vector, site.values[0], ir.IntType(1)(0))


@primitive(lambda a, b: _common(a, b))
def quotient(site: Site) -> Any:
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
def member(site: Site) -> Any:
    """The member of an enum that has this value."""
    return site.values[1]


def _common(a: Any, b: Any) -> LanesType | None:
    kinds = {kind for kind in (a, b) if not isinstance(kind, types.Integer)}
    return kind if len(kinds) == 1 and isinstance(kind := kinds.pop(), LanesType) else None


def _binary(function: Any, emit: Emitter, result: LanesType | None = None) -> None:
    def lower(*call: Any) -> Any:
        site = Site(*call)
        kind = _common(*site.types)
        assert kind
        return emit(site.builder, site.lanes(0, kind), site.lanes(1, kind))

    type_callable(function)(lambda _: lambda a, b: _common(a, b) and (result or _common(a, b)))
    for arguments in (LanesType, LanesType), (LanesType, types.Integer), (types.Integer, LanesType):
        lower_builtin(function, *arguments)(lower)


def _compare(relation: str) -> Emitter:
    return lambda builder, a, b: builder.icmp_signed(relation, a, b)


for _name, _instruction in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "lshift": "shl",
    "rshift": "ashr",
}.items():
    for _function in f"__{_name}__", f"__i{_name}__":
        _binary(getattr(operator, _function), getattr(ir.IRBuilder, _instruction))
for _name, _relation in {"lt": "<", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _binary(getattr(operator, _name), _compare(_relation), MASK)
