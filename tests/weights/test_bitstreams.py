"""Both bitstreams, valid and damaged. Vela's codec is the oracle for the standard one."""

import contextlib

import numpy as np
import pytest
from ethosu import mlw_codec
from hypothesis import given
from hypothesis import strategies as st

from npusim.weights.codec import decode_fast
from npusim.weights.standard import DENSEST, decode_standard


@st.composite
def weight_lists(draw):
    """Stretches of different spread and sparsity, which make the encoder change palette and mode."""
    rng, stretches = np.random.default_rng(draw(st.integers(0, 2**32))), []
    for _ in range(draw(st.integers(1, 3))):
        count = draw(st.sampled_from([1, 13, 500, 4000]))
        if draw(st.booleans()):
            values = rng.laplace(0, draw(st.sampled_from([0.5, 3, 20, 200])), count)
        else:
            values = rng.choice(rng.integers(-255, 256, draw(st.sampled_from([2, 4, 15, 32, 500]))), count)
        stretches.append(values * (rng.random(count) < draw(st.sampled_from([1, 1, 0.5, 0.1, 0.01, 0]))))
    return np.concatenate(stretches).clip(-255, 255).astype(int).tolist()


def decoded(stream, count, decode=decode_standard):
    weights = np.zeros(count, np.int16)
    decode(np.frombuffer(stream, np.uint8), weights)
    return weights.tolist()


@given(weight_lists())
def test_standard_streams_decode_as_velas_codec_has_it(weights):
    stream = mlw_codec.encode(weights)
    assert decoded(stream, len(weights)) == decoded(bytes(stream), len(weights)) == weights
    assert mlw_codec.decode(stream) == weights


def test_a_stream_may_have_many_slices_and_inner_padding():
    weights = np.random.default_rng(0).integers(-255, 256, 70_000).tolist()
    stream = mlw_codec.encode(weights[:-5]) + mlw_codec.encode(weights[-5:])
    assert decoded(stream, len(weights)) == weights


def test_no_stream_is_denser_than_the_stated_bound():
    assert DENSEST / 2 < 100_000 / len(mlw_codec.encode([0] * 100_000)) <= DENSEST


@pytest.mark.parametrize(
    ("cut", "count", "fault"),
    [
        (0, 200, "holds 0 weights"),
        (40, 200, "middle of a slice"),
        (None, 201, "holds 200 weights, where the operation needs 201"),
        (None, 199, "more than the 199"),
    ],
)
def test_a_stream_of_the_wrong_length_is_refused(cut, count, fault):
    with pytest.raises(ValueError, match=fault):
        decoded(mlw_codec.encode(list(range(200)))[:cut], count)


@given(weight_lists(), st.randoms(use_true_random=True))
def test_damage_is_refused_or_stays_inside_the_weights(weights, random):
    stream = mlw_codec.encode(weights)
    for _ in range(20):
        stream[random.randrange(len(stream))] ^= 1 << random.randrange(8)
        fenced = np.zeros(len(weights) + 128, np.int16)
        with contextlib.suppress(ValueError):
            decode_standard(np.frombuffer(stream, np.uint8), fenced[64:-64])
        assert not fenced[:64].any() and not fenced[-64:].any()


def fast_header(flags, offset=0, table=()):
    entries = sum((abs(entry) << 1 | (entry < 0)) << 9 * i for i, entry in enumerate(table))
    return (flags | (offset & 255) << 104 | entries << 112).to_bytes(32, "little")


@pytest.mark.parametrize(
    ("header", "body", "weights"),
    [
        (fast_header(1, offset=-100), [0, 127, 128], [100, 227, -28]),
        (fast_header(0, table=[-255, *range(14), 255]), [0xF0, 0x03], [-255, 255, 2]),
        (fast_header(2, table=[7, -7, 0, 200]), [0b11_10_01_00, 1], [7, -7, 0, 200, -7]),
    ],
)
def test_the_three_fast_formats(header, body, weights):
    assert decoded(header + bytes(body), len(weights), decode_fast) == weights
    for length in (0, 20, 33):
        with pytest.raises(ValueError, match="where the operation needs"):
            decoded((header + bytes(body))[:length], len(weights), decode_fast)
