"""Do boxes and windows agree with counting positions one by one?"""

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from npusim.geometry import Box, Shape4D, Slide, Upscale, Window, input_box

small = st.integers(1, 4)
slides = st.builds(
    Slide, small, small, st.integers(1, 2), st.integers(0, 2), st.integers(0, 2), st.sampled_from(Upscale)
)
shapes = st.builds(Shape4D, st.integers(1, 2), *[st.integers(1, 9)] * 3)


@given(slide=slides, outputs=st.integers(1, 9), data=st.data())
def test_an_input_box_spans_what_its_windows_cover(slide, outputs, data):
    start = data.draw(st.integers(0, outputs - 1))
    end = data.draw(st.integers(start + 1, outputs))
    size = slide.input_size(outputs)
    covered = [
        i * slide.stride + k - slide.pad_before for i in range(start, end) for k in range(slide.extent)
    ]
    stored = range(max(min(covered) // slide.factor, 0), min(max(covered) // slide.factor + 1, size))
    assume(len(stored))
    box = input_box(
        Window(y=slide), Box.spanning((start, end), (0, 1), (0, 1)), Shape4D(1, size, 1, 3), (0, 3)
    )
    assert box == Box.spanning((stored.start, stored.stop), (0, 1), (0, 3))


@given(shape=shapes, block=shapes)
def test_blocks_cover_a_box_once_and_advance_in_depth_first(shape, block):
    counts, blocks = np.zeros(shape, int), list(Box.of(shape).split(block))
    for box in blocks:
        counts[box.slices] += 1
    assert (counts == 1).all()
    assert [box.start for box in blocks] == sorted(box.start for box in blocks)
