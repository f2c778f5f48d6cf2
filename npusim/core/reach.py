"""A bound on the magnitude of a kernel's accumulators, which tells when 32 bits are enough."""

import numpy as np

from npusim.geometry import Slide, Upscale
from npusim.operations import Function, Kernel, Operand


def reach_without_weights(kernel: Kernel) -> float:
    a, b = _magnitude(kernel.ifm), _magnitude(kernel.ifm2)
    depth = kernel.ifm.source.shape.c if kernel.ifm and kernel.function.reduces_depth else 1
    slides = kernel.window.y, kernel.window.x
    match kernel.function:
        case Function.ADD | Function.SUB | Function.MIN | Function.MAX | Function.SELECT_SIGN | Function.ABS:
            return a + b
        case Function.MUL | Function.MATMUL:
            return a * b * depth
        case Function.MAX_POOL | Function.MIN_POOL if not any(map(_sees_only_padding, slides)):
            return a
        case Function.SUM_POOL | Function.AVERAGE_POOL | Function.REDUCE_SUM | Function.RESIZE_NEAREST:
            return a * kernel.window.taps * depth
        case Function.RESIZE_BILINEAR if kernel.resize:
            return a * kernel.resize.y.unit * kernel.resize.x.unit
    return 2.0**63


def _magnitude(operand: Operand | None) -> float:
    if operand is None:
        return 0
    limits = np.iinfo(operand.source.dtype)
    largest = float(max(limits.max - operand.zero_point, operand.zero_point - limits.min))
    return largest * operand.scaler.multiplier * 2.0**-operand.scaler.shift + 1 if operand.scaler else largest


def _sees_only_padding(slide: Slide) -> bool:
    """Whether some window might hold no pixel at all."""
    gaps = slide.dilation > 1 or slide.upscale is Upscale.ZEROS
    return gaps or max(slide.pad_before, slide.pad_after) >= slide.taps
