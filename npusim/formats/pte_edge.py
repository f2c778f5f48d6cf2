"""The steps that take a .pte program's floats to its delegates' integers, and back."""

from dataclasses import dataclass

import numpy as np

from npusim.operations import DType
from npusim.program import Arrays

EDGE_OPERATORS = ("::quantize_per_tensor", "::dequantize_per_tensor")  # in any namespace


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
