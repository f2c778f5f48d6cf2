"""ExecuTorch programs, made here from Vela's raw output."""

import io
import struct
import sys

import numpy as np
import pytest

import npusim
from npusim import isa
from npusim.hardware.npu import find_npu
from npusim.operations import Dma, Queue, Ranges, Wait
from npusim.program import Purpose, Stream
from tests.cli.conftest import cli  # noqa: F401
from tests.formats.containers import (
    BOOL,
    FLOAT,
    Pte,
    delegate_blob,
    delegated,
    flatbuffer,
    packed_blocks,
    ptd,
)


@pytest.fixture
def raw(subject):
    return subject.build("--output-format", "raw").model


@pytest.mark.parametrize("in_segments", [False, True])
@pytest.mark.parametrize("blob_options", [{}, {"rank": 4, "old_scratch": True}])
def test_a_delegate_computes_the_source(subject, raw, write, in_segments, blob_options):
    pte, inputs, outputs = delegated(subject, delegate_blob(raw, **blob_options))
    program = npusim.load(write(pte.pack(inputs, outputs, "--memory-mode=Sram_Only", in_segments)))
    assert (len(program.nodes), program.memory_mode) == (1, "Sram_Only")
    subject.assert_computed_by(program)


def test_a_bundle_is_opened(subject, raw, write):
    pte, *sides = delegated(subject, delegate_blob(raw))
    subject.assert_computed_by(npusim.load(write(flatbuffer({2: pte.pack(*sides)}, b"BP08"))))


def test_the_fast_scratch_is_sized_from_the_stream(subject, write):
    raw = subject.build("--output-format", "raw", npu="ethos-u85-256").model
    pte, *sides = delegated(subject, delegate_blob(raw))
    program = npusim.load(write(pte.pack(*sides)))
    assert program.memory_mode == "Dedicated_Sram"
    subject.assert_computed_by(program)


def test_the_edges_quantise_with_ties_to_even_and_dequantise(subject, raw, write):
    pte = Pte()
    floats = [pte.tensor(array.shape, FLOAT) for array in subject.inputs]
    shapes = [array.shape for array in subject.inputs]
    inputs = [pte.edge("quantize", x, pte.tensor(s), 0.5, 4) for x, s in zip(floats, shapes, strict=True)]
    outputs = [pte.tensor(array.shape) for array in subject.expected]
    pte.delegate(delegate_blob(raw), inputs + outputs)
    result = pte.edge("dequantize", outputs[0], pte.tensor(subject.expected[0].shape, FLOAT), 0.25, -3)
    simulator = npusim.Simulator(npusim.load(write(pte.pack(floats, [result]))))

    # An even step is fed as the tie above it, and the lowest as a value far out of range.
    steps = [np.where(x == -128, -1e30, x - 4.0 + 0.5 * (x % 2 == 0)) for x in subject.inputs]
    (output,) = simulator.run([(x * 0.5).astype(np.float32) for x in steps])
    np.testing.assert_array_equal(output, (subject.expected[0] + 3.0) * 0.25)


def test_a_value_that_two_delegates_read_is_copied_to_each(subject, raw, write):
    pte, inputs, firsts = delegated(subject, delegate_blob(raw))
    seconds = [pte.tensor(array.shape) for array in subject.expected]
    pte.delegate(delegate_blob(raw), inputs + seconds)
    subject.assert_computed_by(npusim.load(write(pte.pack(inputs, [firsts[0], seconds[1]]))))


@pytest.mark.parametrize("in_segments", [False, True])
def test_a_constant_can_be_a_delegates_input(subject, raw, write, in_segments):
    pte = Pte()
    pte.constant(np.ones(7, np.int8))  # so that the next does not start its segment
    inputs = [pte.tensor(subject.inputs[0].shape), pte.constant(subject.inputs[1])]
    outputs = [pte.tensor(array.shape) for array in subject.expected]
    pte.delegate(delegate_blob(raw), inputs + outputs)
    simulator = npusim.Simulator(npusim.load(write(pte.pack(inputs[:1], outputs, in_segments=in_segments))))
    for _ in range(2):  # the stream overwrites its inputs
        np.testing.assert_array_equal(simulator.run(subject.inputs[:1])[0], subject.expected[0])


def test_weights_can_be_named_data(subject, raw, write):
    pte, *sides = delegated(subject, delegate_blob(raw, external=["weight_data"]))
    with pytest.raises(npusim.FormatError, match=r"separate \.ptd file"):
        npusim.load(write(pte.pack(*sides, in_segments=True)))
    pte.named_data["weight_data"] = np.load(io.BytesIO(raw))["weight_data"].tobytes()
    subject.assert_computed_by(npusim.load(write(pte.pack(*sides, in_segments=True))))


