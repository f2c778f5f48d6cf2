"""Planted faults that need no race: illegal accesses, bytes never written, and data replaced too soon."""

import numpy as np
import pytest

import npusim
from npusim.analysis.lifetimes import Content, memory_map
from npusim.checks.finding import ByteSpan, Kind
from npusim.checks.hazards import MOST_FINDINGS, findings, hazards
from npusim.geometry import Box, Slide
from npusim.operations import Dma, Function, Kernel, Layout, Operand, Queue, Scalar, Start, Tile, Wait
from npusim.performance import replace
from npusim.program import Buffer, CpuOperator, Program, Purpose, Tensor
from tests.checks.programs import (
    INT8,
    U55,
    U55_SMALL,
    U65,
    U85,
    copy,
    kinds,
    load_table,
    mutated,
    nhwc,
    pool,
    program,
)
from tests.support.operators import Operators

A, B, C = (nhwc(address) for address in (0, 2048, 4096))
DMAS_DONE, KERNELS_DONE = Wait(0, Queue.DMA, 0), Wait(0, Queue.KERNEL, 0)
TABLE = U55.table_address


@pytest.mark.parametrize(
    ("operation", "kind", "words"),
    [
        (pool(A, nhwc(16384 - 1023)), Kind.OUT_OF_BOUNDS, "bytes 15361 to 16385 of region 1"),
        (pool(replace(A, stride_y=-128), B), Kind.OUT_OF_BOUNDS, "bytes -896"),
        (copy(0, 0, regions=(5, 1)), Kind.OUT_OF_BOUNDS, "region 5, which the program does not have"),
        (copy(0, 0, regions=(1, 0)), Kind.READ_ONLY, "holds constants"),
        (pool(A, replace(nhwc(2056), layout=Layout.NHCWB16)), Kind.MISALIGNED, "address of the OFM"),
        (pool(nhwc(1, h=4, dtype=np.dtype("int16")), nhwc(2048, h=4)), Kind.MISALIGNED, "address of the IFM"),
        (load_table(TABLE, length=250), Kind.MISALIGNED, "length of the destination"),
        (pool(A, B, unset=("IFM_PAD_TOP",)), Kind.REGISTER_UNSET, "IFM_PAD_TOP"),
        (pool(A, B, block=(32, 64, 128)), Kind.BLOCK_FIT, "32x64x128 block"),
    ],
)
def test_one_operation_is_wrong(operation, kind, words):
    (finding,) = findings(program(operation))
    assert finding.kind is kind
    assert words in finding.message


def test_only_the_u55_needs_its_copies_aligned():
    assert kinds(copy(1, 2048)) == [Kind.MISALIGNED]
    assert kinds(copy(1, 2048), npu=U65) == kinds(copy(0, 2048, length=1)) == []


def test_the_search_stops():
    assert len(findings(program(*[copy(0, 1 << 30)] * 300))) == MOST_FINDINGS


def test_an_output_that_depends_on_unwritten_bytes():
    (finding,) = findings(program(pool(nhwc(1152), C), pool(C, A)))
    assert finding.kind is Kind.NEVER_WRITTEN
    assert (finding.sites[0].offset, finding.sites[0].box) == (0, Box.spanning((7, 8), (0, 8), (0, 16)))
    assert finding.bytes == ByteSpan(1, 2048, 2176, 128)


def test_an_output_or_a_table_that_nothing_wrote():
    assert kinds(output=(4096, 16)) == kinds(pool(A, A, table=TABLE)) == [Kind.NEVER_WRITTEN]


@pytest.mark.parametrize(("rows", "clean"), [(Slide(), 7), (Slide(3, 1, 1, 1, 1), 6)])
def test_unwritten_bytes_are_followed_through_copies_and_windows(rows, clean):
    """The last row of eight was never written."""
    operations = copy(1152, 8192), DMAS_DONE, pool(nhwc(8192), C, rows=rows)
    assert kinds(*operations, output=(4096, 128 * clean)) == []
    assert kinds(*operations, output=(4096, 128 * clean + 1)) == [Kind.NEVER_WRITTEN]


