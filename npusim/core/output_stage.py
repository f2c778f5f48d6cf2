"""Lowers an output stage, and works out when 32 bits are enough for it."""

import numpy as np

from npusim.core.jobs import ACCUMULATOR, Map, Output
from npusim.core.rounding import nudges
from npusim.core.sampling import Ints
from npusim.core.tables import Tables
from npusim.geometry import Slide, Upscale, round_up
from npusim.operations import BRICK, Function, Kernel, Lookup, Operand, OutputStage, Ranges, Table

FRACTION_BITS = {Lookup.DIRECT: 0, Lookup.LINEAR: 7, Lookup.LINEAR_WIDE: 7, Lookup.TANH: 8, Lookup.SIGMOID: 9}


def lower_output(
    stage: OutputStage, ofm: Map, bias: Ints | int, records: Ints | None, reach: float, tables: Tables
) -> Output:
    """`records` has rows of bias, multiplier and shift; `reach` bounds the accumulators' magnitude."""
    per_channel = records is not None or not isinstance(bias, int)
    columns = np.zeros((5, round_up(ofm.depth, BRICK) if per_channel else BRICK), np.int64)
    biases, multipliers, nudge, nudge_negative, shifts = columns[:, : ofm.depth]
    biases[:], multipliers[:], shifts[:] = bias, stage.scaler.multiplier, stage.scaler.shift
    if records is not None and stage.records:
        biases += records[0]
        if not stage.records.bias_only:
            multipliers[:], shifts[:] = records[1:]
    nudge[:], nudge_negative[:] = nudges(stage.scaler, shifts)

    before = reach + abs(biases)
    after = np.ldexp(before * multipliers, -shifts)
    narrow = max(before.max(), multipliers.max(), 2 * after.max()) < 2**31
    table = stage.table
    byte_table = not table or (
        table.lookup is Lookup.DIRECT and table.entry_type.itemsize == 1 and isinstance(table.entries, Ranges)
    )
    plain = narrow and ofm.size == 1 and ofm.contiguous and byte_table
    widest = np.iinfo(np.int32 if plain else np.int64)
    low, high = stage.clamp or (widest.min, widest.max)
    output = Output(
        ofm,
        scales=tables.add(columns.reshape(5, -1, BRICK).transpose(1, 0, 2), np.int64),
        scales_step=5 * ACCUMULATOR * per_channel,
        rounding=stage.scaler.rounding.value,
        plain=plain,
        zero_point=stage.zero_point,
        low=low,
        high=high,
    )
    return _with_table(output, table, tables) if table else output


def _with_table(output: Output, table: Table, tables: Tables) -> Output:
    direct, bits = table.lookup is Lookup.DIRECT, FRACTION_BITS[table.lookup]
    first, count = (table.first_index, 256) if direct else (-256, 512)
    # Clamping to the table's span keeps every index inside it.
    low, high = (
        min(max(limit, first << bits), (first + count << bits) - 1) for limit in (output.low, output.high)
    )
    built_in = isinstance(table.entries, bytes)
    return output._replace(
        low=low,
        high=high,
        lookup=table.lookup.value,
        fraction_bits=bits,
        entries=tables.add(np.frombuffer(table.entries, np.uint8), np.uint8)
        if isinstance(table.entries, bytes)
        else 0,
        built_in=built_in,
        entry_size=table.entry_type.itemsize if direct else 4,
        first_index=first,
    )


def magnitude(kernel: Kernel) -> float:
    """A bound on the accumulators of a kernel that has no weights."""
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
