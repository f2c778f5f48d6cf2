"""TOSA's operators, each adding itself to a graph with the shape and constants that it needs."""

import numpy as np
from tosa_tools import tosa_serializer as tosa

from tests.tosa.graph import PROPAGATE, tosa_type

ACCUMULATORS = {"int8": "int32", "int16": "int48"}


def binary(g, name, a, b, *attributes, dtype=None):
    return g.operator(name, [a, b], np.broadcast_shapes(a.shape, b.shape), dtype, attributes)


def mul(g, a, b, shift=0):
    return g.operator(
        "MUL", [a, b, g.constant(shift, "int8")], np.broadcast_shapes(a.shape, b.shape), "int32"
    )


def negate(g, x, zero_points=(0, 0)):
    return g.operator("NEGATE", [x, *(g.constant(point, x.dtype) for point in zero_points)])


def clamp(g, x, low, high):
    limits = [list(np.array(limit, x.dtype).tobytes()) for limit in (low, high)]
    return g.operator("CLAMP", [x], attributes=(*limits, PROPAGATE))


def rescale(
    g,
    x,
    dtype,
    shift,
    *,
    rounding="SINGLE",
    zero_points=(0, 0),
    per_channel=False,
    wide=True,
    unsigned=(False, False),
    multiplier=None,
):
    """By a random factor from 2^-(shift + 1) to 2^-shift, or else by multiplier / 2^shift."""
    count, bits = x.shape[-1] if per_channel else 1, 31 if wide else 15
    multiplier_type = "int32" if wide else "int16"
    if multiplier is None:
        multiplier, shift = g.random(count, multiplier_type, low=1 << bits - 1), shift + bits
    constants = [
        g.constant(np.broadcast_to(multiplier, count).copy(), multiplier_type),
        g.constant([shift] * count, "int8"),
        g.constant(zero_points[0], x.dtype),
        g.constant(zero_points[1], dtype),
    ]
    mode = getattr(tosa.RoundingMode, f"{rounding}_ROUND")
    return g.operator(
        "RESCALE", [x, *constants], dtype=dtype, attributes=(wide, mode, per_channel, *unsigned)
    )


def table(g, x):
    if x.dtype == "int8":
        return g.operator("TABLE", [x, g.constant(g.random(256, "int8"), "int8")])
    entries = g.random(513, "int16", -16000, 16000)  # neighbours must differ by an int16
    return g.operator("TABLE", [x, g.constant(entries, "int16")], dtype="int32")


