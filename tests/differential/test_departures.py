"""Where Vela 5.2's stream is not the source model. docs/vela-differences.md lists the same cases.

Each test writes out what the stream computes instead, and requires exactly that. It fails too once Vela
agrees with the oracle, so that the list stays true. Each holds for older releases too, back to its `since`.
"""

from itertools import pairwise

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Quantisation, probability
from npusim.hardware.npu import Family
from npusim.operations import Kernel, Start
from tests.differential import graphs
from tests.differential.case import cases
from tests.differential.catalogue import LARGE, MEDIUM, SMALL
from tests.differential.outcome import Outcome, fixed_point, round_once, round_twice
from tests.support.matrix import on
from tests.support.operators import Operators as Op
from tests.support.releases import LEGACY_CORE, since, within

U55, U65, U85 = Family
everywhere = on("u55-128", "u85-256")
on_u55_and_u65 = on("u55-128", families=[U55, U65])
on_u85 = on("u85-256", families=[U85])


@pytest.fixture
def run(make_pack, npu):
    def run(*arguments, flags=(), **options):
        return Outcome(make_pack(cases(*arguments, **options), runs=1), npu, *flags)

    return run


def pointwise_sums(x, weights, bias):
    return x.values @ weights.values.reshape(len(bias.values), -1).T + bias.values


# Rounding: an output is off by one step, now and then.


@everywhere
def test_mul_derives_its_multiplier_in_float32(run):
    y = run(Op.binary, [LARGE, LARGE], "MUL", types="int16")
    a, b = y.operands
    narrow, wide = a.scale * b.scale / y.scale, float(a.scale) * float(b.scale) / float(y.scale)
    y.departs(*(round_twice(a.values * b.values, *fixed_point(real)) for real in (narrow, wide)))


@everywhere
@pytest.mark.parametrize(("graph", "argument", "alpha"), [(Op.leaky_relu, 1.75, 1.75), (Op.unary, "RELU", 0)])
@since("3.12", u85="4.5")
def test_relus_derive_their_multipliers_in_float32(run, graph, argument, alpha):
    y = run(graph, [LARGE], argument, types="int16", to=Quantisation("int16", 0.000236113))
    (x,) = y.operands
    slopes = np.where(x.values < 0, np.float32(alpha), np.float32(1))
    y.departs(round_twice(x.values, *fixed_point(x.scale * slopes / y.scale)))


@everywhere
def test_uint8_convolution_multiplies_scales_in_float32(run):
    y = run(Op.conv, [(1, 60, 60, 9)], 158, types="uint8")  # most layers have no sum that shows it
    x, weights, _ = y.operands
    products = float(x.scale * weights.scale), float(x.scale) * float(weights.scale)
    y.departs(*(round_twice(pointwise_sums(*y.operands), *fixed_point(p / float(y.scale))) for p in products))


@everywhere
def test_uint8_fully_connected_rounds_twice_where_litert_rounds_once(run):
    y = run(Op.fully_connected, [(1001, 35)], 131, types="", ties="uint8")
    x, weights, _ = y.operands
    sums, scaling = pointwise_sums(*y.operands), fixed_point(x.scale * weights.scale / y.scale)
    y.departs(round_twice(sums, *scaling), np.sign(sums) * round_once(np.abs(sums), *scaling))


@everywhere
@since("5.0", u85="5.1")
def test_sum_rounds_once(run):
    y = run(Op.reduce, [MEDIUM], "SUM", (3,), types="int8")
    x, _ = y.operands
    sums, scaling = x.values.sum(3, keepdims=True), fixed_point(float(x.scale) / float(y.scale))
    y.departs(round_once(sums, *scaling), round_twice(sums, *scaling))


@everywhere
def test_int16_leaky_relu_with_a_negative_slope_negates_before_rounding(run):
    y = run(Op.leaky_relu, [LARGE], -0.375, types="int16", short="int16")
    (x,) = y.operands
    upper = round_twice(np.maximum(x.values, 0), *fixed_point(x.scale / y.scale))
    lower, scaling = np.minimum(x.values, 0), fixed_point(0.375 * x.scale / y.scale)
    y.departs(upper + round_twice(-lower, *scaling), upper - round_twice(lower, *scaling))


