"""Where a box of a result finds its inputs and puts its output, and how inputs are staged in bands."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from npusim.core.binding import Binding, accumulators
from npusim.core.launch import (
    ADJOINING,
    LINE,
    PADDING,
    RUN_STEP,
    SLACK,
    STAGED,
    STRIP_PIXELS,
    TILE,
    Bands,
    Input,
)
from npusim.core.lower import sampling, scaling
from npusim.core.lower.addresses import Addresses, Tables, addresses, lower_map, lower_runs
from npusim.core.lower.output_stage import magnitude
from npusim.core.lower.sampling import Axis, Sampling
from npusim.errors import StreamError
from npusim.geometry import Box, ceil_div, round_up
from npusim.operations import (
    BRICK,
    ChainBuffer,
    DType,
    FeatureMap,
    Function,
    Kernel,
    Operand,
    OutputStage,
    Scalar,
    Scaler,
    Start,
)
from npusim.performance import replace

BAND_BYTES = 16 * 1024
HALO_FACTOR = 8  # a band stages at least so many times the pixels that the next one must stage again

_INT32 = np.iinfo(np.int32)
_NEUTRAL = {  # padding never wins
    Function.MAX_POOL: _INT32.min,
    Function.MIN_POOL: _INT32.max,
    Function.ARGMAX_X: _INT32.min,
    Function.ARGMAX_Y: _INT32.min,
}
_ABSENT = Input()
_UNUSED = Operand(Scalar(0, np.dtype(np.int32)))  # the second operand of a unary function


class Staged(Struct, frozen=True):
    """An operand to stage as its value plus `offset`, in elements of `width` bytes."""

    sampling: Sampling
    source: Addresses
    origin: int  # of those addresses, in memory
    dtype: DType
    width: int
    offset: int
    fill: int
    scale: scaling.Narrow | Scaler | None = None
    mask: int = -1
    lanes: int = BRICK  # elements in a pixel of a plane

    @property
    def pitch(self) -> int:
        return self.lanes * self.width

    @property
    def planes(self) -> int:
        return ceil_div(len(self.source.channels), BRICK)

    def unstaged(self) -> "Staged":
        """The operand as read where it lies, if it is bricks of bytes that need no more than a shift."""
        scale, source = self.scale, self.source
        only_shifts = scale is None or (isinstance(scale, scaling.Narrow) and not scale.multiplies)
        is_plain = source.size == 1 and source.spacing == ADJOINING and source.pixels[0] != PADDING
        return replace(self, width=0) if only_shifts and is_plain else self


def lay_out(
    operands: Sequence[Staged | None], pixels: int, tables: Tables, *, at_once: bool
) -> tuple[Bands, list[Input], int]:
    """The bands, each operand's place, and the bytes of work area. `at_once` makes a single band."""
    band = (
        pixels if at_once else _band([operand for operand in operands if operand and operand.width], pixels)
    )
    inputs, at = [], STAGED
    for operand in operands:
        if operand is None:
            inputs.append(_ABSENT)
            continue
        y, x, _, follows_brick = operand.sampling
        if not operand.width:
            inputs.append(_input(operand, tables, origins=tables.memo(_in_memory, operand.source, y, x)))
            continue
        origins, spans, most = tables.memo(_in_bands, y, x, operand.sampling.halo, band, at, operand.pitch)
        plane = round_up(most * operand.pitch + RUN_STEP * operand.width, LINE)
        runs = tables.memo(lower_runs, operand.source, operand.lanes)
        step = plane * follows_brick
        inputs.append(
            _input(
                operand, tables, origins=origins, runs=runs, at=at, plane=plane, spans=spans, brick_step=step
            )
        )
        at += operand.planes * plane + SLACK
    return Bands(pixels, band), inputs, at


def _in_memory(tables: Tables, source: Addresses, y: Axis, x: Axis) -> int:
    """The table of origins of an operand that is read where it lies."""
    return tables.add(source.pixels[sampling.origins(y, x)])


def _in_bands(
    tables: Tables, y: Axis, x: Axis, halo: int, band: int, at: int, pitch: int
) -> tuple[int, int, int]:
    """The tables of origins and of spans of an operand that is staged, and the most pixels in a span."""
    origins = sampling.origins(y, x)
    pixels = len(origins)
    band_starts = np.arange(0, pixels, band)
    firsts = np.minimum.reduceat(origins, band_starts)
    ends = np.maximum.reduceat(origins, band_starts) + (halo + 1)
    origins -= firsts.repeat(min(band, pixels))[:pixels]
    places = np.zeros(pixels + STRIP_PIXELS, np.int64)  # the last strip may run past the end
    places[:pixels] = origins * pitch
    places += at
    return tables.add(places), tables.add(np.array([firsts, ends]).T), max((ends - firsts).tolist())


