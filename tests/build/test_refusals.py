"""The impossible is refused by the call that asks for it, with the reason."""

import numpy as np
import pytest

from npusim import UsageError
from npusim.build import Builder
from tests.build.running import assert_gives, noise

WEIGHTS = np.ones((32, 3, 3, 24), np.int8)

REFUSALS = {
    "b.input(())": "1 to 6 axes",
    "b.input((1,) * 7)": "1 to 6 axes",
    "b.input((4, 4), layout='NCHW')": "3 to 6 axes",
    "b.input((4, 0))": "at least 1, not 0",
    "b.input((4, 2.5))": "whole number, not 2.5",
    "b.input(4)": "must be a sequence",
    "b.input((2**20, 2**20))": "can have 268,435,456 elements",
    "b.input((4,), 'float32')": "'int8' or 'uint8' or 'int16' or 'int32', not 'float32'",
    "b.input((4,), 'int7')": "not 'int7'",
    "b.input((4,), scale=0)": "positive and finite",
    "b.input((4,), zero_point=128)": "from -128 to 127",
    "b.input((4,), 'int16', zero_point=1)": "only 8-bit tensors have a zero point",
    "b.input((4,), layout='CHWN')": "'NHWC' or 'NCHW'",
    "b.constant([1.5], 'int8')": "must be integers",
    "b.constant([300], 'int8')": "from -128 to 127",
    "b.constant([[1], [2, 3]], 'int8')": "array of numbers",
    "b.abs(np.ones(4))": "expected a tensor",
    "b.abs(Builder('ethos-u55-32').input((4,)))": "another builder",
    "b.abs(x, brick=True)": "no option 'brick'; it has name, bricks",
    "b.abs(x, activation='gelu')": "'relu' or 'relu6'",
    "b.abs(x, activation=(1, 0))": "rising limits",
    "b.abs(x, dtype='int32', activation='relu')": "int32 result",
    "b.abs(x, scale=1e-12)": "cannot multiply by",
    "b.abs(x, block=(2, 2))": "sequence of 3",
    "b.abs(x, block=(1, 3, 16))": "multiple of 1x2x8",
    "b.abs(x, block=(2, 2, 8))": "cuts 24 channels inside a brick",
    "b.conv(x, WEIGHTS, block=(32, 64, 128))": "KiB of shared buffer",
    "b.conv(x, WEIGHTS[..., :8])": r"must be \(output channels, height, width, 24\)",
    "b.conv(x, WEIGHTS * 0.5)": "quantise them first",
    "b.conv(x, WEIGHTS.astype(int) * 256)": "from -255 to 255",
    "b.conv(x, WEIGHTS, [1, 2])": "each of 32 output channels",
    "b.conv(x, WEIGHTS, weight_scale=[1, 2])": "one for each of 32 channels",
    "b.conv(x, WEIGHTS, stride=4)": "stride is at most 3",
    "b.conv(x, WEIGHTS, stride=2, upscale='zeros')": "upscaled input is at most 1",
    "b.conv(x, WEIGHTS, dilation=3)": "space_to_batch",
    "b.conv(x, WEIGHTS, padding='full')": "'valid' or 'same'",
    "b.conv(x, WEIGHTS, padding=((3, 0), (0, 0)))": "less than the kernel's height",
    "b.conv(x, np.ones((1, 1, 11, 24), int))": "width of 11 exceeds",
    "b.conv(x, np.ones((1, 65, 1, 24), int), padding='same')": "can be 64 high",
    "b.conv(x, WEIGHTS, depth_slice=24)": "multiple of 16",
    "b.conv(b.input((4, 24)), WEIGHTS)": "needs a height",
    "b.conv(b.input((4, 4, 24), 'int32'), WEIGHTS)": "8- or 16-bit",
    "b.depthwise(x, WEIGHTS)": r"must be \(height, width, 24\)",
    "b.fully_connected(x, np.ones((3, 5), int))": r"must be \(outputs, 24\)",
    "b.fully_connected(b.input((40_000,)), np.full((1, 40_000), 255))": "could overflow",
    "b.fully_connected(b.input((70_000,)), np.ones((1, 70_000), int))": "IFM is 1x1x1x70000",
    "b.max_pool(b.input((70_000, 2, 1)), 2, stride=1)": "65,536 rows",
    "b.max_pool(x, 4)": "stride is at most 3",
    "b.max_pool(x, 2, scale=2)": "no option 'scale'",
    "b.average_pool(x, 9, stride=1, padding='same')": "average with padding can be 8 high",
    "b.upscale(x, 'bilinear')": "'nearest' or 'zeros'",
    "b.table(x, range(100))": "has 256 entries",
    "b.table(x, lambda v: v * np.nan)": "must be one or more numbers",
    "b.add(x, b.input((3,)))": "do not broadcast",
    "b.add(x, b.input((24,), 'int16'))": "takes one type",
    "b.add(x, 1000)": "lies outside int8",
    "b.add(x, np.ones(24))": r"pass an array to constant\(\)",
    "b.add(1, 2)": "expected a tensor",
    "b.maximum(x, b.input((24,), scale=2))": "requantise",
    "b.mul(b.input((4,), 'int32'), 0.3)": "power of 2",
    "b.copy(x, dtype='int32', scale=3)": "power of 2",
    "b.add(x, b.input((24,), scale=2), dtype='int32')": "two scales in int32",
    "b.shift_left(x, 1)": "takes int32",
    "b.shift_left(b.input((4,), 'int32'), 32)": "from 0 to 31",
    "b.permute(x, (0, 1, 2))": "each of its 4 axes once",
    "b.permute(x, (0, 1, 1, 2))": "each of its 4 axes once",
    "b.permute(x, (0, 1, 2, 4))": "from -4 to 3",
    "b.reshape(x, (7, -1))": "cannot reshape",
    "b.split(x, 5, 3)": "5 equal parts",
    "b.split(x, (3, 4), 3)": "do not add up",
    "b.split(b.copy(x, bricks=True), 2, 3)": "cannot begin at channel 12",
    "b.concatenate([], 0)": "at least one",
    "b.concatenate([x, b.input((4, 8, 9, 24))], 3)": "differ in more than axis 3",
    "b.concatenate([x, b.abs(x, scale=2)], 3)": "requantise",
    "b.batch_to_space(x, 3)": "no multiple of the 9 images",
    "b.batch_to_space(x, (0, 2))": "at least 1, not 0",
    "b.space_to_batch(x, 1000)": "area of the block",
    "b.batch_to_space(x, 2, ((8, 8), (0, 0)))": "leave nothing of 16x20",
    "b.batch_to_space(x, 2, ((-1, 0), (0, 0)))": "at least 0",
    "b.batch_to_space(x, 2, (1, 1))": r"\(\(top, bottom\), \(left, right\)\)",
    "b.batch_to_space(b.input((4, 4, 4)), 2)": "with 4 axes",
    "b.space_to_batch(x, 3)": "8x10 padded pixels do not divide",
    "b.cascade(0).__enter__()": "stripe height must be at least 1",
    "b.upscale(x, None)": "'nearest' or 'zeros', not None",
    "b.finish()": "needs the program's outputs",
    "Builder('ethos-u85-256')": "Ethos-U55 and U65 only",
    "Builder('ethos-u99')": "unknown NPU",
    "Builder('ethos-u55-32', memory_mode='Dedicated_Sram')": "cannot write to external memory",
}


