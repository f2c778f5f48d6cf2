"""The operators and options that the random networks leave out."""

import numpy as np
import pytest

import npusim
from npusim.build import Builder
from tests.build.running import assert_gives, kernels, noise


@pytest.fixture
def b():
    return Builder("ethos-u55-128")


def test_shifts_and_leading_zeros(b):
    x, bits = b.input((4, 32), "int32"), np.arange(32)
    program = b.finish(b.shift_right(x, b.constant(bits, "int32")), b.shift_left(x, 3), b.clz(x))
    values = noise(x).astype(np.int64) >> 4
    zeros = [[0 if value < 0 else 32 - value.bit_length() for value in row] for row in values.tolist()]
    expected = [values + (1 << bits >> 1) >> bits, values << 3, zeros]
    assert_gives(program, [values.astype(np.int32)], [np.array(result, np.int32) for result in expected])


def test_a_convolution_can_give_its_accumulators(b):
    x, weights = b.input((5, 40), "uint8", zero_point=100), np.arange(120).reshape(3, 40)
    values = noise(x)
    sums = (values.astype(int) - 100) @ weights.T + [1, 2, 3]
    assert_gives(
        b.finish(b.fully_connected(x, weights, [1, 2, 3], dtype="int32")), [values], [sums.astype("int32")]
    )


@pytest.mark.parametrize(
    ("dtype", "scale", "zero_point"), [("int8", 0.05, -7), ("uint8", 0.05, 99), ("int16", 2e-4, 0)]
)
@pytest.mark.parametrize(
    ("build", "function"),
    [
        (lambda b, x: b.add(x, 1.0), lambda v: v + 1),
        (lambda b, x: b.sub(2, x), lambda v: 2 - v),
        (lambda b, x: b.mul(x, -0.3), lambda v: v * -0.3),
        (lambda b, x: b.mul(-2, x), lambda v: v * -2),
        (lambda b, x: b.mul(x, 0), lambda v: v * 0),
        (lambda b, x: b.minimum(x, 1.5), lambda v: np.minimum(v, 1.5)),
        (lambda b, x: b.abs(x, scale=x.scale * 0.7), np.abs),
        (lambda b, x: b.copy(x, dtype="int8", scale=0.03, zero_point=5), lambda v: v),
        (lambda b, x: b.copy(x, activation=(-1, 2)), lambda v: v.clip(-1, 2)),
        (lambda b, x: b.max_pool(x, 1, activation="ReLU6"), lambda v: v.clip(0, 6)),
        (lambda b, x: b.table(x, np.tanh, scale=x.scale / 2), np.tanh),
        (lambda b, x: b.reduce_sum(x, scale=x.scale * 3), lambda v: v.sum(-1, keepdims=True)),
    ],
)
def test_real_values_come_out_within_rounding(b, dtype, scale, zero_point, build, function):
    x = b.input((8, 8, 8), dtype, scale=scale, zero_point=zero_point)
    y, values = build(b, x), noise(x)
    (output,) = npusim.Simulator(b.finish(y)).run([values])
    exact = function((values.astype(float) - zero_point) * scale) / y.scale + y.zero_point
    limits = np.iinfo(y.dtype)
    interpolates = y.name.startswith("table") and dtype == "int16"
    assert np.abs(output - exact.clip(limits.min, limits.max)).max() <= (1.5 if interpolates else 0.76)


def test_a_global_pool_needs_no_stride(b):
    x = b.input((1, 7, 7, 20), "int16")
    values = noise(x)
    mean = np.rint(values.mean((1, 2), keepdims=True)).astype(np.int16)  # 49 taps have no ties
    assert_gives(b.finish(b.average_pool(x, 7)), [values], [mean])


def test_both_operands_can_broadcast_in_a_cascade_of_planes(b):
    x, row = b.input((1, 5, 6, 1), layout="NCHW"), np.arange(7, dtype=np.int8)
    with b.cascade(2):
        y = b.maximum(b.abs(x), b.constant(row * 9, bricks=True))
    values = noise(x).clip(-127, 127)
    assert_gives(b.finish(y), [values], [np.maximum(np.abs(values), row * 9)])


def test_a_cascade_can_broadcast_an_inner_result(b):
    x = b.input((2, 6, 6, 16))
    with b.cascade(4):
        y = b.minimum(x, b.max_pool(b.minimum(x, 9), 6))
    values = noise(x)
    assert_gives(b.finish(y), [values], [np.minimum(values, values.max((1, 2), keepdims=True).clip(max=9))])


def test_a_cascade_computes_no_row_below_the_last_that_is_read(b):
    x = b.input((3, 5, 3, 1))
    with b.cascade(2):
        y = b.max_pool(b.upscale(x), 3)
    program, values = b.finish(y), noise(x)
    assert sum(kernel.shape.h for kernel in kernels(program) if kernel.window.taps == 1) == 3 * 9
    pooled = values.repeat(2, 1).repeat(2, 2)[:, :9].reshape(3, 3, 3, 2, 3, 1).max((2, 4))
    assert_gives(program, [values], [pooled])


@pytest.mark.parametrize(
    ("padding", "size"), [(np.int64(1), (8, 8)), ((2, 0), (10, 6)), ((1, (0, 2)), (8, 8))]
)
def test_padding_may_be_given_for_both_sides_at_once(padding, size):
    b = Builder("ethos-u55-128")
    assert b.max_pool(b.input((1, 8, 8, 4)), 3, stride=1, padding=padding).shape == (1, *size, 4)
