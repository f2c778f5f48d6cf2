"""Random networks, for what only neighbours bring about: fusing, chaining, cascades and shared memory.

They have no TRANSPOSE or ABS, which Vela miscompiles beside some neighbours. Older releases do that
to SLICE and RELU too.
"""

import numpy as np

from tests.support.releases import within

LAYERS = 7


def random_network(m, x, label):
    """`label` only tells cases apart, and so seeds them. Tensors may feed several layers."""
    tensors = [x]
    for _ in range(LAYERS):
        x = _pick(m, *_KINDS)(m, x, tensors)
        tensors.append(x)
    return m.conv(x, 8)  # so that the output is lively, whatever came last


def _pick(m, *choices):
    return choices[m.random.integers(len(choices))]


def _up_to(m, most):
    return int(m.random.integers(1, most, endpoint=True))


def _window(m, x, most):
    """Kernel, stride and padding, which leave at least a few pixels."""
    large = min(x.shape[1:3]) > 12
    stride = (_up_to(m, 3), _up_to(m, 3)) if large and _pick(m, True, False) else 1
    return (_up_to(m, most), _up_to(m, most)), stride, _pick(m, "SAME", "VALID") if large else "SAME"


def _fused(m):
    return _pick(m, "NONE", "NONE", "RELU", "RELU6")


def _conv(m, x, tensors):
    return m.conv(x, 2 + _up_to(m, 50), *_window(m, x, 3), activation=_fused(m))


def _depthwise(m, x, tensors):
    return m.depthwise(x, *_window(m, x, 5), activation=_fused(m))


def _pool(m, x, tensors):
    return m.pool(x, _pick(m, "MAX", "AVERAGE"), *_window(m, x, 3))


def _activation(m, x, tensors):
    # Unless scales are powers of two, Vela's float32 multipliers would show.
    return m.unary(x, _pick(m, "TANH", "LOGISTIC", "QUANTIZE", *["RELU"] * (m.ties and within("5.0"))))


def _residual(m, x, tensors):
    alike = [other for other in tensors if other.shape == x.shape and not _might_cancel(x, other)]
    constant = m.random_constant(_pick(m, (), x.shape[-1:], (*x.shape[:3], 1)), x.dtype)
    a, b = _pick(m, (x, other := _pick(m, *alike, *alike, constant)), (other, x))
    return m.binary(a, b, _pick(m, "ADD", "SUB", *["MUL"] * m.ties))


def _might_cancel(a, b):
    return abs(np.corrcoef(a.sample.ravel(), b.sample.ravel())[0, 1]) > 0.7


def _concatenate(m, x, tensors):
    return m.concatenate([x, m.pool(x, "MAX", 2, padding="SAME")], 1 + int(m.random.integers(3)))


def _crop(m, x, tensors):
    begin = [0, *(int(m.random.integers(size // 4 + 1)) for size in x.shape[1:])]
    return m.slice(x, begin, [size - first for size, first in zip(x.shape, begin, strict=True)])


def _pad(m, x, tensors):
    return m.pad(x, [(0, 0), *((_pick(m, 0, 1, 2), _pick(m, 0, 1)) for _ in range(2)), (0, 0)])


def _reshape(m, x, tensors):
    _, height, width, depth = x.shape
    return m.reshape(x, (1, width, height, depth))


def _enlarge(m, x, tensors):
    if x.sample.size > 20_000:
        return _pool(m, x, tensors)
    return m.resize(x, "NEAREST_NEIGHBOR", (2 * x.shape[1], 2 * x.shape[2]))


_KINDS = [_conv, _residual] * 3 + [_depthwise, _activation] * 2
_KINDS += [_pool, _concatenate, *[_crop] * within("5.1"), _pad, _reshape, _enlarge]
