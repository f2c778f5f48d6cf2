"""Which input pixels each output pixel reads: the geometry of a launch, as arrays."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from npusim.core.launch import PADDING, Ints
from npusim.geometry import Box, Resample, Shape4D, Slide, Upscale
from npusim.operations import BRICK, Function, Kernel


class Axis(NamedTuple):
    """One axis of an operand as it is staged."""

    sources: Ints  # for each staged position, the operand's coordinate, or PADDING
    origins: Ints  # for each output, the first staged position that it reads
    taps: Ints  # what it reads, counted from there


@dataclass(frozen=True)
class Sampling:
    y: Axis
    x: Axis
    channels: Ints  # the operand's channel for each staged one
    follows_brick: bool = True  # whether each output brick reads its own channels, or all read the same

    @property
    def pixels(self) -> int:
        """How many are staged."""
        return len(self.y.sources) * len(self.x.sources)

    @property
    def origins(self) -> Ints:
        return np.add.outer(self.y.origins * len(self.x.sources), self.x.origins).ravel()

    @cached_property
    def taps(self) -> Ints:
        """Staged pixels from an origin, by row and column of the kernel."""
        return np.add.outer(self.y.taps * len(self.x.sources), self.x.taps)


def sample_ifm(kernel: Kernel, shape: Shape4D, box: Box) -> Sampling:
    if kernel.function.is_elementwise:
        return sample_pointwise(shape, box)
    if kernel.resize:
        resample = _nearest if kernel.function is Function.RESIZE_NEAREST else _bilinear
        y, x = resample(kernel.resize.y, *box.h), resample(kernel.resize.x, *box.w)
    else:
        y, x = (
            _slide(kernel.window.y, kernel.shape.h, *box.h),
            _slide(kernel.window.x, kernel.shape.w, *box.w),
        )
    reduces = kernel.function.reduces_depth
    return Sampling(y, x, np.arange(shape.c) if reduces else np.arange(*box.c), not reduces)


def sample_pointwise(shape: Shape4D, box: Box) -> Sampling:
    """An operand that has the result's shape, except along the axes that it broadcasts."""
    y, x = _pointwise(shape.h, *box.h), _pointwise(shape.w, *box.w)
    if shape.c == 1 and box.end.c > 1:
        return Sampling(y, x, np.zeros(min(box.shape.c, BRICK), np.int64), follows_brick=False)
    return Sampling(y, x, np.arange(*box.c))


def sample_matrices(shape: Shape4D, box: Box) -> Sampling:
    """A matrix for each row, staged transposed: a pixel for each IFM channel. The whole row reads it."""
    depth = np.arange(shape.c)
    return Sampling(
        _pointwise(shape.h, *box.h),
        Axis(depth, np.zeros(box.shape.w, np.int64), depth),
        np.arange(*box.c),
    )


def counted_taps(sampling: Sampling) -> Ints:
    """For each output pixel, how many of its taps are not padding."""
    y, x = (
        (a.sources[np.add.outer(a.origins, a.taps)] != PADDING).sum(axis=1) for a in (sampling.y, sampling.x)
    )
    return np.outer(y, x).clip(min=1)


def bilinear_weights(kernel: Kernel, box: Box) -> Ints:
    """For each output pixel, the weights of its four neighbours."""
    assert kernel.resize
    pairs = []
    for resample, span in (kernel.resize.y, box.h), (kernel.resize.x, box.w):
        fraction = _positions(resample, *span) % resample.unit
        pairs.append(np.stack([resample.unit - fraction, fraction], axis=1))
    weights: Ints = pairs[0][:, None, :, None] * pairs[1][None, :, None, :]
    return weights


_ONE_TAP = np.zeros(1, np.int64)


def _pointwise(size: int, start: int, end: int) -> Axis:
    if size == 1:
        return Axis(_ONE_TAP, np.zeros(end - start, np.int64), _ONE_TAP)
    return Axis(np.arange(start, end), np.arange(end - start), _ONE_TAP)


@lru_cache(maxsize=256)
def _slide(slide: Slide, outputs: int, start: int, end: int) -> Axis:
    covered = np.arange(*slide.covered(start, end))
    stored = (covered >= 0) & (covered < slide.upscaled_size(outputs))
    if slide.upscale is Upscale.ZEROS:
        stored &= covered % 2 == 0
    sources = np.where(stored, covered // slide.factor, PADDING)
    return Axis(sources, np.arange(end - start) * slide.stride, np.arange(slide.taps) * slide.dilation)


def _positions(resample: Resample, start: int, end: int) -> Ints:
    return np.arange(start, end) * resample.step + resample.offset


def _bilinear(resample: Resample, start: int, end: int) -> Axis:
    return _clamped(resample, _positions(resample, start, end) // resample.unit, 2)


def _nearest(resample: Resample, start: int, end: int) -> Axis:
    return _clamped(
        resample, (2 * _positions(resample, start, end) + resample.unit) // (2 * resample.unit), 1
    )


def _clamped(resample: Resample, firsts: Ints, taps: int) -> Axis:
    """Staging repeats the edges, so that an output's neighbours always adjoin."""
    firsts = firsts.clip(-1, resample.size - 1)
    sources = np.arange(firsts[0], firsts[-1] + taps).clip(0, resample.size - 1)
    return Axis(sources, firsts - firsts[0], np.arange(taps))
