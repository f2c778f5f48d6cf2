"""Generated networks of kinds that the corpus lacks. Their weights are seeded noise."""

import numpy as np

from examples.tflite_builder import Quantisation
from tests.support.operators import Operators, schema


class Detector(Operators):
    """The layers of YOLOv8, as Ultralytics exports it to TensorFlow Lite."""

    BINS = 16  # of the distribution of each side of a box

    def cell(self, x, depth, kernel=1, stride=1):
        """A convolution and SiLU."""
        if stride > 1:
            x = self.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        x = self.conv(x, depth, kernel, stride, "VALID" if stride > 1 else "SAME")
        return self.binary(x, self.unary(x, "LOGISTIC"), "MUL")

    def join(self, parts, axis=3):
        to = Quantisation.covering([f(x.sample) for x in parts for f in (np.min, np.max)], parts[0].dtype)
        return self.concatenate([self.unary(x, "QUANTIZE", to=to) for x in parts], axis)

    def c2f(self, x, depth, blocks=1, residual=False):
        parts = self.split(self.cell(x, depth), 2, 3)
        for _ in range(blocks):
            y = self.cell(self.cell(parts[-1], depth // 2, 3), depth // 2, 3)
            parts.append(self.add(parts[-1], y) if residual else y)
        return self.cell(self.join(parts), depth)

    def sppf(self, x):
        parts = [self.cell(x, x.shape[-1] // 2)]
        for _ in range(3):
            parts.append(self.pool(parts[-1], "MAX", 5, padding="SAME"))
        return self.cell(self.concatenate(parts, 3), x.shape[-1])

    def head(self, levels, classes):
        def branch(x, depth, outputs):
            y = self.conv(self.cell(self.cell(x, depth, 3), depth, 3), outputs)
            return self.reshape(y, (1, x.shape[1] * x.shape[2], outputs))

        sides = self.join([branch(x, 4 * self.BINS, 4 * self.BINS) for x in levels], 1)
        scores = self.join([branch(x, max(levels[0].shape[-1], classes), classes) for x in levels], 1)
        anchors = sides.shape[1]
        boxes = self.conv(self.softmax(self.reshape(sides, (1, anchors, 4, self.BINS))), 1)
        parts = [self.reshape(boxes, (1, anchors, 4)), self.unary(scores, "LOGISTIC")]
        return self.transpose(self.join(parts, 2), (0, 2, 1))


def yolov8(path, size, width=16, classes=80):
    """`width` 16 is YOLOv8n."""
    m = Detector()
    x, down = m.cell(m.input((1, size, size, 3)), width, 3, 2), []
    for factor, blocks in (2, 1), (4, 2), (8, 2), (16, 1):
        x = m.c2f(m.cell(x, factor * width, 3, 2), factor * width, blocks, residual=True)
        down.append(x)
    up = [m.sppf(x)]
    for skip in down[2], down[1]:
        wider = m.resize(up[-1], "NEAREST_NEIGHBOR", skip.shape[1:3])
        up.append(m.c2f(m.join([wider, skip]), skip.shape[-1]))
    levels = [up.pop()]
    for skip in reversed(up):
        x = levels[-1]
        levels.append(m.c2f(m.join([m.cell(x, x.shape[-1], 3, 2), skip]), skip.shape[-1]))
    return m.save(path, m.head(levels, classes))


class Transformer(Operators):
    """An encoder's layers, on tensors of (1, tokens, depth)."""

    def dense(self, x, depth):
        weights = self.weights((depth, x.shape[-1]))
        options = schema.FullyConnectedOptionsT(keepNumDims=True)
        return self.weighted("FULLY_CONNECTED", x, weights, x.sample @ weights.T, options, axis=None)

    def layer_norm(self, x):
        mean = self.reduce(x, "MEAN", (2,))
        variance = self.reduce(self.binary(x, mean, "SQUARED_DIFFERENCE"), "MEAN", (2,))
        x = self.binary(self.binary(x, mean, "SUB"), self.unary(variance, "RSQRT"), "MUL")
        gain, bias = (self.random_constant(x.shape[-1:], x.dtype) for _ in range(2))
        return self.add(self.binary(x, gain, "MUL"), bias)

    def attention(self, x, heads):
        _, tokens, depth = x.shape

        def projection(order):
            by_head = self.reshape(self.dense(x, depth), (1, tokens, heads, depth // heads))
            return self.transpose(by_head, order)

        scores = self.matmul(projection((0, 2, 1, 3)), projection((0, 2, 3, 1)))
        shares = self.softmax(scores, beta=(depth / heads) ** -0.5)
        mixed = self.transpose(self.matmul(shares, projection((0, 2, 1, 3))), (0, 2, 1, 3))
        return self.dense(self.reshape(mixed, x.shape), depth)

    def encoder(self, x, heads, expansion=4):
        x = self.add(x, self.attention(self.layer_norm(x), heads))
        hidden = self.gelu(self.dense(self.layer_norm(x), expansion * x.shape[-1]), approximate=False)
        return self.add(x, self.dense(hidden, x.shape[-1]))


def vision_transformer(path, size, patch, depth, heads, layers):
    m = Transformer()
    x = m.conv(m.input((1, size, size, 3)), depth, patch, patch, "VALID")
    x = m.reshape(x, (1, (size // patch) ** 2, depth))
    x = m.add(x, m.random_constant(x.shape, x.dtype))
    for _ in range(layers):
        x = m.encoder(x, heads)
    return m.save(path, m.fully_connected(m.reduce(m.layer_norm(x), "MEAN", (1,), keep=False), 100))


def keyword_transformer(path, frames, depth, heads, layers):
    m = Transformer()
    x = m.dense(m.input((1, frames, 40)), depth)
    for _ in range(layers):
        x = m.encoder(x, heads)
    return m.save(path, m.softmax(m.fully_connected(m.reduce(x, "MEAN", (1,), keep=False), 12)))


NETWORKS = {
    "yolov8n_like_192": lambda path: yolov8(path, 192),
    "yolov8_like_narrow_256": lambda path: yolov8(path, 256, width=8, classes=1),
    "vision_transformer_64x192": lambda path: vision_transformer(path, 128, 16, depth=192, heads=3, layers=4),
    "keyword_transformer_98x64": lambda path: keyword_transformer(path, 98, depth=64, heads=1, layers=6),
}
