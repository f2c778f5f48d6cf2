"""The constants that jobs point into."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from npusim.core.address_space import LINE, aligned_zeros
from npusim.core.jobs import Bytes
from npusim.geometry import round_up


class Tables:
    def __init__(self) -> None:
        self._arrays: list[tuple[int, NDArray[Any]]] = []
        self.size = 0

    def add(self, values: ArrayLike, dtype: DTypeLike = np.int32) -> int:
        """Returns the table's offset."""
        array, start = np.ascontiguousarray(values, dtype), self.size
        self._arrays.append((start, array))
        self.size += round_up(array.nbytes, LINE)
        return start

    def joined(self) -> Bytes:
        joined = aligned_zeros(self.size)
        for start, array in self._arrays:
            joined[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        return joined
