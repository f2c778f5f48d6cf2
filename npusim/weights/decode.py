"""From the bytes of an operation's weight streams to its weights."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from npusim.errors import StreamError
from npusim.hardware.npu import Npu
from npusim.operations import Kernel
from npusim.weights.fast import decode_fast
from npusim.weights.order import weight_order
from npusim.weights.standard import DENSEST, decode_standard


def decode_weights(kernel: Kernel, npu: Npu, streams: Sequence[NDArray[np.uint8]]) -> NDArray[np.int16]:
    """The undilated weights, less their zero point, as (OFM depth, height, width, IFM depth or 1)."""
    order = weight_order(kernel, npu)
    sizes = order.stream_sizes()

    def fault(index: int, reason: object) -> StreamError:
        cause = "the weights are damaged, or were encoded for another operation or NPU"
        return StreamError(f"weight stream {index} {reason}; {cause}", kernel.offset)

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
