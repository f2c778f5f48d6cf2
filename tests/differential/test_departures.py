"""Where Vela 5.2.0's stream is not the source model. docs/vela-differences.md lists the same cases.

Each test writes out what the stream computes instead, and requires exactly that. It fails too once Vela
agrees with the oracle, so that the list stays true.
"""

from typing import NamedTuple

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Quantisation
from npusim.hardware.npu import Family
from tests.differential import graphs
from tests.differential.case import cases
from tests.differential.catalogue import LARGE, MEDIUM, SMALL
from tests.support.comparison import difference
from tests.support.matrix import on
from tests.support.operators import Operators as Op

U55, U65, U85 = Family
everywhere = on("u55-128", "u85-256")
on_u55_and_u65 = on("u55-128", families=[U55, U65])
on_u85 = on("u85-256", families=[U85])


class Operand(NamedTuple):
    values: np.ndarray  # less the zero point
    scale: np.float32

    @classmethod
    def of(cls, tensor):
        to = tensor.quantisation
        return cls(to.store(tensor.sample).astype(int) - to.zero_point, np.float32(to.scale))


class Outcome:
    """One operator, run by npusim and by its oracle."""

    def __init__(self, pack, npu, *flags):
        (inputs,), ((_, output),) = pack.inputs, pack.outputs
        (self.actual,) = npusim.Simulator(pack.compile(npu, *flags)).run(inputs)
        ((self.oracle,),) = pack.expected
        self.scale, self.zero_point = np.float32(output.quantisation.scale), output.quantisation.zero_point
        tensors, operator = pack.model.tensors, pack.model.subgraph.operators[-1]
        self.operands = [Operand.of(tensors[index]) for index in operator.inputs]

    def departs(self, stream, oracle=None):
        """Both are values before the output's zero point and clamp. Giving `oracle` confirms the cause."""
        fault = difference(self.actual, self._stored(stream))
        assert not fault, "npusim does not give what the stream was thought to ask for"
        if oracle is not None:
            fault = difference(self.oracle, self._stored(oracle))
            assert not fault, "the oracle does not compute what it was thought to"
        departure = difference(self.actual, self.oracle)
        assert departure, "Vela now agrees with the oracle"
        print(departure)  # the figure in the docs, shown by pytest -rP

    def _stored(self, values):
        if self.actual.dtype == bool:
            return values
        limits = np.iinfo(self.actual.dtype)
        return np.clip(values + self.zero_point, limits.min, limits.max).astype(limits.dtype)


@pytest.fixture
def run(make_pack, npu):
    def run(*arguments, flags=(), **options):
        return Outcome(make_pack(cases(*arguments, **options), runs=1), npu, *flags)

    return run


def fixed_point(real):
    """TensorFlow Lite's 31-bit multiplier and right shift for a real factor."""
    fraction, exponent = np.frexp(np.float64(real))
    return np.floor(fraction * 2**31 + 0.5).astype(int), 31 - exponent.astype(int)


def round_once(values, multiplier, shift):
    return (values * multiplier + (1 << shift - 1)) >> shift


def round_twice(values, multiplier, shift):
    """To 31 fraction bits fewer with ties upwards, and then the rest of the way with ties away from zero."""
    rest = np.maximum(shift - 31, 0)
    first = round_once(values, multiplier, shift - rest)
    return np.sign(first) * ((np.abs(first) + (1 << rest >> 1)) >> rest)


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
def test_comparison_of_unlike_scales_rounds_once(run):
    y = run(Op.binary, [LARGE, LARGE], "LESS", types="int8")
    scaled = [(x.values << 8, *fixed_point(x.scale)) for x in y.operands]
    y.departs(*(np.less(*(rounded(*side) for side in scaled)) for rounded in (round_once, round_twice)))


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
    y = run(conv_with_int32_bias, [(1, 97, 83, 9)], types="int16", flags=["--debug-force-legacy-core"])
    sums, scaling = pointwise_sums(*y.operands), convolution_scaling(y)
    y.departs(round_once(sums, *scaling), round_twice(sums, *scaling))


# Miscompilations: the output is simply wrong.


@on_u85
def test_int16_convolution_with_int32_bias_loses_most_of_its_multiplier(run):
    y = run(conv_with_int32_bias, [(1, 97, 83, 9)], types="int16")
    sums, (multiplier, shift) = pointwise_sums(*y.operands), convolution_scaling(y)
    y.departs(round_twice(sums, multiplier & 0x7FFF, shift), round_twice(sums, multiplier, shift))


@on_u55_and_u65
def test_uint8_transpose_loses_the_upper_half_of_its_range(run):
    y = run(Op.transpose, [SMALL], (0, 2, 1, 3), types="uint8")
    y.departs(np.where(y.oracle < 128, y.oracle.astype(int), 0) - y.zero_point)


@everywhere
def test_sum_over_two_axes_reduces_only_the_first(run):
    y = run(Op.reduce, [SMALL], "SUM", (1, 2), types="int8")
    x, _ = y.operands
    y.departs(
        round_once(x.values.sum(1, keepdims=True)[:, :, :1], *fixed_point(float(x.scale) / float(y.scale)))
    )


@everywhere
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


def test_depthwise_with_a_stride_over_3_reads_the_first_channels_again(make_pack):
    pack = make_pack(cases(Op.depthwise, [MEDIUM], 5, stride=4, types="int16"), runs=2)
    (x,), (repeated,) = pack.inputs
    repeated[...] = x[..., np.arange(37) % 32]  # this NPU has accumulators for 32 of the channels at a time
    (actual,) = npusim.Simulator(pack.compile("ethos-u85-256")).run([x])
    (oracle,), (of_repeated,) = pack.expected
    assert np.array_equal(actual, of_repeated)
    assert not np.array_equal(actual, oracle)


# Rules that only agreement with the interpreters supports, and that here rule it out.


def int32_binary(m, code, reach, scale=None):
    to = Quantisation("int32", scale)
    return m.binary(*(m.integers(SMALL, -reach, reach, to) for _ in range(2)), code, to=to)


@everywhere
def test_int32_mul_with_a_scale_is_shifted_but_not_multiplied(run):
    y = run(int32_binary, [], "MUL", 40_000, scale=1.0, types="int32", litert="int32")
    a, b = y.operands
    y.departs(round_once(a.values * b.values, 1, 30), a.values * b.values)


@on_u55_and_u65
def test_int32_overflow_saturates(run):
    y = run(int32_binary, [], "MUL", 100_000, types="int32", litert="int32")
    a, b = y.operands
    y.departs(a.values * b.values, (a.values * b.values).astype("int32"))


@everywhere
def test_int16_prelu_has_no_oracle_but_is_close_to_real_arithmetic(run):
    y = run(graphs.prelu, [MEDIUM], types="int16", numpy="int16")
    x, alpha = y.operands
    real = x.values * np.where(x.values < 0, alpha.values * float(alpha.scale), 1) * float(x.scale) / y.scale
    assert np.abs(y.actual - real).max() < 0.505
