"""Scale records: for each output channel, a signed bias, an unsigned multiplier and a shift in ten bytes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.errors import ParameterError
from npusim.operations import ScaleRecords

RECORD_BYTES = 10

_MULTIPLIER_BITS = {5: 32, 4: 31, 6: 15}  # by the bytes of the bias. The shift has the byte after it.

Column = NDArray[np.int64]


def _shift_byte(bias_bytes: int) -> int:
    return 9 if bias_bytes == 5 else 8


def decode_scales(
    records: ScaleRecords, channels: int, streams: Sequence[NDArray[np.uint8]], offset: int = 0
) -> tuple[Column, Column, Column]:
    """The bias, multiplier and shift of each channel. `offset` is the operation's, for errors."""
    table = np.empty((channels, RECORD_BYTES), np.uint8)
    for index, stream in enumerate(streams or [np.empty(0, np.uint8)]):
        rows = table[index :: len(streams) or 1]
        if stream.size < rows.size:
            fault = f"scale stream {index} has {stream.size} bytes, too few for its {len(rows)} channels"
            raise ParameterError(f"{fault}; the command stream is damaged", offset)
        rows[:] = stream[: rows.size].reshape(rows.shape)

    low, high = (table[:, at : at + 8].view("<i8")[:, 0] for at in (0, 2))
    size = records.bias_bytes
    bias = low << 64 - 8 * size >> 64 - 8 * size
    multiplier = high >> 8 * (size - 2) & (1 << _MULTIPLIER_BITS[size]) - 1
    return bias, multiplier, high >> 8 * (_shift_byte(size) - 2) & 63


def encode_scales(bias: ArrayLike, multiplier: ArrayLike, shift: ArrayLike, bias_bytes: int = 5) -> bytes:
    """One stream of records. The three columns broadcast, and must fit their fields."""
    columns = np.stack(np.broadcast_arrays(bias, multiplier, shift), axis=-1).astype("<i8")
    fields = columns.reshape(-1, 3, 1).view(np.uint8)
    widths = bias_bytes, _shift_byte(bias_bytes) - bias_bytes, RECORD_BYTES - _shift_byte(bias_bytes)
    return np.hstack([fields[:, i, :width] for i, width in enumerate(widths)]).tobytes()