def test_multiplying_by_zero_forgets_what_was_there():
    def times(value):
        return kinds(pool(C, A, function=Function.MUL, ifm2=Operand(Scalar(value, INT8))))

    assert (times(0), times(1)) == ([], [Kind.NEVER_WRITTEN])


@pytest.mark.parametrize("length", [128, 256])
def test_a_table_replaced_before_its_use(length):
    def second_load_at(address):
        return kinds(load_table(TABLE), load_table(address, 512, length), DMAS_DONE, pool(A, B, table=TABLE))

    assert second_load_at(TABLE) == [Kind.OVERWRITTEN]
    assert second_load_at(TABLE + 256) == []


def test_a_small_npu_must_load_its_table_again():
    table = U55_SMALL.table_address
    load, use = (load_table(table), DMAS_DONE), pool(A, B, table=table)
    assert kinds(*load, use, pool(A, C), use, npu=U55_SMALL) == [Kind.OVERWRITTEN]
    assert kinds(*load, use, pool(A, C), KERNELS_DONE, *load, use, npu=U55_SMALL) == []


def test_a_tensor_that_the_cpu_still_needs():
    def followed_by_the_cpu(ofm):
        built = program(pool(nhwc(1024), ofm), output=(ofm.tiles[0].base, 1024))
        (stream,), (x,) = built.nodes, built.inputs
        kept = replace(x, name="kept", shape=(1024,))
        nodes = CpuOperator("ABS", "kept", (), (kept,)), stream, CpuOperator("NEG", "z", (kept,), ())
        return [finding.kind for finding in findings(replace(built, nodes=nodes))]

    assert (followed_by_the_cpu(A), followed_by_the_cpu(C)) == ([Kind.OVERWRITTEN], [])


def bricks(address, w):
    """Two rows, two bricks deep."""
    return replace(
        nhwc(address, 2, w, 32), layout=Layout.NHCWB16, stride_y=32 * w, stride_x=16, stride_c=16 * w
    )


@pytest.mark.parametrize(
    ("address", "output", "found"), [(4096, 0, True), (8192, 0, False), (4096, 1024, False)]
)
def test_a_live_tensor_under_another(address, output, found):
    """It is harmless if no output depends on it."""
    live, other = bricks(4096, 8), bricks(address, 4)
    operations = pool(nhwc(0, 2, 8, 32), live), pool(nhwc(0, 2, 4, 32), other), pool(live, nhwc(0, 2, 8, 32))
    result = findings(program(*operations, output=(output, 512)))
    assert [(f.kind, f.sites[0].offset, f.sites[1].offset, f.bytes) for f in result] == found * [
        (Kind.WRONG_TENSOR, 4, 8, ByteSpan(1, 4096, 4352, 256))
    ]


@pytest.mark.parametrize("shift", [-16, 16, 4096])
def test_weights_that_are_staged_at_the_wrong_address(example_for, shift):
    built = example_for()
    operations = built.streams[0].operations
    loads = [op for op in operations if isinstance(op, Dma) and op.destination.region == 1]
    assert len(loads) > 5
    for load in loads:
        moved = replace(load, destination=load.destination._replace(address=load.destination.address + shift))
        assert findings(mutated(built, [moved if op is load else op for op in operations]))


def cascade(capacity, lead, taps, crop=0):
    """Eight rows copied one by one into a rolling buffer, and a pool that follows `lead` rows behind."""

    def rolling(top, height):
        split = min(capacity - top % capacity, height)
        tiles = Tile((0, split), (0, 8), 8192 + top % capacity * 128), Tile((split, height), (0, 8), 8192)
        return replace(nhwc(0, h=height), tiles=tiles[: 1 + (split < height)])

    for row in range(8 + lead):
        if row < 8:
            yield pool(nhwc(128 * row, h=1), rolling(row, 1))
        if crop <= (top := row - lead) <= 8 - taps:
            yield pool(rolling(top, taps), nhwc(4096 + 128 * top, h=1), rows=Slide(taps))