def test_weights_come_from_the_ptd_file_that_holds_them(subject, raw, write):
    pte, *sides = delegated(subject, delegate_blob(raw, external=["weight_data"]))
    path, weights = (
        write(pte.pack(*sides, in_segments=True)),
        np.load(io.BytesIO(raw))["weight_data"].tobytes(),
    )
    other = write(ptd({"another export's": bytes(16)}), "a.ptd")
    with pytest.raises(npusim.FormatError, match=r"a\.ptd does not hold them.*--ptd"):
        npusim.load(path)
    right = write(ptd({"first": bytes(5), "weight_data": weights}), "b.ptd")
    subject.assert_computed_by(program := npusim.load(path))
    assert ("weight files", Purpose.CONSTANTS, right.stat().st_size) in program.reservations
    write(ptd({"weight_data": weights[::-1]}), other.name)
    with pytest.raises(npusim.FormatError, match="hold different data"):
        npusim.load(path)
    subject.assert_computed_by(npusim.load(path, ptd=right))
    for content, cause in (right.read_bytes()[:-20], "cut short"), (b"text", r"not a \.ptd"):
        with pytest.raises(npusim.FormatError, match=cause):
            npusim.load(path, ptd=write(content, "c.ptd"))


def test_a_method_is_never_picked_unsaid(subject, raw, write):
    pte, *sides = delegated(subject, delegate_blob(raw))

    def load(*methods, **options):
        return npusim.load(write(pte.pack(*sides, methods=methods)), **options)

    assert load("forward").assumed == load("a", "b", method="b").assumed == ()
    assert "the method only" in load("only").assumed[0]
    assert "the method forward; give --method for a" in load("a", "forward").assumed[0]
    for options in {}, {"method": "c"}:
        with pytest.raises(npusim.UsageError, match="give --method one of a, b"):
            load("a", "b", **options)


def test_a_view_reads_the_planned_bytes_of_what_a_delegate_wrote(subject, raw, write):
    pte, size = Pte(), subject.expected[0].size
    inputs = [pte.tensor(array.shape) for array in subject.inputs]
    outputs = [pte.tensor(array.shape, at=at) for array, at in zip(subject.expected, (0, size), strict=True)]
    pte.delegate(delegate_blob(raw), inputs + outputs)
    pte.planned_sizes = [0, 2 * size]
    program = npusim.load(write(pte.pack(inputs, [pte.tensor((size,), at=0), outputs[1]])))
    subject.assert_computed_by(program)
    assert not program.keeps_state


def channels_last(subject, raw):
    """A program whose first input and output are NCHW to its user."""
    pte, sides = Pte(), []
    for first, second in subject.inputs, subject.expected:
        sides.append(
            [pte.tensor(first.transpose(0, 3, 1, 2).shape, order=(0, 2, 3, 1)), pte.tensor(second.shape)]
        )
    pte.delegate(delegate_blob(raw), sides[0] + sides[1])
    return pte.pack(*sides)


def test_arrays_have_the_models_axes_whatever_the_dim_order(subject, raw, write, tmp_path):
    program, (a, b) = npusim.load(write(channels_last(subject, raw))), subject.inputs
    program.save(tmp_path / "saved.npz")
    for each in program, npusim.load(tmp_path / "saved.npz"):
        simulator = npusim.Simulator(each)
        output, _ = simulator.run([a.transpose(0, 3, 1, 2).copy(), b])
        np.testing.assert_array_equal(output, subject.expected[0].transpose(0, 3, 1, 2), strict=True)
        with pytest.raises(npusim.UsageError, match="as PyTorch has them"):
            simulator.run([a, b])


def test_an_argument_that_is_no_tensor_must_be_as_it_was_exported(subject, raw, write):
    pte, (a, b), outputs = delegated(subject, delegate_blob(raw))
    program = npusim.load(write(pte.pack([a, pte.value(4, {0: np.float64(2.5)}), b], outputs)))
    subject.assert_computed_by(program)
    simulator, (a, b) = npusim.Simulator(program), subject.inputs
    np.testing.assert_array_equal(simulator.run([a, 2.5, b])[0], subject.expected[0])
    with pytest.raises(npusim.UsageError, match=r"argument 1 is 3, but the export fixed it at 2\.5"):
        simulator.run([a, 3, b])


def conditional(subject, raw):
    """If its third input is true it gives the subject's sum, and otherwise its second input."""
    pte = Pte()
    a, b, result, total, pooled = (
        pte.tensor(x.shape) for x in (*subject.inputs, subject.inputs[1], *subject.expected)
    )
    condition = pte.tensor((), BOOL)
    pte.jump_unless(condition, 4)
    pte.delegate(delegate_blob(raw), [a, b, total, pooled])
    pte.move(total, result)
    pte.jump_unless(pte.value(3, {}), 5)
    pte.move(b, result)
    return pte.pack([a, b, condition], [result])


