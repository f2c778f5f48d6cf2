"""ExecuTorch programs, made here from Vela's raw output."""

import io
import struct

import numpy as np
import pytest

import npusim
from npusim import isa
from npusim.hardware.npu import find_npu
from npusim.operations import Dma, Queue, Ranges, Wait
from npusim.program import Stream
from tests.formats.containers import FLOAT, Pte, delegate_blob, delegated, flatbuffer, packed_blocks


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


def test_weights_can_be_named_data_but_not_in_another_file(subject, raw, write):
    pte, *sides = delegated(subject, delegate_blob(raw, external=["weight_data"]))
    with pytest.raises(npusim.FormatError, match=r"separate \.ptd file"):
        npusim.load(write(pte.pack(*sides, in_segments=True)))
    pte.named_data["weight_data"] = np.load(io.BytesIO(raw))["weight_data"].tobytes()
    subject.assert_computed_by(npusim.load(write(pte.pack(*sides, in_segments=True))))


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


def test_other_operators_are_timed_around_but_refused_by_name(subject, raw, write):
    pte, inputs, outputs = delegated(subject, delegate_blob(raw))
    result = pte.operator("aten::_softmax", outputs[:1], pte.tensor(subject.expected[0].shape))
    simulator = npusim.Simulator(npusim.load(write(pte.pack(inputs, [result]))))
    assert simulator.time().cycles > 0
    with pytest.raises(npusim.HostError, match="aten::_softmax"):
        simulator.run(subject.inputs)


def test_a_program_without_a_delegate_is_refused(write):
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
