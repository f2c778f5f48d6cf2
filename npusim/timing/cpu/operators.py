"""The CPU operators that have a cost, and the work of each."""

from collections.abc import Callable, Mapping, Sequence

from npusim.program import COPY, JUMP, Signature
from npusim.timing.cpu import work

Operators = Mapping[str, Callable[[Signature, int], work.LoopCounts]]


def _by_name(operators: Mapping[Callable[[Signature, int], work.LoopCounts], Sequence[str]]) -> Operators:
    return {name: function for function, names in operators.items() for name in names}


def _aten(names: str) -> list[str]:
    return [f"aten::{name}" for name in names.split()]


CONVERSIONS = "QUANTIZE", "DEQUANTIZE", "CAST"
COMPARISONS = "EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"
BINARY = (
    *("ADD", "SUB", "MUL", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"),
    *("PRELU", "LOGICAL_AND", "LOGICAL_OR", *COMPARISONS),
)
UNARY = (
    *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LEAKY_RELU", "LOG", "LOGICAL_NOT"),
    *("LOGISTIC", "NEG", "RELU", "RELU6", "ROUND", "RSQRT", "SIN", "SQRT", "SQUARE", "TANH", "ZEROS_LIKE"),
)
DETECTION = "TFLite_Detection_PostProcess"

TFLITE_MICRO = _by_name(
    {
        work.convolution: ["CONV_2D"],
        work.depthwise_convolution: ["DEPTHWISE_CONV_2D"],
        work.transpose_convolution: ["TRANSPOSE_CONV"],
        work.fully_connected: ["FULLY_CONNECTED"],
        work.batch_matmul: ["BATCH_MATMUL"],
        work.lstm: ["UNIDIRECTIONAL_SEQUENCE_LSTM"],
        work.svdf: ["SVDF"],
        work.pool: ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"],
        work.reduce: ["MEAN", "SUM", "REDUCE_MAX"],
        work.arg_max: ["ARG_MAX", "ARG_MIN"],
        work.along_rows: ["SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"],
        work.detection: [DETECTION],
        work.elementwise: [*BINARY, "SELECT_V2"],
        work.unary: [*UNARY, *CONVERSIONS, "CUMSUM", "SHAPE", "EXPAND_DIMS"],
        work.space_to_depth: ["SPACE_TO_DEPTH"],
        work.each_axis: ["MIRROR_PAD"],
        work.add_n: ["ADD_N"],
        work.copy: ["RESHAPE", "SQUEEZE"],
        work.join: ["CONCATENATION", "PACK"],
        work.split: ["SPLIT", "SPLIT_V", "UNPACK"],
        work.gather: ["GATHER"],
        work.gather_nd: ["GATHER_ND"],
        work.by_pixels: [
            "RESIZE_BILINEAR",
            "RESIZE_NEAREST_NEIGHBOR",
            "SLICE",
            "DEPTH_TO_SPACE",
            "SPACE_TO_BATCH_ND",
            "BATCH_TO_SPACE_ND",
            "BROADCAST_TO",
        ],
        work.strided_slice: ["STRIDED_SLICE"],
        work.pad: ["PAD", "PADV2"],
        work.transpose: ["TRANSPOSE"],
    }
)

QUANTISERS = [
    f"{space}::{name}_per_tensor"
    for space in ("quantized_decomposed", "cortex_m")
    for name in ("quantize", "dequantize")
]
PER_CHANNEL, TO_DIM_ORDER = (
    "quantized_decomposed::dequantize_per_channel",
    "dim_order_ops::_to_dim_order_copy",
)
ATEN_UNARY = _aten("abs ceil cos erf exp floor log neg reciprocal relu round rsqrt sigmoid sin sqrt tanh")
ATEN_BINARY = _aten("add sub mul div atan2 maximum minimum")
ATEN_COMPARISONS = _aten("eq ne gt ge lt le")
PRIMITIVE = "executorch_prim::add"  # which stands for all that work on numbers, and for a view

EXECUTORCH = _by_name(
    {
        work.unary: [
            *QUANTISERS,
            *ATEN_UNARY,
            *_aten("gelu hardtanh leaky_relu clamp pow upsample_bilinear2d upsample_nearest2d"),
        ],
        work.each_axis: [PER_CHANNEL, TO_DIM_ORDER, "aten::permute_copy"],
        work.elementwise: [*ATEN_BINARY, *ATEN_COMPARISONS, "aten::where"],
        work.aten_reduce: _aten("mean sum amax argmax"),
        work.along_rows: _aten("_softmax _log_softmax native_layer_norm"),
        work.aten_pool: _aten("avg_pool2d max_pool2d_with_indices"),
        work.aten_index: _aten("index index_put"),
        work.aten_matmul: _aten("addmm mm bmm"),
        work.aten_convolution: ["aten::convolution"],
        work.copy: ["aten::view_copy"],
        work.aten_cat: ["aten::cat"],
        work.aten_slice: _aten("slice_copy select_copy index_select"),
        work.by_pixels: _aten("embedding constant_pad_nd expand_copy"),
        work.call_only: [PRIMITIVE],
    }
)

LOOKUPS = "GATHER", "GATHER_ND", "aten::embedding"  # which read only a part of a constant
CONVERTING = *CONVERSIONS, *QUANTISERS, PER_CHANNEL, TO_DIM_ORDER
_TYPED_BY_INPUT = "ARG_MAX", "ARG_MIN", "SOFTMAX", *COMPARISONS, "aten::argmax", *ATEN_COMPARISONS

# Operators that are not measured, and one that is whose kernel has the same loops.
_STAND_INS = {
    **dict.fromkeys((COPY, "CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"), "RESHAPE"),
    **dict.fromkeys(("REDUCE_MIN", "REDUCE_ALL", "REDUCE_ANY"), "REDUCE_MAX"),
    **dict.fromkeys(("RELU_0_TO_1", "RELU_N1_TO_1"), "RELU"),
    **dict.fromkeys(_aten("alias_copy clone copy_ squeeze_copy unsqueeze_copy"), "aten::view_copy"),
    "FILL": "ZEROS_LIKE",
    "SELECT": "SELECT_V2",
    "aten::amin": "aten::amax",
    "aten::argmin": "aten::argmax",
    "dim_order_ops::_clone_dim_order": TO_DIM_ORDER,
    JUMP: PRIMITIVE,
}


def measured_as(operator: str) -> str:
    return PRIMITIVE if operator.startswith("executorch_prim::") else _STAND_INS.get(operator, operator)


def kernel_types(operator: str, s: Signature) -> str:
    """Those that choose the kernel, such as `int8` or `float32 to int8`."""
    if operator in CONVERTING:
        return f"{s.inputs[0].type} to {s.outputs[0].type}"
    operands = s.inputs if operator in _TYPED_BY_INPUT else s.outputs
    return operands[0].type if operands else "int8"


def work_of(operator: str, signature: Signature, types: str) -> work.LoopCounts:
    function = TFLITE_MICRO.get(operator) or EXECUTORCH[operator]
    variant, terms = function(signature, work.element_bytes(types))
    return work.LoopCounts(variant, {"calls": 1, **terms})
