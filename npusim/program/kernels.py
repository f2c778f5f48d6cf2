"""What a CPU operator does: call another project's kernel or a function of npusim's, or jump."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

from msgspec import Struct

from npusim.program.signature import OperandType, Signature
from npusim.program.tensors import Arrays, Tensor


@dataclass(frozen=True, eq=False)
class TfliteOperator:
    """One operator of a .tflite file, for an interpreter to run."""

    model: bytes = field(repr=False)
    subgraph: int
    index: int
    inputs: tuple[int, ...]  # the file's numbers for the tensors of the CpuOperator
    outputs: tuple[int, ...]


class ValueKind(IntEnum):
    """The members of the union `KernelTypes`, in ExecuTorch's schema."""

    NULL = 1
    INT = 2
    BOOL = 3
    DOUBLE = 4
    TENSOR = 5
    STRING = 6
    INT_LIST = 7
    DOUBLE_LIST = 8
    BOOL_LIST = 9
    TENSOR_LIST = 10
    OPTIONAL_TENSOR_LIST = 11

    @property
    def holds_values(self) -> bool:
        """Whether it is a list of other values. Lists of doubles and of booleans hold plain numbers."""
        return self in (ValueKind.INT_LIST, ValueKind.TENSOR_LIST, ValueKind.OPTIONAL_TENSOR_LIST)


class EValue(NamedTuple):
    """An argument of an ExecuTorch kernel. A number that the program computes has a Tensor as its content."""

    kind: ValueKind
    content: Any


class ExecutorchOperator(Struct, frozen=True, eq=False):
    """One call of a kernel in ExecuTorch's runtime. The CpuOperator has its name."""

    overload: str
    arguments: tuple[EValue, ...]

    def held(self) -> Iterator[EValue]:
        """The arguments and members of lists that a Tensor holds."""
        for argument in self.arguments:
            items = argument.content if argument.kind.holds_values else [argument]
            yield from (item for item in items if isinstance(item.content, Tensor))

    def signature(self, outputs: Sequence[Tensor]) -> Signature:
        """Its options are its integer arguments, named by position: `2`, or `2.0` for the first of a list."""
        operands = (item.content for item in self.held() if item.kind is ValueKind.TENSOR)
        inputs = (OperandType.of(tensor) for tensor in operands if tensor not in outputs)
        values = {str(n): value for n, (_, value) in enumerate(self.arguments)}
        for n, (kind, items) in enumerate(self.arguments):
            if kind is ValueKind.INT_LIST:
                values |= {f"{n}.{i}": item.content for i, item in enumerate(items)}
        options = {name: value for name, value in values.items() if isinstance(value, int)}
        return Signature(tuple(inputs), tuple(map(OperandType.of, outputs)), options)


class Jump(Struct, frozen=True):
    """Unless its operator has an input and all of that is true, the run goes on at another node."""

    target: int  # an index into Program.nodes, or their count for the end


CpuKernel = TfliteOperator | ExecutorchOperator | Jump | Callable[[Arrays], Arrays]
