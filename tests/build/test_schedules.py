"""What the builder promises beyond right outputs: few operations, little memory and weak waits."""

import numpy as np
import pytest

import npusim
from npusim import isa
from npusim.build import Builder
from npusim.checks.hazards import findings
from npusim.operations import Dma, Kernel, Layout, Queue, Scalar, Wait
from npusim.performance import replace
from tests.build.running import NPUS, arena_bytes, assert_gives, kernels, noise

NPU = "ethos-u55-128"


def conv(b, x, depth, size=3, **options):
    weights = np.random.default_rng(0).integers(-127, 128, (depth, size, size, x.nhwc[-1]))
    return b.conv(x, weights, padding="same", weight_scale=2**-10, **options)


def dmas(program):
    return [operation for operation in program.streams[0].operations if isinstance(operation, Dma)]


def outputs(program):
    inputs = [noise(tensor, seed) for seed, tensor in enumerate(program.inputs)]
    return inputs, npusim.Simulator(program).run(inputs)


def test_the_first_example():
    b = Builder(NPU)
    x = b.batch_to_space(b.input((4, 5, 6, 16), "int8"), block=(2, 2), crops=((0, 1), (1, 0)))
    program = b.finish(b.permute(x, (0, 3, 1, 2)))
    values = noise(program.inputs[0])
    image = values.reshape(2, 2, 5, 6, 16).transpose(4, 2, 0, 3, 1).reshape(1, 16, 10, 12)
    assert_gives(program, [values], [image[:, :, :-1, 1:]])
    assert [layer.name for layer in npusim.Simulator(program).time().layers] == [
        "batch_to_space_0",
        "permute_1",
    ]


@pytest.mark.parametrize(
    ("shape", "axes", "operations"),
    [
        ((2, 3, 4, 5, 6, 7), (0, 1, 2, 3, 4, 5), 1),
        ((2, 3, 4, 5, 6, 7), (3, 4, 5, 0, 1, 2), 1),
        ((2, 3, 4, 5, 6, 7), (2, 3, 0, 1, 4, 5), 1),
        ((3, 8, 9, 16), (0, 3, 1, 2), 3),
        ((9, 8, 2, 16), (0, 2, 1, 3), 2),
        ((2, 3, 4, 5), (3, 2, 1, 0), 6),
        ((300, 300, 300), (0, 1, 2), 1),
        ((70_000, 2), (1, 0), 2),
    ],
)
def test_axes_fold_into_the_fewest_operations(shape, axes, operations):
    b = Builder(NPU)
    assert len(kernels(b.finish(b.permute(b.input(shape), axes)))) == operations


def test_an_axis_longer_than_a_register_is_cut():
    b = Builder(NPU)
    program = b.finish(b.maximum(b.input((150_000,)), 5))
    values = noise(program.inputs[0])
    assert_gives(program, [values], [np.maximum(values, 5)])


def test_a_batch_folds_into_a_pointwise_convolution_but_not_into_a_window():
    b = Builder(NPU)
    x = conv(b, b.input((3, 8, 8, 16)), 16, size=1)
    assert len(kernels(b.finish(x))) == 1
    assert len(kernels(b.finish(conv(b, x, 16)))) == 1 + 3


def test_bricks_reach_the_registers():
    b = Builder(NPU)
    first, second = kernels(b.finish(conv(b, conv(b, b.input((1, 8, 8, 3)), 24, bricks=True), 8)))
    assert first.output.ofm == second.ifm.source
    assert first.output.ofm.layout is Layout.NHCWB16


def test_nchw_layers_are_converted_only_at_the_ends():
    b = Builder(NPU)
    x = b.input((1, 3, 8, 8), layout="NCHW")
    program = b.finish(conv(b, b.add(conv(b, x, 8), conv(b, x, 8)), 8))
    operators = [layer.operator for layer in program.streams[0].layers.values()]
    assert operators == ["COPY", "CONV", "CONV", "ADD", "CONV", "COPY"]


