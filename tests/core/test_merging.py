"""Does `run`, with its merged blocks and shortcuts, leave the same bytes as the hardware's blocks would?"""

from itertools import pairwise, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npusim.geometry import Slide, Window
from npusim.operations import Dma, Function, Operand, OutputStage, Ranges, Scalar, Scaler, ScaleRecords
from tests.core.handmade import ARENA_BYTES, REGION, computed, device_for, feature_map, kernel, program_of

OFM = 1 << 17

shapes = st.tuples(st.integers(1, 9), st.integers(1, 12), st.integers(1, 35))
layouts = st.fixed_dictionaries({"bricks": st.booleans(), "split": st.integers(0, 3)})


def assert_merging_changes_nothing(operations, constants=b"", one_template=False):
    program = program_of(operations, {}, constants, one_template)
    (by_block, job), (merged, _) = device_for(program), device_for(program)
    before = merged.region(job, REGION, ARENA_BYTES)
    for _ in by_block.steps(job):
        pass
    merged.run(job)
    after = merged.region(job, REGION, ARENA_BYTES)
    assert (after != before).any()
    np.testing.assert_array_equal(after, by_block.region(job, REGION, ARENA_BYTES))


@given(
    shape=shapes,
    axes=st.sampled_from(list(permutations(range(3)))),
    reverse=st.none() | st.integers(0, 2),
    dtype=st.sampled_from(["uint8", "int16", "int32"]),
    layouts=st.tuples(layouts, layouts),
    zero_point=st.integers(0, 1),  # 0 makes it a mere copy
)
def test_transposing_and_reversing_on_store(shape, axes, reverse, dtype, layouts, zero_point):
    values = np.random.default_rng(0).integers(1, 255, shape)
    expected = (values - zero_point).transpose(axes)
    expected = expected if reverse is None else np.flip(expected, reverse)
    source, ofm = (
        feature_map(0, shape, dtype, **layouts[0]),
        feature_map(OFM, expected.shape, dtype, **layouts[1]),
    )
    operation = kernel(
        Function.SUM_POOL, Operand(source, zero_point), OutputStage(ofm, axes=axes, reverse=reverse), shape
    )
    np.testing.assert_array_equal(computed(operation, {source: values}), expected)


@given(
    shape=shapes,
    layout=layouts,
    broadcast=st.none() | st.tuples(*[st.booleans()] * 3),
    moves=st.lists(st.integers(-300, 300), min_size=1, max_size=3),
)
def test_alike_additions_anywhere_near_their_inputs(shape, layout, broadcast, moves):
    def addition(number, move):
        a = feature_map(20_000 * number + 1000, shape, "int8", **layout)
        b = Scalar(5, np.dtype("int8"))
        if broadcast:
            b = feature_map(OFM + 7 * number, np.where(broadcast, 1, shape).tolist(), "int8")
        ofm = feature_map(20_000 * number + 1000 + move, shape, "int8", **layout)
        return kernel(Function.ADD, Operand(a), OutputStage(ofm, Scaler(3, 2), zero_point=9), ifm2=Operand(b))

    assert_merging_changes_nothing(
        [addition(number, move) for number, move in enumerate(moves)], one_template=True
    )


@pytest.mark.parametrize("move", [-40_000, -3000, 0, 3000])
def test_a_pool_of_many_bands_in_place(move):
    slide = Slide(taps=3, pad_before=1, pad_after=1)
    source, ofm = (feature_map(at, (80, 20, 24), "int8") for at in (50_000, 50_000 + move))
    pool = kernel(
        Function.MAX_POOL, Operand(source), OutputStage(ofm), block=(4, 20, 32), window=Window(slide, slide)
    )
    assert_merging_changes_nothing([pool])


@pytest.mark.parametrize("writer", ["nothing", "an earlier kernel", "their own kernel"])
def test_staged_scales_are_constant_until_they_are_overwritten(writer):
    records = (bytes([3, 0, 0, 0]) + bytes([1, 0, 0, 0]) + bytes([0, 0])) * 16
    staged = Ranges(REGION, OFM, len(records))
    source, over, elsewhere = (feature_map(at, (8, 4, 16), "int8") for at in (0, OFM, 4096))
    output = OutputStage(
        over if writer == "their own kernel" else elsewhere, records=ScaleRecords((staged,), 4)
    )
    operations = [
        Dma(8, Ranges(0, 0, len(records)), staged),
        kernel(Function.SUM_POOL, Operand(source), output),
    ]
    if writer == "an earlier kernel":
        operations.insert(1, kernel(Function.SUM_POOL, Operand(source), OutputStage(over)))
    assert_merging_changes_nothing(operations, records)


def test_kernels_of_one_template_share_a_launch_only_if_their_scales_are_equal():
    records = b"".join(bytes([bias, 0, 0, 0, 1, 0, 0, 0, 0, 0]) * 16 for bias in (3, 3, 9))
    source, staged, operations = feature_map(0, (2, 4, 16), "int8"), Ranges(REGION, 8192, 160), []
    for n in range(3):
        output = OutputStage(
            feature_map(OFM + 128 * n, (2, 4, 16), "int8"), records=ScaleRecords((staged,), 4)
        )
        operations += [
            Dma(8, Ranges(0, 160 * n, 160), staged),
            kernel(Function.SUM_POOL, Operand(source), output),
        ]
    assert_merging_changes_nothing(operations, records, one_template=True)


@pytest.mark.parametrize("cuts", [(0, 160), (0, 48, 160), (0, 100, 20, 160)])
def test_scales_that_are_staged_in_pieces_are_still_constant(cuts):
    records = b"".join(bytes([n, 0, 0, 0, 1, 0, 0, 0, 0, 0]) for n in range(16))
    spans = [sorted(pair) for pair in pairwise(cuts)]
    copies = [
        Dma(8, Ranges(0, low, high - low), Ranges(REGION, OFM + low, high - low)) for low, high in spans
    ]
    source, ofm = (feature_map(at, (8, 4, 16), "int8") for at in (0, 4096))
    output = OutputStage(ofm, records=ScaleRecords((Ranges(REGION, OFM, len(records)),), 4))
    operations = [*copies, kernel(Function.SUM_POOL, Operand(source), output)]
    assert_merging_changes_nothing(operations, records)
    device, job = device_for(program_of(operations, {}, records))
    assert len(device.calls(job)) == 1  # so nothing waits to be lowered until it runs
