"""Addresses for tensors, from when each is first and last used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from npusim.build.view import Home
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT

Lifetime = tuple[int, int]  # the first and last step
OpenInterval = tuple[int, int]  # the numbers strictly between these two


@dataclass(frozen=True)
class InPlace:
    """How an OFM may share bytes with an IFM that nothing needs afterwards."""

    lead: int  # it may start this far below the IFM, or further
    coincide: bool = False  # it may also start exactly where the IFM does


@dataclass(frozen=True)
class Arena:
    lifetimes: Mapping[Home, Lifetime]
    in_place: Mapping[tuple[Home, Home], InPlace] = field(default_factory=dict)  # by (OFM, IFM)

    def allocate(self) -> tuple[dict[Home, int], int]:
        """The offset of each home, and the bytes needed: the best of three greedy orders."""
        by_time = sorted(self.lifetimes, key=self.lifetimes.__getitem__)
        orders = by_time, by_time[::-1], sorted(by_time, key=lambda home: -home.size)
        return min(map(self._pack, orders), key=lambda packing: packing[1])

    def _pack(self, order: Sequence[Home]) -> tuple[dict[Home, int], int]:
        """Put each home where it widens the arena least. That may be downwards: an OFM leads its IFM."""
        placed: dict[Home, int] = {}
        bottom = top = 0
        for home in order:
            size = _size(home)
            taken = [(at + a, at + b) for other, at in placed.items() for a, b in self._clashes(home, other)]
            edges = {bottom, top - size, *(edge for span in taken for edge in span)}
            ranked = sorted(edges, key=lambda at: (max(top, at + size) - min(bottom, at), at))
            at = placed[home] = next(at for at in ranked if not any(a < at < b for a, b in taken))
            bottom, top = min(bottom, at), max(top, at + size)
        return {home: at - bottom for home, at in placed.items()}, top - bottom

    def _clashes(self, home: Home, other: Home) -> Iterator[OpenInterval]:
        """Where `home` may not start, counted from the start of `other`."""
        (first, last), (other_first, other_last) = self.lifetimes[home], self.lifetimes[other]
        if last < other_first or other_last < first:
            return
        if (other, home) in self.in_place:
            yield from ((-high, -low) for low, high in self._clashes(other, home))
            return
        sharing = self.in_place.get((home, other), InPlace(home.size))
        low, high = -round_up(min(sharing.lead, home.size), ALIGNMENT), _size(other)
        yield from ((low, 0), (0, high)) if sharing.coincide else ((low, high),)


def _size(home: Home) -> int:
    return round_up(home.size, ALIGNMENT)
