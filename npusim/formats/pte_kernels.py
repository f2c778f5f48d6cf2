"""The few ExecuTorch operators that npusim runs itself, so that most exports need no PyTorch.

They are the steps that quantise and dequantise at a delegate's edges, and those that only move data.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npusim.formats.regions import pass_on
from npusim.operations import DType
from npusim.program import Arrays, EValue, ExecutorchOperator, Tensor
from npusim.program.kernels import CpuKernel

EDGE_OPERATORS = ("::quantize_per_tensor", "::dequantize_per_tensor")  # in any namespace
COPY_INTO = "aten::copy_"  # which updates a mutable buffer
VIEW = "executorch_prim::et_view"


def kernel_for(
    operator: str, call: ExecutorchOperator, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> CpuKernel:
    """npusim's own, or else the call as it is."""
    if operator == VIEW:
        return Reshape(tuple(_size(size, inputs) for size in call.arguments[1].content))
    if len(inputs) != 1 or len(outputs) != 1 or _layout(inputs[0]) != _layout(outputs[0]):
        return call
    if operator.endswith(EDGE_OPERATORS):
        scale, *integers = (argument.content for argument in call.arguments[1:5])
        zero_point, low, high = map(int, integers)
        return Edge(float(scale), zero_point, low, high, outputs[0].dtype)
    return pass_on if operator == COPY_INTO and inputs[0].dtype == outputs[0].dtype else call


def _layout(tensor: Tensor) -> object:
    return tensor.shape, tensor.dim_order


def _size(size: EValue, inputs: Sequence[Tensor]) -> tuple[bool, int]:
    return (
        (True, inputs.index(size.content)) if isinstance(size.content, Tensor) else (False, int(size.content))
    )


@dataclass(frozen=True)
class Reshape:
    sizes: tuple[
        tuple[bool, int], ...
    ]  # whether each is computed, and then which input has it; or else itself

    def __call__(self, inputs: Arrays) -> Arrays:
        return [inputs[0].reshape([int(inputs[n]) if is_computed else n for is_computed, n in self.sizes])]


@dataclass(frozen=True)
class Edge:
    """Quantises or dequantises as ExecuTorch's kernels do: in float32, with ties to even."""

    scale: float
    zero_point: int
    low: int
    high: int
    dtype: DType  # of the result

    def __call__(self, inputs: Arrays) -> Arrays:
        (values,) = inputs
        with np.errstate(all="ignore"):
            scale = np.float32(self.scale)
            if self.dtype.kind == "f":
                result = (values - np.float64(self.zero_point)).astype(np.float32) * scale
            else:
                steps = np.nan_to_num(np.rint(values.astype(np.float32) * (1 / scale)))
                result = np.clip(steps.astype(np.float64) + self.zero_point, self.low, self.high)
            return [result.astype(self.dtype)]