def _band(operands: Sequence[Staged], pixels: int) -> int:
    """How many output pixels make a band: few enough for the cache, but not so few that halos dominate."""
    fits, needs = pixels, 1
    for operand in operands:
        staged, halo = operand.sampling.pixels, operand.sampling.halo
        fits = min(fits, pixels * BAND_BYTES // (staged * operand.planes * operand.pitch))
        needs = max(needs, pixels * HALO_FACTOR * halo // staged)
    return round_up(max(fits, needs), TILE)


def _input(operand: Staged, tables: Tables, **layout: int) -> Input:
    # Flipping the sign bit and subtracting it extends the sign; 64 bits need no extending.
    bits = 8 * operand.dtype.itemsize
    sign = 1 << (bits - 1) if operand.dtype.kind == "i" and bits < 64 else 0
    scale, left = -1, 0
    if isinstance(operand.scale, Scaler):
        scale = tables.add(scaling.wide(operand.scale), np.int64)
    elif operand.scale:
        bricks, _, multiplies = operand.scale
        scale, left = tables.add(bricks, bricks.dtype) if multiplies else -1, int(bricks["left"][0, 0])
    return Input(
        tables.memo(lower_map, operand.source),
        sign=sign,
        offset=operand.offset - sign,
        left=left,
        fill=operand.fill << left,
        width=operand.width,
        lanes=operand.lanes,
        pitch=operand.pitch,
        scale=scale,
        mask=operand.mask,
        **layout,
    )


class Operands(Struct, frozen=True):
    binding: Binding
    tables: Tables
    kernel: Kernel
    box: Box

    def ifm(self) -> Staged | None:
        kernel = self.kernel
        if kernel.ifm is None:
            return None
        how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, self.box)
        return self._staged(kernel.ifm, how, fill=_NEUTRAL.get(kernel.function, 0))

    def beside(
        self, ifm: Staged | None, in_place: bool
    ) -> tuple[Staged | None, Staged | None, Staged | None]:
        """The IFM, with IFM2 and the starting values. Elementwise kernels stage only what they must."""
        function, ifm2 = self.kernel.function, self._ifm2()
        if any(staged and staged.dtype.itemsize == 8 for staged in (ifm, ifm2)):
            raise StreamError(f"no rule is known for {function.name} of 64-bit values", self.kernel.offset)
        if ifm and ifm2 and function.is_elementwise and not in_place:
            ifm, ifm2 = ifm.unstaged(), ifm2.unstaged()
        return ifm, ifm2, self._start()

    def _ifm2(self) -> Staged | None:
        function, operand = self.kernel.function, self.kernel.ifm2 or _UNUSED
        if function is Function.MATMUL:
            how = sampling.sample_matrices(operand.source.shape, self.box)
            return self._staged(operand, how, axes=(0, 2, 1))
        return self._pointwise(operand) if function.is_elementwise else None

    def _start(self) -> Staged | None:
        """The accumulators' starting values."""
        kernel, function = self.kernel, self.kernel.function
        if kernel.start is Start.ZERO:
            return None
        if function in (Function.ARGMAX_X, Function.ARGMAX_Y):
            raise StreamError(f"no rule is known for {function.name} with a starting value", kernel.offset)
        start = kernel.ifm2 if kernel.start is Start.IFM2 and kernel.ifm2 else Operand(accumulators(kernel))
        return replace(self._pointwise(start), width=8, scale=None)

    def ofm(self, stage: OutputStage) -> tuple[Addresses, int]:
        """Its addresses, and their origin in memory."""
        spans = self.box.h, self.box.w, self.box.c
        coordinates = [sampling.span(*span) for span in spans]
        if stage.reverse is not None:
            axis = stage.axes[stage.reverse]
            last, (start, end) = self.kernel.shape[1 + axis] - 1, spans[axis]
            coordinates[axis] = sampling.span(last - start, last - end, -1)
        return self._addresses(stage.ofm, coordinates, stage.axes)

    def _pointwise(self, operand: Operand) -> Staged:
        return self._staged(operand, sampling.sample_pointwise(operand.source.shape, self.box))

    def _staged(
        self, operand: Operand, how: Sampling, fill: int = 0, axes: tuple[int, ...] = (0, 1, 2)
    ) -> Staged:
        """Less its zero point, and scaled. As int32, unless the scale needs more room."""
        place, offset = operand.source, -operand.zero_point
        if isinstance(place, Scalar):  # it is all padding
            source = self.tables.memo(_padding, how)
            origin, fill = 0, place.value + offset
        else:
            source, origin = self._addresses(place, how[:3], axes)
        staged, scaler = (
            Staged(how, source, origin, place.dtype, 4, offset, fill, mask=operand.mask),
            operand.scaler,
        )
        if not (scaler and self.kernel.function.is_elementwise):
            return staged
        narrow = scaling.narrow_for_all(scaler, magnitude(operand, scaled=False))
        return replace(staged, scale=narrow) if narrow else replace(staged, scale=scaler, width=8)

    def _addresses(
        self, place: FeatureMap | ChainBuffer, coordinates: Sequence[Axis], axes: tuple[int, ...]
    ) -> tuple[Addresses, int]:
        feature_map = self.binding.mapped(place)
        try:
            found = addresses(self.tables, feature_map, coordinates, axes)
        except ValueError as error:
            raise StreamError(str(error), self.kernel.offset) from None
        return found, self.binding.bases[feature_map.region] + feature_map.tiles[0].base + found.origin


def _padding(_: Tables, how: Sampling) -> Addresses:
    return Addresses(np.full(how.pixels, PADDING, np.int32), how.c.sources, 1, is_padded=True)
