"""Operators of TFLite Micro on random shapes. A model holds many cases of one operator, side by side."""

import math
from functools import cached_property

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

from benchmarks.cpu.counting import tflite_counts
from benchmarks.cpu.shapes import ELEMENTS, MACS, Shapes
from examples.tflite_builder import PARAMETER, Quantisation, Window, probability
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.storage import scratch_folder
from npusim.timing.cpu.operators import BINARY, COMPARISONS, CONVERSIONS, DETECTION, UNARY
from tests.support.operators import Operators

TYPES = "int8", "int16", "float32", "int32", "bool"
_POSITIVE = "LOG", "SQRT", "RSQRT", "DIV", "FLOOR_DIV", "FLOOR_MOD"  # their inputs are
_SCALES = {"int8": 1 / 32, "uint8": 1 / 32, "int16": 2**-13}


def types_of(operator):
    """All that it might take. The runner says which it does."""
    if operator in CONVERSIONS:
        kinds = *TYPES, "uint8"
        return [f"{a} to {b}" for a in kinds for b in kinds if _converts(operator, a, b)]
    if operator.startswith("LOGICAL"):
        return ["bool"]
    if operator in ("PAD", "PADV2"):  # the plain kernel is wanted, so int16 stands in for int8
        return TYPES[1:4]
    has_weights = any(word in operator for word in ("CONV", "CONNECTED", "LSTM", "SVDF"))
    return ["float32"] if operator == DETECTION else TYPES[: 3 if has_weights else 4]


def _converts(operator, source, target):
    if operator == "CAST":
        return source != target
    is_dequantising = target == "float32" and source != target
    return "bool" not in (source, target) and is_dequantising == (operator == "DEQUANTIZE")