def test_a_permutation_between_the_layouts_carries_the_meaning():
    b = Builder(NPU)
    planes = b.permute(b.input((1, 4, 5, 3)), (0, 3, 1, 2))
    turned = [b.permute(planes, axes).layout for axes in ((0, 2, 3, 1), (0, 1, 3, 2))]
    assert [planes.layout, *turned] == ["NCHW", "NHWC", "NCHW"]
    assert b.permute(planes, (0, 1, 3, 2), layout="nhwc").layout == "NHWC"


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("bricks", [False, True])
def test_concatenation_and_split_copy_nothing(axis, bricks):
    b = Builder(NPU)
    x = b.input((2, 4, 6, 32))
    pair = b.concatenate([b.abs(x, bricks=bricks), b.maximum(x, 0, bricks=bricks)], axis)
    joined = b.concatenate([pair, b.minimum(x, 0, bricks=bricks)], axis)
    first, second, third = b.split(joined, 3, axis)
    program = b.finish(b.sub(b.sub(first, second), third))
    operators = {layer.operator for layer in program.streams[0].layers.values()}
    assert operators == {"ABS", "MAXIMUM", "MINIMUM", "SUB"}
    values = noise(program.inputs[0]).clip(-60, 60)
    assert_gives(program, [values], [-2 * np.minimum(values, 0)])


def test_inputs_join_without_a_copy_only_where_they_stay_dense():
    for axis, operations in ((0, 0), (1, 2)):
        b = Builder(NPU)
        program = b.finish(b.concatenate([b.input((2, 3)), b.input((2, 3))], axis))
        values = [noise(tensor, seed) for seed, tensor in enumerate(program.inputs)]
        assert len(kernels(program)) == operations
        assert_gives(program, values, [np.concatenate(values, axis)])


def test_the_arena_reuses_what_is_dead():
    b = Builder(NPU, in_place=False)
    x = b.input((1, 16, 16, 16))
    for _ in range(6):
        x = conv(b, x, 16)
    assert arena_bytes(b.finish(x)) == 2 * 16**3


def test_elementwise_layers_run_exactly_in_place():
    b = Builder(NPU)
    assert (
        arena_bytes(b.finish(b.abs(b.add(b.input((1, 40, 40, 200)), 3), block=(2, 2, 16)))) == 40 * 40 * 200
    )


def test_an_ofm_overlaps_its_ifm_as_far_as_is_safe():
    b = Builder(NPU)
    program = b.finish(conv(b, b.input((1, 32, 32, 16)), 16, block=(2, 32, 16)))
    assert arena_bytes(program) == (32 + 1) * 32 * 16  # the next block reads one row above its own

    (stream,), (kernel,) = program.nodes, kernels(program)
    (tile,) = (ofm := kernel.output.ofm).tiles
    closer = replace(kernel.output, ofm=replace(ofm, tiles=(replace(tile, base=tile.base + 16),)))
    commands = isa.assemble([replace(kernel, output=closer)], program.npu)
    assert "overrun" in str(findings(replace(program, nodes=(replace(stream, commands=commands),)))).lower()


def three_layers(npu=NPU, stripe_height=None, memory_mode="Shared_Sram", **options):
    b = Builder(npu, memory_mode=memory_mode)

    def layers():
        wide = conv(b, x, 64, **options)
        return conv(b, conv(b, wide, 64, stride=2, **options), 8, size=1)

    x = b.input((1, 24, 24, 8))
    if stripe_height is None:
        return b.finish(layers())
    with b.cascade(stripe_height):
        y = layers()
    return b.finish(y)


@pytest.mark.parametrize("npu", NPUS)
def test_no_schedule_changes_the_result(npu):
    inputs, expected = outputs(three_layers(npu))
    assert len(np.unique(expected[0])) > 20
    for schedule in ({"block": (2, 2, 16)}, {"depth_slice": 16}, {"stripe_height": 5, "depth_slice": 48}):
        assert_gives(three_layers(npu, **schedule), inputs, expected)


