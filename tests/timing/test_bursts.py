"""The closed forms for traffic, against counting every byte."""

from dataclasses import astuple

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npusim.geometry import Shape4D, ceil_div
from npusim.operations import BRICK, FeatureMap, Layout, Ranges, Tile
from npusim.timing.bursts import Bus, MapTraffic

buses = st.builds(Bus, st.sampled_from([8, 16]), st.sampled_from([64, 128, 256]))


def touched(runs, bus):
    return 1, *(sum(len({address // unit for address in run}) for run in runs) for unit in bus)


@given(
    buses,
    st.integers(0, 999),
    st.integers(1, 300),
    st.lists(st.tuples(st.integers(1, 20), st.integers(-400, 400)), max_size=2),
)
def test_strided_ranges(bus, address, length, repeats):
    ranges = Ranges(1, 20_000 + address, length, tuple(repeats))
    runs = [range(start, start + length) for start in ranges.starts().tolist()]
    assert astuple(bus.move(ranges)) == touched(runs, bus)


def feature_map(height, width, depth, size, layout, base):
    bricked = layout is Layout.NHCWB16
    stride_x = (BRICK if bricked else depth) * size
    stride_c = (width if bricked else 1) * BRICK * size
    stride_y = ceil_div(depth, BRICK) * stride_c if bricked else width * stride_x
    tiles = (Tile((0, height), (0, width), base * (BRICK if bricked else size)),)
    shape = Shape4D(1, height, width, depth)
    return FeatureMap(1, shape, np.dtype(f"i{size}"), layout, tiles, stride_y, stride_x, stride_c)


maps = st.builds(
    feature_map,
    *(st.integers(1, most) for most in (4, 6, 50)),
    st.sampled_from([1, 2, 4]),
    st.sampled_from(Layout),
    st.integers(0, 40),
)


@given(maps, buses)
def test_a_whole_map_travels_row_by_row(source, bus):
    _, height, width, depth = source.shape
    rows = (source.address(y, 0, 0) for y in range(height))
    runs = [range(start, start + source.stride_y) for start in rows]
    move = MapTraffic(source, bus).move((-1, height + 1), (-2, width), (0, depth))
    assert astuple(move) == touched(runs, bus)


def test_nhwc_outputs_of_odd_depth_take_about_twice_the_beats():
    def beats(depth):
        target = feature_map(24, 24, depth, 1, Layout.NHWC, 0)
        return MapTraffic(target, Bus(16, 256), BRICK).move((0, 24), (0, 24), (0, depth)).beats

    pieces = [
        range(pixel * 95 + c, pixel * 95 + min(c + 16, 95)) for pixel in range(576) for c in range(0, 95, 16)
    ]
    assert beats(96) == 24 * 24 * 6
    assert beats(95) == touched(pieces, Bus(16, 256))[1] > 1.9 * beats(96)
