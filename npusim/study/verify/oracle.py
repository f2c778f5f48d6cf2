"""The source model, one operator at a time, each on the interpreter that Vela sets out to equal."""

from contextlib import closing

import numpy as np

from npusim.host.cpu import CpuRuntime
from npusim.host.worker import LITERT, MICRO
from npusim.program import Arrays, CpuOperator, Program

# Vela derives its multipliers, tables or rounding for these in its own way, so they can be one step off.
_ROUNDED_APART = frozenset(
    """ABS AVERAGE_POOL_2D BATCH_MATMUL ELU EXP GELU HARD_SWISH LEAKY_RELU LOG LOGISTIC MEAN MUL PRELU
    QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 RESIZE_BILINEAR RSQRT SOFTMAX SQRT SQUARED_DIFFERENCE SUM
    TANH UNIDIRECTIONAL_SEQUENCE_LSTM""".split()  # noqa: SIM905
)
# The same holds for these, except on int8.
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")


class Oracle(closing[CpuRuntime]):
    def __init__(self, source: Program, compiled: Program) -> None:
        self._runtime = CpuRuntime(source)
        super().__init__(self._runtime)
        self.ran_on = self._runtime.ran_on
        left_on_cpu = {node.operator for node in compiled.nodes if isinstance(node, CpuOperator)}
        for node in source.nodes:
            if isinstance(node, CpuOperator) and node.operator not in left_on_cpu and _follows_litert(node):
                self.ran_on[node] = LITERT

    def run(self, node: CpuOperator, inputs: Arrays) -> Arrays:
        return [output.copy() for output in self._runtime.run(node, inputs)]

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