@on_u85
@since("5.1")
def test_comparison_of_unlike_scales_rounds_once(run):
    y = run(Op.binary, [LARGE, LARGE], "LESS", types="int8")
    scaled = [(x.values << 8, *fixed_point(x.scale)) for x in y.operands]
    y.departs(*(np.less(*(rounded(*side) for side in scaled)) for rounded in (round_once, round_twice)))


def sigmoid_of_a_probability(m):
    return m.unary(m.input(SMALL, to=probability("int8")), "LOGISTIC")


@everywhere
def test_int8_logistic_rounds_real_values_where_tflite_micro_approximates(run):
    y = run(sigmoid_of_a_probability, [], types="int8")
    (x,) = y.operands
    y.departs(np.rint(256 / (1 + np.exp(-x.values / 256))))


def conv_with_int32_bias(m, x):
    y = m.conv(x, 41)
    _, _, bias = (m.tensors[index] for index in m.subgraph.operators[-1].inputs)
    m.subgraph.operators[-1].inputs[2] = m.constant(
        bias.sample, bias.quantisation._replace(dtype="int32")
    ).index
    return y


def convolution_scaling(y):
    x, weights, _ = y.operands
    return fixed_point(float(x.scale) * np.float64(weights.scale) / float(y.scale))


@on_u55_and_u65
def test_legacy_core_rounds_int16_convolution_with_int32_bias_once(run):
    y = run(conv_with_int32_bias, [(1, 97, 83, 9)], types="int16", flags=LEGACY_CORE)
    sums, scaling = pointwise_sums(*y.operands), convolution_scaling(y)
    y.departs(round_once(sums, *scaling), round_twice(sums, *scaling))


# Miscompilations: the output is simply wrong.


@on_u85
def test_int16_convolution_with_int32_bias_loses_most_of_its_multiplier(run):
    y = run(conv_with_int32_bias, [(1, 97, 83, 9)], types="int16")
    sums, (multiplier, shift) = pointwise_sums(*y.operands), convolution_scaling(y)
    rounded = round_twice if within("5.2") else round_once
    y.departs(rounded(sums, multiplier & 0x7FFF, shift), round_twice(sums, multiplier, shift))


@on_u55_and_u65
@since("5.1")
def test_uint8_transpose_loses_the_upper_half_of_its_range(run):
    y = run(Op.transpose, [SMALL], (0, 2, 1, 3), types="uint8")
    y.departs(np.where(y.oracle < 128, y.oracle.astype(int), 0) - y.zero_point)


@everywhere
@since("5.0", u85="5.1")
def test_sum_over_two_axes_reduces_only_the_first(run):
    y = run(Op.reduce, [SMALL], "SUM", (1, 2), types="int8")
    x, _ = y.operands
    y.departs(
        round_once(x.values.sum(1, keepdims=True)[:, :, :1], *fixed_point(float(x.scale) / float(y.scale)))
    )


@everywhere
@since("5.0", u85="4.2")
def test_fully_connected_with_run_time_weights_loses_its_bias(run):
    y = run(Op.with_runtime_weights, [(9, 50)], "FULLY_CONNECTED", (21, 50), types="int8")
    x, weights, bias = y.operands
    sums, scaling = pointwise_sums(*y.operands), fixed_point(float(x.scale * weights.scale) / float(y.scale))
    y.departs(round_twice(sums - bias.values, *scaling), round_twice(sums, *scaling))


@on_u85
def test_nearest_neighbour_always_takes_half_pixel_centres(run):
    y = run(Op.resize, [SMALL], "NEAREST_NEIGHBOR", (13, 17), types="int8")
    x, _ = y.operands
    y.departs(*(x.values[:, :, ((np.arange(17) + centre) * 11 / 17).astype(int)] for centre in (0.5, 0)))


def transposed_between_activations(m, x):
    return m.unary(m.transpose(m.unary(x, "TANH"), (0, 2, 1, 3)), "TANH")


@on_u85
@since("4.5")
def test_activation_is_lost_behind_a_transposed_activation(run):
    y = run(transposed_between_activations, [SMALL], types="int8")
    (transposed,) = y.operands
    y.departs(transposed.values)


@pytest.mark.parametrize("npu", ["ethos-u55-32", "ethos-u55-64"])
@since("5.0")
def test_table_behind_a_transpose_is_loaded_beyond_the_shram(run):
    with pytest.raises(npusim.StreamError, match="bytes 16384 to 16640 of the NPU's internal memory"):
        run(transposed_between_activations, [SMALL], types="int8")


