"""The source model, one operator at a time, with what is known of the interpreters' own faults."""

from contextlib import suppress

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
# The same holds for these, except on int8.
_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_NO_ORACLE_IN_LITERT = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "Vela follows TFLite Micro's LSTM, which LiteRT's departs from",
    "NEG": "LiteRT's NEG takes no account of quantisation",
}


class Oracle:
    def __init__(self, source: Program) -> None:
        self._first, self._second = CpuRuntime(source), CpuRuntime(source, [LITERT])
        self.ran_on = self._first.ran_on

    def close(self) -> None:
        self._first.close()
        self._second.close()

    def run(self, node: CpuOperator, inputs: Arrays) -> Arrays:
        outputs = [output.copy() for output in self._first.run(node, inputs)]
        is_quantised = any(tensor.scale for tensor in node.inputs)
        if node.operator in _NO_ORACLE_IN_LITERT and self.ran_on[node] == LITERT and is_quantised:
            raise HostError(_NO_ORACLE_IN_LITERT[node.operator])
        return outputs

    def attempt(self, node: CpuOperator, inputs: Arrays) -> Arrays:
        """Nothing if it fails: values that the model never had may be refused, as bad indices are."""
        try:
            return self.run(node, inputs)
        except HostError:
            return []

    def reconsider(
        self, node: CpuOperator, inputs: Arrays, output: int, expected: Array, actual: Array
    ) -> Array:
        """What to expect of an output after all, where the fault for a difference is the oracle's."""
        # Where the interpreters disagree, as in RELU6 and some int16 operators, Vela may follow LiteRT.
        if self.ran_on.get(node) == MICRO:
            with suppress(HostError):
                if np.array_equal(self._second.run(node, inputs)[output], actual):
                    return actual
        if node.operator in (*_WEIGHTED, "BATCH_MATMUL") and expected.dtype == np.int16:
            with suppress(HostError):
                return np.where(self._saturates(node, inputs, actual), actual, expected)
        return expected

    def may_round_apart(self, node: CpuOperator) -> bool:
        """Whether a difference of one step is no fault. It is one in the operators that Vela gets exactly."""
        output = node.outputs[0]
        if output.scale is None or output.dtype.kind not in "iu":
            return False
        if node.operator == "FULLY_CONNECTED" and self.ran_on.get(node) != MICRO:
            return True  # LiteRT rounds once where TFLite Micro, and so Vela, rounds twice
        return node.operator in _ROUNDED_APART or (node.operator in _WEIGHTED and output.dtype != np.int8)

    def _saturates(self, node: CpuOperator, inputs: Arrays, actual: Array) -> Array:
        """The 16-bit kernels wrap a rescaled sum at 32 bits, where the NPU saturates.

        A saturated element is right if a far weaker input saturates it the same way.
        """
        first = next((i for i, array in enumerate(inputs) if array.dtype == np.int16), None)
        weak, *_ = self.run(node, [array >> 8 if i == first else array for i, array in enumerate(inputs)])
        limits = np.iinfo(np.int16)
        return np.asarray((actual == weak) & np.isin(actual, (limits.min, limits.max)))
