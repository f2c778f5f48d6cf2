"""Lowers an output stage with its rounding, and works out when 32 bits are enough for it."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.core.launch import ACCUMULATOR, Ints, Map, Output
from npusim.core.lower.addresses import Tables
from npusim.geometry import Slide, Upscale, round_up
from npusim.operations import (
    BRICK,
    Function,
    Kernel,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Rounding,
    Scaler,
    Table,
)

SCALE_PARTS = 6  # bias, multiplier, both nudges, shift and correction
DIRECT_ENTRIES, INTERPOLATED_ENTRIES = 256, 512
FRACTION_BITS = {Lookup.DIRECT: 0, Lookup.LINEAR: 7, Lookup.LINEAR_WIDE: 7, Lookup.TANH: 8, Lookup.SIGMOID: 9}
CURVE_RANGES = {Lookup.TANH: (-32767, 32767), Lookup.SIGMOID: (1, 32767)}

Shift = TypeVar("Shift", int, NDArray[np.int64])


def lower_output(
    stage: OutputStage,
    ofm: Map,
    correction: Ints | None,
    records: Ints | None,
    reach: float,
    accumulator_bits: int,
    tables: Tables,
) -> Output:
    """`records` has rows of bias, multiplier and shift; `reach` bounds the accumulators' magnitude.

    `correction` is what each channel's sums lack of the hardware's, as the IFM's zero point was left in.
    """
    per_channel = records is not None or correction is not None
    columns = np.zeros((SCALE_PARTS, round_up(ofm.depth, BRICK) if per_channel else BRICK), np.int64)
    biases, multipliers, nudge, nudge_negative, shifts, corrections = columns[:, : ofm.depth]
    multipliers[:], shifts[:] = stage.scaler.multiplier, stage.scaler.shift
    if correction is not None:
        corrections += correction
    if records is not None and stage.records:
        biases += records[0]
        if not stage.records.bias_only:
            multipliers[:], shifts[:] = records[1:]
    nudge[:], nudge_negative[:] = nudges(stage.scaler, shifts)

    before = reach + abs(corrections) + abs(biases)
    after = np.ldexp(before * multipliers, -shifts)
    narrow = max(before.max(), multipliers.max(), 2 * after.max()) < 2**31  # with room for the zero point
    table = stage.table
    byte_table = not table or (
        table.lookup is Lookup.DIRECT and table.entry_type.itemsize == 1 and isinstance(table.entries, Ranges)
    )
    plain = narrow and ofm.size == 1 and ofm.contiguous and byte_table
    widest = np.iinfo(np.int32 if plain else np.int64)
    low, high = stage.clamp or (widest.min, widest.max)
    output = Output(
        ofm,
        scales=tables.add(columns.reshape(SCALE_PARTS, -1, BRICK).transpose(1, 0, 2), np.int64),
        scales_step=SCALE_PARTS * ACCUMULATOR * per_channel,
        rounding=stage.scaler.rounding.value,
        plain=plain,
        accumulator_bits=accumulator_bits,
        zero_point=stage.zero_point,
        sum_bits=32 if stage.wraps else 64,
        low=low,
        high=high,
    )
    return _with_table(output, table, tables) if table else output


def _with_table(output: Output, table: Table, tables: Tables) -> Output:
    direct, bits = table.lookup is Lookup.DIRECT, FRACTION_BITS[table.lookup]
    count = DIRECT_ENTRIES if direct else INTERPOLATED_ENTRIES
    first = table.first_index if direct else -count // 2
    # Clamping to the table's span keeps every index inside it.
    lowest, highest = first << bits, ((first + count) << bits) - 1
    low, high = (min(max(limit, lowest), highest) for limit in (output.low, output.high))
    if table.lookup in CURVE_RANGES:
        natural = CURVE_RANGES[table.lookup]
        least, most = np.clip(natural, *(table.clamp or natural)).tolist()
        output = output._replace(least=least, most=most)
    if isinstance(table.entries, bytes):
        output = output._replace(
            entries=tables.add(np.frombuffer(table.entries, np.uint8), np.uint8), built_in=True
        )
    return output._replace(
        low=low,
        high=high,
        lookup=table.lookup.value,
        fraction_bits=bits,
        entry_size=table.entry_type.itemsize if direct else 4,
        first_index=first,
    )


def nudges(scaler: Scaler, shift: Shift) -> tuple[Shift, Shift]:
    """The nudge for values from zero up, and for negative ones, when this scaler's mode shifts so far.

    Every rounding mode is a nudge that is added before a shift to the right.
    """
    fraction = ~(-1 << shift)  # the bits that are shifted out
    half, nothing = fraction - (fraction >> 1), 0 * shift
    first_step = (shift > 31 - scaler.dbl_rnd) * (2**30 >> scaler.dbl_rnd)
    match scaler.rounding:
        case Rounding.DOUBLE:
            return half + first_step, half - first_step
        case Rounding.DOUBLE_ASYMMETRIC:
            return half + first_step, half + first_step
        case Rounding.NATURAL:
            return half, half
        case Rounding.SYMMETRIC:
            return half, fraction >> 1
        case Rounding.TOWARD_ZERO:
            return nothing, fraction
        case Rounding.FLOOR:
            return nothing, nothing


def reciprocal(count: int, like: Scaler) -> Scaler:
    """What an average multiplies its sum by. It is a little high, so that ties round away from zero."""
    bits = (count - 1).bit_length()
    return replace(like, multiplier=((2**30 + 1) << bits) // count, shift=30 + bits)


def scaled(value: int, scaler: Scaler) -> int:
    return (value * scaler.multiplier + nudges(scaler, scaler.shift)[value < 0]) >> scaler.shift


def reach_without_weights(kernel: Kernel) -> float:
    """A bound on the magnitude of a kernel's accumulators."""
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
