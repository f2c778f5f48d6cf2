"""Lowers an output stage, and works out when 32 bits are enough for it."""

import numpy as np

from npusim.core.jobs import ACCUMULATOR, Ints, Map, Output
from npusim.core.rounding import nudges
from npusim.core.tables import Tables
from npusim.geometry import round_up
from npusim.operations import BRICK, Lookup, OutputStage, Ranges, Table

SCALE_PARTS = 6  # bias, multiplier, both nudges, shift and correction
DIRECT_ENTRIES, INTERPOLATED_ENTRIES = 256, 512
FRACTION_BITS = {Lookup.DIRECT: 0, Lookup.LINEAR: 7, Lookup.LINEAR_WIDE: 7, Lookup.TANH: 8, Lookup.SIGMOID: 9}
CURVE_RANGES = {Lookup.TANH: (-32767, 32767), Lookup.SIGMOID: (1, 32767)}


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
