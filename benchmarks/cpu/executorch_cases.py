"""Kernels of ExecuTorch on random shapes. A program holds many cases of one operator, on constants."""

import math
from functools import cached_property

import numpy as np

import npusim
from benchmarks.cpu.counting import executorch_counts
from benchmarks.cpu.shapes import ELEMENTS, MACS, Shapes
from npusim.formats.pte_values import SCALAR_TYPES
from npusim.geometry import round_up
from npusim.program import ValueKind
from npusim.storage import scratch_folder
from npusim.timing.cpu import operators
from tests.formats.containers import Pte

_CODES = {dtype.name: number for number, dtype in SCALAR_TYPES.items()}
_NUMBERS = {bool: ValueKind.BOOL, int: ValueKind.INT, float: ValueKind.DOUBLE}
_OVERLOADS = {
    **dict.fromkeys((*operators.ATEN_COMPARISONS, "aten::slice_copy", "aten::index"), "Tensor_out"),
    **dict.fromkeys(("aten::upsample_bilinear2d", "aten::upsample_nearest2d"), "vec_out"),
    "aten::pow": "Tensor_Scalar_out",
    "aten::select_copy": "int_out",
    "aten::sum": "IntList_out",
    "aten::where": "self_out",
}
_SCALARS = {  # the arguments that follow the tensors
    "gelu": ["none"],
    "hardtanh": [0.0, 6.0],
    "clamp": [0.0, 6.0],
    "leaky_relu": [0.1],
    "pow": [2.0],
    "add": [1],
    "sub": [1],
}
_MOVING = "view_copy", "permute_copy", "cat", "slice_copy", "select_copy", "constant_pad_nd", "expand_copy"


def types_of(operator):
    name = operator.partition("::")[2]
    if "quantize" in name:
        pairs = (("float32", other)[:: -1 if name.startswith("de") else 1] for other in ("int8", "int16"))
        return [" to ".join(pair) for pair in pairs]
    if operator == operators.TO_DIM_ORDER:
        return ["float32 to float32", "int8 to int8", "int64 to int32", "int32 to float32"]
    return ["float32", "int8"] if name in _MOVING else ["float32"]


