"""Lays a job's operands out in the work area, in bands that fit the CPU's cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npusim.core.jobs import ACCUMULATOR, SLACK, STRIP, TILE, Input, Map, Scale
from npusim.core.rounding import nudges
from npusim.core.sampling import Sampling
from npusim.core.tables import Tables
from npusim.geometry import ceil_div, round_up
from npusim.operations import BRICK, DType, Scaler

BAND_BYTES = 32 * 1024
HALO_FACTOR = 8  # a band stages at least so many times the pixels that the next one must stage again


@dataclass(frozen=True)
class Staged:
    """An operand to stage as its value plus `offset`, in elements of `width` bytes."""

    sampling: Sampling
    source: Map
    dtype: DType
    width: int
    offset: int
    fill: int
    scaler: Scaler | None = None

    @property
    def pitch(self) -> int:
        return self.source.depth * self.width


@dataclass(frozen=True)
class Bands:
    table: int
    count: int
    inputs: tuple[Input, ...]
    work_bytes: int


def lay_out(operands: Sequence[Staged | None], pixels: int, tables: Tables, *, at_once: bool) -> Bands:
    """`at_once` reads all input before any output is written."""
    band = (
        pixels
        if at_once
        else min((_band(operand, pixels) for operand in operands if operand), default=pixels)
    )
    starts = np.arange(0, pixels, band)
    columns, inputs, at = [np.minimum(starts + band, pixels)], [], TILE * ACCUMULATOR
    for operand in operands:
        if operand is None:
            columns += [0 * starts] * 2
            inputs.append(Input())
            continue
        origins = operand.sampling.origins
        firsts = np.minimum.reduceat(origins, starts)
        ends = np.maximum.reduceat(origins, starts) + operand.sampling.taps[-1, -1] + 1
        columns += [firsts, ends]
        places = at + (origins - np.repeat(firsts, band)[:pixels]) * operand.pitch
        inputs.append(_input(operand, at, tables.add(np.concatenate([places, np.full(STRIP, at)]))))
        at += round_up(int((ends - firsts).max()) * operand.pitch, ACCUMULATOR) + SLACK
    return Bands(tables.add(np.stack(columns, axis=1)), len(starts), tuple(inputs), at)


def _band(operand: Staged, pixels: int) -> int:
    """How many output pixels a band should have, for this operand."""
    sampling = operand.sampling
    staged = len(sampling.y.sources) * len(sampling.x.sources)
    wanted = max(BAND_BYTES // operand.pitch, HALO_FACTOR * int(sampling.taps[-1, -1]), 1)
    return round_up(ceil_div(pixels * wanted, staged), TILE)


def _input(operand: Staged, at: int, origins: int) -> Input:
    # Flipping the sign bit and subtracting it extends the sign; 64 bits need no extending.
    bits = 8 * operand.dtype.itemsize
    sign = 1 << (bits - 1) if operand.dtype.kind == "i" and bits < 64 else 0
    brick_step = BRICK * operand.width * operand.sampling.follows_brick
    scaler = operand.scaler or Scaler()
    scale = Scale(scaler.multiplier, *nudges(scaler, scaler.shift), scaler.shift)
    return Input(
        operand.source,
        sign,
        operand.offset - sign,
        operand.fill,
        operand.width,
        at,
        origins,
        brick_step,
        scale,
    )
