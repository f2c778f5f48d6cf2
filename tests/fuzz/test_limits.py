"""Small files that ask for a great deal, and other faults that fuzzing found."""

from copy import copy

import numpy as np
import pytest

import npusim
from npusim import FormatError, Simulator, StreamError
from npusim.host.vela import compile_model
from npusim.program import Stream
from tests.formats.containers import edited
from tests.isa.streams import U55, U85, stream

ONE_SPOT = {f"{name}_STRIDE_{axis}": 0 for name in ("IFM", "OFM") for axis in "XY"}  # in bounds at any size
INT64 = {"signed": 1, "precision": "B64"}


def shaped(height, width, depth):
    sizes = {"OFM_HEIGHT_M1": height - 1, "OFM_WIDTH_M1": width - 1, "OFM_DEPTH_M1": depth - 1}
    return ONE_SPOT | sizes | {"OFM_BLK_HEIGHT_M1": 31, "OFM_BLK_WIDTH_M1": 31}


def square(side):
    return {"KERNEL_HEIGHT_M1": side - 1, "KERNEL_WIDTH_M1": side - 1}


@pytest.fixture
def run(tmp_path):
    def run(commands, npu=U85):
        (tmp_path / "payload").write_bytes(Stream(npu, commands, {}, (), ()).payload)
        return Simulator(npusim.load(tmp_path / "payload", npu), check=False).run([])

    return run


@pytest.mark.parametrize(
    ("changes", "repeats", "message"),
    [
        (shaped(8192, 8192, 1), 1, "67,108,864 pixels in one operand"),
        (shaped(4096, 4096, 1), 9, "150,994,944 pixels,"),
        (shaped(1, 1, 1) | square(8192) | {"IFM_UPSCALE": "ZEROS"}, 1, "pixels in one operand"),
        (shaped(2048, 2048, 1) | square(256), 1, "arithmetic steps"),
        (
            shaped(512, 512, 1) | {"OFM_BLK_HEIGHT_M1": 0, "OFM_BLK_WIDTH_M1": 0},
            1,
            "overwrite their own data",
        ),
    ],
)
def test_a_map_on_one_spot_cannot_ask_for_hours(run, changes, repeats, message):
    commands = stream(U85, "POOL", "MAX", **changes)
    with pytest.raises(StreamError, match=message):
        run(commands[:-8] + commands[-8:-4] * repeats + commands[-4:])


def test_tables_and_staged_inputs_are_limited(run, monkeypatch):
    monkeypatch.setattr("npusim.core.lower.batch.MAX_WORKING_BYTES", 1000)
    with pytest.raises(StreamError, match="limit of 1,000 bytes"):
        run(stream(U85, "POOL", "MAX"))


@pytest.mark.parametrize("action", [("POOL", "MAX"), ("ELEMENTWISE", "MUL")])
def test_64_bit_operands_are_not_cut_to_32(run, action):
    with pytest.raises(StreamError, match="of 64-bit values"):
        run(stream(U85, *action, IFM_PRECISION=INT64, IFM2_PRECISION=INT64))


@pytest.mark.parametrize(
    ("shape", "message"), [([2**31 - 1] * 200_000, "rank"), ([0, *[2**30] * 3], "the size of")], ids=range(2)
)
def test_shapes_that_no_array_can_have(example, tmp_path, shape, message):
    def reshape(model):
        graph = model.subgraphs[0]
        graph.tensors[graph.inputs[0]].shape = np.int32(shape)

    (tmp_path / "model").write_bytes(edited(compile_model(example.read_bytes(), U55).model, reshape))
    with pytest.raises(FormatError, match=message):
        npusim.load(tmp_path / "model")


def test_buffers_that_share_their_bytes_are_counted_each_time(example, tmp_path):
    def share(model):
        model.buffers += [copy(model.buffers[0]) for _ in range(2000)]
        for buffer in model.buffers[-2000:]:
            buffer.offset, buffer.size = 16, 1 << 20

    model = edited(compile_model(example.read_bytes(), U55).model, share)
    (tmp_path / "model").write_bytes(model + bytes(1 << 20))
    with pytest.raises(FormatError, match="the size of its constants"):
        npusim.load(tmp_path / "model")


def test_an_input_cannot_lie_among_the_constants(tmp_path):
    (tmp_path / "payload").write_bytes(Stream(U55, stream(U55, "POOL", "MAX"), {}, (), ()).payload)
    with pytest.raises(FormatError, match="'input_0' is written, but lies in a region that holds constants"):
        npusim.load(tmp_path / "payload", regions={0: bytes(64)}, inputs=["0:0:8"])


def test_a_name_that_no_file_can_have():
    with pytest.raises(FormatError, match="cannot read"):
        npusim.load("a\0b")
