"""From an operation's weights to the bytes of its streams, in the standard format."""

import numpy as np
from ethosu import mlw_codec
from numpy.typing import NDArray

from npusim.weights.order import WeightOrder

LARGEST_WEIGHT = 255  # in magnitude, once the zero point is taken off


def encode_weights(order: WeightOrder, weights: NDArray[np.int64]) -> list[bytes]:
    """The streams for OHWI weights, each a multiple of 16 bytes long. Vela's codec compresses them."""
    return [bytes(mlw_codec.encode(stream.tolist())) for stream in order.scatter(weights)]
