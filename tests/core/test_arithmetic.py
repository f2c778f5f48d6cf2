"""Does each kernel give what unbounded integer arithmetic gives, at the edges too?"""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import npusim
from examples.tflite_builder import Model, Quantisation
from npusim.errors import StreamError
from npusim.geometry import Slide, Window
from npusim.host.reference import Reference
from npusim.operations import (
    Function,
    Lookup,
    Operand,
    OutputStage,
    Ranges,
    Rounding,
    Scaler,
    ScaleRecords,
    Start,
    Table,
)
from npusim.weights.scales import encode_scales
from tests.core.handmade import after_running, computed, feature_map, kernel, program_of

OFM = 1 << 17
HALF = Fraction(1, 2)
BYTES = range(-128, 128)


def away_from_zero(x):
    return math.floor(x + HALF) if x >= 0 else math.ceil(x - HALF)


def rounded(value, scaler):
    """Each mode as its definition has it, in fractions."""
    exact = Fraction(value * scaler.multiplier, 2**scaler.shift)
    second = scaler.shift - (31 - scaler.dbl_rnd)
    if scaler.rounding in (Rounding.DOUBLE, Rounding.DOUBLE_ASYMMETRIC) and second > 0:
        exact = Fraction(math.floor(exact * 2**second + HALF), 2**second)
        if scaler.rounding is Rounding.DOUBLE:
            return away_from_zero(exact)
    rule = {Rounding.SYMMETRIC: away_from_zero, Rounding.TOWARD_ZERO: math.trunc, Rounding.FLOOR: math.floor}
    return rule.get(scaler.rounding, lambda x: math.floor(x + HALF))(exact)


multipliers = st.integers(0, 2**32 - 1) | st.sampled_from([1, 2**30, 2**31 - 1, 2**31 + 1, 2**32 - 1])


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize(("bits", "out"), [(8, "int8"), (16, "int32"), (32, "int16"), (40, "int32")])
@given(
    multiplier=multipliers, shift=st.integers(10, 63) | st.integers(29, 36), dbl_rnd=st.sampled_from([0, 20])
)
def test_scaling_rounds_as_defined(rounding, bits, out, multiplier, shift, dbl_rnd):
    limit, scaler = 2 ** (bits - 1), Scaler(multiplier, shift, rounding, dbl_rnd)
    values = np.array(
        [-limit, limit - 1, *range(-8, 9), *np.random.default_rng(shift).integers(-limit, limit, 13)]
    )
    source = feature_map(0, (1, 1, 32), {8: "int8", 16: "int16", 32: "int32", 40: "int64"}[bits])
    low, high = np.iinfo(out).min, np.iinfo(out).max
    output = OutputStage(feature_map(OFM, (1, 1, 32), out), scaler, zero_point=3, clamp=(low, high))
    if bits == 40:  # only accumulators are so wide, and their product passes 64 bits
        operation = kernel(
            Function.NOTHING, None, output, ifm2=Operand(source), start=Start.IFM2, accumulator_bits=48
        )
    else:
        operation = kernel(Function.SUM_POOL, Operand(source), output)
    expected = [min(max(rounded(int(value), scaler) + 3, low), high) for value in values]
    assert computed(operation, {source: values}).ravel().tolist() == expected


@pytest.mark.parametrize("zero_point", [-128, -127, 0])
def test_ties_below_zero_round_away_from_it_until_they_saturate(zero_point):
    source, scaler = feature_map(0, (1, 16, 16), "int8"), Scaler(2**30, 32, Rounding.DOUBLE)
    ofm = feature_map(OFM, (1, 16, 16), "int8")
    pool = kernel(Function.SUM_POOL, Operand(source), OutputStage(ofm, scaler, None, zero_point, (-128, 127)))
    expected = [max(rounded(value, scaler) + zero_point, -128) for value in BYTES]
    assert computed(pool, {source: np.reshape(BYTES, (16, 16))}).ravel().tolist() == expected


biases = st.integers(-300, 300) | st.integers(-(2**31), 2**31) | st.sampled_from([-(2**31), 1 - 2**31, 2**33])


