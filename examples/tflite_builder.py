"""Build quantised .tflite models with random weights, on LiteRT's schema and without TensorFlow.

Every tensor carries a sample: its real values for a calibration input. The sample gives the tensor its shape
and its quantisation, so an operator needs only a line of numpy, and activations use their whole range.

    model = Model(seed=1)
    image = model.input((1, 32, 32, 3))
    features = model.conv(image, 16, kernel=3, activation="RELU")
    model.save("tiny.tflite", model.add(features, model.depthwise(features)))
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array = NDArray[Any]
Pair = int | tuple[int, int]  # height and width

POOLS: dict[str, Any] = {"MAX": np.max, "AVERAGE": np.mean}
CLAMPS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Quantisation(NamedTuple):
    """real = scale * (stored - zero_point), with a scale for all, for each index of `axis`, or none."""

    dtype: DTypeLike
    scale: Any = None  # a float, an array or None
    zero_point: int = 0
    axis: int = 0

    @classmethod
    def covering(cls, values: ArrayLike, dtype: DTypeLike) -> "Quantisation":
        """Span the values and zero. As in TensorFlow Lite, only 8-bit types have a zero point."""
        low, high, limits = (
            float(np.min(values, initial=0)),
            float(np.max(values, initial=0)),
            np.iinfo(dtype),
        )
        if limits.bits > 8:
            return cls(dtype, max(-low, high) / limits.max)
        scale = (high - low) / 255
        return cls(dtype, scale, round(limits.min - low / scale))

    def store(self, values: Array) -> Array:
        if self.scale is None:
            return values.astype(self.dtype)
        scale = np.reshape(self.scale, (-1,) + (1,) * (values.ndim - 1 - self.axis))
        limits = np.iinfo(self.dtype)
        stored: Array = np.clip(np.rint(values / scale) + self.zero_point, limits.min, limits.max)
        return stored.astype(self.dtype).reshape(values.shape)


PARAMETER = Quantisation("int32")  # of axes, shapes and indices


@dataclass(frozen=True, eq=False)
class Tensor:
    index: int
    name: str
    shape: tuple[int, ...]
    quantisation: Quantisation
    sample: Array = field(repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.quantisation.dtype)


class Window(NamedTuple):
    """How a kernel moves over a feature map."""

    kernel: Pair
    stride: Pair = 1
    padding: str = "SAME"
    dilation: Pair = 1

    def patches(self, values: Array) -> Array:
        """What each output pixel sees, as (batch, y, x, channel, kernel y, kernel x)."""
        kernel, stride, dilation = map(pair, (self.kernel, self.stride, self.dilation))
        span = (kernel - 1) * dilation + 1
        if self.padding == "SAME":
            size = np.array(values.shape[1:3])
            missing = np.maximum((size - 1) // stride * stride + span - size, 0)
            values = np.pad(values, [(0, 0), *((n // 2, n - n // 2) for n in missing), (0, 0)])
        patches: Array = sliding_window_view(values, span, axis=(1, 2))  # type: ignore[call-overload]
        return patches[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]

    def describe(self, options: Any) -> Any:
        """Fill in an operator's options, which store only the fields that they have."""
        options.padding = getattr(schema.Padding, self.padding)
        options.filterHeight, options.filterWidth = pair(self.kernel)
        options.strideH, options.strideW = pair(self.stride)
        options.dilationHFactor, options.dilationWFactor = pair(self.dilation)
        return options


def operator_code(name: str) -> Any:
    """A name that is not built in is that of a custom operator."""
    code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
    custom = name if code == schema.BuiltinOperator.CUSTOM else None
    return schema.OperatorCodeT(min(code, 127), custom, builtinCode=code)


def pair(value: Pair) -> Array:
    return np.broadcast_to(value, 2)


