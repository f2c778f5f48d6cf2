"""Teaches numba the type of Lanes and its operators, and gives the means to declare more primitives."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from npusim.operations import BRICK

Emitter = Callable[..., Any]


class LanesType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        self.element = element
        self.bits = 1 if element is types.boolean else element.bitwidth
        self.vector = ir.VectorType(ir.IntType(self.bits), BRICK)
        super().__init__(f"Lanes({element})")


register_model(LanesType)(lambda manager, lanes: models.PrimitiveModel(manager, lanes, lanes.vector))
MASK = LanesType(types.boolean)


class CallSite:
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
        first = self.builder.insert_element(kind.vector(None), self.integer(index, kind.element), I32(0))
        return self.pick(first, [0] * BRICK)

    def first_lanes(self, index: int) -> Any:
        """The mask of as many lanes as an argument counts."""
        kind = LanesType(types.int32)
        return self.builder.icmp_signed("<", kind.vector(list(range(BRICK))), self.lanes(index, kind))

    def choose(self, relation: str) -> Any:
        """The first argument where it has this relation to the second, and otherwise the second."""
        scalar = not isinstance(self.result, LanesType)
        a, b = (self.integer(index) if scalar else self.lanes(index, self.result) for index in (0, 1))
        return self.builder.select(self.builder.icmp_signed(relation, a, b), a, b)

    def pick(self, vector: Any, lanes: Any, second: Any = None) -> Any:
        order = ir.VectorType(I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector if second is None else second, order)

    def pointer(self, target: Any, size: Any, array: int = 0) -> Any:
        """A pointer to `size` bytes, from the array and the offset that are consecutive arguments."""
        view = self.context.make_array(self.types[array])(self.context, self.builder, self.values[array])
        offset = self.integer(array + 1)
        if self.context.enable_boundscheck:
            size = I64(size) if isinstance(size, int) else size
            for edge in offset, self.builder.add(offset, size):
                cgutils.do_boundscheck(
                    self.context, self.builder, edge, self.builder.add(view.nitems, I64(1))
                )
        return self.builder.bitcast(self.builder.gep(view.data, [offset]), target.as_pointer())

    def gather(self, start: Any, steps: Any, element: Any) -> Any:
        """The elements that lie so many bytes past a pointer. CPUs' own gathers are mostly slower."""
        builder, lanes = self.builder, ir.VectorType(element, BRICK)(None)
        for lane in map(I32, range(BRICK)):
            place = builder.gep(start, [builder.zext(builder.extract_element(steps, lane), I64)])
            value = builder.load(builder.bitcast(place, element.as_pointer()), align=1)
            lanes = builder.insert_element(lanes, value, lane)
        return lanes

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)


I8, I32, I64 = ir.IntType(8), ir.IntType(32), ir.IntType(64)


def primitive(result_type: Callable[..., Any]) -> Callable[[Emitter], Callable[..., Any]]:
    """Declare an operation of compiled code: its type from its arguments' types, and its instructions."""

    def declare(emit: Emitter) -> Callable[..., Any]:
        type_callable(emit)(lambda _: result_type)
        lower_builtin(emit, types.VarArg(types.Any))(lambda *call: emit(CallSite(*call)))
        return emit

    return declare


def common_type(a: Any, b: Any) -> LanesType | None:
    """The type of two operands, if they are alike Lanes, or Lanes and an int."""
    kinds = {kind for kind in (a, b) if not isinstance(kind, types.Integer)}
    return kind if len(kinds) == 1 and isinstance(kind := kinds.pop(), LanesType) else None


def _binary(function: Any, emit: Emitter, result: LanesType | None = None) -> None:
    def lower(*call: Any) -> Any:
        site = CallSite(*call)
        kind = common_type(*site.types)
        assert kind
        return emit(site.builder, site.lanes(0, kind), site.lanes(1, kind))

    type_callable(function)(lambda _: lambda a, b: common_type(a, b) and (result or common_type(a, b)))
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
