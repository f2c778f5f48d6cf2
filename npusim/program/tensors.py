"""Buffers, and the tensors that lie in them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.hardware.memory_system import Area
from npusim.operations import DType

Arrays = list[NDArray[Any]]


class Purpose(Enum):
    CONSTANTS = "constants"
    ARENA = "arena"
    FAST_SCRATCH = "fast scratch"
    TENSOR = "tensor"  # one tensor outside the arena: a separate input or output, or a CPU operator's

    @property
    def area(self) -> Area:
        """What a system places it as."""
        if self is Purpose.CONSTANTS:
            return "constants"
        return "cache" if self is Purpose.FAST_SCRATCH else "arena"


@dataclass(frozen=True, eq=False)
class Buffer:
    """A stretch of memory that shares no byte with another. It is known by its identity."""

    purpose: Purpose
    size: int
    content: bytes = field(default=b"", repr=False)  # its first bytes after a reset; the rest are zero
    is_missing: bool = False  # it holds constants that were not given, so it can be timed but not run


class Extent(NamedTuple):
    """Part of a buffer: a region of a stream, or the home of a tensor."""

    buffer: Buffer
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense tensor that the host can see. Its shape is the model's, whatever its order in memory."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    buffer: Buffer
    offset: int = 0
    scale: float | None = None
    zero_point: int = 0
    dim_order: tuple[int, ...] = ()  # its axes from the outermost in memory, if they are not in order
    is_dynamic: bool = False  # `shape` is only a bound, or it is a number whose type shows as it is computed

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def memory_shape(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.dim_order) or self.shape

    def from_memory(self, data: NDArray[np.uint8], shape: Sequence[int] | None = None) -> NDArray[Any]:
        """A view of its bytes as an array. A dynamic tensor may have another `shape` than its bound."""
        return from_memory(data, self.dtype, self.shape if shape is None else shape, self.dim_order)

    def to_memory(self, array: NDArray[Any]) -> NDArray[Any]:
        """A view of its values with the axes in memory order. Leading axes of samples stay in front."""
        lead = array.ndim - len(self.dim_order)
        return array.transpose(*range(lead), *(lead + axis for axis in self.dim_order))


def from_memory(
    data: NDArray[np.uint8], dtype: DType, shape: Sequence[int], dim_order: Sequence[int]
) -> NDArray[Any]:
    """A view of the first bytes as an array of this shape, whose axes lie in this order."""
    elements = data[: math.prod(shape) * dtype.itemsize].view(dtype)
    if not dim_order:
        return elements.reshape(shape)
    return elements.reshape([shape[axis] for axis in dim_order]).transpose(np.argsort(dim_order))