class Graph:
    """Tensors and operators. `samples` calibration inputs are stacked along the batch axis."""

    def __init__(self, seed: int = 0, samples: int = 1) -> None:
        self.random = np.random.default_rng(seed)
        self.samples = samples
        self.tensors: list[Tensor] = []
        self.inputs: list[Tensor] = []
        self.subgraph = schema.SubGraphT(name="main", tensors=[], operators=[])
        self.codes: dict[str, int] = {}  # the kinds of operator in use, and their numbers in the file
        self._buffers = [schema.BufferT()]  # the first is empty, for tensors that have no content

    def tensor(self, name: str, sample: Array, to: Quantisation, content: Array | None = None) -> Tensor:
        """Declare a tensor. A name that is taken gets a number."""
        index = len(self.tensors)
        if any(other.name == name for other in self.tensors):
            name = f"{name}_{index}"
        shape = sample.shape
        kind = getattr(schema.TensorType, np.dtype(to.dtype).name.upper())
        record = schema.TensorT(name=name, type=kind)
        if content is not None:
            record.buffer = len(self._buffers)
            self._buffers.append(schema.BufferT(data=np.frombuffer(content.tobytes(), np.uint8)))
        elif shape:
            shape = (shape[0] // self.samples, *shape[1:])
        if to.scale is not None:
            scales = np.atleast_1d(to.scale).tolist()
            record.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[to.zero_point] * len(scales), quantizedDimension=to.axis
            )
        record.shape = list(shape)
        self.subgraph.tensors.append(record)
        self.tensors.append(Tensor(index, name, shape, to, sample))
        return self.tensors[-1]

    def input(
        self,
        shape: tuple[int, ...],
        dtype: DTypeLike = "int8",
        *,
        name: str = "input",
        to: Quantisation | None = None,
        sample: Array | None = None,
    ) -> Tensor:
        """By default it spans about -4 to 4, and is calibrated for noise that fills its type."""
        to = to or Quantisation.covering(self.random.uniform(3, 5, 2) * (-1, 1), dtype)
        if sample is None:
            sample = self.noise((shape[0] * self.samples, *shape[1:]), to)
        self.inputs.append(self.tensor(name, sample, to))
        return self.inputs[-1]

    def noise(self, shape: tuple[int, ...], to: Quantisation) -> Array:
        """Real values that `to` stores exactly, spread evenly over its type."""
        limits = np.iinfo(to.dtype)
        stored = self.random.integers(limits.min, limits.max, shape, endpoint=True)
        return (stored - to.zero_point) * (to.scale or 1)

    def constant(self, values: ArrayLike, to: Quantisation = PARAMETER, name: str = "constant") -> Tensor:
        sample = np.asarray(values)
        return self.tensor(name, sample, to, to.store(sample))

    def connect(
        self, code: str, inputs: list[Tensor | None], outputs: list[Tensor], options: Any = None
    ) -> None:
        """Append the operator `code`. None stands for an optional input that is left out."""
        self.subgraph.operators.append(
            schema.OperatorT(
                opcodeIndex=self.codes.setdefault(code, len(self.codes)),
                inputs=[tensor.index if tensor else -1 for tensor in inputs],
                outputs=[tensor.index for tensor in outputs],
                builtinOptionsType=getattr(schema.BuiltinOptions, type(options).__name__[:-1], 0),
                builtinOptions=options,
            )
        )

    def operator(
        self,
        code: str,
        inputs: list[Any],
        sample: Array,
        options: Any = None,
        *,
        name: str | None = None,
        activation: str = "NONE",
        to: Quantisation | None = None,
    ) -> Tensor:
        """Append an operator whose output is `sample`, by default calibrated in its first input's type."""
        if activation != "NONE":
            sample = np.clip(sample, *CLAMPS[activation])
            options.fusedActivationFunction = getattr(schema.ActivationFunctionType, activation)
        output = self.tensor(
            name or code.lower(), sample, to or Quantisation.covering(sample, inputs[0].dtype)
        )
        self.connect(code, inputs, [output], options)
        return output

    def save(self, path: str | Path, *outputs: Tensor) -> Path:
        self.subgraph.inputs = [tensor.index for tensor in self.inputs]
        self.subgraph.outputs = [tensor.index for tensor in outputs]
        codes = [operator_code(name) for name in self.codes]
        model = schema.ModelT(
            version=3, operatorCodes=codes, subgraphs=[self.subgraph], buffers=self._buffers
        )
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
        Path(path).write_bytes(builder.Output())
        return Path(path)


