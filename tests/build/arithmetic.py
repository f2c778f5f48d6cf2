"""What the builder's operators should give, in plain numpy. Images are (..., height, width, channels)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def patches(x, kernel, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), fill=0):
    """What each output pixel sees, as (..., y, x, channel, kernel y, kernel x)."""
    x = np.pad(x, [(0, 0)] * (x.ndim - 3) + [*padding, (0, 0)], constant_values=fill)
    extent = [(taps - 1) * step + 1 for taps, step in zip(kernel, dilation, strict=True)]
    windows = sliding_window_view(x, extent, axis=(-3, -2))
    return windows[..., :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]


def upscale(x, mode):
    if mode is None:
        return x
    doubled = x.repeat(2, -3).repeat(2, -2)
    if mode == "zeros":
        doubled[..., 1::2, :, :] = doubled[..., 1::2, :] = 0
    return doubled


def divide(x, by):
    """With ties away from zero."""
    return np.sign(x) * ((2 * np.abs(x) + by) // (2 * by))


def shift_down(x, bits, twice):
    """By TensorFlow Lite's two roundings, of which the first is by one bit here, or by one rounding."""
    if twice and bits > 1:
        return divide(x + 1 >> 1, 1 << bits - 1)
    return x + (1 << bits >> 1) >> bits


def space_to_batch(x, block, padding):
    x = np.pad(x, [(0, 0), *padding, (0, 0)])
    return np.concatenate([x[:, i :: block[0], j :: block[1]] for i, j in np.ndindex(*block)])


def batch_to_space(x, block, crops):
    _, height, width, depth = x.shape
    x = x.reshape(*block, -1, height, width, depth).transpose(2, 3, 0, 4, 1, 5)
    x = x.reshape(-1, height * block[0], width * block[1], depth)
    (top, bottom), (left, right) = crops
    return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right]
