"""What `verify` puts down to rounding, and what it does not."""

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Quantisation
from npusim.operations import Rounding
from npusim.performance import replace
from npusim.program import Tensor
from npusim.study.verify import verify
from npusim.study.verify.oracle import RoundingLimit
from npusim.study.verify.rounding import ErrorHistogram
from tests.study.test_verify import (
    U55,
    U85,
    residual_network,
    with_changed_bias,
    with_kernels,
    without_database,
)
from tests.support.operators import Operators

EVERY = slice(None)
RARE, OFTEN = RoundingLimit(0.002, 0.002), RoundingLimit(0.3, 0.002)


@pytest.fixture(scope="module")
def uint8_network(tmp_path_factory):
    """Its convolutions may round apart, unlike those of int8."""
    return residual_network(tmp_path_factory.mktemp("rounding") / "network.tflite", "uint8")


@pytest.mark.parametrize(
    ("layer", "steps", "channels", "npu", "cause"),
    [
        ("stem", 0.7, EVERY, U55, "0% of its distinct values are too low"),
        ("middle", -0.1, EVERY, U85, "and 0% too high"),
        ("middle", 0.3, 5, U55, "of channel 5's distinct values"),
        ("logits", 0.5, EVERY, U55, "too high"),  # ten values a sample, so it takes several
    ],
)
def test_a_bias_of_under_one_step_is_no_rounding(uint8_network, layer, steps, channels, npu, cause):
    program = npusim.load(with_changed_bias(uint8_network, layer, steps, channels), npu)
    for build in (program, without_database(program)):
        result = verify(uint8_network, build)
        wrong = result.first_mismatch
        assert (wrong.layer, wrong.largest) == (layer, 1) and cause in wrong.cause
        assert layer not in [difference.layer for difference in result.rounding]


def test_one_step_in_one_int16_logit_is_a_mismatch(tmp_path):
    source = residual_network(tmp_path / "network.tflite", "int16")
    wrong = verify(source, npusim.load(with_changed_bias(source, "logits", 1, 3), U55)).first_mismatch
    assert (wrong.layer, wrong.element, wrong.largest) == ("logits", (0, 3), 1)


@pytest.mark.parametrize("operator", ["CONV_2D", "MUL", "QUANTIZE"])
def test_truncation_is_no_rounding(tmp_path, operator):
    model = Operators()
    x = model.input((1, 16, 16, 8), "uint8")
    layers = {
        "CONV_2D": lambda: model.conv(x, 8),
        "MUL": lambda: model.binary(x, model.like(x), "MUL"),
        "QUANTIZE": lambda: model.unary(x, "QUANTIZE", to=Quantisation("uint8", 0.0437, 120)),
    }
    source = model.save(tmp_path / "layer.tflite", layers[operator]())

    def truncating(_, kernel):
        scaler = replace(kernel.output.scaler, rounding=Rounding.TOWARD_ZERO)
        return replace(kernel, output=replace(kernel.output, scaler=scaler))

    program = npusim.load(source, U55)
    assert verify(source, with_kernels(program, lambda _, kernel: kernel)).passed
    wrong = verify(source, with_kernels(program, truncating)).first_mismatch
    assert (wrong.operator, wrong.largest) == (operator, 1)


def test_nothing_after_a_mismatch_is_listed_as_rounding(tmp_path):
    model = Operators()
    x = model.conv(model.input((1, 12, 12, 6)), 6, name="wrong")
    source = model.save(tmp_path / "two.tflite", x, model.reduce(model.inputs[0], "SUM", (3,)))
    assert verify(source, npusim.load(source, U55)).rounding
    result = verify(source, npusim.load(with_changed_bias(source, "wrong", 3, 0), U55))
    assert (result.first_mismatch.layer, result.rounding) == ("wrong", ())


def test_round_scales_may_put_half_of_the_values_on_a_tie(tmp_path):
    """Whether a factor of 3/2 is a hair above or below that depends on the precision it is derived in."""
    model, outputs = Operators(), []
    for scale in (0.003, 0.006, 0.009, 0.015, 0.021, 0.03, 0.033):
        x = model.input((1, 16, 16, 16), to=Quantisation("uint8", scale, 0))
        outputs.append(model.unary(x, "RELU", to=Quantisation("uint8", round(scale / 1.5, 4), 0)))
    source = model.save(tmp_path / "ties.tflite", *outputs)
    result = verify(source, npusim.load(source, U55))
    assert result.passed and max(d.differing / d.elements for d in result.rounding) > 0.25


def excess(expected, errors, limit):
    tensor = Tensor("layer", expected.shape, expected.dtype, None)
    return ErrorHistogram.of(tensor, expected, expected + errors).excess(limit)


@pytest.fixture
def values():
    return np.random.default_rng(0).integers(-100, 100, (4096, 8))


def test_the_direction_is_bounded_apart_from_the_share(values):
    off = np.random.default_rng(1).random(values.shape) < 0.15
    assert excess(values, -np.sign(values) * off, OFTEN) is None  # toward zero, as rounding once is
    assert "15% too high, where rounding explains 0.2% in one direction" in excess(values, off, OFTEN)
    assert excess(values, -np.sign(values) * off, RARE)


def test_a_background_on_a_tie_counts_once(values):
    values[:4000, 3] = 17
    assert excess(values, values == 17, RARE) is None


def test_zeros_do_not_hide_a_bias(values):
    values[:4070] = 0
    assert excess(values, values != 0, RARE)
