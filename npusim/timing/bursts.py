"""Bus traffic, counted from addresses."""

from collections import Counter
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from npusim.geometry import Box, ceil_div, round_up
from npusim.operations import BRICK, FeatureMap, Layout, Ranges


class Move(NamedTuple):
    """Traffic to or from one region."""

    region: int
    beats: int
    bursts: int


class Bus(NamedTuple):
    """The bus to one region."""

    beat_bytes: int
    burst_bytes: int  # no burst crosses a multiple of this

    def move(self, *sets: Ranges) -> Move:
        """Each range is moved on its own: it shares no beat with its neighbour."""
        beats = bursts = 0
        for _, address, length, repeats in sets:
            more_beats, more_bursts = _count(self, address % self.burst_bytes, length, repeats)
            beats += more_beats
            bursts += more_bursts
        return Move(sets[0].region, beats, bursts)

    def read(self, feature_map: FeatureMap, box: Box) -> Move:
        """Within a row, whatever adjoins in memory travels together."""
        sets = feature_map.ranges(_whole_bricks(feature_map, box))
        return (
            self.move(*(_joined(_joined(each)) for each in sets)) if sets else Move(feature_map.region, 0, 0)
        )

    def write(self, feature_map: FeatureMap, box: Box, channels: int) -> Move:
        """The output stage hands over only so many `channels` of a pixel at once."""
        if box.end.c - box.start.c <= channels:
            return self.read(feature_map, box)
        sets = []
        for ranges in feature_map.ranges(_whole_bricks(feature_map, box)):
            piece = channels * feature_map.dtype.itemsize
            if feature_map.layout is Layout.NHCWB16:
                row = _joined(ranges)
                ranges, piece = _joined(row), channels // BRICK * row.length
            region, address, length, repeats = ranges
            whole, rest = divmod(length, piece)
            if whole:
                sets.append(Ranges(region, address, piece, ((whole, piece), *repeats)))
            if rest:
                sets.append(Ranges(region, address + whole * piece, rest, repeats))
        return self.move(*sets)


def _whole_bricks(feature_map: FeatureMap, box: Box) -> Box:
    first, end = box.start.c, box.end.c
    if feature_map.layout is Layout.NHWC or not (first % BRICK or end % BRICK):
        return box
    return Box.spanning(box.h, box.w, (first - first % BRICK, round_up(end, BRICK)))


def _joined(ranges: Ranges) -> Ranges:
    """With its innermost repeat made part of each range, if they adjoin."""
    region, address, length, repeats = ranges
    count, stride = repeats[0]
    return Ranges(region, address, length * count, repeats[1:]) if stride == length or count == 1 else ranges


@lru_cache(maxsize=1 << 14)
def _count(bus: Bus, address: int, length: int, repeats: tuple[tuple[int, int], ...]) -> tuple[int, int]:
    """Beats and bursts. Only an address's remainder matters, so the work is bounded however many ranges."""
    beat, burst = bus
    starts = {address: 1}
    for count, stride in repeats:
        period = burst // gcd(stride, burst)
        if period == 1 or count == 1:
            starts = {start: times * count for start, times in starts.items()}
            continue
        spread: Counter[int] = Counter()
        for i in range(min(count, period)):
            repeated = ceil_div(count - i, period)
            for start, times in starts.items():
                spread[(start + i * stride) % burst] += times * repeated
        starts = spread
    beats = bursts = 0
    for start, times in starts.items():
        beats += times * ceil_div(start % beat + length, beat)
        bursts += times * ceil_div(start + length, burst)
    return beats, bursts
