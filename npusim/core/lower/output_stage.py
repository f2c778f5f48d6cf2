"""Lowers an output stage, and works out when 32 bits are enough for the accumulators."""

from typing import NamedTuple

import numpy as np

from npusim.core.launch import ADJOINING, GENERAL, STORED, TRANSLATED, Ints, Map, Output
from npusim.core.lower import scaling
from npusim.core.lower.addresses import Tables
from npusim.geometry import Slide, Upscale
from npusim.operations import BRICK, Function, Kernel, Lookup, Operand, OutputStage, Ranges, Scaler, Table

DIRECT_ENTRIES, INTERPOLATED_ENTRIES = 256, 512
FRACTION_BITS = {Lookup.DIRECT: 0, Lookup.LINEAR: 7, Lookup.LINEAR_WIDE: 7, Lookup.TANH: 8, Lookup.SIGMOID: 9}
CURVE_RANGES = {Lookup.TANH: (-32767, 32767), Lookup.SIGMOID: (1, 32767)}


class _Scales(NamedTuple):
    table: int
    step: int  # bytes from one brick's to the next's
    narrow: bool
    shifts: bool
    multiplies: bool


def lower_output(
    stage: OutputStage,
    ofm: Map,
    correction: Ints | None,
    records: Ints | None,
    reach: float,
    accumulator_bits: int,
    tables: Tables,
) -> tuple[Output, bool]:
    """The output stage, and whether it takes 32-bit accumulators, whose magnitude `reach` bounds.

    `records` has rows of bias, multiplier and shift. `correction` is what each channel's sums lack of the
    hardware's, as the IFM's zero point was left in.
    """
    if records is None and correction is None:
        scales = tables.memo(_shared_scale, stage.scaler, reach)
    else:
        scales = _channel_scales(tables, stage, ofm.depth, records, correction, reach)
    widest = np.iinfo(np.int32 if scales.narrow else np.int64)
    low, high = stage.clamp or (widest.min, widest.max)
    output = Output(
        ofm,
        scales=scales.table,
        scales_step=scales.step,
        rounding=stage.scaler.rounding.value,
        shifts=scales.shifts,
        multiplies=scales.multiplies,
        form=_form(stage.table, ofm),
        accumulator_bits=accumulator_bits,
        zero_point=stage.zero_point,
        sum_bits=32 if stage.wraps else 64,
        low=max(low, widest.min),
        high=min(high, widest.max),
    )
    return _with_table(output, stage.table, tables) if stage.table else output, scales.narrow


def _shared_scale(tables: Tables, scaler: Scaler, reach: float) -> _Scales:
    if narrow := scaling.narrow_for_all(scaler, reach):
        return _narrow(tables, narrow)._replace(step=0)
    return _wide(tables, scaler, scaling.records_for_all(scaler, BRICK), None)._replace(step=0)


def _channel_scales(
    tables: Tables,
    stage: OutputStage,
    depth: int,
    records: Ints | None,
    correction: Ints | None,
    reach: float,
) -> _Scales:
    if records is None or (stage.records and stage.records.bias_only):
        biases = 0 if records is None else records[0]
        records = scaling.records_for_all(stage.scaler, depth)
        records[0] = biases
    biases, most = records[0], reach
    if correction is not None:
        biases, most = biases + correction, reach + abs(correction).max()
    if most < 2**31 and (narrow := scaling.narrow(stage.scaler, biases, records[1], records[2], reach)):
        return _narrow(tables, narrow)
    return _wide(tables, stage.scaler, records, correction)


def _narrow(tables: Tables, scale: scaling.Narrow) -> _Scales:
    bricks = scale.bricks
    return _Scales(tables.add(bricks, bricks.dtype), bricks.itemsize, True, scale.shifts, scale.multiplies)


def _wide(tables: Tables, like: Scaler, records: Ints, correction: Ints | None) -> _Scales:
    rows = scaling.wide_rows(like, records, np.zeros_like(records[0]) if correction is None else correction)
    return _Scales(tables.add(rows, np.int64), rows[0].nbytes, False, False, bool((records[1] != 1).any()))


def _form(table: Table | None, ofm: Map) -> int:
    if ofm.spacing != ADJOINING:
        return GENERAL
    if table is None:
        return STORED
    of_bytes = table.lookup is Lookup.DIRECT and table.entry_type.itemsize == ofm.size == 1
    return TRANSLATED if of_bytes and isinstance(table.entries, Ranges) else GENERAL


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


def reach_without_weights(kernel: Kernel) -> float:
    """A bound on the magnitude of a kernel's accumulators, if it is one that can run in 32 bits."""
    a, b = magnitude(kernel.ifm), magnitude(kernel.ifm2)
    depth = kernel.ifm.source.shape.c if kernel.ifm and kernel.function.reduces_depth else 1
    slides = kernel.window.y, kernel.window.x
    match kernel.function:
        case Function.ADD | Function.SUB | Function.MIN | Function.MAX | Function.SELECT_SIGN | Function.ABS:
            return a + b
        case Function.MUL | Function.MATMUL:
            return a * b * depth
        case Function.MAX_POOL | Function.MIN_POOL if not any(map(_sees_only_padding, slides)):
            return a
        case Function.SUM_POOL | Function.REDUCE_SUM:
            return min(a * kernel.window.taps * depth, 2 ** (kernel.accumulator_bits - 1) - 1)  # sums wrap
        case Function.RESIZE_NEAREST:
            return a
        case Function.RESIZE_BILINEAR if kernel.resize:
            return a * kernel.resize.y.unit * kernel.resize.x.unit
    return 2.0**63


def magnitude(operand: Operand | None, scaled: bool = True) -> float:
    """A bound on that of an operand, less its zero point."""
    if operand is None:
        return 0
    limits, scaler = np.iinfo(operand.source.dtype), operand.scaler
    largest = float(max(limits.max - operand.zero_point, operand.zero_point - limits.min))
    return largest * scaler.multiplier * 2.0**-scaler.shift + 1 if scaled and scaler else largest


def _sees_only_padding(slide: Slide) -> bool:
    """Whether some window might hold no pixel at all."""
    gaps = slide.dilation > 1 or slide.upscale is Upscale.ZEROS
    return gaps or max(slide.pad_before, slide.pad_after) >= slide.taps
