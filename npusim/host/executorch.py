"""Operators outside a .pte file's delegates, on ExecuTorch's own kernels.

Its runtime runs only whole programs, so each call becomes a program of one instruction. That takes and gives
its planned memory as one tensor of bytes, in which the operands lie, whatever their types and dim orders.
"""

from functools import lru_cache
from importlib.util import find_spec
from itertools import accumulate
from threading import Lock
from typing import Any

import numpy as np

from npusim.errors import HostError
from npusim.formats import pte_method as method
from npusim.formats import pte_values as values
from npusim.formats.flatbuffer import flatbuffer
from npusim.geometry import round_up
from npusim.host.child import Child
from npusim.program import Arrays, Buffer, CpuOperator, EValue, ExecutorchOperator, Purpose, Tensor, ValueKind

_ALIGNMENT = 64
_KEPT_PROGRAMS = 256  # for each operator
_SCALAR_TYPES = {dtype: number for number, dtype in values.SCALAR_TYPES.items()}
_NUMBER_KINDS = {dtype: kind for kind, dtype in values.NUMBER_TYPES.items()}
_BYTE = np.dtype(np.uint8)

# Importing PyTorch takes seconds and hundreds of megabytes, so all threads and simulators share one child.
_children: list[Child] = []
_turn = Lock()

Shape = tuple[int, ...]


class ExecutorchKernel:
    """Runs one operator. Its inputs' shapes and numbers are part of the program, so it may need several."""

    def __init__(self, node: CpuOperator, call: ExecutorchOperator) -> None:
        self._node, self._call = node, call
        self._numbers = {item.content for item in call.held() if item.kind is not ValueKind.TENSOR}
        operands = list(dict.fromkeys((*node.inputs, *node.outputs)))
        *starts, self._size = accumulate((round_up(t.nbytes + 1, _ALIGNMENT) for t in operands), initial=0)
        self._offsets = dict(zip(operands, starts, strict=True))
        self._program = lru_cache(_KEPT_PROGRAMS)(self._one_instruction)

    def __call__(self, inputs: Arrays) -> Arrays:
        memory, forms = np.zeros(self._size, _BYTE), list[Shape | EValue]()
        for tensor, array in zip(self._node.inputs, inputs, strict=True):
            if tensor in self._numbers:
                forms.append(EValue(_NUMBER_KINDS[array.dtype], array.item()))
            else:
                forms.append(array.shape)
                tensor.from_memory(memory[self._offsets[tensor] :], array.shape)[...] = array
        content, *results = _execute(self._node, self._program(*forms), memory.tobytes())
        memory = np.frombuffer(content, _BYTE)
        return [
            np.array(result)
            if tensor in self._numbers
            else tensor.from_memory(memory[self._offsets[tensor] :], result)
            for tensor, result in zip(self._node.outputs, results, strict=True)
        ]

    def _one_instruction(self, *forms: Shape | EValue) -> bytes:
        """`forms` has each input's shape, or else its value."""
        given: dict[Tensor, Any] = dict(zip(self._node.inputs, forms, strict=True))
        if self._node.operator == method.COPY_INDEX:  # its target grows, so that must have its bound
            del given[self._node.outputs[0]]
        tables: list[dict[int, Any]] = []
        indices: dict[Tensor, int] = {}

        def add(kind: ValueKind, table: dict[int, Any]) -> int:
            tables.append({0: np.uint8(kind), 1: table})
            return len(tables) - 1

        def index(kind: ValueKind, content: Any) -> int:
            if kind.holds_values:
                items = [-1 if item.kind is ValueKind.NULL else index(*item) for item in content]
                return add(kind, {0: np.array(items, np.int64 if kind is ValueKind.INT_LIST else np.int32)})
            if not isinstance(content, Tensor):
                return add(kind, _literal(kind, content))
            if content in self._numbers:  # a value for each use, so that a result does not change an operand
                indices[content] = index(*given.get(content, (kind, 0)))
            elif content not in indices:
                shape, offset = given.get(content, content.shape), self._offsets.get(content, 0)
                indices[content] = add(kind, _tensor(content, shape, offset))
            return indices[content]

        memory = Tensor("memory", (self._size,), _BYTE, Buffer(Purpose.TENSOR, self._size))
        whole, arguments = index(ValueKind.TENSOR, memory), [index(*each) for each in self._call.arguments]
        instruction = {0: np.uint8(method.InstructionKind.KERNEL_CALL), 1: {1: np.array(arguments, np.int32)}}
        plan = {
            method.NAME: "forward",
            method.VALUES: tables,
            method.INPUTS: np.array([whole], np.int32),
            method.OUTPUTS: np.array([whole, *(indices[tensor] for tensor in self._node.outputs)], np.int32),
            method.CHAINS: [{2: [instruction]}],
            method.OPERATORS: [{0: self._node.operator, 1: self._call.overload}],
            method.DELEGATES: [],
            method.PLANNED_SIZES: np.array([0, self._size], np.int64),
        }
        no_constants = {4: [{}], 5: {1: np.zeros(1, np.uint64)}}  # an empty segment, and its reserved offset
        return flatbuffer({1: [plan], **no_constants}, b"ET12")


def _execute(node: CpuOperator, program: bytes, memory: bytes) -> list[Any]:
    with _turn:
        if not (_children and _children[0].is_alive):
            if not find_spec("executorch"):
                raise HostError(
                    f"the CPU operator {node.operator} needs ExecuTorch's kernels; install npusim with its"
                    ' extra for them: pip install ".[executorch]"'
                )
            _children[:] = [Child()]
        try:
            results: list[Any] = _children[0].call("run_executorch", program, memory)
        except HostError as error:
            raise HostError(f"ExecuTorch cannot run {node.operator} for {node.name}: {error}") from None
    return results


def _literal(kind: ValueKind, content: Any) -> dict[int, Any]:
    if kind in values.NUMBER_TYPES:
        return {0: values.NUMBER_TYPES[kind].type(content)}
    if kind in (ValueKind.DOUBLE_LIST, ValueKind.BOOL_LIST):
        return {0: np.array(content, np.float64 if kind is ValueKind.DOUBLE_LIST else np.uint8)}
    return {} if kind is ValueKind.NULL else {0: content}


def _tensor(tensor: Tensor, shape: Shape, offset: int) -> dict[int, Any]:
    return {
        values.SCALAR_TYPE: np.int8(_SCALAR_TYPES[tensor.dtype]),
        values.SIZES: np.array(shape, np.int32),
        values.DIM_ORDER: np.array(tensor.dim_order or range(len(shape)), np.uint8),
        values.ALLOCATION: {0: np.uint32(1), 1: np.uint32(offset)},
        values.DYNAMISM: np.int8(tensor.is_dynamic),
    }
