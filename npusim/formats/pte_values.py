"""The values of an ExecuTorch method, and where its tensors lie.

Tensors keep the places that the export planned for them, since that alone says which are views of others.
"""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable
from npusim.formats.limits import MAX_MEMORY_BYTES, require_shape, require_within
from npusim.formats.pte_data import BulkData
from npusim.operations import DType
from npusim.program import Buffer, EValue, Purpose, Tensor, ValueKind

SCALAR_TYPES = {
    number: np.dtype(code)
    for number, code in {0: "u1", 1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "f2", 6: "f4", 7: "f8"}.items()
    | {11: "?", 27: "u2", 28: "u4", 29: "u8"}.items()
}
NUMBER_TYPES = {ValueKind.INT: np.dtype("q"), ValueKind.BOOL: np.dtype("?"), ValueKind.DOUBLE: np.dtype("d")}

# The fields of a tensor.
SCALAR_TYPE, SIZES, DIM_ORDER, DATA, ALLOCATION, DYNAMISM, EXTRA = 0, 2, 3, 5, 6, 8, 9

_LIST_CODES = {ValueKind.INT_LIST: "q", ValueKind.DOUBLE_LIST: "d", ValueKind.BOOL_LIST: "?"}
_NUMBER_BYTES = 8  # room for a computed number, whichever type it turns out to have


def kind_of(value: FlatTable) -> ValueKind:
    return ValueKind(value.scalar(0, "B"))


def literal(value: FlatTable) -> Any:
    """A value that is no tensor, as the file has it. A list of values gives their indices."""
    kind, table = kind_of(value), value.table(1)
    if kind in NUMBER_TYPES:
        return NUMBER_TYPES[kind].type(table.scalar(0, NUMBER_TYPES[kind].char)).item()
    if kind is ValueKind.STRING:
        return table.text(0)
    return None if kind is ValueKind.NULL else table.numbers(0, _LIST_CODES.get(kind, "i"))


def dtype_of(scalar_type: int) -> DType:
    if scalar_type not in SCALAR_TYPES:
        raise FormatError(
            f"it has a tensor of scalar type {scalar_type}, such as bfloat16, which numpy lacks"
            "; convert the model to float32 before you export it"
        )
    return SCALAR_TYPES[scalar_type]


def unusual(dim_order: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """Nothing for axes that are in order. A tensor with no axes may be given the order (0,)."""
    return dim_order if rank > 1 and dim_order != tuple(range(rank)) else ()


class MethodValues:
    """Values are known by their indices."""

    def __init__(self, values: list[FlatTable], planned_sizes: tuple[int, ...], data: BulkData) -> None:
        self._values, self._data = values, data
        self._planned = self._planned_memories(planned_sizes)
        self.tensors: dict[int, Tensor] = {}  # as they are asked for. One may be replaced before it is used

    def __len__(self) -> int:
        return len(self._values)

    def kind(self, index: int) -> ValueKind:
        return (
            kind_of(self._values[index]) if index >= 0 else ValueKind.NULL
        )  # as in a list of optional tensors

    def literal(self, index: int) -> Any:
        return literal(self._values[index]) if index >= 0 else None

    def members(self, index: int) -> list[int]:
        """The values in a list, or else the value itself."""
        return list(self.literal(index)) if self.kind(index).holds_values else [index]

    def is_planned(self, index: int) -> bool:
        return self._values[index].table(1).has(ALLOCATION)

    def has_data(self, index: int) -> bool:
        return _has_data(self._values[index].table(1))

    def argument(self, index: int, computed: Collection[int]) -> EValue:
        """`computed` are the values that an instruction writes."""
        if (kind := self.kind(index)).holds_values:
            return EValue(kind, tuple(self.argument(i, computed) for i in self.literal(index)))
        is_held = kind is ValueKind.TENSOR or (kind in NUMBER_TYPES and index in computed)
        return EValue(kind, self.tensor(index) if is_held else self.literal(index))

    def tensor(self, index: int) -> Tensor:
        """A number is a tensor with no axes."""
        if index not in self.tensors:
            name, kind = f"value_{index}", self.kind(index)
            if kind is ValueKind.TENSOR:
                self.tensors[index] = self._tensor(name, self._values[index].table(1))
            else:
                number = np.array(self.literal(index), NUMBER_TYPES[kind])
                buffer = Buffer(Purpose.TENSOR, _NUMBER_BYTES, number.tobytes().ljust(_NUMBER_BYTES, b"\0"))
                self.tensors[index] = Tensor(name, (), number.dtype, buffer, is_dynamic=True)
        return self.tensors[index]

    def _tensor(self, name: str, table: FlatTable) -> Tensor:
        shape, size = table.numbers(SIZES, "i"), _size(table)
        memory, offset = _allocation(table)
        if memory:
            buffer = self._planned[memory]
        elif _has_data(table):
            buffer = Buffer(Purpose.CONSTANTS, size, self._content(table))
        else:
            buffer = Buffer(Purpose.TENSOR, size)
        return Tensor(
            (table.has(EXTRA) and table.table(EXTRA).text(1)) or name,
            shape,
            dtype_of(table.scalar(SCALAR_TYPE, "b")),
            buffer,
            offset,
            dim_order=unusual(table.numbers(DIM_ORDER, "B"), len(shape)),
            is_dynamic=bool(table.scalar(DYNAMISM, "b")),
        )

    def _planned_memories(self, sizes: tuple[int, ...]) -> Mapping[int, Buffer]:
        """Each holds the initial data of its mutable buffers. Memory 0 stands for the constants."""
        require_within("the planned memory", sum(max(size, 0) for size in sizes[1:]), MAX_MEMORY_BYTES)
        contents = {memory: bytearray() for memory in range(1, len(sizes))}
        for table in (value.table(1) for value in self._values if kind_of(value) is ValueKind.TENSOR):
            memory, offset = _allocation(table)
            if memory and _has_data(table):
                end = require_within("the end of a mutable buffer", offset + _size(table), sizes[memory])
                contents[memory] = contents[memory].ljust(end, b"\0")
                contents[memory][offset:end] = self._content(table)
        return {n: Buffer(Purpose.TENSOR, sizes[n], bytes(content)) for n, content in contents.items()}

    def _content(self, table: FlatTable) -> bytes:
        index, size = table.scalar(DATA, "I"), _size(table)
        if _is_external(table):
            layout = table.scalar(SCALAR_TYPE, "b"), table.numbers(SIZES, "i")
            return self._data.external_tensor(table.table(EXTRA).text(1), *layout, size)
        if not table.has(ALLOCATION):
            return self._data.constant(index, size)
        return self._data.initial_state(
            table.table(EXTRA).scalar(0, "Q") if table.has(EXTRA) else 0, index, size
        )


def _size(table: FlatTable) -> int:
    require_shape("a tensor", shape := table.numbers(SIZES, "i"))
    return math.prod(shape) * dtype_of(table.scalar(SCALAR_TYPE, "b")).itemsize


def _allocation(table: FlatTable) -> tuple[int, int]:
    """The planned memory, or 0, and the offset in it."""
    if not table.has(ALLOCATION):
        return 0, 0
    memory, low, high = (table.table(ALLOCATION).scalar(field, "I") for field in range(3))
    return memory, high << 32 | low


def _is_external(table: FlatTable) -> bool:
    return table.has(EXTRA) and bool(table.table(EXTRA).scalar(2, "b"))


def _has_data(table: FlatTable) -> bool:
    return bool(table.scalar(DATA, "I")) or _is_external(table)