def padded_magnitude(m, x):
    return m.pad(m.unary(m.conv(x, 52), "ABS"), [(0, 0), (0, 1), (1, 0), (0, 0)])


def padded_leak(m, x):
    return m.pad(m.leaky_relu(m.conv(x, 52), 0.125), [(0, 0), (0, 1), (1, 0), (0, 0)])


@on_u85
@since("5.1")
@pytest.mark.parametrize(("graph", "dtype"), [(padded_magnitude, "int8"), (padded_leak, "int16")])
def test_a_chained_activation_ignores_the_strides_of_the_tensor_that_it_writes_into(run, graph, dtype):
    with pytest.raises(npusim.HazardError, match="never written"):
        run(graph, [(1, 12, 9, 16)], types="", ties=dtype)


def padded_enlargement(m, x):
    return m.pad(m.transpose_conv(x, 8, 3, 2, "SAME"), [(0, 0), (1, 1), (1, 1), (0, 0)])


@on_u85
@since("5.1")
def test_strided_transpose_convolution_misses_part_of_a_padded_tensor(run):
    with pytest.raises(npusim.HazardError, match="never written"):
        run(padded_enlargement, [(1, 6, 5, 16)], types="int8")


@since("5.0")
def test_int64_arg_max_keeps_only_half_of_its_output_for_itself(make_pack):
    shapes = [(1, 13, 11, depth) for depth in (19, 20, 21, 22)]
    pack = make_pack([next(cases(Op.arg_max, [s], 3, "int64", types="int8", litert="int8")) for s in shapes])
    outputs = npusim.Simulator(pack.compile("ethos-u55-128"), check=False).run(pack.inputs[0])
    right = np.equal(*(np.reshape(arrays, (len(shapes), -1)) for arrays in (outputs, pack.expected[0])))
    assert right[:, : 13 * 11 // 2].all()
    assert set(right.all(1)) == {False, True}  # the last one to be computed survives


def assert_reads_instead(pack, npu, moved):
    """The stream gives for an input what the oracle gives for `moved(input)`."""
    (x,), (other,) = pack.inputs
    other[...] = moved(x)
    (actual,) = npusim.Simulator(pack.compile(npu)).run([x])
    (oracle,), (of_other,) = pack.expected
    assert np.array_equal(actual, of_other)
    assert not np.array_equal(actual, oracle)


def enlarged_crop(m, x):
    return m.transpose_conv(m.slice(x, (0, 3, 0, 3), (1, 12, 7, 13)), 8, 3, 2, "SAME")


@since("4.5")
def test_a_strided_transpose_convolution_loses_the_first_row_of_a_slice(make_pack):
    pack = make_pack(cases(enlarged_crop, [(1, 15, 7, 16)], types="int8"), runs=2)
    assert_reads_instead(pack, "ethos-u85-256", lambda x: np.roll(x, 3, axis=1))


@since("4.5")
def test_depthwise_with_a_stride_over_3_reads_the_first_channels_again(make_pack):
    pack = make_pack(cases(Op.depthwise, [MEDIUM], 5, stride=4, types="int16"), runs=2)
    # This NPU has accumulators for 32 of the channels at a time.
    assert_reads_instead(pack, "ethos-u85-256", lambda x: x[..., np.arange(37) % 32])


def multiplied_crop(m, x):
    return m.depthwise(m.slice(x, (0, 0, 0, 2), (1, 12, 11, 2)), multiplier=2)


def dilated_crop(m, x):
    return m.conv(m.slice(x, (0, 0, 0, 1), (2, 10, 9, 2)), 11, 3, dilation=3)


@everywhere
@since("5.1")
@pytest.mark.parametrize(("graph", "batch", "padding"), [(multiplied_crop, 1, 1), (dilated_crop, 2, 3)])
def test_a_split_convolution_after_a_slice_is_padded_only_at_its_end(run, graph, batch, padding):
    y = run(graph, [(batch, 12, 11, 4)], types="int8")
    assert np.array_equal(y.actual[:, :-padding, :-padding], y.oracle[:, padding:, padding:])
    assert not np.array_equal(y.actual, y.oracle)


@on_u55_and_u65
@since("5.1")
def test_a_strided_transpose_convolution_after_a_slice_is_padded_only_at_its_end(run):
    y = run(enlarged_crop, [(1, 15, 7, 16)], types="int8")
    assert np.array_equal(y.actual[:, :-2, :-2], y.oracle[:, 2:, 2:])
    assert not np.array_equal(y.actual, y.oracle)


def thinned_conv(m, x):
    return m.conv(m.strided_slice(x, (0, 0, 0, 0), x.shape, (1, 2, 2, 1)), 8, 3)


@everywhere
@since("5.0", u85="4.5")
def test_a_padded_convolution_after_a_strided_slice_starts_a_pixel_late(make_pack, npu):
    pack = make_pack(cases(thinned_conv, [(1, 16, 16, 8)], types="int8"))
    assert_reads_instead(pack, npu, lambda x: np.roll(x, (-1, -1), (1, 2)))


def summed_crop(m, x):
    return m.reduce(m.slice(x, (0, 1, 3, 0), (1, 12, 8, 1)), "SUM", (3,), to=x.quantisation)


@on_u55_and_u65
@since("5.0")
def test_a_sum_after_a_slice_reads_from_the_first_pixel(make_pack, npu):
    pack = make_pack(cases(summed_crop, [(1, 13, 11, 1)], types="int16"))
    assert_reads_instead(pack, npu, lambda x: np.roll(x, (1, 3), (1, 2)))


def long_strides(m, x):
    padded = m.pad(m.conv(x, 32), [(0, 0), (2, 2), (2, 2), (0, 0)])
    return m.conv(m.conv(padded, 96, 5, 4, "VALID"), 8)


@since("5.1")
def test_a_convolution_with_a_stride_over_3_adds_slices_of_its_depth_to_the_same_accumulators(make_pack):
    pack = make_pack(cases(long_strides, [(1, 16, 16, 32)], types="int8"), runs=1)
    program = pack.compile("ethos-u85-256", memory_mode="Shared_Sram")
    kernels = [op for op in program.streams[0].operations if isinstance(op, Kernel)]
    assert any(b.start is Start.KEEP and a.shape.c != b.shape.c for a, b in pairwise(kernels))
    assert pack.faults(npusim.Simulator(program, check=False).run, "ethos-u85-256")


# Wide arithmetic, where no interpreter can say what the hardware does.


def int32_binary(m, code, reach, scale=None):
    to = Quantisation("int32", scale)
    return m.binary(*(m.integers(SMALL, -reach, reach, to) for _ in range(2)), code, to=to)


@everywhere
def test_int32_mul_with_a_scale_is_shifted_but_not_multiplied(run):
    y = run(int32_binary, [], "MUL", 40_000, scale=1.0, types="int32", litert="int32")
    a, b = y.operands
    y.departs(round_once(a.values * b.values, 1, 30), a.values * b.values)


@on_u55_and_u65
@since("5.0")
def test_int32_overflow_saturates(run):
    y = run(int32_binary, [], "MUL", 100_000, types="int32", litert="int32")
    a, b = y.operands
    y.departs(a.values * b.values, (a.values * b.values).astype("int32"))


@on_u55_and_u65
def test_an_int16_layer_saturates_where_the_oracle_wraps_at_32_bits(run):
    y = run(Op.fully_connected, [(8, 4096)], 8, to=Quantisation("int16", 2**-30), types="", ties="int16")
    x, weights, _ = y.operands
    scaled = pointwise_sums(*y.operands) * int(x.scale * weights.scale / y.scale)
    y.departs(scaled, scaled.astype("int32"))


@on_u85
def test_int16_matmul_wraps_at_32_bits_as_the_oracle_does(run):
    y = run(Op.matmul, [(1, 17, 45), (1, 45, 21)], to=Quantisation("int16", 2**-26), types="", ties="int16")
    a, b = y.operands
    assert np.any(np.sign(a.values @ b.values) == -np.sign(y.oracle))
    assert np.array_equal(y.actual, y.oracle)


@everywhere
def test_int16_prelu_has_no_oracle_but_is_close_to_real_arithmetic(run):
    y = run(graphs.prelu, [MEDIUM], types="int16", numpy="int16")
    x, alpha = y.operands
    real = x.values * np.where(x.values < 0, alpha.values * float(alpha.scale), 1) * float(x.scale) / y.scale
    assert np.abs(y.actual - real).max() < 0.505
