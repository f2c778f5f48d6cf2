"""The source model, one operator at a time, each on the interpreter that Vela sets out to equal."""

from contextlib import closing

import numpy as np

from npusim.errors import HostError
from npusim.host.cpu import CpuRuntime
from npusim.host.worker import LITERT, MICRO
from npusim.program import Arrays, CpuOperator, Program
from npusim.study.verify.sightings import Array

# Vela derives its multipliers, tables or rounding for these in its own way, so they can be one step off.
_ROUNDED_APART = frozenset(
    """ABS AVERAGE_POOL_2D BATCH_MATMUL ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MEAN MUL PRELU
    QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUM
    TANH""".split()  # noqa: SIM905
)
_LSTM = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# The same holds for these, except on int8.
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


class Oracle(closing[CpuRuntime]):
    def __init__(self, source: Program, compiled: Program) -> None:
        self._runtime = CpuRuntime(source)
        super().__init__(self._runtime)
        self.ran_on = self._runtime.ran_on
        left_on_cpu = {node.operator for node in compiled.nodes if isinstance(node, CpuOperator)}
        operators = (node for node in source.nodes if isinstance(node, CpuOperator))
        self._on_npu = {node for node in operators if node.operator not in left_on_cpu}
        self.ran_on |= dict.fromkeys(filter(_follows_litert, self._on_npu), LITERT)

    def run(self, node: CpuOperator, inputs: Arrays) -> Arrays:
        outputs = [output.copy() for output in self._runtime.run(node, inputs)]
        if node.operator == _LSTM and self.ran_on[node] == LITERT and node in self._on_npu:
            raise HostError("Vela follows TFLite Micro's LSTM, which LiteRT's departs from")
        return outputs

    def unwrapped(self, node: CpuOperator, inputs: Arrays, expected: Array, actual: Array) -> Array:
        """`expected`, mended where the interpreter overflowed.

        Its 16-bit kernels wrap a rescaled sum at 32 bits, where the NPU saturates. A saturated element is
        right if a far weaker input saturates it the same way.
        """
        if node.operator not in (*_WEIGHTED, "BATCH_MATMUL") or expected.dtype != np.int16:
            return expected
        first = next((i for i, array in enumerate(inputs) if array.dtype == np.int16), None)
        weak, *_ = self.run(node, [array >> 8 if i == first else array for i, array in enumerate(inputs)])
        limits = np.iinfo(np.int16)
        return np.where((actual == weak) & np.isin(actual, (limits.min, limits.max)), actual, expected)

    def may_round_apart(self, node: CpuOperator) -> bool:
        """Whether a difference of one step is no fault. It is one in the operators that Vela gets exactly."""
        output = node.outputs[0]
        if output.scale is None or output.dtype.kind not in "iu":
            return False
        if node.operator == "FULLY_CONNECTED" and self.ran_on.get(node) != MICRO:
            return True  # LiteRT rounds once where TFLite Micro, and so Vela, rounds twice
        return node.operator in _ROUNDED_APART or (node.operator in _WEIGHTED and output.dtype != np.int8)


def _follows_litert(node: CpuOperator) -> bool:
    """The two operators in which the interpreters differ and Vela sides with LiteRT."""
    return node.operator == "RELU6" or (node.operator == "SOFTMAX" and node.inputs[0].dtype.itemsize == 2)
