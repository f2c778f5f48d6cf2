"""Vela's raw .npz, saved programs, and bare payloads."""

import io
import json

import numpy as np
import pytest

import npusim
from tests.formats.containers import c_source
from tests.support.operators import Operators

RAW = ("--output-format", "raw")


def with_arrays(raw, **changes):
    archive, file = np.load(io.BytesIO(raw)), io.BytesIO()
    np.savez(file, **{key: archive[key] for key in archive if "quantization" not in key} | changes)
    return file.getvalue()


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u85-256"])
def test_raw_output_computes_the_source(subject, write, npu):
    program = npusim.load(write(subject.build(*RAW, npu=npu).model))
    subject.assert_computed_by(program)
    source = npusim.load(subject.source, "ethos-u55-128")
    assert [(t.scale, t.zero_point) for t in program.inputs] == [
        (t.scale, t.zero_point) for t in source.inputs
    ]


def test_the_legacy_cores_raw_output(unsigned_subject):
    flags = (*RAW, "--debug-force-legacy-core")
    program = npusim.load(unsigned_subject.source, "ethos-u55-128", vela_flags=flags)
    # It lists tensors in the stream's order, so they are paired by their sizes.
    inputs = {array.size: array for array in unsigned_subject.inputs}
    outputs = npusim.Simulator(program).run([inputs[tensor.nbytes] for tensor in program.inputs])
    assert {y.tobytes() for y in outputs} == {y.tobytes() for y in unsigned_subject.expected}


def test_raw_output_with_separate_io_regions(subject):
    flags = (*RAW, "--cop-format", "COP2", "--separate-io-regions")
    subject.assert_computed_by(npusim.load(subject.source, "ethos-u55-128", vela_flags=flags))


def test_signedness_comes_from_the_stream(unsigned_subject, write):
    unsigned_subject.assert_computed_by(npusim.load(write(unsigned_subject.build(*RAW).model)))


def test_raw_state_starts_at_its_zero_point(compile_model):
    model = Operators()
    output = model.lstm(model.input((1, 2, 8)), 8)
    hidden = next(tensor for tensor in model.subgraph.tensors if tensor.name == "hidden")
    hidden.quantization.zeroPoint = [-20]
    simulators = [npusim.Simulator(compile_model(model, output, vela_flags=flags)) for flags in ((), RAW)]
    inputs = npusim.random_inputs(simulators[0].program)
    for _ in range(2):
        np.testing.assert_array_equal(*(simulator.run(inputs)[0].ravel() for simulator in simulators))


def test_nothing_is_unpickled(subject, write, tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    raw, trap = subject.build(*RAW).model, np.array([Trap()])
    assert npusim.load(write(with_arrays(raw, input_quantization=trap))).inputs[0].scale is None
    with pytest.raises(npusim.FormatError):
        npusim.load(write(with_arrays(raw, weight_data=trap)))
    assert not (tmp_path / "sprung").exists()


def test_bad_archives_are_refused(subject, write):
    raw, other = subject.build(*RAW).model, io.BytesIO()
    np.savez(other, output_0=np.zeros(3))
    later = np.frombuffer(json.dumps({"version": 99}).encode(), np.uint8)
    for content, message in (
        (other.getvalue(), "no cmd_data"),
        (raw[:-40], "cut short or damaged"),
        (with_arrays(raw, scratch_shape=[1 << 40]), "npusim takes 0 to"),
        (with_arrays(raw, input_offset=[0, 1 << 20]), "takes 240 bytes at offset 1048576"),
        (with_arrays(raw, npusim=later), "later npusim"),
    ):
        with pytest.raises(npusim.FormatError, match=message):
            npusim.load(write(content))


@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256"])
def test_a_saved_program_keeps_what_vela_would_lose(unsigned_subject, tmp_path, npu):
    def described(program):
        tensors = [
            (t.name, t.shape, t.dtype, t.scale, t.zero_point) for t in program.inputs + program.outputs
        ]
        return tensors, program.memory_mode, program.streams[0].layers, program.streams[0].header

    program = npusim.load(unsigned_subject.source, npu)
    program.save(tmp_path / "saved")
    loaded = npusim.load(tmp_path / "saved")
    assert described(loaded) == described(program)
    unsigned_subject.assert_computed_by(loaded)


def test_a_written_payload_is_velas_own(subject):
    for npu in ("ethos-u55-128", "ethos-u65-256"):
        stream = npusim.load(subject.source, npu).streams[0]
        headless = type(stream)(stream.npu, stream.commands, {}, (), ())
        assert headless.payload[:12] == stream.payload[:12]  # up to the architecture word
        assert stream.payload in subject.build(npu=npu).model


@pytest.fixture
def bare(subject, write):
    """The subject as a payload's file, with the options that describe it."""
    program = npusim.load(subject.source, "ethos-u55-128")
    (stream,) = program.streams

    def places(tensors):
        return [f"1:{t.offset:#x}:{'x'.join(map(str, t.shape))}" for t in tensors]

    regions = {0: stream.regions[0].buffer.content}
    options = {"regions": regions, "inputs": places(program.inputs), "outputs": places(program.outputs)}
    return write(stream.payload, "commands.bin"), options


def test_a_bare_payload_runs_with_its_regions_in_any_form(subject, bare, write):
    path, options = bare
    weights = options["regions"][0]
    for regions in (
        {0: weights},
        {0: write(weights, "weights.bin"), 1: 4096},
        {"0": str(write(c_source(weights), "weights.c")), "1": "0x1000"},
    ):
        subject.assert_computed_by(npusim.load(path, **options | {"regions": regions}))


def test_a_bare_payload_described_wrongly(subject, bare, write):
    path, options = bare
    for change, message in (
        ({"inputs": ["1:0"]}, "is not REGION:OFFSET:SHAPE"),
        ({"regions": {9: 16}}, "no region 9"),
        ({"regions": {1: 16}}, "in a region of 16"),
        ({"regions": {1: 1 << 50}}, "npusim takes 0 to"),
        ({"regions": {}}, "came without its weights"),
    ):
        with pytest.raises(npusim.NpusimError, match=message):
            subject.assert_computed_by(npusim.load(path, **options | change))
    anonymous = write(b"COP1" + path.read_bytes()[16:])
    with pytest.raises(npusim.UsageError, match="which NPU"):
        npusim.load(anonymous, **options)
    subject.assert_computed_by(npusim.load(anonymous, "ethos-u55-128", **options))
