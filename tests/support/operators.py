"""Every TensorFlow Lite operator that Vela can place on an NPU, added to the example's model builder."""

import math

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from examples.tflite_builder import PARAMETER, Model, Quantisation, Window, pair, probability

BOOL = Quantisation("bool")

UNARY = {
    "ABS": np.abs,
    "ELU": lambda x: np.where(x < 0, np.expm1(x), x),
    "EXP": np.exp,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "LOG": np.log,
    "LOGICAL_NOT": np.logical_not,
    "LOGISTIC": lambda x: 1 / (1 + np.exp(-x)),
    "NEG": np.negative,
    "QUANTIZE": np.positive,
    "RELU": lambda x: np.clip(x, 0, None),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RSQRT": lambda x: x**-0.5,
    "TANH": np.tanh,
}
ARITHMETIC = {
    "DIV": (np.divide, schema.DivOptionsT),
    "MUL": (np.multiply, schema.MulOptionsT),
    "PRELU": (lambda x, alpha: np.where(x < 0, alpha * x, x), lambda: None),
    "SQUARED_DIFFERENCE": (lambda a, b: (a - b) ** 2, schema.SquaredDifferenceOptionsT),
    "SUB": (np.subtract, lambda: schema.SubOptionsT(potScaleInt16=False)),
}
EXTREMA = {"MAXIMUM": np.maximum, "MINIMUM": np.minimum}
COMPARISONS = {
    "EQUAL": np.equal,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "LESS": np.less,
    "LESS_EQUAL": np.less_equal,
    "NOT_EQUAL": np.not_equal,
}
LOGIC = {"LOGICAL_AND": np.logical_and, "LOGICAL_OR": np.logical_or}
REDUCTIONS = {
    "MEAN": np.mean,
    "REDUCE_ALL": np.all,
    "REDUCE_ANY": np.any,
    "REDUCE_MAX": np.max,
    "REDUCE_MIN": np.min,
    "SUM": np.sum,
}


