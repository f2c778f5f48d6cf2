"""What decides the cost of a CPU operator: the types and shapes of its operands, and its options."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from npusim.program.tensors import Purpose, Tensor


class OperandType(NamedTuple):
    shape: tuple[int, ...]
    type: str  # as numpy names it
    constant_bytes: int = 0
    values: tuple[int, ...] = ()  # of a small constant of integers, such as axes
    is_per_channel: bool = False  # in its quantisation

    @staticmethod
    def of(tensor: Tensor) -> "OperandType":
        is_constant = tensor.buffer.purpose is Purpose.CONSTANTS
        return OperandType(tensor.shape, tensor.dtype.name, tensor.nbytes * is_constant)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Signature(NamedTuple):
    """Operands are in the order of the operator's definition, without those that are left out."""

    inputs: tuple[OperandType, ...]
    outputs: tuple[OperandType, ...]
    options: Mapping[str, int]
