"""A TOSA graph, as far as it takes to name its operators and to run them one at a time.

Field numbers are those of TOSA's schema, tosa.fbs, from version 1.0 on.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable, flatbuffer
from npusim.formats.limits import parsing, require_shape
from npusim.operations import DType

_OPERATORS = """
    UNKNOWN ARGMAX AVG_POOL2D CONV2D CONV3D DEPTHWISE_CONV2D FFT2D MATMUL MAX_POOL2D RFFT2D TRANSPOSE_CONV2D
    CLAMP ERF SIGMOID TANH ADD ARITHMETIC_RIGHT_SHIFT BITWISE_AND BITWISE_OR BITWISE_XOR INTDIV LOGICAL_AND
    LOGICAL_LEFT_SHIFT LOGICAL_RIGHT_SHIFT LOGICAL_OR LOGICAL_XOR MAXIMUM MINIMUM MUL POW SUB TABLE ABS
    BITWISE_NOT CEIL CLZ COS EXP FLOOR LOG LOGICAL_NOT NEGATE RECIPROCAL RSQRT SIN SELECT EQUAL GREATER
    GREATER_EQUAL REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PRODUCT REDUCE_SUM CONCAT PAD RESHAPE
    REVERSE SLICE TILE TRANSPOSE GATHER SCATTER RESIZE CAST RESCALE CONST IDENTITY CUSTOM COND_IF WHILE_LOOP
    VARIABLE VARIABLE_WRITE VARIABLE_READ CONST_SHAPE
"""
_OPERATOR_NAMES = dict(enumerate(_OPERATORS.split()))
_TYPES = {
    1: "?",
    2: "i1",
    3: "i1",
    4: "i2",
    5: "i4",
    6: "i8",
    7: "f4",
    8: "f2",
    17: "i8",
}
_INT48 = 6

_VERSION, _REGIONS, _SOFTWARE_VERSION = range(3)  # of the root
_NAME, _BLOCKS = range(2)  # of a region
_BLOCK_OPERATORS, _TENSORS, _INPUTS, _OUTPUTS, _SHAPES = range(1, 6)  # of a block
_MAIN = "main"


class TosaTensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: DType
    data: bytes  # if it is a constant
    is_variable: bool
    is_int48: bool


class TosaOperator(NamedTuple):
    number: int  # in its block
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    location: str  # whatever the exporter recorded of its origin


class TosaGraph:
    """The main block. Those of loops and conditions count as parts of their operators."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        with parsing("the .tosa file"):
            self._root = FlatTable.root(data)
            if not self._root.table(_VERSION).scalar(0, "i"):
                raise FormatError("it is older than TOSA 1.0; export it with a newer tool")
            blocks = [(r, block) for r in self._root.tables(_REGIONS) for block in r.tables(_BLOCKS)]
            self._region, self._block = next((b for b in blocks if b[1].text(_NAME) == _MAIN), blocks[0])
            self._tables = {
                field: {table.text(_NAME): table for table in self._block.tables(field)}
                for field in (_TENSORS, _SHAPES)
            }
            self._operator_tables = self._block.tables(_BLOCK_OPERATORS)
            self.tensors = {name: _tensor(name, table) for name, table in self._tables[_TENSORS].items()}
            self.inputs, self.outputs = (
                tuple(self.tensors[name] for name in self._block.texts(side)) for side in (_INPUTS, _OUTPUTS)
            )
            self.operators = [_operator(*each) for each in enumerate(self._operator_tables)]
            self.writers = {name: operator for operator in self.operators for name in operator.outputs}
            self.needed = self._before(tensor.name for tensor in self.outputs)
            self.varying = {tensor.name for tensor in self.inputs}  # what depends on inputs or state
            self.varying |= {name for name, tensor in self.tensors.items() if tensor.is_variable}
            for operator in self.needed:
                if self.varying.intersection(operator.inputs):
                    self.varying.update(self.tensors[name].name for name in operator.outputs)

    def excerpt(self, operator: TosaOperator, inputs: Sequence[str]) -> bytes:
        """A graph of one operator and its constants. It is whole once this graph's `data` follows it."""
        kept = self._before(operator.outputs, given=inputs)
        names = dict.fromkeys(name for each in kept for name in (*each.inputs, *each.outputs))
        block: dict[int, Any] = {
            field: [tables[name] for name in names if name in tables]
            for field, tables in self._tables.items()
        }
        block |= {_NAME: _MAIN, _INPUTS: list(inputs), _OUTPUTS: list(operator.outputs)}
        block[_BLOCK_OPERATORS] = [self._operator_tables[each.number] for each in kept]
        with parsing("the .tosa file"):
            blocks = [block, *(other for other in self._region.tables(_BLOCKS) if other != self._block)]
            others = (region for region in self._root.tables(_REGIONS) if region != self._region)
            versions = {f: self._root.table(f) for f in (_VERSION, _SOFTWARE_VERSION) if self._root.has(f)}
        return flatbuffer({**versions, _REGIONS: [{_NAME: _MAIN, _BLOCKS: blocks}, *others]}, b"TOSA")

    def _before(self, names: Iterable[str], given: Sequence[str] = ()) -> list[TosaOperator]:
        """What it takes to compute these tensors, in an order that works: the file's own, if that does."""
        found: dict[int, TosaOperator] = {}
        queue = list(names)
        for name in queue:
            if name not in given and (writer := self.writers.get(name)) and writer.number not in found:
                found[writer.number] = writer
                queue += writer.inputs
        ordered: dict[int, TosaOperator] = {}
        waiting = sorted(found.values())
        while waiting:
            for operator in waiting:
                writers = (self.writers[name].number for name in operator.inputs if name in self.writers)
                if all(number in ordered or number not in found for number in writers):
                    ordered[operator.number] = operator
            if waiting == (waiting := [each for each in waiting if each.number not in ordered]):
                raise ValueError("its operators form a cycle")
        return list(ordered.values())


def _tensor(name: str, table: FlatTable) -> TosaTensor:
    require_shape(name, shape := table.numbers(1, "i"))
    if (code := _TYPES.get(kind := table.scalar(2, "I"))) is None:
        raise FormatError(f"tensor {name!r} has a type that no Ethos-U computes in, such as bfloat16")
    return TosaTensor(name, shape, np.dtype(code), table.blob(3), bool(table.scalar(4, "?")), kind == _INT48)


def _operator(number: int, table: FlatTable) -> TosaOperator:
    code, location = table.scalar(0, "I"), table.table(5).text(0) if table.has(5) else ""
    name = _OPERATOR_NAMES.get(code, f"operator {code}")
    return TosaOperator(number, name, tuple(table.texts(3)), tuple(table.texts(4)), location)
