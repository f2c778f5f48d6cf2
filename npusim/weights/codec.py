"""Between an operation's weights and the bytes of its streams."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from npusim.errors import ParameterError
from npusim.hardware.npu import Npu
from npusim.operations import Kernel
from npusim.weights.order import WeightOrder, weight_order
from npusim.weights.standard import DENSEST, decode_standard

_HEADER = 32  # bytes; the body is padded to a multiple of the same
_RAW, _SMALL_TABLE = 1, 2  # flags, in the first byte
_OFFSET, _TABLE = 13, 14  # bytes

LARGEST_WEIGHT = 255  # in magnitude, once the zero point is taken off


def decode_weights(kernel: Kernel, npu: Npu, streams: Sequence[NDArray[np.uint8]]) -> NDArray[np.int16]:
    """The undilated weights, less their zero point, as (OFM depth, height, width, IFM depth or 1)."""
    order = weight_order(kernel, npu)
    sizes = order.stream_sizes

    def fault(index: int, reason: object) -> ParameterError:
        cause = "the weights are damaged, or were encoded for another operation or NPU"
        return ParameterError(f"weight stream {index} {reason}; {cause}", kernel.offset)

    # Before allocating: a damaged shape may ask for terabytes.
    for index, size in enumerate(sizes):
        length = streams[index].size if index < len(streams) else 0
        if size > DENSEST * length:
            raise fault(index, f"has {length} bytes, too few for the {size} weights that the operation needs")

    decode = decode_fast if order.merged else decode_standard
    ordered, start = np.zeros(sum(sizes), np.int16), 0
    for index, size in enumerate(sizes):
        try:
            decode(streams[index], ordered[start : start + size])
        except ValueError as error:
            raise fault(index, error) from None
        start += size
    return order.gather(ordered)


def decode_fast(stream: NDArray[np.uint8], weights: NDArray[np.int16]) -> None:
    """Fill `weights` from a stream that holds at least as many. Raises ValueError.

    The U85's fast format is a header, then a byte or a table index for each weight.
    """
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


def encode_weights(order: WeightOrder, weights: NDArray[np.int64]) -> list[bytes]:
    """The streams for OHWI weights, each a multiple of 16 bytes long. Vela's codec compresses them."""
    from ethosu import mlw_codec  # which only the builder needs

    return [bytes(mlw_codec.encode(stream.tolist())) for stream in order.scatter(weights)]