@pytest.mark.parametrize("rounding", Rounding)
@given(
    st.lists(
        st.tuples(biases, multipliers, st.integers(24, 63) | st.integers(61, 63)), min_size=1, max_size=3
    )
)
def test_each_channel_has_its_own_bias_and_scale(rounding, channels):
    shape, records = (1, len(BYTES), len(channels)), encode_scales(*zip(*channels, strict=True))
    source, limits = feature_map(0, shape, "int8"), (-(2**31), 2**31 - 1)
    stored = ScaleRecords((Ranges(0, 0, len(records)),), 5)
    output = OutputStage(feature_map(OFM, shape, "int32"), Scaler(rounding=rounding), stored, clamp=limits)
    result = computed(kernel(Function.SUM_POOL, Operand(source), output), {source: np.c_[BYTES]}, records)
    expected = [[rounded(v + bias, Scaler(*scale, rounding)) for bias, *scale in channels] for v in BYTES]
    assert result[0].tolist() == np.clip(expected, *limits).tolist()


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("function", [Function.ADD, Function.SELECT_SIGN])
@given(st.lists(st.tuples(multipliers, st.integers(0, 40)), min_size=2, max_size=2), st.sampled_from([0, 20]))
def test_operands_are_scaled_as_defined(rounding, function, scales, dbl_rnd):
    source, scalers = feature_map(0, (1, 16, 16), "int8"), [Scaler(*s, rounding, dbl_rnd) for s in scales]
    a, b = (Operand(source, 5, scaler) for scaler in scalers)
    operation = kernel(function, a, OutputStage(feature_map(OFM, (1, 16, 16), "int64")), ifm2=b)
    pairs = {value: [rounded(value - 5, scaler) for scaler in scalers] for value in BYTES}
    expected = [sum(pair) if function is Function.ADD else pair[value < 5] for value, pair in pairs.items()]
    assert computed(operation, {source: np.reshape(BYTES, (16, 16))}).ravel().tolist() == expected


def test_the_magnitude_of_the_lowest_int32_is_positive():
    source = feature_map(0, (1, 1, 1), "int32")
    output = OutputStage(feature_map(OFM, (1, 1, 1), "int32"), Scaler(1, 4))
    assert computed(kernel(Function.ABS, Operand(source), output), {source: -(2**31)}).item() == 2**27


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
@pytest.mark.parametrize("width", [2, 16, 21, 40])
def test_the_maximum_of_each_row_of_one_channel(dtype, width):
    values = np.random.default_rng(width).integers(np.iinfo(dtype).min, 0, (5, width, 1))
    source, output = feature_map(0, values.shape, dtype), OutputStage(feature_map(OFM, (5, 1, 1), dtype))
    pool = kernel(Function.MAX_POOL, Operand(source), output, window=Window(x=Slide(taps=width)))
    assert computed(pool, {source: values}).ravel().tolist() == values.max(axis=1).ravel().tolist()


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("shift", [0, 1])
def test_every_entry_of_a_table_of_bytes(dtype, shift):
    low, entries = np.iinfo(dtype).min, np.random.default_rng(0).permutation(256).astype(dtype)
    values = low + np.arange(260).reshape(1, 13, 20) % 256
    source, ofm = feature_map(0, values.shape, dtype, bricks=True), feature_map(OFM, values.shape, dtype)
    table = Table(Lookup.DIRECT, Ranges(0, 0, 256), np.dtype(dtype), low)
    output = OutputStage(ofm, Scaler(1, shift, Rounding.FLOOR), table=table)
    result = computed(kernel(Function.SUM_POOL, Operand(source), output), {source: values}, entries.tobytes())
    assert result.tolist() == entries[(values >> shift) - low].tolist()


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_a_partial_brick_leaves_its_other_channels_alone(dtype):
    whole = feature_map(OFM, (1, 3, 16), dtype, bricks=True)
    for depth in range(1, 17):
        values = np.arange(3 * depth).reshape(1, 3, depth)
        source, ofm = (feature_map(at, values.shape, dtype, bricks=True) for at in (0, OFM))
        add_one = kernel(Function.SUM_POOL, Operand(source), OutputStage(ofm, zero_point=1))
        result = after_running(program_of([add_one], {source: values, whole: -1}), whole)
        expected = np.pad(values + 1, [(0, 0), (0, 0), (0, 16 - depth)], constant_values=-1)
        np.testing.assert_array_equal(result, expected)