@pytest.mark.parametrize("taps", [1, 3])
@pytest.mark.parametrize("lead", [2, 3, 5])
def test_a_rolling_buffer_needs_a_row_for_each_that_its_writer_leads_by(lead, taps):
    assert kinds(*cascade(lead + 1, lead, taps)) == kinds(*cascade(lead + 1, lead, taps, crop=4)) == []
    for capacity in range(2, lead + 1):
        assert set(kinds(*cascade(capacity, lead, taps))) == {Kind.OVERWRITTEN}


def test_a_row_that_a_stride_leaves_over_is_not_lost():
    """Two images of three rows pass through a buffer of two, and a pool reads the first two rows of each."""

    def image(first, slots):
        rows = [
            pool(nhwc(128 * (first + n), h=1), nhwc(8192 + 128 * slot, h=1)) for n, slot in enumerate(slots)
        ]
        return *rows[:2], pool(nhwc(8192, h=2), nhwc(4096 + 128 * first, h=1), rows=Slide(2, 2)), rows[2]

    assert kinds(*image(0, (0, 1, 0)), *image(3, (0, 1, 0))) == []


def test_rows_that_a_stride_skips_are_not_lost(compile_model):
    """Its depth of 41 gives each row of the rolling buffer a partial brick."""
    m = Operators()
    x = m.conv(m.conv(m.input((1, 90, 26, 8), "int8"), 41, kernel=3), 41, kernel=3)
    built = compile_model(m, m.conv(x, 8, kernel=(1, 3), stride=3), vela_flags=("--optimise", "Size"))
    assert Content.ROLLING_BUFFER in {tensor.kind for tensor in memory_map(built).activations}
    assert findings(built) == []


def test_dead_writes_and_a_concatenation_from_the_bottom_up_are_harmless():
    assert kinds(pool(A, B), pool(A, B), pool(B, C)) == []
    assert kinds(pool(nhwc(512, h=4), nhwc(2560, h=4)), pool(nhwc(0, h=4), nhwc(2048, h=4)), pool(B, C)) == []


def test_an_operation_given_twice_is_no_lap():
    upper, lower = pool(nhwc(0, h=4), nhwc(2048, h=4)), copy(512, 2560, 512)
    assert kinds(upper, upper, lower, DMAS_DONE, pool(B, C)) == []


def test_a_real_cascade_with_a_stripe_run_too_soon(example_for):
    built = example_for(vela_flags=("--optimise", "Size"))
    operations = list(built.streams[0].operations)
    first = next(operation for operation in operations if isinstance(operation, Kernel))
    stripes = [i for i, op in enumerate(operations) if getattr(op, "weights", None) == first.weights]
    first_reader = next(i for i in range(len(operations)) if i not in stripes)
    operations.insert(first_reader, operations.pop(stripes[-2]))
    assert Kind.OVERWRITTEN in {finding.kind for finding in findings(mutated(built, operations))}


def test_a_run_is_refused(example_for):
    built = example_for()
    raced = mutated(built, [op for op in built.streams[0].operations if not isinstance(op, Wait)])
    inputs = npusim.random_inputs(built)
    with pytest.raises(npusim.HazardError, match=r"put \w+_WAIT \d before 0x"):
        npusim.Simulator(raced).run(inputs)
    assert np.array_equal(*(npusim.Simulator(p, check=False).run(inputs)[0] for p in (built, raced)))


def test_accumulators_are_kept_only_in_their_own_shape():
    first = replace(pool(nhwc(0), nhwc(2048)), output=None)
    for height, found in ((8, []), (4, [Kind.NEVER_WRITTEN])):
        second = replace(pool(nhwc(1024, h=height), nhwc(0, h=height)), start=Start.KEEP)
        assert kinds(first, second, npu=U85) == found


@pytest.mark.parametrize(("offset", "found"), [(16, [Kind.OVERRUN]), (160, [])])
def test_a_cpu_operators_outputs_must_not_share_bytes(offset, found):
    arena = Buffer(Purpose.ARENA, 1024)
    x, boxes, scores = (Tensor("t", (160,), np.dtype("int8"), arena, at) for at in (512, 0, offset))
    planned = Program(
        "test", U85, (CpuOperator("DETECT", "t", (x,), (boxes, scores)),), (x,), (boxes, scores)
    )
    assert [hazard.kind for hazard in hazards(planned)] == found
