"""Sets of bytes in a region."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

INTERNAL = 8  # the pseudo-region inside the NPU that holds tables; streams have regions 0 to 7

Repeats = tuple[tuple[int, int], ...]


class Ranges(NamedTuple):
    """`length` bytes at `address`, repeated along each (count, stride) of `repeats`, innermost first."""

    region: int
    address: int
    length: int
    repeats: Repeats = ()

    @property
    def size(self) -> int:
        """The bytes moved, counting a byte again each time it is touched."""
        size = self.length
        for count, _ in self.repeats:
            size *= count
        return size

    @property
    def hull(self) -> tuple[int, int]:
        """The lowest address, and one past the highest."""
        _, low, length, repeats = self
        high = low + length
        for count, stride in repeats:
            if stride < 0:
                low += (count - 1) * stride
            else:
                high += (count - 1) * stride
        return low, high

    def starts(self) -> NDArray[np.int64]:
        """The address of every range, in the order of access."""
        starts = np.array([self.address], np.int64)
        for count, stride in self.repeats:
            starts = np.add.outer(np.arange(count) * stride, starts).ravel()
        return starts

    def merged(self) -> "Ranges":
        """The same bytes in the same order, with adjoining ranges joined."""
        length, repeats = self.length, [repeat for repeat in self.repeats if repeat[0] != 1]
        while repeats and repeats[0][1] == length:
            length *= repeats.pop(0)[0]
        return Ranges(self.region, self.address, length, tuple(repeats))