def _slid(x, kernel, stride, pad, dilation=(1, 1)):
    sizes = np.add(x.shape[1:3], pad[::2]) + pad[1::2] - np.multiply(np.subtract(kernel, 1), dilation) - 1
    return (x.shape[0], *(sizes // stride + 1))


def _weighted(g, x, shape, channels, zero_points, weight_type="int8", dynamic=False):
    """The inputs that all convolutions take."""
    accumulator = ACCUMULATORS[x.dtype]
    weights = g.random(shape, weight_type, low=-7 if weight_type == "int4" else -127)
    return [
        x,
        g.input(shape, weight_type, sample=weights) if dynamic else g.constant(weights, weight_type),
        g.constant(g.random(channels, accumulator, -(2**15), 2**15), accumulator),
        g.constant(zero_points[0], x.dtype),
        g.constant(zero_points[1], weight_type),
    ]


def conv(
    g,
    x,
    depth,
    kernel=(3, 3),
    stride=(1, 1),
    pad=(0, 0, 0, 0),
    dilation=(1, 1),
    zero_points=(0, 0),
    depthwise=False,
    **weights,
):
    shape = (*kernel, x.shape[3], depth // x.shape[3]) if depthwise else (depth, *kernel, x.shape[3])
    return g.operator(
        "DEPTHWISE_CONV2D" if depthwise else "CONV2D",
        _weighted(g, x, shape, depth, zero_points, **weights),
        (*_slid(x, kernel, stride, pad, dilation), depth),
        ACCUMULATORS[x.dtype],
        (pad, stride, dilation, False, tosa_type(ACCUMULATORS[x.dtype])),
    )


def conv3d(g, x, depth, kernel):
    return g.operator(
        "CONV3D",
        _weighted(g, x, (depth, *kernel, x.shape[4]), depth, (3, 0)),
        (x.shape[0], *(np.subtract(x.shape[1:4], kernel) + 1), depth),
        "int32",
        ((0,) * 6, (1,) * 3, (1,) * 3, False, tosa_type("int32")),
    )


def transpose_conv(g, x, depth, kernel, stride, pad=(0, 0, 0, 0)):
    sizes = np.subtract(x.shape[1:3], 1) * stride + pad[::2] + pad[1::2] + kernel
    inputs = _weighted(g, x, (depth, *kernel, x.shape[3]), depth, (-9, 0))
    return g.operator(
        "TRANSPOSE_CONV2D", inputs, (1, *sizes, depth), "int32", (pad, stride, False, tosa_type("int32"))
    )


def matmul(g, a, b, zero_points=(0, 0)):
    inputs = [a, b, *(g.constant(point, a.dtype) for point in zero_points)]
    return g.operator("MATMUL", inputs, (*a.shape[:2], b.shape[2]), ACCUMULATORS[a.dtype])


def max_pool(g, x, kernel, stride=(1, 1), pad=(0, 0, 0, 0)):
    shape = (*_slid(x, kernel, stride, pad), x.shape[3])
    return g.operator("MAX_POOL2D", [x], shape, attributes=(kernel, stride, pad, PROPAGATE))


def average_pool(g, x, kernel, stride=(1, 1), pad=(0, 0, 0, 0), zero_points=(0, 0)):
    inputs = [x, *(g.constant(point, x.dtype) for point in zero_points)]
    shape = (*_slid(x, kernel, stride, pad), x.shape[3])
    return g.operator("AVG_POOL2D", inputs, shape, attributes=(kernel, stride, pad, tosa_type("int32")))


def reduce(g, name, x, axis):
    attributes = (axis, PROPAGATE) if name in ("MAX", "MIN") else (axis,)
    return g.operator(
        f"REDUCE_{name}", [x], (*x.shape[:axis], 1, *x.shape[axis + 1 :]), attributes=attributes
    )


def argmax(g, x, axis):
    return g.operator("ARGMAX", [x], np.delete(x.shape, axis), "int32", (axis, PROPAGATE))


def resize(g, x, mode, up, down=1, offset=0, border=0):
    sizes = (np.subtract(x.shape[1:3], 1) * up - offset + border) // down + 1
    constants = (g.constant(values, "shape") for values in ([up, down] * 2, [offset] * 2, [border] * 2))
    dtype = x.dtype if mode == "NEAREST" else ACCUMULATORS[x.dtype]
    return g.operator(
        "RESIZE", [x, *constants], (1, *sizes, x.shape[3]), dtype, (getattr(tosa.ResizeMode, mode),)
    )


def transpose(g, x, axes):
    return g.operator("TRANSPOSE", [x], [x.shape[axis] for axis in axes], attributes=(axes,))


def pad(g, x, amounts, value):
    inputs = [x, g.constant(np.ravel(amounts), "shape"), g.constant(value, x.dtype)]
    return g.operator("PAD", inputs, np.sum(amounts, axis=1) + x.shape)


def tile(g, x, multiples):
    return g.operator("TILE", [x, g.constant(multiples, "shape")], np.multiply(x.shape, multiples))


def cut(g, x, start, size):
    return g.operator("SLICE", [x, g.constant(start, "shape"), g.constant(size, "shape")], size)


def concat(g, a, b, axis):
    shape = (*a.shape[:axis], a.shape[axis] + b.shape[axis], *a.shape[axis + 1 :])
    return g.operator("CONCAT", [a, b], shape, attributes=(axis,))


def gather(g, x, count):
    indices = g.input((x.shape[0], count), "int32", 0, x.shape[1] - 1)
    return g.operator("GATHER", [x, indices], (x.shape[0], count, x.shape[2]))


def scatter(g, x, count):
    distinct = np.array([g.rng.permutation(x.shape[1])[:count] for _ in range(x.shape[0])], np.int32)
    indices = g.input(distinct.shape, "int32", sample=distinct)
    return g.operator("SCATTER", [x, indices, g.input((*distinct.shape, x.shape[2]), x.dtype)])
