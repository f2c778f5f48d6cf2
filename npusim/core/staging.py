"""Lays a job's operands out in the work area, in bands that fit the CPU's cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from npusim.core.addresses import Addresses
from npusim.core.jobs import ACCUMULATOR, SLACK, STRIP, TILE, Bands, Input, Ints
from npusim.core.rounding import nudges
from npusim.core.sampling import Sampling
from npusim.core.tables import Tables
from npusim.geometry import round_up
from npusim.operations import BRICK, DType, Scaler

BAND_BYTES = 32 * 1024
HALO_FACTOR = 8  # a band stages at least so many times the pixels that the next one must stage again


@dataclass(frozen=True)
class Staged:
    """An operand to stage as its value plus `offset`, in elements of `width` bytes."""

    sampling: Sampling
    source: Addresses
    dtype: DType
    width: int
    offset: int
    fill: int
    scaler: Scaler | None = None
    mask: int = -1

    @property
    def pitch(self) -> int:
        return len(self.source.channels) * self.width


def lay_out(
    operands: Sequence[Staged | None], pixels: int, tables: Tables, *, at_once: bool
) -> tuple[Bands, list[Input], int]:
    """The bands, each operand's place, and the bytes of work area. `at_once` makes a single band."""
    band = pixels if at_once else _band([operand for operand in operands if operand], pixels)
    band_starts = np.arange(0, pixels, band)
    inputs, at = [], TILE * ACCUMULATOR
    for operand in operands:
        if operand is None:
            inputs.append(Input())
            continue
        origins = operand.sampling.origins
        firsts = np.minimum.reduceat(origins, band_starts)
        ends = np.maximum.reduceat(origins, band_starts) + operand.sampling.taps[-1, -1] + 1
        places = at + (origins - firsts[np.arange(pixels) // band]) * operand.pitch
        places = np.concatenate([places, np.full(STRIP, at)])  # the last strip may run past the end
        inputs.append(_input(operand, at, np.array([firsts, ends]).T, places, tables))
        at += round_up(int((ends - firsts).max()) * operand.pitch, ACCUMULATOR) + SLACK
    return Bands(pixels, band), inputs, at


def _band(operands: Sequence[Staged], pixels: int) -> int:
    """How many output pixels make a band: few enough for the cache, but not so few that halos dominate."""
    fits, needs = pixels, 1
    for operand in operands:
        staged, halo = operand.sampling.pixels, int(operand.sampling.taps[-1, -1])
        fits = min(fits, pixels * BAND_BYTES // (staged * operand.pitch))
        needs = max(needs, pixels * HALO_FACTOR * halo // staged)
    return round_up(max(fits, needs), TILE)


def _input(operand: Staged, at: int, spans: Ints, origins: Ints, tables: Tables) -> Input:
    # Flipping the sign bit and subtracting it extends the sign; 64 bits need no extending.
    bits, source, scaler = 8 * operand.dtype.itemsize, operand.source, operand.scaler or Scaler()
    sign = 1 << (bits - 1) if operand.dtype.kind == "i" and bits < 64 else 0
    nudge, nudge_negative = nudges(scaler, scaler.shift)
    return Input(
        source.lowered(tables),
        dense=source.dense,
        runs=tables.add(source.runs()) if source.dense else 0,
        sign=sign,
        offset=operand.offset - sign,
        fill=operand.fill,
        width=operand.width,
        at=at,
        spans=tables.add(spans),
        origins=tables.add(origins),
        brick_step=BRICK * operand.width * operand.sampling.follows_brick,
        scaled=(scaler.multiplier, scaler.shift) != (1, 0),
        multiplier=scaler.multiplier,
        nudge=nudge,
        nudge_negative=nudge_negative,
        shift=scaler.shift,
        mask=operand.mask,
    )
