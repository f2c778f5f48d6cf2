"""Bus traffic, counted from addresses."""

from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from npusim.geometry import ceil_div, round_up
from npusim.operations import BRICK, FeatureMap, Ranges, Repeats

Interval = tuple[int, int]


@dataclass(slots=True, eq=False)
class Move:
    """Traffic to or from one region. Equal ones are shared, so none may be changed."""

    region: int
    beats: int
    bursts: int

    def __add__(self, other: "Move") -> "Move":
        return _shared_move(self.region, self.beats + other.beats, self.bursts + other.bursts)


_shared_move = lru_cache(maxsize=1 << 12)(Move)  # so that a channel works out its pace only once


class Bus(NamedTuple):
    """The way to one region."""

    beat_bytes: int
    burst_bytes: int  # no burst crosses a multiple of this

    def move(self, ranges: Ranges) -> Move:
        """Each range travels on its own: it shares no beat with its neighbour."""
        region, address, length, repeats = ranges
        return _count(region, self, address, length, repeats)


@dataclass(slots=True, eq=False)
class _Pattern:
    """How a feature map lies in memory and travels."""

    region: int
    bus: Bus
    bricked: bool
    size: int  # of an element
    stride_y: int
    stride_x: int
    stride_c: int
    channels: int | None


_shared_pattern = lru_cache(maxsize=1 << 10)(_Pattern)


class MapTraffic:
    """The traffic of boxes of a feature map. Within a row, what adjoins in memory travels together.

    With `channels`, a pixel is moved only so many channels at a time.
    """

    def __init__(self, feature_map: FeatureMap, bus: Bus, channels: int | None = None) -> None:
        self.map, self.burst_bytes = feature_map, bus.burst_bytes
        self.bricked = feature_map.is_bricked
        strides = feature_map.stride_y, feature_map.stride_x, feature_map.stride_c
        self.pattern = _shared_pattern(
            feature_map.region, bus, self.bricked, feature_map.dtype.itemsize, *strides, channels
        )

    def move(self, rows: Interval, columns: Interval, channels: Interval) -> Move:
        first, end = channels
        if self.bricked:  # bricks always travel whole
            first, end = first - first % BRICK, round_up(end, BRICK)
        feature_map, move = self.map, None
        channel = feature_map.channel_offset(first) if first else 0
        for corner, height, width in feature_map.rectangles(rows, columns):
            part = _box(self.pattern, (corner + channel) % self.burst_bytes, height, width, end - first)
            move = move + part if move else part
        return move or Move(feature_map.region, 0, 0)

    def unpacking(self, rows: Interval, columns: Interval, channels: Interval) -> int:
        """Cycles to turn NHWC into bricks, one a cycle. It binds where a beat holds several pixels."""
        if self.bricked:
            return 0
        _, height, width, _ = self.map.shape
        height, width = min(rows[1], height) - max(rows[0], 0), min(columns[1], width) - max(columns[0], 0)
        return max(height, 0) * max(width, 0) * ceil_div(channels[1] - channels[0], BRICK)


@lru_cache(maxsize=1 << 14)
def _box(pattern: _Pattern, address: int, height: int, width: int, depth: int) -> Move:
    region, bus, size, channels = pattern.region, pattern.bus, pattern.size, pattern.channels or depth
    repeats: Repeats = ((height, pattern.stride_y),)
    if pattern.bricked:
        size *= width
        if size * BRICK != pattern.stride_c:
            return _count(region, bus, address, size * BRICK, ((depth // BRICK, pattern.stride_c), *repeats))
    elif depth * size == pattern.stride_x and depth <= channels:
        return _count(region, bus, address, width * pattern.stride_x, repeats)
    else:
        repeats = (width, pattern.stride_x), *repeats
    if depth <= channels:
        return _count(region, bus, address, depth * size, repeats)
    piece = channels * size
    whole, rest = divmod(depth * size, piece)
    move = _count(region, bus, address, piece, ((whole, piece), *repeats))
    return move + _count(region, bus, address + whole * piece, rest, repeats) if rest else move


def _count(region: int, bus: Bus, address: int, length: int, repeats: Repeats) -> Move:
    """Only an address's remainder matters, so the work is bounded however many ranges there are."""
    beat, burst = bus
    starts, alike = {address % burst: 1}, 1
    for count, stride in repeats:
        if count == 1 or stride % burst == 0:
            alike *= count
            continue
        period = burst // gcd(stride, burst)
        laps, rest = divmod(count, period)
        spread: dict[int, int] = {}
        for start, times in starts.items():
            for i in range(period if laps else rest):
                spread[start] = spread.get(start, 0) + times * (laps + (i < rest))
                start = (start + stride) % burst
        starts = spread
    beats = bursts = 0
    for start, times in starts.items():
        beats += times * ((start % beat + length - 1) // beat + 1)
        bursts += times * ((start + length - 1) // burst + 1)
    return _shared_move(region, beats * alike, bursts * alike)
