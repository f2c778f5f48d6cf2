"""Which input pixels each output pixel reads: the geometry of a launch, as arrays."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from npusim.core.launch import PADDING, Ints
from npusim.geometry import Box, Resample, Shape4D, Slide, Upscale
from npusim.operations import BRICK, Function, Kernel

_AXES = 256  # of each kind that are kept
_ONE_TAP = np.zeros(1, np.int64)


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of an operand as it is staged. Equal ones are mostly one object, and so can share tables."""

    sources: Ints  # for each staged position, the operand's coordinate, or PADDING
    origins: Ints  # for each output, the first staged position that it reads
    taps: Ints  # what it reads, counted from there

    @cached_property
    def highest(self) -> int:
        return int(self.sources.max())

    @cached_property
    def padding(self) -> Ints:
        """The positions that hold it."""
        return np.flatnonzero(self.sources == PADDING)

    @cached_property
    def stored(self) -> Ints:
        """The sources, with one that is in memory standing in for the padding."""
        return np.where(self.sources == PADDING, max(self.highest, 0), self.sources)


class Sampling(NamedTuple):
    y: Axis
    x: Axis
    c: Axis
    follows_brick: bool = True  # whether each output brick reads its own channels, or all read the same

    @property
    def pixels(self) -> int:
        """How many are staged."""
        return len(self.y.sources) * len(self.x.sources)

    @property
    def halo(self) -> int:
        """Staged pixels from an origin to the last that it reads."""
        return int(self.y.taps[-1]) * len(self.x.sources) + int(self.x.taps[-1])


def origins(y: Axis, x: Axis) -> Ints:
    """For each output pixel, the first staged pixel that it reads."""
    return np.add.outer(y.origins * len(x.sources), x.origins).ravel()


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
    return Sampling(y, x, span(0, shape.c) if reduces else span(*box.c), not reduces)


def sample_pointwise(shape: Shape4D, box: Box) -> Sampling:
    """An operand that has the result's shape, except along the axes that it broadcasts."""
    y, x = _pointwise(shape.h, *box.h), _pointwise(shape.w, *box.w)
    if shape.c == 1 and box.end.c > 1:
        return Sampling(y, x, _repeated(min(box.shape.c, BRICK)), follows_brick=False)
    return Sampling(y, x, span(*box.c))


def sample_matrices(shape: Shape4D, box: Box) -> Sampling:
    """A matrix for each row, staged transposed: a pixel for each IFM channel. The whole row reads it."""
    return Sampling(_pointwise(shape.h, *box.h), _whole(shape.c, box.shape.w), span(*box.c))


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


@lru_cache(maxsize=_AXES)
def span(start: int, end: int, step: int = 1) -> Axis:
    """Each output has a coordinate of its own."""
    sources = np.arange(start, end, step)
    return Axis(sources, np.arange(len(sources)), _ONE_TAP)


@lru_cache(maxsize=_AXES)
def _whole(size: int, outputs: int) -> Axis:
    """Each output reads every coordinate."""
    return Axis(np.arange(size), np.zeros(outputs, np.int64), np.arange(size))


@lru_cache(maxsize=BRICK)
def _repeated(count: int) -> Axis:
    return Axis(np.zeros(count, np.int64), np.arange(count), _ONE_TAP)


def _pointwise(size: int, start: int, end: int) -> Axis:
    return _whole(1, end - start) if size == 1 and end > 1 else span(start, end)


@lru_cache(maxsize=_AXES)
def _slide(slide: Slide, outputs: int, start: int, end: int) -> Axis:
    if slide == Slide():
        return span(start, end)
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