class Model(Graph):
    """The usual layers. `**output` is the `name`, `activation` and `to` of `Graph.operator`."""

    def conv(
        self,
        x: Tensor,
        depth: int,
        kernel: Pair = 1,
        stride: Pair = 1,
        padding: str = "SAME",
        dilation: Pair = 1,
        **output: Any,
    ) -> Tensor:
        window = Window(kernel, stride, padding, dilation)
        weights = self.weights((depth, *pair(kernel), x.shape[-1]))
        sums = np.tensordot(window.patches(x.sample), weights, ((4, 5, 3), (1, 2, 3)))
        return self.weighted("CONV_2D", x, weights, sums, window.describe(schema.Conv2DOptionsT()), **output)

    def depthwise(
        self,
        x: Tensor,
        kernel: Pair = 3,
        stride: Pair = 1,
        padding: str = "SAME",
        dilation: Pair = 1,
        multiplier: int = 1,
        **output: Any,
    ) -> Tensor:
        window = Window(kernel, stride, padding, dilation)
        weights = self.weights((1, *pair(kernel), x.shape[-1] * multiplier))
        sums = np.einsum("nyxchw,hwc->nyxc", window.patches(x.sample.repeat(multiplier, -1)), weights[0])
        options = window.describe(schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier))
        return self.weighted("DEPTHWISE_CONV_2D", x, weights, sums, options, axis=3, **output)

    def fully_connected(self, x: Tensor, depth: int, **output: Any) -> Tensor:
        weights = self.weights((depth, x.shape[-1]))
        sums = x.sample.reshape(-1, x.shape[-1]) @ weights.T
        options = schema.FullyConnectedOptionsT()
        return self.weighted("FULLY_CONNECTED", x, weights, sums, options, axis=None, **output)

    def pool(
        self, x: Tensor, kind: str, kernel: Pair, stride: Pair = 1, padding: str = "VALID", **output: Any
    ) -> Tensor:
        """`kind` is "MAX" or "AVERAGE"."""
        window = Window(kernel, stride, padding)
        sample = POOLS[kind](window.patches(x.sample), axis=(4, 5))
        options = window.describe(schema.Pool2DOptionsT())
        return self.operator(f"{kind}_POOL_2D", [x], sample, options, to=x.quantisation, **output)

    def add(self, a: Tensor, b: Tensor, **output: Any) -> Tensor:
        options = schema.AddOptionsT(potScaleInt16=False)
        return self.operator("ADD", [a, b], a.sample + b.sample, options, **output)

    def reshape(self, x: Tensor, shape: tuple[int, ...], name: str | None = None) -> Tensor:
        inputs, options = [x, self.constant(shape)], schema.ReshapeOptionsT(newShape=shape)
        sample = x.sample.reshape(-1, *shape[1:])
        return self.operator("RESHAPE", inputs, sample, options, name=name, to=x.quantisation)

    def softmax(self, x: Tensor, beta: float = 1.0, name: str | None = None) -> Tensor:
        powers = np.exp(beta * x.sample)
        sample, options = powers / powers.sum(-1, keepdims=True), schema.SoftmaxOptionsT(beta=beta)
        return self.operator("SOFTMAX", [x], sample, options, name=name, to=probability(x.dtype))

    def weights(self, shape: tuple[int, ...]) -> Array:
        """Trained weights are roughly Laplacian, which decides how well Vela compresses them."""
        return self.random.laplace(size=shape)

    def weighted(
        self,
        code: str,
        x: Tensor,
        weights: Array,
        sums: Array,
        options: Any,
        axis: int | None = 0,
        **output: Any,
    ) -> Tensor:
        """Append a layer whose `weights` give `sums`, with a batch normalisation folded in."""
        rows = sums.reshape(-1, sums.shape[-1])
        centre = rows.mean(0) if len(rows) > 1 else np.zeros(rows.size)
        gain = 1.5 / (rows - centre).std()
        bias = self.random.normal(0, 0.3, centre.shape) - gain * centre
        constants = self.parameters(x, gain * weights, bias, axis, output.get("name") or code.lower())
        return self.operator(code, [x, *constants], gain * sums + bias, options, **output)

    def parameters(self, x: Tensor, weights: Array, bias: Array, axis: int | None, name: str) -> list[Tensor]:
        """Quantise weights and bias as TensorFlow Lite does for `x`'s type, per channel along `axis`."""
        if x.dtype == np.uint8:
            to = Quantisation.covering(weights, "uint8")
        else:
            others = tuple(other for other in range(weights.ndim) if other != axis)
            to = Quantisation("int8", np.abs(weights).max(others) / 127, axis=axis or 0)
        wide = Quantisation("int64" if x.dtype == np.int16 else "int32", to.scale * x.quantisation.scale)
        return [self.constant(weights, to, f"{name}/weights"), self.constant(bias, wide, f"{name}/bias")]


def probability(dtype: DTypeLike) -> Quantisation:
    """The quantisation that TensorFlow Lite prescribes for the output of a softmax or a sigmoid."""
    limits = np.iinfo(dtype)
    return Quantisation(dtype, 1 / 256, limits.min) if limits.bits == 8 else Quantisation(dtype, 1 / 32768)