@pytest.fixture
def b():
    return Builder("ethos-u55-128")


@pytest.fixture
def x(b):
    return b.input((4, 8, 10, 24))


@pytest.mark.parametrize(("call", "reason"), REFUSALS.items(), ids=list(REFUSALS))
def test_the_call_says_why(b, x, call, reason):
    with pytest.raises(UsageError, match=reason):
        eval(call)


@pytest.mark.parametrize("call", ["b.permute(y, (0, 2, 1, 3))", "b.split(y, 2, 1)", "b.finish(y)"])
def test_a_cascade_holds_only_what_runs_in_rows(b, x, call):
    with b.cascade(2):
        y = b.abs(x)  # noqa: F841
        with pytest.raises(UsageError, match="runs row by row"):
            eval(call)


def test_a_rolling_buffer_cannot_be_read_afterwards(b, x):
    with b.cascade(2):
        inner = b.abs(x)
        b.abs(inner)
    with pytest.raises(UsageError, match="'abs_0' only ever exists as a few rows"):
        b.finish(inner)


def test_the_layers_of_a_refused_cascade_still_stand(b, x):
    with pytest.raises(UsageError, match="nothing in the cascade reads 'maximum_0'"), b.cascade(2):
        high, low = b.maximum(x, 0), b.minimum(x, 0)
    values = noise(x)
    assert_gives(b.finish(high, low), [values], [values.clip(min=0), values.clip(max=0)])
