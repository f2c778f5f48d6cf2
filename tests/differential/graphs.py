"""The graphs of the catalogue that are more than one operator on plain inputs."""

from unittest.mock import patch

import numpy as np

from examples.network import inverted_residual
from examples.tflite_builder import Quantisation


def both_ways(m, a, b, code):
    return [m.binary(a, b, code), m.binary(b, a, code)]


def with_scalar(m, x, code):
    return both_ways(m, x, m.random_constant((), x.dtype), code)


def with_alike(m, x, code, shape):
    return both_ways(m, x, m.like(x, shape), code)


def unscaled(m, x, *rest):
    """The output keeps the first input's quantisation, so that a sum or a product saturates."""
    return (m.unary if len(rest) == 1 else m.binary)(x, *rest, to=x.quantisation)


def divide(m, x):
    return m.binary(x, m.integers(x.shape, 1, 999), "DIV", to=x.quantisation)


def compare_close_values(m, x, code):
    to = x.quantisation._replace(scale=0.3)  # the interpreters compare in steps of 1/256
    return m.binary(m.integers(x.shape, 1, 4, to), m.integers(x.shape, 1, 4, to), code)


def of_positive(m, x, code):
    to, top = Quantisation.covering([5], x.dtype), np.iinfo(x.dtype).max
    return m.unary(m.integers(x.shape, to.zero_point + top // 50, top, to), code)


def prelu(m, x):
    return m.binary(x, m.random_constant((1, 1, x.shape[-1]), x.dtype), "PRELU")


def requantise(m, x, dtype):
    return m.unary(x, "QUANTIZE", to=Quantisation.covering(1.3 * x.sample, dtype))


def cast(m, x, dtype):
    return m.cast(m.input(x.shape, to=Quantisation(x.dtype, 1.0)), dtype)


def small_sum(m, x, axis):
    """A sum that keeps its input's quantisation, of values small enough for that."""
    to, reach = x.quantisation, np.iinfo(x.dtype).max // 8
    small = m.integers(x.shape, to.zero_point - reach, to.zero_point + reach, to)
    return m.reduce(small, "SUM", (axis,), to=to)


def reduce_flags(m, x, code, axis):
    return m.reduce(m.flags(x.shape, true=0.95 if code == "REDUCE_ALL" else 0.05), code, (axis,))


def matmul_by_constant(m, x, shape):
    return m.matmul(x, m.random_constant(shape, "int8"))


def pool_of_vectors(m, x):
    return m.squeeze(m.pool(m.expand_dims(x, 2), "MAX", (2, 1)), 2)


def padded_conv(m, x):
    return m.conv(m.pad(x, [(0, 0), (1, 1), (1, 0), (0, 0)]), 9, 3, padding="VALID")


def transposed_conv_output(m, x, order):
    return m.transpose(m.conv(x, 21), order)


def concatenate(m, x, axis):
    return m.concatenate([x, m.like(x), x], axis)


def pack(m, x, axis):
    return m.pack([x, m.like(x)], axis)


def gather(m, x, count, axis):
    return m.gather(x, m.integers((*x.shape[:axis], count), 0, x.shape[axis] - 1), axis)


def streaming_conv(m, x, length):
    return m.conv(m.delay_line(x, length), 9, 3)


def shaped_conv(m, x, depth, kernel, pruned=False, clusters=0):
    """Weights that invite U85's other formats: two zeros in each four channels, or a few distinct values."""

    def weights(shape):
        values = m.random.laplace(size=shape)
        if clusters:
            values = m.random.choice(np.linspace(-1, 1, clusters), shape)
        if pruned:
            values *= m.random.permuted(np.resize([0, 0, 1, 1], (values.size // 4, 4)), axis=1).reshape(shape)
        return values

    with patch.object(m, "weights", weights):
        return m.conv(x, depth, kernel)


def encoder(m, x):
    x = inverted_residual(m, m.conv(x, 16, 3, stride=2, activation="RELU6"), "down", 4, 24, 2)
    return m.pool(inverted_residual(m, x, "residual", 4, 24, 1), "MAX", 3, 2, "SAME")


def segmenter(m, image):
    """A network that, unlike a classifier, shows every pixel's fate in its output."""
    x = m.leaky_relu(m.conv(encoder(m, image), 96, 3), 0.125)
    x = m.conv(x, 80, 3, activation="RELU")
    x = m.unary(m.add(m.binary(x, m.unary(m.depthwise(x), "LOGISTIC"), "SUB"), x), "TANH")
    x = m.transpose_conv(x, 16, 3, 2, "SAME")
    x = m.resize(x, "BILINEAR", (2 * x.shape[1], 2 * x.shape[2]), halfPixelCenters=True)
    return m.conv(m.add(x, m.conv(image, 16, 2, stride=2)), 5, 3)