class Cases(Pte, Shapes):
    def __init__(self, operator, types, seed):
        super().__init__()
        self.random, self.code, self.name = np.random.default_rng(seed), operator, operator.partition("::")[2]
        self.type, self.output_type = types.split(" to ")[0], types.split(" to ")[-1]
        self.planned_sizes = [0, 0]
        self.ends = [self.result((1,), "float32")]

    def add_case(self):
        if self.code == operators.PRIMITIVE:
            self.call(1, len(self.operators), [self.argument(n) for n in (1, 2, 0)])
            self.operators.append({0: self.code, 1: "Scalar"})
            return
        arguments, shape, *dtype = self.case(self.any_shape(most=ELEMENTS // 4))
        results = [self.result(shape, *dtype)]
        if self.name == "max_pool2d_with_indices":
            results.append(self.result(shape, "int64"))
        elif self.name == "native_layer_norm":  # its mean, and the inverse of its deviation
            results += (self.result((*shape[:-1], 1)) for _ in range(2))
        returned = self.value(ValueKind.TENSOR_LIST, {0: np.int32(results)}) if results[1:] else results[0]
        self.call(1, len(self.operators), [*map(self.argument, arguments), *results, returned])
        self.operators.append({0: self.code, 1: _OVERLOADS.get(self.code, "out")})

    @cached_property
    def file(self):
        return self.pack(self.ends, self.ends, in_segments=True)

    def nodes(self):
        with scratch_folder() as scratch:
            (scratch / "cases.pte").write_bytes(self.file)
            return npusim.load(scratch / "cases.pte", "u55-128").nodes

    def counts(self):
        return executorch_counts(self.file)

    def result(self, shape, dtype=None):
        dtype, at = dtype or self.output_type, self.planned_sizes[1]
        self.planned_sizes[1] += round_up(math.prod(shape) * np.dtype(dtype).itemsize, 16)
        return self.tensor(shape, _CODES[dtype], at)

    def argument(self, value):
        if isinstance(value, np.ndarray):
            self.constants.append(value.tobytes().ljust(round_up(value.nbytes, 16), b"\0"))
            layout = {0: np.int8(_CODES[value.dtype.name]), 2: np.int32(value.shape)}
            data = {3: np.arange(value.ndim, dtype="u1"), 5: np.uint32(len(self.constants) - 1)}
            return self.value(ValueKind.TENSOR, layout | data)
        if isinstance(value, list | tuple):
            items = list(map(self.argument, value))
            if isinstance(value[0], np.ndarray):
                is_optional = self.name in ("index", "index_put")
                kind = ValueKind.OPTIONAL_TENSOR_LIST if is_optional else ValueKind.TENSOR_LIST
                return self.value(kind, {0: np.int32(items)})
            return self.value(ValueKind.INT_LIST, {0: np.int64(items)})
        if value is None or isinstance(value, str):
            return self.value(ValueKind.STRING, {0: value}) if value else self.value(ValueKind.NULL, {})
        return self.value(_NUMBERS[type(value)], {0: np.array(value)[()]})

    def operand(self, shape):
        values = self.random.normal(size=shape) * (1 if self.type == "float32" else 32)
        return (abs(values) + 0.1 if self.name in ("log", "sqrt", "rsqrt") else values).astype(self.type)

    def case(self, shape):
        """The arguments, and the result's shape and any type of its own."""
        x, name, rank = self.operand(shape), self.name, len(shape)
        axis = rank - self.one_of(1, 2)
        if "quantize" in name:
            return self.quantiser(x), shape
        if self.code in (*operators.ATEN_BINARY, *operators.ATEN_COMPARISONS, "aten::where"):
            arguments = [x > 0] * (name == "where") + [x, self.operand(self.broadcast(shape))]
            is_comparison = self.code in operators.ATEN_COMPARISONS
            return arguments + _SCALARS.get(name, []), shape, "bool" if is_comparison else None
        match name:
            case "_to_dim_order_copy":
                return [x, False, list(range(rank))], shape
            case "_softmax" | "_log_softmax":
                return [x, rank - 1, False], shape
            case "argmax":
                return [x, axis, False], x.sum(axis).shape, "int64"
            case "mean" | "sum" | "amax":
                axes = tuple(range(axis, rank))
                return [x, axes, True] + [None] * (name != "amax"), x.sum(axes, keepdims=True).shape
            case "addmm" | "mm" | "bmm":
                rows, depth, columns = (self.between(2, 48) for _ in range(3))
                lead = (self.between(1, 3),) * (name == "bmm")
                pair = [self.operand((*lead, rows, depth)), self.operand((*lead, depth, columns))]
                return [self.operand((columns,)), *pair, 1, 1] if name == "addmm" else pair, (
                    *lead,
                    rows,
                    columns,
                )
            case "convolution":
                return self.convolution()
            case "upsample_bilinear2d" | "upsample_nearest2d":
                _, h, w, c = self.any_shape(4, ELEMENTS // 8)
                size, corners = (2 * h, 2 * w), [False] * ("bilinear" in name)
                return [self.operand((1, c, h, w)), size, *corners, None], (1, c, *size)
            case "avg_pool2d" | "max_pool2d_with_indices":
                (_, h, w, c), kernel = (
                    self.any_shape(4, ELEMENTS // 16),
                    (self.between(1, 4), self.between(2, 4)),
                )
                rest = [False, True, None] if name == "avg_pool2d" else [(1, 1), False]
                ifm = self.operand((1, c, h + kernel[0] - 1, w + kernel[1] - 1))
                return [ifm, kernel, (1, 1), (0, 0), *rest], (1, c, h, w)
            case "native_layer_norm":
                return [x, shape[-1:], self.operand(shape[-1:]), self.operand(shape[-1:]), 1e-5], shape
            case "index" | "index_put":
                taken = x[indices := self.random.integers(len(x), size=self.between(1, len(x)))]
                return (
                    ([x, [indices]], taken.shape)
                    if name == "index"
                    else ([x, [indices], taken, False], shape)
                )
            case "index_select":
                indices = self.random.integers(shape[axis], size=self.between(1, shape[axis]))
                return [x, axis, indices], x.take(indices, axis).shape
            case "embedding":
                indices = self.random.integers(shape[-2], size=self.between(1, 64))
                return [self.operand(shape[-2:]), indices, -1, False, False], (len(indices), shape[-1])
            case _ if name in _MOVING:
                return self.move(x, axis)
        return [x, *_SCALARS.get(name, [])], shape

    def quantiser(self, x):
        stored = self.output_type if self.name.startswith("quantize") else self.type
        limits = [int(np.iinfo(stored).min), int(np.iinfo(stored).max), _CODES[stored]]
        real_type = [None] * self.code.startswith("quantized_decomposed::de")
        if self.code == operators.PER_CHANNEL:
            return [x, np.full(len(x), 0.03), np.zeros(len(x), np.int64), 0, *limits, *real_type]
        return [x, 0.03, 0, *limits, *real_type]

    def convolution(self):
        while True:
            h, w, inputs, outputs = (self.between(2, 32) for _ in range(4))
            kernel, is_transposed = self.one_of((1, 1), (3, 3), (1, 5), (2, 2)), self.one_of(False, True)
            if h * w * inputs * outputs * math.prod(kernel) <= MACS // 16:
                break
        small, large, step = (h, w), (h + kernel[0] - 1, w + kernel[1] - 1), -1 if is_transposed else 1
        (source, target), channels = (large, small)[::step], (outputs, inputs)[::step]
        tensors = map(self.operand, ((1, inputs, *source), (*channels, *kernel), (outputs,)))
        return [*tensors, (1, 1), (0, 0), (1, 1), is_transposed, (0, 0), 1], (1, outputs, *target)

    def move(self, x, axis):
        order, half = self.random.permutation(x.ndim).tolist(), (x.shape[axis] + 1) // 2
        arguments, result = {
            "view_copy": ([x, [x.size]], x.ravel()),
            "permute_copy": ([x, order], x.transpose(order)),
            "cat": ([[x, x], axis], np.concatenate([x, x], axis)),
            "slice_copy": ([x, axis, 0, half, 1], x.take(range(half), axis)),
            "select_copy": ([x, axis, 0], x.take(0, axis)),
            "constant_pad_nd": ([x, [1] * 4, 0], np.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2)),
            "expand_copy": ([x.take([0], -2), x.shape, False], x),
        }[self.name]
        return arguments, result.shape
