"""Bus traffic, counted from addresses."""

from dataclasses import dataclass
from functools import lru_cache
from math import gcd
from typing import NamedTuple

from npusim.geometry import ceil_div, round_up
from npusim.operations import BRICK, FeatureMap, Layout, Ranges

Interval = tuple[int, int]
Repeats = tuple[tuple[int, int], ...]


@dataclass(slots=True)
class Move:
    """Traffic to or from one region."""

    region: int
    beats: int
    bursts: int


class Bus(NamedTuple):
    """The way to one region."""

    beat_bytes: int
    burst_bytes: int  # no burst crosses a multiple of this

    def move(self, *sets: Ranges) -> Move:
        """Each range travels on its own: it shares no beat with its neighbour."""
        beats = bursts = 0
        for _, address, length, repeats in sets:
            more_beats, more_bursts = _count(self, address % self.burst_bytes, length, repeats)
            beats += more_beats
            bursts += more_bursts
        return Move(sets[0].region, beats, bursts)


class MapTraffic:
    """The traffic of boxes of a feature map. Within a row, what adjoins in memory travels together.

    With `channels`, a pixel is moved only so many channels at a time.
    """

    def __init__(self, feature_map: FeatureMap, bus: Bus, channels: int | None = None) -> None:
        self.map, self.burst_bytes = feature_map, bus.burst_bytes
        self.bricked = feature_map.layout is Layout.NHCWB16
        strides = feature_map.stride_y, feature_map.stride_x, feature_map.stride_c
        self.pattern = bus, self.bricked, feature_map.dtype.itemsize, strides, channels

    def move(self, rows: Interval, columns: Interval, channels: Interval) -> Move:
        first, end = channels
        if self.bricked:  # bricks always travel whole
            first, end = first - first % BRICK, round_up(end, BRICK)
        beats = bursts = 0
        channel = self.map.channel_offset(first)
        for tile in self.map.tiles:
            (top, bottom), (left, right) = tile.rows, tile.columns
            y = rows[0] - top if rows[0] > top else 0
            x = columns[0] - left if columns[0] > left else 0
            height = (rows[1] if rows[1] < bottom else bottom) - top - y
            width = (columns[1] if columns[1] < right else right) - left - x
            if height > 0 and width > 0:
                address = (
                    tile.base + y * self.map.stride_y + x * self.map.stride_x + channel
                ) % self.burst_bytes
                more_beats, more_bursts = _count_box(self.pattern, address, height, width, end - first)
                beats += more_beats
                bursts += more_bursts
        return Move(self.map.region, beats, bursts)

    def unpacking(self, rows: Interval, columns: Interval, channels: Interval) -> int:
        """Cycles to turn NHWC into bricks, one a cycle. It binds where a beat holds several pixels."""
        if self.bricked:
            return 0
        _, height, width, _ = self.map.shape
        height, width = min(rows[1], height) - max(rows[0], 0), min(columns[1], width) - max(columns[0], 0)
        return max(height, 0) * max(width, 0) * ceil_div(channels[1] - channels[0], BRICK)


@lru_cache(maxsize=1 << 14)
def _count_box(
    pattern: tuple[Bus, bool, int, tuple[int, int, int], int | None],
    address: int,
    height: int,
    width: int,
    depth: int,
) -> tuple[int, int]:
    bus, bricked, size, (stride_y, stride_x, stride_c), channels = pattern
    rows = (height, stride_y)
    if bricked:
        brick = width * BRICK * size
        if brick != stride_c:
            return _count(bus, address, brick, ((depth // BRICK, stride_c), rows))
        size, repeats = width * size, (rows,)
    elif depth * size == stride_x and depth <= (channels or depth):
        return _count(bus, address, width * stride_x, (rows,))
    else:
        repeats = (width, stride_x), rows  # type: ignore[assignment]
    piece = min(channels or depth, depth) * size
    whole, rest = divmod(depth * size, piece)
    beats, bursts = _count(bus, address, piece, ((whole, piece), *repeats))
    more = _count(bus, (address + whole * piece) % bus.burst_bytes, rest, repeats) if rest else (0, 0)
    return beats + more[0], bursts + more[1]


def _count(bus: Bus, address: int, length: int, repeats: Repeats) -> tuple[int, int]:
    """Beats and bursts. Only an address's remainder matters, so the work is bounded however many ranges."""
    beat, burst = bus
    starts, alike = {address: 1}, 1
    for count, stride in repeats:
        period = burst // gcd(stride, burst)
        if period == 1 or count == 1:
            alike *= count
            continue
        spread: dict[int, int] = {}
        for i in range(min(count, period)):
            repeated = ceil_div(count - i, period)
            for start, times in starts.items():
                start = (start + i * stride) % burst
                spread[start] = spread.get(start, 0) + times * repeated
        starts = spread
    beats = bursts = 0
    for start, times in starts.items():
        beats += times * ((start % beat + length - 1) // beat + 1)
        bursts += times * ((start + length - 1) // burst + 1)
    return beats * alike, bursts * alike