def test_stripes_trade_operations_for_memory():
    whole, tall, short = (three_layers(stripe_height=height) for height in (None, 4, 1))
    assert arena_bytes(short) < arena_bytes(tall) < arena_bytes(whole)
    assert [len(kernels(program)) for program in (whole, tall, short)] == [3, 9, 36]
    assert arena_bytes(short) <= (24 * 24 * 8 + 12 * 8) + 3 * 24 * 64 + 12 * 64
    assert any(len(kernel.ifm.source.tiles) == 2 for kernel in kernels(short))


def test_weights_stream_through_two_buffers():
    b = Builder(NPU)
    program = b.finish(conv(b, b.input((1, 8, 8, 32)), 80, depth_slice=16))
    first, second, *rest = [dma.destination.address for dma in dmas(program)]
    assert first != second
    assert rest == [first, second, first]
    assert {kernel.weights.streams[0].region for kernel in kernels(program)} == {1}
    waits = [
        op.outstanding
        for op in program.streams[0].operations
        if isinstance(op, Wait) and op.queue is Queue.KERNEL
    ]
    assert waits == [1, 1, 1]  # a slice is fetched while the one before it is in use


def test_weights_that_fit_their_buffers_are_fetched_once_in_a_cascade():
    assert len(dmas(three_layers(stripe_height=2, depth_slice=32))) == 4


def test_dedicated_sram_holds_the_buffers():
    program = three_layers("ethos-u65-256", 2, "dedicated_sram", depth_slice=32)
    first = kernels(program)[0]
    assert (first.ifm.source.region, first.weights.streams[0].region, first.output.ofm.region) == (1, 2, 2)
    assert_gives(program, *outputs(three_layers()))


@pytest.mark.parametrize(("npu", "loads"), [("ethos-u55-64", 2), (NPU, 1)])
def test_a_table_is_loaded_again_only_if_it_was_lost(npu, loads):
    b = Builder(npu)
    x = b.table(b.table(b.input((4, 16)), np.negative), np.negative)
    assert len(dmas(b.finish(b.table(b.abs(x), np.negative)))) == loads


def test_more_tables_than_slots():
    b = Builder(NPU)
    x = b.input((256,), "uint8")
    for step in [*range(1, 11), 1, 10]:
        x = b.table(x, np.roll(np.arange(256), -step))
    values = np.arange(256, dtype=np.uint8)
    assert_gives(b.finish(x), [values], [values + 66])


def test_no_wait_could_be_weaker_and_no_blockdep_higher():
    program = three_layers("ethos-u65-256", stripe_height=6, depth_slice=16)
    (stream,), mutants = program.nodes, 0
    for n, operation in enumerate(stream.operations):
        if isinstance(operation, Wait):
            weaker = replace(operation, outstanding=operation.outstanding + 1)
        elif isinstance(operation, Kernel) and operation.blockdep < program.npu.max_blockdep:
            weaker = replace(operation, blockdep=operation.blockdep + 1)
        else:
            continue
        commands = isa.assemble([*stream.operations[:n], weaker, *stream.operations[n + 1 :]], program.npu)
        assert findings(replace(program, nodes=(replace(stream, commands=commands, layers={}),))), operation
        mutants += 1
    assert mutants > 20


def test_a_number_goes_in_a_register_if_it_fits():
    b = Builder(NPU)
    x = b.input((3, 5), "int32")
    near, far = kernels(b.finish(b.sub(100_000, b.sub(7, x))))
    assert near.ifm.source == Scalar(7, x.dtype)
    assert not isinstance(far.ifm.source, Scalar)


def test_finishing_leaves_the_builder_as_it_was():
    b = Builder(NPU)
    x = b.abs(b.input((1, 4, 4, 20)), bricks=True)
    assert b.finish(x).streams[0].commands == b.finish([x]).streams[0].commands
