"""The U85's fast weight format: a header, then a byte or a table index for each weight."""

import numpy as np
from numpy.typing import NDArray

_HEADER = 32  # bytes; the body is padded to a multiple of the same
_RAW, _SMALL_TABLE = 1, 2  # flags, in the first byte
_OFFSET, _TABLE = 13, 14  # bytes


def decode_fast(stream: NDArray[np.uint8], weights: NDArray[np.int16]) -> None:
    """Fill `weights` from a stream that holds at least as many. Raises ValueError."""
    header, body = stream[:_HEADER].tobytes().ljust(_HEADER, b"\0"), stream[_HEADER:]
    bits = 8 if header[0] & _RAW else 2 if header[0] & _SMALL_TABLE else 4
    if (held := body.size * 8 // bits) < weights.size:
        raise ValueError(f"holds {held} weights, where the operation needs {weights.size}")
    if bits == 8:
        offset = int.from_bytes(header[_OFFSET:_TABLE], signed=True)
        np.subtract(body[: weights.size].view(np.int8), offset, out=weights, dtype=np.int16)
        return
    entries = int.from_bytes(header[_TABLE:], "little")
    folded = np.array([entries >> 9 * i & 511 for i in range(16)], np.int16)
    table = np.where(folded & 1, -(folded >> 1), folded >> 1)
    per_byte = table[np.arange(256)[:, None] >> np.arange(0, 8, bits) & (1 << bits) - 1]
    weights[:] = per_byte.take(body[: weights.size], axis=0).ravel()[: weights.size]
