"""Overlap against brute force over sets of addresses."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from npusim.memory.overlap import overlap, overlaps_itself, select, simplified
from npusim.operations import Ranges
from npusim.program import Buffer, Extent, Purpose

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


def test_regions_meet_only_in_one_buffer():
    arena, fast = Buffer(Purpose.ARENA, 256), Buffer(Purpose.FAST_SCRATCH, 256)
    regions = {1: Extent(arena, 0, 256), 2: Extent(fast, 0, 256), 3: Extent(arena, 64, 16)}
    assert overlap(Ranges(1, 70, 1), Ranges(3, 6, 1), regions)
    assert not overlap(Ranges(1, 6, 1), Ranges(3, 6, 1), regions)
    assert not overlap(Ranges(1, 6, 1), Ranges(2, 6, 1), regions)


def test_interleaved_halves_of_a_huge_tensor_do_not_meet():
    even = Ranges(1, 0, 8, ((60_000, 16), (60_000, 16 * 60_001)))
    assert not overlap(even, even._replace(address=8))
    assert overlap(even, even._replace(address=7))
