"""The oracle for a .tflite source: two interpreters, what is known of their faults, and how Vela rounds."""

from fractions import Fraction
from functools import cached_property

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from npusim.errors import HostError
from npusim.formats.limits import require_sound
from npusim.formats.tflite import unpack
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.hardware.npu import Npu
from npusim.host.cpu import CpuRuntime
from npusim.host.worker import LITERT, MICRO
from npusim.program import Arrays, CpuOperator, Layer, Tensor, TfliteOperator
from npusim.study.verify.oracle import RoundingLimit, Values

# On what share of its values a layer can be a step off, by cause. docs/verify.md has the measurements.
_FLOAT32 = 0.002  # Vela derives a multiplier in float32, and the interpreters in float64
_TABLE = 0.02  # each derives some entries of a table in its own way
_SLOPE = 0.25  # below zero, a slope such as 0.7 puts many values half-way between two steps
_SHORT_MULTIPLIER = 0.5  # Vela and TFLite Micro scale int16 sums by 15 bits, and LiteRT's FC by 31

_WEIGHTED = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV")
_MULTIPLYING = ("AVERAGE_POOL_2D", "BATCH_MATMUL", "MUL", "RESIZE_BILINEAR", "SQUARED_DIFFERENCE")
_SUMMING = ("MEAN", "SUM")
_RESCALING = ("ABS", "QUANTIZE", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")
_SLOPED = ("LEAKY_RELU", "PRELU")
_TABULATED = ("ELU", "EXP", "GELU", "HARD_SWISH", "LOG", "LOGISTIC", "RSQRT", "SOFTMAX", "SQRT", "TANH")
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")

_NO_ORACLE_IN_LITERT = {
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "Vela follows TFLite Micro's LSTM, which LiteRT's departs from",
    "NEG": "LiteRT's NEG takes no account of quantisation",
}


class TfliteOracle:
    """TFLite Micro, which devices run, with LiteRT for what it refuses and as the alternative."""

    has_lookalikes = False

    def __init__(self, model: bytes, name: str, npu: Npu) -> None:
        self.source = require_sound(read_vela_tflite(model, name, npu))
        self._model = model
        self._preferred, self._litert = CpuRuntime(self.source), CpuRuntime(self.source, [LITERT])

    def close(self) -> None:
        self._preferred.close()
        self._litert.close()

    def run(self, node: CpuOperator, inputs: Arrays, *, alternative: bool = False) -> Arrays:
        if alternative and self.interpreter(node) != MICRO:
            raise HostError("there is no second interpreter for it")
        runtime = self._litert if alternative else self._preferred
        outputs = [output.copy() for output in runtime.run(node, inputs)]
        if fault := _interpreter_fault(node, runtime.ran_on.get(node)):
            raise HostError(fault)
        return outputs

    def layer(self, node: CpuOperator, tensor: Tensor) -> Layer:
        return Layer(0, tensor.name, node.operator)

    def interpreter(self, node: CpuOperator, *, alternative: bool = False) -> str | None:
        return (self._litert if alternative else self._preferred).ran_on.get(node)

    def rounding_limit(self, node: CpuOperator) -> RoundingLimit | None:
        output, operator = node.outputs[0], node.operator
        if output.scale is None or output.dtype.kind not in "iu":
            return None
        ratios = [tensor.scale / output.scale for tensor in node.inputs if tensor.scale and output.scale]
        ties = max(map(_share_of_ties, ratios), default=0)
        if operator in _WEIGHTED:
            share = self._weighted_share(node, max(ratios, default=1))
            return None if share is None else RoundingLimit(share, _FLOAT32)
        if operator in _MULTIPLYING:
            return RoundingLimit(_FLOAT32, _FLOAT32)
        if operator in _SUMMING:
            terms = node.inputs[0].nbytes / output.nbytes if operator == "MEAN" and node.inputs else 1
            return RoundingLimit(
                _FLOAT32 + _share_of_double_rounding(max(ratios, default=1) / terms), _FLOAT32
            )
        if operator in _RESCALING or (operator == "CONCATENATION" and _changes_quantisation(node)):
            return RoundingLimit(_FLOAT32 + ties, _FLOAT32)
        if operator in _SLOPED:
            return RoundingLimit(_TABLE + ties + _SLOPE, _TABLE + ties)
        return RoundingLimit(_TABLE + ties, _TABLE) if operator in _TABULATED else None

    def undecided(self, node: CpuOperator, inputs: Arrays, actual: Values) -> NDArray[np.bool_] | bool:
        if (
            node.operator in (*_WEIGHTED, "BATCH_MATMUL")
            and actual.dtype == np.int16
            and not self.source.npu.is_u85
        ):
            return self._wrapped(node, inputs, actual)
        if node.operator in _COMPARISONS and len(inputs) == 2 and _changes_quantisation(node):
            # Each side is rounded to a 256th, once by Vela and twice by the interpreters.
            a, b = (
                (x - float(t.zero_point)) * (t.scale or 1) for t, x in zip(node.inputs, inputs, strict=True)
            )
            return np.asarray(np.abs(a - b) < 2 / 256)
        return False

    def _weighted_share(self, node: CpuOperator, ratio: float) -> float | None:
        dtype, (weight_scale, has_wide_bias) = node.outputs[0].dtype, self._parameters[node]
        rounded_twice = _FLOAT32 + _share_of_double_rounding(ratio * weight_scale)  # by one side only
        if node.operator == "FULLY_CONNECTED" and self.interpreter(node) == LITERT:
            return _SHORT_MULTIPLIER if dtype == np.int16 else rounded_twice
        if dtype == np.int16 and not has_wide_bias:
            return rounded_twice
        return _FLOAT32 if dtype == np.uint8 else None

    @cached_property
    def _parameters(self) -> dict[CpuOperator, tuple[float, bool]]:
        """Each weighted layer's largest weight scale, and whether it has an int64 bias."""
        model, found = unpack(self._model), {}
        for node in self.source.all_nodes:
            if isinstance(node, CpuOperator) and node.operator in _WEIGHTED:
                assert isinstance(node.kernel, TfliteOperator)
                graph = model.subgraphs[node.kernel.subgraph]
                _, weights, *others = (
                    graph.tensors[i] for i in graph.operators[node.kernel.index].inputs if i >= 0
                )
                scales = weights.quantization and weights.quantization.scale
                has_wide_bias = any(tensor.type == schema.TensorType.INT64 for tensor in others)
                found[node] = 1.0 if scales is None else float(max(scales, default=1)), has_wide_bias
        return found

    def _wrapped(self, node: CpuOperator, inputs: Arrays, actual: Values) -> NDArray[np.bool_] | bool:
        """The 16-bit kernels wrap a rescaled sum at 32 bits, where a U55 or U65 saturates.

        A saturated element is right if a far weaker input saturates it the same way.
        """
        limits = np.iinfo(np.int16)
        if not (saturated := np.isin(actual, (limits.min, limits.max))).any():
            return False
        first = next((i for i, array in enumerate(inputs) if array.dtype == np.int16), None)
        weak, *_ = self.run(node, [array >> 8 if i == first else array for i, array in enumerate(inputs)])
        return np.asarray(saturated & (actual == weak))


def _interpreter_fault(node: CpuOperator, interpreter: str | None) -> str | None:
    """Why a result that an interpreter did give is not to be trusted."""
    if not any(tensor.scale for tensor in node.inputs):
        return None
    is_wide = node.inputs[0].dtype == np.int16
    if node.operator in (*_COMPARISONS, "CONCATENATION") and is_wide and _changes_quantisation(node):
        return f"the interpreters' {node.operator} takes no account of int16 scales"
    return _NO_ORACLE_IN_LITERT.get(node.operator) if interpreter == LITERT else None


def _changes_quantisation(node: CpuOperator) -> bool:
    return len({(t.scale, t.zero_point) for t in (*node.inputs, *node.outputs) if t.scale}) > 1


def _share_of_ties(factor: float) -> float:
    """A factor within float32's error of 3/4 puts a fourth of all integers half-way between two steps."""
    if not 0 < factor < np.inf:
        return 0
    near = Fraction(factor).limit_denominator(256)
    return 1 / near.denominator if near.denominator % 2 == 0 and abs(near / factor - 1) < 1e-6 else 0


def _share_of_double_rounding(factor: float) -> float:
    """Rounding twice moves what lies within half of the first rounding's step of a tie."""
    return min(factor, 1 / 3)
