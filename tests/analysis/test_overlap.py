"""Overlap against brute force over sets of addresses."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npusim.analysis.block_order import first_overrun
from npusim.analysis.overlap import any_overlap, overlap, overlaps_itself, select, simplified
from npusim.geometry import Box, Shape4D, Slide
from npusim.operations import FeatureMap, Layout, Ranges, Tile, origins
from tests.checks.programs import nhwc, pool

repeats = st.lists(st.tuples(st.integers(1, 4), st.integers(-40, 40)), max_size=3).map(tuple)
ranges = st.builds(Ranges, st.just(1), st.integers(400, 460), st.integers(1, 5), repeats)


def addresses(*parts):
    return [int(start) + byte for part in parts for start in part.starts() for byte in range(part.length)]


@settings(max_examples=400)
@given(ranges, ranges)
def test_overlap_is_exact(a, b):
    assert overlap(a, b) == bool(set(addresses(a)) & set(addresses(b)))


@settings(max_examples=300)
@given(st.lists(ranges, min_size=1, max_size=2))
def test_self_overlap_is_exact(parts):
    touched = addresses(*parts)
    assert overlaps_itself(parts) == (len(set(touched)) < len(touched))


@given(ranges)
def test_views_and_simplifying_keep_the_bytes(a):
    cells = np.arange(1000)
    assert select(cells, a).ravel().tolist() == addresses(a)
    assert set(addresses(simplified(a))) == set(addresses(a))


@st.composite
def boxes(draw):
    """A box of a map with any layout, strides and tiles."""
    shape = Shape4D(1, draw(st.integers(1, 4)), draw(st.integers(1, 4)), draw(st.integers(1, 40)))
    dtype, layout = np.dtype(draw(st.sampled_from(["i1", "i2"]))), draw(st.sampled_from(Layout))
    middle, split = draw(st.integers(1, shape.w)), draw(st.integers(1, shape.h))
    tiles = tuple(
        Tile(rows, columns, draw(st.integers(0, 300)))
        for rows in ((0, split), (split, shape.h))
        for columns in ((0, middle), (middle, shape.w))
        if rows[0] < rows[1] and columns[0] < columns[1]
    )
    brick, stride_y, free = 16 * dtype.itemsize, draw(st.integers(-200, 200)), draw(st.integers(-100, 100))
    strides = (free, brick) if layout is Layout.NHWC else (brick, free)
    spans = [sorted(draw(st.sets(st.integers(0, size), min_size=2, max_size=2))) for size in shape[1:]]
    return FeatureMap(1, shape, dtype, layout, tiles, stride_y, *strides), Box.spanning(*spans)


def box_bytes(source, box):
    elements = source.address(*np.ogrid[box.slices[1:]])
    return set(np.add.outer(elements, range(source.dtype.itemsize)).ravel().tolist())


@settings(max_examples=200)
@given(boxes(), boxes())
def test_overlap_of_boxes_is_exact(a, b):
    assert any_overlap(a[0].ranges(a[1]), b[0].ranges(b[1])) == bool(box_bytes(*a) & box_bytes(*b))


@given(st.integers(-300, 100), st.integers(0, 2), st.sampled_from([(1, 8, 16), (2, 4, 16), (4, 2, 8)]))
def test_overrun_is_exact(shift, padding, block):
    ifm, ofm = nhwc(1024), nhwc(1024 + shift)
    kernel = pool(ifm, ofm, rows=Slide(3, pad_before=padding, pad_after=2 - padding), block=block)
    written, spoiled = set(), False
    for box in kernel.blocks():
        spoiled |= bool(written & box_bytes(ifm, kernel.ifm_box(box)))
        written |= box_bytes(ofm, box)
    assert (first_overrun([kernel]) is not None) == spoiled


def test_regions_meet_only_in_one_memory():
    regions = origins({1: ("arena", 0), 2: ("fast", 0), 3: ("arena", 64)})
    assert overlap(Ranges(1, 70, 1), Ranges(3, 6, 1), regions)
    assert not overlap(Ranges(1, 6, 1), Ranges(3, 6, 1), regions)
    assert not overlap(Ranges(1, 6, 1), Ranges(2, 6, 1), regions)


def test_interleaved_halves_of_a_huge_tensor_do_not_meet():
    even = Ranges(1, 0, 8, ((60_000, 16), (60_000, 16 * 60_001)))
    assert not overlap(even, even._replace(address=8))
    assert overlap(even, even._replace(address=7))