class Operators(Model):
    """With `ties` set, every scale becomes a power of two, so that many results fall exactly half-way."""

    ties = False

    def tensor(self, name, sample, to, content=None):
        if self.ties and to.scale is not None:
            to = to._replace(scale=2 ** np.ceil(np.log2(to.scale)))
            content = None if content is None else to.store(sample)
        return super().tensor(name, sample, to, content)

    def like(self, x, shape=None):
        """Another input with the quantisation of `x`."""
        return self.input(shape or x.shape, to=x.quantisation)

    def random_constant(self, shape, dtype):
        to = Quantisation.covering([-0.7, 1.1], dtype)
        return self.constant(self.noise(shape, to), to)

    def flags(self, shape, true=0.5):
        return self.input(shape, to=BOOL, sample=self.random.random(shape) < true)

    def integers(self, shape, low, high, to=PARAMETER):
        """An input whose sample is stored as values from `low` to `high`."""
        stored = self.random.integers(low, high, shape, endpoint=True)
        return self.input(shape, to=to, sample=(stored - to.zero_point) * (to.scale or 1))

    # Elementwise

    def unary(self, x, code, **output):
        if code == "LOGISTIC":
            output["to"] = probability(x.dtype)
        elif code == "LOGICAL_NOT":
            output["to"] = BOOL
        elif code == "TANH":
            half = 2 ** (8 * x.dtype.itemsize - 1)
            output["to"] = Quantisation(x.dtype, 1 / half, np.iinfo(x.dtype).min + half)
        return self.operator(code, [x], UNARY[code](x.sample), **output)

    def gelu(self, x, approximate):
        sample = x.sample / (1 + np.exp(-1.702 * x.sample))
        return self.operator("GELU", [x], sample, schema.GeluOptionsT(approximate))

    def leaky_relu(self, x, alpha, **output):
        sample = np.where(x.sample < 0, alpha * x.sample, x.sample)
        return self.operator("LEAKY_RELU", [x], sample, schema.LeakyReluOptionsT(alpha), **output)

    def cast(self, x, dtype):
        return self.operator("CAST", [x], x.sample.astype(dtype), to=Quantisation(dtype, 1.0))

    def binary(self, a, b, code, **output):
        if code == "ADD":
            return self.add(a, b, **output)
        if code in ARITHMETIC:
            function, options = ARITHMETIC[code]
            return self.operator(code, [a, b], function(a.sample, b.sample), options(), **output)
        sample = (EXTREMA | COMPARISONS | LOGIC)[code](a.sample, b.sample)
        return self.operator(code, [a, b], sample, to=a.quantisation if code in EXTREMA else BOOL)

    def select(self, a, code, condition_shape):
        """Choose between `a` and another input like it."""
        condition, b = self.flags(condition_shape), self.like(a)
        sample = np.where(condition.sample, a.sample, b.sample)
        return self.operator(code, [condition, a, b], sample, to=a.quantisation)

    # Reductions

    def reduce(self, x, code, axes, keep=True, **output):
        if code.startswith("REDUCE"):
            output["to"] = x.quantisation
        sample = REDUCTIONS[code](x.sample, axis=axes, keepdims=keep)
        return self.operator(code, [x, self.constant(axes)], sample, schema.ReducerOptionsT(keep), **output)

    def arg_max(self, x, axis, dtype="int32"):
        options = schema.ArgMaxOptionsT(getattr(schema.TensorType, dtype.upper()))
        inputs = [x, self.constant(axis)]
        return self.operator("ARG_MAX", inputs, x.sample.argmax(axis), options, to=Quantisation(dtype))

    # Products

    def matmul(self, a, b, adjoint=(False, False), **output):
        left, right = (t.sample.mT if flip else t.sample for t, flip in zip((a, b), adjoint, strict=True))
        options = schema.BatchMatMulOptionsT(*adjoint)
        return self.operator("BATCH_MATMUL", [a, b], left @ right, options, **output)

    def transpose_conv(self, x, depth, kernel, stride, padding):
        kernel, stride, size = pair(kernel), pair(stride), np.array(x.shape[1:3])
        weights = self.weights((depth, *kernel, x.shape[-1]))
        sums = np.zeros((1, *(size * stride + kernel), depth))
        for row, column in np.ndindex(*kernel):
            taps = sums[:, row :: stride[0], column :: stride[1]]
            taps[:, : size[0], : size[1]] += x.sample @ weights[:, row, column].T
        overhang = np.maximum(kernel - stride, 0)
        start = overhang // 2 * (padding == "SAME")
        end = start + size * stride + overhang * (padding == "VALID")
        sums = sums[:, start[0] : end[0], start[1] : end[1]]
        options = Window(kernel, stride, padding).describe(schema.TransposeConvOptionsT())
        y = self.weighted("TRANSPOSE_CONV", x, weights, sums, options)
        record = self.subgraph.operators[-1]
        ifm, kernels, bias = record.inputs
        record.inputs = [self.constant(y.shape).index, kernels, ifm, bias]
        return y

    def with_runtime_weights(self, x, code, shape, bias=1.0):
        """A convolution or fully connected layer whose weights are an input. `bias` is the biases' spread."""
        weights = self.input(shape, to=Quantisation("int8", 0.002))
        bias = self.random.normal(0, bias, shape[-1 if code == "DEPTHWISE_CONV_2D" else 0])
        if code == "FULLY_CONNECTED":
            sums, options = x.sample @ weights.sample.T, schema.FullyConnectedOptionsT()
        elif code == "CONV_2D":
            window = Window(shape[1:3])
            sums = np.tensordot(window.patches(x.sample), weights.sample, ((4, 5, 3), (1, 2, 3)))
            options = window.describe(schema.Conv2DOptionsT())
        else:
            window = Window(shape[1:3])
            sums = np.einsum("nyxchw,hwc->nyxc", window.patches(x.sample), weights.sample[0])
            options = window.describe(schema.DepthwiseConv2DOptionsT(depthMultiplier=1))
        scale = x.quantisation.scale * weights.quantisation.scale
        to = Quantisation("int64" if x.dtype == np.int16 else "int32", scale)
        return self.operator(code, [x, weights, self.constant(bias, to)], sums + bias, options)

    # Moving data

    def move(self, code, x, parameters, sample, options=None):
        """An operator that only rearranges `x`, as its int32 `parameters` say."""
        inputs = [x, *(self.constant(parameter) for parameter in parameters)]
        return self.operator(code, inputs, sample, options, to=x.quantisation)

    def transpose(self, x, order):
        return self.move("TRANSPOSE", x, [order], x.sample.transpose(order))

    def reverse(self, x, axis):
        return self.move("REVERSE_V2", x, [[axis]], np.flip(x.sample, axis))

    def tile(self, x, multiples):
        return self.move("TILE", x, [multiples], np.tile(x.sample, multiples))

    def expand_dims(self, x, axis):
        return self.move("EXPAND_DIMS", x, [axis], np.expand_dims(x.sample, axis))

    def squeeze(self, x, axis):
        return self.move("SQUEEZE", x, [], x.sample.squeeze(axis), schema.SqueezeOptionsT([axis]))

    def slice(self, x, begin, size):
        return self.move("SLICE", x, [begin, size], x.sample[*map(slice, begin, np.add(begin, size))])

    def strided_slice(self, x, begin, end, strides):
        sample = x.sample[*map(slice, begin, end, strides)]
        return self.move("STRIDED_SLICE", x, [begin, end, strides], sample, schema.StridedSliceOptionsT())

    def pad(self, x, widths, value=None):
        if value is None:
            return self.move("PAD", x, [widths], np.pad(x.sample, widths))
        inputs = [x, self.constant(widths), self.constant([value], x.quantisation)]
        return self.operator(
            "PADV2", inputs, np.pad(x.sample, widths, constant_values=value), to=x.quantisation
        )

    def mirror_pad(self, x, widths, mode):
        options = schema.MirrorPadOptionsT(getattr(schema.MirrorPadMode, mode))
        return self.move("MIRROR_PAD", x, [widths], np.pad(x.sample, widths, mode.lower()), options)

    def resize(self, x, kind, size, **flags):
        """`kind` is "BILINEAR" or "NEAREST_NEIGHBOR". The sample is only roughly the result."""
        rows, columns = (np.arange(new) * old // new for old, new in zip(x.shape[1:3], size, strict=True))
        options = (
            schema.ResizeBilinearOptionsT if kind == "BILINEAR" else schema.ResizeNearestNeighborOptionsT
        )
        return self.move(f"RESIZE_{kind}", x, [size], x.sample[:, rows][:, :, columns], options(**flags))

    def gather(self, x, indices, axis=0):
        """The axes before `axis` are batch axes."""
        rows = x.sample.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1)
        taken = np.take_along_axis(rows, indices.sample.reshape(len(rows), -1, 1), 1)
        sample, options = (
            taken.reshape(indices.shape + x.shape[axis + 1 :]),
            schema.GatherOptionsT(axis, axis),
        )
        return self.operator("GATHER", [x, indices], sample, options, to=x.quantisation)

    def scatter(self, x, rows):
        """Spread the rows of `x` among `rows` of them."""
        indices = self.random.permutation(rows)[: x.shape[0]]
        sample = np.zeros((rows, *x.shape[1:]))
        sample[indices] = x.sample
        inputs = [self.constant(indices[:, None]), x, self.constant(sample.shape)]
        return self.operator("SCATTER_ND", inputs, sample, to=x.quantisation)

    def concatenate(self, parts, axis, **output):
        sample, options = np.concatenate([x.sample for x in parts], axis), schema.ConcatenationOptionsT(axis)
        return self.operator(
            "CONCATENATION", parts, sample, options, **{"to": parts[0].quantisation} | output
        )

    def pack(self, parts, axis):
        sample, options = np.stack([x.sample for x in parts], axis), schema.PackOptionsT(len(parts), axis)
        return self.operator("PACK", parts, sample, options, to=parts[0].quantisation)

    def unpack(self, x, axis):
        options = schema.UnpackOptionsT(x.shape[axis], axis)
        return self._divide("UNPACK", x, [x], np.moveaxis(x.sample, axis, 0), options)

    def split(self, x, count, axis):
        inputs = [self.constant(axis), x]
        return self._divide("SPLIT", x, inputs, np.split(x.sample, count, axis), schema.SplitOptionsT(count))

    def split_v(self, x, sizes, axis):
        inputs, samples = (
            [x, self.constant(sizes), self.constant(axis)],
            np.split(x.sample, np.cumsum(sizes)[:-1], axis),
        )
        return self._divide("SPLIT_V", x, inputs, samples, schema.SplitVOptionsT(len(sizes)))

    def _divide(self, code, x, inputs, samples, options):
        outputs = [self.tensor(code.lower(), sample, x.quantisation) for sample in samples]
        self.connect(code, inputs, outputs, options)
        return outputs

    # State

    def lstm(self, x, cells, time_major=False):
        """Its hidden and cell state are variable tensors."""
        batch = x.shape[time_major]
        hidden = Quantisation.covering([-1, 1], x.dtype)
        states = [
            self.tensor(name, np.zeros((batch, cells)), to)
            for name, to in [("hidden", hidden), ("cell", Quantisation("int16", 2**-12))]
        ]
        for state in states:
            self.subgraph.tensors[state.index].isVariable = True

        def gates(source):
            depth = source.shape[-1]
            drawn = [
                (self.weights((cells, depth)) / 2 / depth**0.5, self.weights(cells) / 4) for _ in range(4)
            ]
            return zip(*(self.parameters(source, *gate, None, "lstm") for gate in drawn), strict=True)

        (weights, biases), (recurrent, _) = gates(x), gates(states[0])
        inputs = [x, *weights, *recurrent, None, None, None, *biases, None, None, *states, *[None] * 4]
        options = schema.UnidirectionalSequenceLSTMOptionsT(
            schema.ActivationFunctionType.TANH, timeMajor=time_major
        )
        y = self.operator(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, np.zeros((*x.shape[:2], cells)), options, to=hidden
        )
        inner = [Quantisation("int16", 2**-12)] * 4 + [hidden]
        self.subgraph.operators[-1].intermediates = [
            self.tensor("gate", np.zeros(0), to).index for to in inner
        ]
        return y

    def delay_line(self, x, length):
        """The last `length` rows of all inputs so far, kept in a resource variable."""
        handle = self.tensor("handle", np.zeros(()), PARAMETER)
        self.subgraph.tensors[handle.index].type = schema.TensorType.RESOURCE
        self.connect("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", handle.name))
        shape = (1, length, *x.shape[2:])
        past = self.operator("READ_VARIABLE", [handle], self.noise(shape, x.quantisation), to=x.quantisation)
        line = self.slice(self.concatenate([past, x], 1), (0, x.shape[1], 0, 0), shape)
        self.connect("ASSIGN_VARIABLE", [handle, line], [])
        return line