def test_a_run_takes_the_branch_that_its_input_chooses(subject, raw, write):
    simulator = npusim.Simulator(npusim.load(write(conditional(subject, raw))))
    for condition, expected in (True, subject.expected[0]), (False, subject.inputs[1]):
        inputs = [*subject.inputs, np.array(condition)]
        np.testing.assert_array_equal(simulator.run(inputs)[0], expected)
        assert any(step.operation for step in simulator.steps(inputs, blocks=False)) == condition


def test_a_loop_that_never_ends_is_stopped(write):
    pte = Pte()
    pte.jump_unless(pte.value(3, {}), 0)
    with pytest.raises(npusim.UsageError, match="did not end within"):
        npusim.Simulator(npusim.load(write(pte.pack([], [])), "u55-128")).run([])


@pytest.mark.parametrize("error", [0, 1])
def test_a_bundle_runs_its_cases_and_fails_if_one_does(subject, raw, write, cli, error):  # noqa: F811
    def values(arrays):
        return [{0: np.uint8(1), 1: {0: np.int8(1), 1: np.int32(x.shape), 2: x.tobytes()}} for x in arrays]

    pte, *sides = delegated(subject, delegate_blob(raw))
    cases = [
        {0: values(subject.inputs), 1: values([x ^ flip for x in subject.expected])} for flip in (error, 0)
    ]
    done = cli("run", write(flatbuffer({1: [{0: "forward", 1: cases}], 2: pte.pack(*sides)}, b"BP08")))
    assert done.status == error and f"{2 - error} of 2 bundled cases passed" in done.out


def test_persistent_state_starts_as_given_and_lasts_until_reset(write):
    npu, (given, result, state) = (
        find_npu("ethos-u55-128"),
        (Ranges(*at, 16) for at in ((1, 0), (1, 16), (5, 0))),
    )
    delay = [Dma(0, state, result), Wait(0, Queue.DMA, 0), Dma(0, given, state)]
    blocks = {
        "cmd_data": Stream(npu, isa.assemble(delay, npu), {}, (), ()).payload,
        "weight_data": b"",
        "scratch_size": struct.pack("<I", 32),
        "persistent_size": struct.pack("<I", 16),
        "persistent_init": bytes([7] * 16),
        "inputs": struct.pack("<5i", 1, 16, 1, given.address, 1),
        "outputs": struct.pack("<5i", 1, 16, 1, result.address, 1),
        "vela_end_stream": b"",
    }
    pte = Pte()
    x, y = pte.tensor((16,)), pte.tensor((16,))
    pte.delegate(packed_blocks(blocks), [x, y])
    simulator = npusim.Simulator(npusim.load(write(pte.pack([x], [y]))))
    for _ in range(2):
        assert [set(simulator.run([np.full(16, n, np.int8)])[0]) for n in (1, 2, 3)] == [{7}, {1}, {2}]
        simulator.reset()


def test_without_executorch_other_operators_are_timed_around_and_name_the_extra(
    subject, raw, write, monkeypatch
):
    monkeypatch.setitem(sys.modules, "executorch", None)
    pte, inputs, outputs = delegated(subject, delegate_blob(raw))
    result = pte.operator("aten::_softmax", outputs[:1], pte.tensor(subject.expected[0].shape))
    simulator = npusim.Simulator(npusim.load(write(pte.pack(inputs, [result]))))
    assert simulator.time().cycles > 0
    with pytest.raises(npusim.HostError, match=r"aten::_softmax.*\[executorch\]"):
        simulator.run(subject.inputs)


def test_a_program_without_a_delegate_needs_an_npu(write):
    with pytest.raises(npusim.FormatError, match="no Ethos-U delegate"):
        npusim.load(write(Pte().pack([], [])))


@pytest.mark.parametrize(
    ("flags", "name", "assumed"),
    [
        ("--system-config=Ethos_U85_SYS_DRAM_Mid", "u85-high", "for which it was compiled"),
        (
            "--config=Arm/vela.ini --system-config=Ethos_U85_SYS_Flash_Low",
            "Ethos_U85_SYS_Flash_Low",
            "compiled",
        ),
        ("--config=elsewhere.ini --system-config=Mine", "u85-low", "give --system FILE:Mine"),
    ],
)
def test_the_system_is_that_of_the_compile_flags(subject, write, flags, name, assumed):
    raw = subject.build("--output-format", "raw", npu="ethos-u85-256").model
    pte, *sides = delegated(subject, delegate_blob(raw))
    system = npusim.Simulator(npusim.load(write(pte.pack(*sides, flags)))).system
    assert system.name == name and assumed in " ".join(system.assumed)
