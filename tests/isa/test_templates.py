"""Do operations that differ only in their addresses share a template, and equal commands one stream?"""

import pickle

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from npusim import isa
from npusim.geometry import Shape4D
from npusim.operations import BRICK, Dma, FeatureMap, Layout, Ranges, Tile
from tests.checks.programs import U65


def test_a_cascade_has_few_templates_and_their_reach_is_that_of_its_operations(example_for):
    decoded = example_for(vela_flags=("--optimise", "Size")).streams[0].decoded
    assert 2 * len(decoded.templates) < len(decoded.operations)
    accesses = [access for operation in decoded.operations for access in operation.accesses()]
    for region, reach in decoded.reach.items():
        own = [access for access in accesses if access.ranges.region == region]
        lows, highs = zip(*(access.ranges.hull for access in own), strict=True)
        assert reach == (min(lows), max(highs), any(access.writes for access in own))


def test_only_addresses_are_left_out_of_a_template():
    copies = [
        Dma(0, Ranges(0, at, length), Ranges(1, 2 * at, length))
        for at, length in ((0, 16), (32, 16), (0, 48))
    ]
    decoded = isa.command_stream(isa.assemble(copies, U65), U65)
    assert list(decoded.template_of) == [0, 0, 1]
    assert [(dma.source, dma.destination) for dma in decoded.operations] == [
        (d.source, d.destination) for d in copies
    ]


def test_equal_commands_share_what_is_known_of_them(example_for):
    program = example_for()
    twin = pickle.loads(pickle.dumps(program))
    assert program.streams[0].decoded is twin.streams[0].decoded


@given(
    sizes=st.tuples(st.integers(1, 4), st.integers(1, 4), st.integers(1, 50)),
    strides=st.tuples(st.integers(-100, 300), st.integers(-100, 300)),
    layout=st.sampled_from(Layout),
    dtype=st.sampled_from([np.dtype(np.int8), np.dtype(np.int32)]),
)
def test_the_hulls_of_a_feature_map_span_its_elements(sizes, strides, layout, dtype):
    (height, width, _), (stride_y, other), brick = sizes, strides, BRICK * dtype.itemsize
    inner = (other, brick) if layout is Layout.NHWC else (brick, other)
    tiles = (Tile((0, height), (0, width), 4096),)
    feature_map = FeatureMap(1, Shape4D(1, *sizes), dtype, layout, tiles, stride_y, *inner)
    addresses = feature_map.address(*np.indices(sizes))
    _, lows, highs = zip(*feature_map.hulls(), strict=True)
    assert (min(lows), max(highs)) == (addresses.min(), addresses.max() + dtype.itemsize)
