"""Sets of bytes in a region."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

INTERNAL = 8  # the pseudo-region inside the NPU that holds tables; streams have regions 0 to 7

SLOT_BITS = 57
SLOT_SPAN = 1 << SLOT_BITS  # far more than any strides can cover

Repeats = tuple[tuple[int, int], ...]
Bases = Sequence[int]  # by slot


def region_name(region: int) -> str:
    return "the NPU's internal memory" if region == INTERNAL else f"region {region}"


def slot_of(address: int) -> tuple[int, int]:
    """The slot that an address of a template is relative to, and what stands for that slot's base.

    Each base-address register has a slot. In a template, slot n is at n * SLOT_SPAN, so that the addresses of
    different registers never meet. Slot 0 holds 0, for addresses that no register gives.
    """
    slot = (address >> SLOT_BITS - 1) + 1 >> 1  # the nearest
    return slot, slot << SLOT_BITS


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

    def at(self, bases: Bases) -> "Ranges":
        slot, rest = divmod(self.address, SLOT_SPAN)
        return Ranges(self.region, bases[slot] + rest, self.length, self.repeats)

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