class Cases(Operators, Shapes):
    """Values are of no interest, so no case computes its output."""

    def __init__(self, operator, types, seed):
        super().__init__(seed)
        self.code, self.outputs = operator, []
        self.type, self.output_type = types.split(" to ")[0], types.split(" to ")[-1]
        self.is_float = self.type == "float32"

    def add_case(self):
        _CASES[self.code](self)

    @cached_property
    def file(self):
        with scratch_folder() as scratch:
            return self.save(scratch / "cases.tflite", *self.outputs).read_bytes()

    def nodes(self):
        return read_vela_tflite(self.file, self.code, None).nodes

    def counts(self):
        return tflite_counts(
            self.file, b"".join(x.quantisation.store(x.sample).tobytes() for x in self.inputs)
        )

    # Tensors

    def quantisation(self, dtype=None, gain=1):
        dtype = dtype or self.type
        scale = _SCALES.get(dtype, 2**-13 if self.code == "QUANTIZE" and dtype == "int32" else None)
        return Quantisation(dtype, scale and scale * gain, {"int8": -3, "uint8": 125}.get(dtype, 0))

    def operand(self, shape, dtype=None):
        to, sample = self.quantisation(dtype), self.random.normal(size=shape)
        sample = abs(sample) + 1 if self.code in _POSITIVE else sample
        return self.input(shape, to=to, sample=sample > 0 if to.dtype == "bool" else sample)

    def emit(self, inputs, shapes, options=None, to=None):
        to = to or self.quantisation(self.output_type)
        outputs = [self.tensor("output", np.broadcast_to(0.0, shape), to) for shape in shapes]
        inputs = [x if x is None or hasattr(x, "sample") else self.constant(x) for x in inputs]
        self.connect(self.code, inputs, outputs, options)
        self.outputs += outputs

    def rescaled(self):
        """Unlike its inputs', as in a real model."""
        return self.quantisation(self.output_type, 1.7)

    def layer(self, x, shape, axis):
        """Weights and a bias."""
        weights, bias = self.weights(shape) / 16, self.weights(shape[axis or 0])
        if self.is_float:
            return [self.constant(values, x.quantisation) for values in (weights, bias)]
        return self.parameters(x, weights, bias, axis, "layer")

    # Products

    def any_window(self, cost):
        """A window, an input's shape and the size of the output. `cost` is the MACs of a tap's channel."""
        while True:
            shape, kind = self.any_shape(4), self.one_of("point", "line", "square", "square")
            kernel = {"point": (1, 1), "line": (1, self.between(2, 9))}.get(kind) or (
                self.one_of((3, 3), (self.between(1, 7), self.between(2, 7)))
            )
            shape = (1, 1, shape[1] * shape[2], shape[3]) if kind == "line" else shape
            dilation = self.one_of(*[1] * 5, 2) if "CONV_2D" in self.code and kind != "point" else 1
            window = Window(kernel, self.one_of(1, 1, 2), self.one_of("SAME", "VALID"), dilation)
            if all((k - 1) * dilation < n for k, n in zip(kernel, shape[1:3], strict=True)):
                size = window.patches(np.zeros((*shape[:3], 1))).shape[1:3]
                if math.prod((*size, *kernel, shape[3])) * cost <= MACS // (4 if self.is_float else 1):
                    return window, shape, size

    def conv_2d(self):
        depth = self.between(2, 96)
        window, shape, size = self.any_window(depth)
        x, options = self.operand(shape), window.describe(schema.Conv2DOptionsT())
        self.emit([x, *self.layer(x, (depth, *window.kernel, shape[3]), 0)], [(1, *size, depth)], options)

    def depthwise_conv_2d(self):
        multiplier, is_mono = self.one_of(
            *[(1, False)] * 3, (2, False), (4, False), (self.between(2, 32), True)
        )
        window, shape, size = self.any_window(4 * multiplier)
        x = self.operand((*shape[:3], 1) if is_mono else shape)
        depth = x.shape[3] * multiplier
        options = window.describe(schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier))
        self.emit([x, *self.layer(x, (1, *window.kernel, depth), 3)], [(1, *size, depth)], options)

    def transposed(self):
        depth = self.between(1, 32)
        window, shape, size = self.any_window(4 * depth)
        x, ofm = self.operand((1, *size, shape[3])), (*shape[:3], depth)
        weights, bias = self.layer(x, (depth, *window.kernel, shape[3]), 0)
        self.emit([ofm, weights, x, bias], [ofm], window.describe(schema.TransposeConvOptionsT()))

    def any_product(self):
        while (
            math.prod(sizes := (self.one_of(1, self.between(2, 64)), *map(self.between, (4, 4), (512, 256))))
            > MACS
        ):
            pass
        return sizes

    def dense(self):
        (rows, depth, channels), lead = self.any_product(), self.one_of((), (), (1,))
        x = self.operand((*lead, rows, depth))
        weights, bias = self.layer(
            x, (channels, depth), self.one_of(None, None, 0 if self.type == "int8" else None)
        )
        if not self.is_float and np.ndim(weights.quantisation.scale) == 0 and self.one_of(False, False, True):
            weights = self.input(weights.shape, to=weights.quantisation, sample=weights.sample)
        options = schema.FullyConnectedOptionsT(keepNumDims=bool(lead))
        self.emit([x, weights, bias], [(*lead, rows, channels)], options)

    def batch_matmul(self):
        (rows, depth, columns), batches = self.any_product(), self.one_of(1, 1, 2)
        flips = self.one_of(False, False, True), self.one_of(False, True)
        shapes = (rows, depth)[:: -1 if flips[0] else 1], (depth, columns)[:: -1 if flips[1] else 1]
        inputs = [self.operand((batches, *shape)) for shape in shapes]
        self.emit(inputs, [(batches, rows, columns)], schema.BatchMatMulOptionsT(*flips))

    def any_lstm(self):
        x, cells = self.operand((1, self.between(1, 6), self.between(4, 128))), self.between(4, 96)
        if not self.is_float:
            self.outputs.append(self.lstm(x, cells))
            return
        ours, recurrent = ([self.layer(x, (cells, n), None) for _ in range(4)] for n in (x.shape[2], cells))
        weights, biases = [gate[0] for gate in ours + recurrent], [gate[1] for gate in ours]
        states = [self.state((1, cells), x.quantisation) for _ in range(2)]
        inputs = [x, *weights, None, None, None, *biases, None, None, *states, *[None] * 4]
        options = schema.UnidirectionalSequenceLSTMOptionsT(schema.ActivationFunctionType.TANH)
        self.emit(inputs, [(*x.shape[:2], cells)], options)

    def state(self, shape, to):
        tensor = self.tensor("state", np.zeros(shape), to)
        self.subgraph.tensors[tensor.index].isVariable = True
        return tensor

    def svdf(self):
        units, rank, memory = self.between(4, 64), self.one_of(1, 2), self.between(2, 32)
        x, filters = self.operand((1, self.between(8, 256))), units * rank
        state = self.quantisation(self.type if self.is_float else self.one_of("int8", "int16"))
        state = state._replace(zero_point=0)
        features, _ = self.layer(x, (filters, x.shape[1]), None)
        times = self.constant(self.weights((filters, memory)), state)
        bias = self.constant(
            np.zeros(units), state if self.is_float else Quantisation("int32", state.scale**2)
        )
        options = schema.SVDFOptionsT(rank, schema.ActivationFunctionType.RELU)
        self.emit([x, features, times, bias, self.state((1, filters * memory), state)], [(1, units)], options)

    # Reductions

    def any_pool(self):
        window, shape, size = self.any_window(4)
        self.emit([self.operand(shape)], [(1, *size, shape[3])], window.describe(schema.Pool2DOptionsT()))

    def any_reduction(self):
        x, keep = self.operand(self.any_shape()), self.one_of(True, True, False)
        rank = len(x.shape)
        axes = self.one_of((rank - 1,), (rank - 2,), *[(1, 2)] * 3 * (rank == 4))
        shape = x.sample.sum(axes, keepdims=keep).shape
        self.emit([x, axes], [shape], schema.ReducerOptionsT(keep))

    def any_arg_max(self):
        x = self.operand(self.any_shape())
        axis = len(x.shape) - self.one_of(1, 1, 2)
        options = schema.ArgMaxOptionsT if self.code == "ARG_MAX" else schema.ArgMinOptionsT
        self.emit([x, [axis]], [x.sample.sum(axis).shape], options(schema.TensorType.INT32), PARAMETER)

    def along_rows(self):
        x = self.operand(self.any_shape(most=ELEMENTS // 4))
        options, to = {
            "SOFTMAX": (schema.SoftmaxOptionsT(1.0), lambda: probability(self.type)),
            "LOG_SOFTMAX": (None, lambda: Quantisation(self.type, 1 / 16, 127)),
            "L2_NORMALIZATION": (schema.L2NormOptionsT(), lambda: Quantisation(self.type, 1 / 128)),
        }[self.code]
        self.emit([x], [x.shape], options, None if self.is_float else to())

    def detection(self):
        """One box in fifty has a score above the threshold."""
        boxes, classes, most = self.between(200, 2000), self.between(1, 90), 10
        to, scores = self.quantisation(), self.random.uniform(0, 0.2, (1, boxes, classes + 1))
        found = self.random.choice(boxes, boxes // 50)
        scores[0, found, self.random.integers(classes, size=len(found)) + 1] += 0.5
        anchors = self.constant(self.random.uniform(0.05, 0.5, (boxes, 4)), to)
        inputs = [self.operand((1, boxes, 4)), self.input(scores.shape, to=to, sample=scores), anchors]
        self.emit(inputs, [(1, most, 4), (1, most), (1, most), (1,)])
        options = {"max_detections": most, "max_classes_per_detection": 1, "detections_per_class": 100}
        options |= {"use_regular_nms": self.one_of(False, True), "num_classes": classes}
        options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.6}
        options |= {"y_scale": 10.0, "x_scale": 10.0, "h_scale": 5.0, "w_scale": 5.0}
        self.subgraph.operators[-1].customOptions = np.frombuffer(flexbuffers.Dumps(options), np.uint8)

    # Elementwise

    def any_unary(self):
        x, to = self.operand(self.any_shape(most=ELEMENTS // 4)), self.rescaled()
        if self.code in ("LOGISTIC", "TANH") and self.type in _SCALES:
            is_tanh = self.code == "TANH" and self.type == "int8"
            to = Quantisation("int8", 1 / 128) if is_tanh else probability(self.type)
        options = schema.LeakyReluOptionsT(0.1) if self.code == "LEAKY_RELU" else None
        self.emit([x], [x.shape], options, to)

    def any_binary(self):
        shape = self.any_shape(most=ELEMENTS // 4)
        options = {
            "ADD": schema.AddOptionsT(potScaleInt16=False),
            "SUB": schema.SubOptionsT(potScaleInt16=False),
            "MUL": schema.MulOptionsT(),
            "DIV": schema.DivOptionsT(),
        }.get(self.code)
        to = None if self.code in ("MAXIMUM", "MINIMUM") else self.rescaled()
        to = Quantisation("bool") if self.code in COMPARISONS else to
        self.emit([self.operand(shape), self.operand(self.broadcast(shape))], [shape], options, to)

    def any_select(self):
        shape = self.any_shape(most=ELEMENTS // 4)
        self.emit([self.operand(shape, "bool"), *map(self.operand, (shape, self.broadcast(shape)))], [shape])

    def add_n(self):
        shape = self.any_shape(most=ELEMENTS // 4)
        self.emit([self.operand(shape) for _ in range(self.between(2, 5))], [shape])

    def cumsum(self):
        x = self.operand(self.any_shape())
        self.emit([x, len(x.shape) - 1], [x.shape], schema.CumsumOptionsT())

    def shape(self):
        x = self.operand(self.any_shape())
        self.emit([x], [(len(x.shape),)], schema.ShapeOptionsT(schema.TensorType.INT32), PARAMETER)

    # Moving data

    def any_reshape(self):
        shape = self.any_shape(3)
        if self.code == "SQUEEZE":
            self.emit([self.operand((1, *shape))], [shape], schema.SqueezeOptionsT([0]))
        else:
            self.emit(
                [self.operand(shape), [0] if self.code == "EXPAND_DIMS" else (1, *shape)], [(1, *shape)]
            )

    def any_parts(self):
        """The shapes of equal parts and of the whole, and the axis."""
        is_stacked, count = "PACK" in self.code, self.between(2, 5)
        shape = self.any_shape(self.one_of(2, 3) if is_stacked else None, ELEMENTS // 2)
        axis = len(shape) + is_stacked - self.one_of(1, 1, 2)
        whole = (np.stack if is_stacked else np.concatenate)([np.zeros(shape, bool)] * count, axis).shape
        return [shape] * count, whole, axis

    def join(self):
        parts, whole, axis = self.any_parts()
        is_pack = self.code == "PACK"
        options = schema.PackOptionsT(len(parts), axis) if is_pack else schema.ConcatenationOptionsT(axis)
        self.emit(list(map(self.operand, parts)), [whole], options)

    def any_split(self):
        parts, whole, axis = self.any_parts()
        x, count = self.operand(whole), len(parts)
        if self.code == "UNPACK":
            self.emit([x], parts, schema.UnpackOptionsT(count, axis))
        elif self.code == "SPLIT":
            self.emit([axis, x], parts, schema.SplitOptionsT(count))
        else:
            self.emit([x, [part[axis] for part in parts], axis], parts, schema.SplitVOptionsT(count))

    def any_gather(self):
        x = self.operand(self.any_shape())
        axis = len(x.shape) - self.one_of(1, 2)
        indices = self.random.integers(x.shape[axis], size=self.between(1, x.shape[axis]))
        self.emit([x, indices], [x.sample.take(indices, axis).shape], schema.GatherOptionsT(axis))

    def gather_nd(self):
        x, count = self.operand(self.any_shape()), self.between(2, 64)
        depth = len(x.shape) - self.one_of(0, 1)
        self.emit(
            [x, self.random.integers(x.shape[:depth], size=(count, depth))], [(count, *x.shape[depth:])]
        )

    def any_resize(self):
        x = self.operand(self.any_shape(4, ELEMENTS // 8))
        size = [n * self.one_of(2, 2, 3) for n in x.shape[1:3]]
        is_bilinear = self.code == "RESIZE_BILINEAR"
        options = schema.ResizeBilinearOptionsT if is_bilinear else schema.ResizeNearestNeighborOptionsT
        self.emit([x, size], [(1, *size, x.shape[3])], options(halfPixelCenters=self.one_of(False, True)))

    def blocks(self):
        _, h, w, c = self.any_shape(4, ELEMENTS // 4)
        is_batch, space = "BATCH" in self.code, (1, 2 * h, 2 * w, c)
        other = (4, h, w, c) if is_batch else (1, h, w, 4 * c)
        source, target = (space, other) if self.code.startswith("SPACE") else (other, space)
        options = {
            "SPACE_TO_DEPTH": schema.SpaceToDepthOptionsT,
            "DEPTH_TO_SPACE": schema.DepthToSpaceOptionsT,
        }
        parameters = [(2, 2), np.zeros((2, 2))] if is_batch else []
        self.emit([self.operand(source), *parameters], [target], None if is_batch else options[self.code](2))

    def broadcast_to(self):
        shape = self.any_shape(4)
        self.emit([self.operand((1, 1, 1, shape[3])), shape], [shape])

    def any_slice(self):
        x = self.operand(self.any_shape())
        size, begin = [self.between(max(n // 2, 1), n) for n in x.shape], [0] * len(x.shape)
        if self.code == "SLICE":
            self.emit([x, begin, size], [size])
        else:
            steps = [*(self.one_of(1, 1, 2) for _ in size[1:]), self.one_of(1, 1, 2)]
            shape = x.sample[*map(slice, begin, size, steps)].shape
            self.emit([x, begin, size, steps], [shape], schema.StridedSliceOptionsT())

    def any_pad(self):
        x = self.operand(self.any_shape(self.one_of(3, 4, 4, 4)))
        widths, is_mirror = np.zeros((len(x.shape), 2), int), self.code == "MIRROR_PAD"
        if is_mirror or self.one_of(True, False):
            widths[1:-1] = self.one_of((0, 1), (1, 1), (2, 2))
        else:
            widths[-1, 1] = self.between(1, x.shape[-1])
        value = [self.constant([0.5], x.quantisation)] if self.code == "PADV2" else []
        options = schema.MirrorPadOptionsT(schema.MirrorPadMode.SYMMETRIC) if is_mirror else None
        self.emit([x, widths, *value], [np.pad(x.sample, widths).shape], options)

    def any_transpose(self):
        x = self.operand(self.any_shape(self.one_of(2, 3, 4, 4, 5)))
        while (order := self.random.permutation(len(x.shape)).tolist()) == sorted(order):
            pass
        self.emit([x, order], [x.sample.transpose(order).shape])


_CASES = {
    operator: case
    for case, operators in {
        Cases.conv_2d: ["CONV_2D"],
        Cases.depthwise_conv_2d: ["DEPTHWISE_CONV_2D"],
        Cases.transposed: ["TRANSPOSE_CONV"],
        Cases.dense: ["FULLY_CONNECTED"],
        Cases.batch_matmul: ["BATCH_MATMUL"],
        Cases.any_lstm: ["UNIDIRECTIONAL_SEQUENCE_LSTM"],
        Cases.svdf: ["SVDF"],
        Cases.any_pool: ["AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"],
        Cases.any_reduction: ["MEAN", "SUM", "REDUCE_MAX"],
        Cases.any_arg_max: ["ARG_MAX", "ARG_MIN"],
        Cases.along_rows: ["SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION"],
        Cases.detection: [DETECTION],
        Cases.any_unary: [*UNARY, *CONVERSIONS],
        Cases.any_binary: BINARY,
        Cases.any_select: ["SELECT_V2"],
        Cases.add_n: ["ADD_N"],
        Cases.cumsum: ["CUMSUM"],
        Cases.shape: ["SHAPE"],
        Cases.any_reshape: ["RESHAPE", "SQUEEZE", "EXPAND_DIMS"],
        Cases.join: ["CONCATENATION", "PACK"],
        Cases.any_split: ["SPLIT", "SPLIT_V", "UNPACK"],
        Cases.any_gather: ["GATHER"],
        Cases.gather_nd: ["GATHER_ND"],
        Cases.any_resize: ["RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"],
        Cases.blocks: ["SPACE_TO_DEPTH", "DEPTH_TO_SPACE", "SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"],
        Cases.broadcast_to: ["BROADCAST_TO"],
        Cases.any_slice: ["SLICE", "STRIDED_SLICE"],
        Cases.any_pad: ["PAD", "PADV2", "MIRROR_PAD"],
        Cases.any_transpose: ["TRANSPOSE"],
    }.items()
    for operator in operators
}