ELEMENTWISE = {
    Function.ADD: lambda a, b: a + b,
    Function.SUB: lambda a, b: a - b,
    Function.MUL: lambda a, b: a * b,
    Function.DIV: lambda a, b: math.trunc(Fraction(a, b)),
    Function.MIN: min,
    Function.MAX: max,
    Function.ABS: lambda a, b: abs(a),
    Function.CLZ: lambda a, b: 32 - (a % 2**32).bit_length(),
    Function.SHL: lambda a, b: a << b,
    Function.SHR: lambda a, b: math.floor(Fraction(a, 2**b) + HALF),
    Function.LSR: lambda a, b: a % 2**32 >> b,
    Function.AND: lambda a, b: a & b,
    Function.AND_NOT: lambda a, b: a & ~b,
    Function.OR: lambda a, b: a | b,
    Function.XOR: lambda a, b: a ^ b,
    Function.NOT: lambda a, b: ~a,
    Function.EQUAL: lambda a, b: -(a == b),
    Function.NOT_EQUAL: lambda a, b: -(a != b),
    Function.GREATER: lambda a, b: -(a > b),
    Function.GREATER_EQUAL: lambda a, b: -(a >= b),
}
EDGES = [-(2**31), -(2**31) + 1, -65536, -7, -1, 0, 1, 2, 7, 12345, 2**31 - 1]


@pytest.mark.parametrize("function", ELEMENTWISE)
def test_elementwise_on_the_edges_of_int32(function):
    shifts = function in (Function.SHL, Function.SHR, Function.LSR)
    seconds = range(32) if shifts else [b for b in EDGES if b or function is not Function.DIV]
    a, b = feature_map(0, (1, len(EDGES), 1), "int32"), feature_map(4096, (1, 1, len(seconds)), "int32")
    output = OutputStage(feature_map(OFM, (1, len(EDGES), len(seconds)), "int32"))
    result = computed(kernel(function, Operand(a), output, ifm2=Operand(b)), {a: np.c_[EDGES], b: seconds})
    wrapped = [[(ELEMENTWISE[function](x, y) + 2**31) % 2**32 - 2**31 for y in seconds] for x in EDGES]
    assert result[0].tolist() == wrapped


def test_a_division_by_zero_is_an_error():
    a, b = feature_map(0, (1, 1, 3), "int32"), feature_map(64, (1, 1, 3), "int32")
    division = kernel(
        Function.DIV, Operand(a), OutputStage(feature_map(OFM, (1, 1, 3), "int32")), ifm2=Operand(b)
    )
    with pytest.raises(StreamError, match="offset 0x40: a divisor is zero"):
        computed(division, {b: [5, 0, 2]})


@pytest.mark.parametrize(
    ("function", "reduce"),
    [
        (Function.MAX_POOL, max),
        (Function.MIN_POOL, min),
        (Function.SUM_POOL, sum),
        (Function.AVERAGE_POOL, lambda taps: away_from_zero(Fraction(sum(taps), len(taps)))),
    ],
)
def test_pools_leave_padding_out(function, reduce):
    values = np.random.default_rng(0).integers(-128, 128, (6, 6, 5))
    source, slide = feature_map(0, (6, 6, 5), "int8"), Slide(taps=3, stride=2, pad_before=2, pad_after=1)
    output = OutputStage(feature_map(OFM, (4, 4, 5), "int16"))
    result = computed(
        kernel(function, Operand(source, 7), output, window=Window(slide, slide)), {source: values}
    )
    for y, x, c in np.ndindex(result.shape):
        taps = values[max(2 * y - 2, 0) : 2 * y + 1, max(2 * x - 2, 0) : 2 * x + 1, c] - 7
        assert result[y, x, c] == reduce(taps.ravel().tolist())


def test_an_int16_convolution_sums_past_32_bits(tmp_path):
    class SameSign(Model):
        def weights(self, shape):
            return self.random.uniform(0.9, 1, shape)

    model = SameSign()
    levels = np.linspace(-1, 1, 9).reshape(1, 3, 3, 1) * model.random.uniform(0.5, 1, 2048)
    x = model.input(levels.shape, "int16", to=Quantisation("int16", 2**-15), sample=levels)
    source = model.save(tmp_path / "wide.tflite", model.conv(x, 8))
    inputs = [(levels * 30_000).astype(np.int16)]
    with Reference(source) as reference:
        (expected,) = reference.run(inputs)
    (actual,) = npusim.Simulator(npusim.load(source, "ethos-u55-128")).run(inputs)
    assert len(np.unique(expected)) > 20
    np.testing.assert_array_equal(actual, expected)
