"""Is what firmware must provide, and what it would refuse, read rightly from each kind of file?"""

import re

import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from examples.tflite_builder import Model
from npusim.checks.finding import Kind
from npusim.formats.tflite import NPU_OPERATOR
from npusim.hardware.system import resolve_system
from npusim.study.conditions import assumptions
from tests.formats.containers import FLOAT, Pte, delegate_blob, delegated, edited

RAW = ("--output-format", "raw")


def planned_by_micro(data, capfd):
    """The arena's head, from TFLite Micro itself. LOGICAL_OR stands in for the NPU: it checks nothing."""
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")

    def without_npu(model):
        for code in model.operatorCodes:
            if code.customCode == NPU_OPERATOR.encode():
                code.customCode = None
                code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.LOGICAL_OR
                for operator in model.subgraphs[0].operators:
                    if model.operatorCodes[operator.opcodeIndex] is code:
                        operator.customOptions = None

    runtime.Interpreter.from_bytes(edited(data, without_npu), arena_size=1 << 25).print_allocations()
    return int(re.search(r"Arena allocation head (\d+)", "".join(capfd.readouterr()))[1])


def reserved(program):
    return {name: size for name, _, size in program.reservations}


@pytest.mark.parametrize("flags", [(), ("--debug-force-legacy-core",), ("--ignore-ops", "ADD")])
@pytest.mark.parametrize("npu", ["ethos-u55-128", "ethos-u65-256"])
def test_the_arena_is_what_tflite_micro_plans(subject, write, capfd, npu, flags):
    data = subject.build(*flags, npu=npu).model
    sizes, head = reserved(npusim.load(write(data))), planned_by_micro(data, capfd)
    assert sizes["model file"] == len(data)
    assert head <= sizes["arena"] <= head + 96  # the NPU's kernel has a little scratch, and its stand-in none


@pytest.mark.corpus
def test_the_arena_of_every_shipped_file_is_what_tflite_micro_plans(shared, capfd):
    paths = list(shared.glob("corpus/compiled/*/model_vela.tflite"))
    assert len(paths) > 30
    for path in paths:
        head = planned_by_micro(path.read_bytes(), capfd)
        assert head <= reserved(npusim.load(path))["arena"] <= head + max(8192, 0.05 * head), path


def test_a_cpu_kernels_scratch_is_in_the_arena(compile_model):
    model = Model()
    ofm = model.conv(model.input((1, 8, 8, 32)), 16, kernel=5)
    sizes = reserved(compile_model(model, ofm, vela_flags="--ignore-ops CONV_2D"))
    assert sizes["arena"] >= 8 * 8 * (32 + 16) + 4 * 5 * 5 * 32  # four windows
    assert sizes["interpreter"] >= 2 * 4 * 16  # a multiplier and a shift for each channel


def test_delegates_share_one_scratch_beside_the_planned_memory(subject, write):
    blob, pte = delegate_blob(subject.build(*RAW).model), Pte()
    inputs = [pte.tensor(array.shape) for array in subject.inputs]
    outputs = [[pte.tensor(array.shape) for array in subject.expected] for _ in range(3)]
    for own in outputs:
        pte.delegate(blob, inputs + own)
    pte.planned_sizes = [0, 4000, 96]
    program = npusim.load(path := write(pte.pack(inputs, outputs[-1])))
    memory = npusim.check(program).memory
    assert memory["sram"].needed == 4096 + program.streams[0].regions[1].size
    assert memory["ext"].needed == path.stat().st_size


def test_executorch_has_no_region_2_without_a_fast_scratch(subject, write):
    pte, *sides = delegated(subject, delegate_blob(subject.build(*RAW, npu="ethos-u85-256").model))
    program = npusim.load(write(pte.pack(*sides)))
    assert not npusim.check(program).findings
    (finding,) = npusim.check(program, resolve_system(program.npu, None, "Shared_Sram")).findings
    assert "null address" in finding.message


def test_a_delegate_of_another_type_than_its_program_is_a_finding(subject, write):
    pte = Pte()
    inputs = [pte.tensor(array.shape) for array in subject.inputs]
    outputs = [pte.tensor(subject.expected[0].shape, FLOAT), pte.tensor(subject.expected[1].shape)]
    pte.delegate(delegate_blob(subject.build(*RAW).model), inputs + outputs)
    program = npusim.load(write(pte.pack(inputs, outputs)))
    (finding,) = npusim.check(program).findings
    assert finding.kind is Kind.RUNTIME and "as float32, but its delegate writes int8" in finding.message
    assert npusim.Simulator(program).time().cycles
    with pytest.raises(npusim.HazardError, match="ExecuTorch would not run"):
        npusim.Simulator(program).run(subject.inputs)


def test_commands_that_lost_their_alignment_are_refused_by_the_driver(subject, write):
    data = subject.build().model
    root = int.from_bytes(data[:4], "little")
    shifted = (root + 4).to_bytes(4, "little") + data[4:8] + bytes(4) + data[8:]
    program = npusim.load(write(shifted))
    assert [finding.kind for finding in npusim.check(program).findings] == [Kind.DRIVER] * 2
    subject.assert_computed_by(program)


def fully_connected(tmp_path):
    model = Model()
    return model.save(tmp_path / "dense.tflite", model.fully_connected(model.input((1, 256)), 64))


def test_a_memory_mode_that_the_file_does_not_show_is_said_to_be_a_guess(subject, tmp_path, write):
    dense = type(subject)(fully_connected(tmp_path), [], [])
    program = npusim.load(path := write(dense.build(memory_mode="Sram_Only").model))
    chosen = npusim.Simulator(npusim.load(path, memory_mode="Sram_Only")).time()
    program.save(tmp_path / "saved.npz")
    for each in (program, npusim.load(tmp_path / "saved.npz")):
        (guess,) = (text for text in assumptions(npusim.Simulator(each).time()) if "a guess" in text)
        assert f"Sram_Only gives {chosen.cycles:,} cycles" in guess
    assert not any("a guess" in text for text in assumptions(chosen))


def test_weights_that_are_staged_in_the_arena_show_shared_sram(example, subject, write):
    program = npusim.load(write(type(subject)(example, [], []).build().model))
    assert (program.memory_mode, program.other_memory_modes) == ("Shared_Sram", ())


def test_settings_of_vela_that_nobody_chose_are_assumed(subject):
    def assumed(**options):
        return " ".join(npusim.Simulator(npusim.load(subject.source, "u55-128", **options)).system.assumed)

    assert "--system-config Ethos_U55_High_End_Embedded --memory-mode Shared_Sram" in assumed()
    assert "--memory-mode" not in assumed(memory_mode="Sram_Only")


def test_a_mode_that_the_system_cannot_have_is_no_alternative(subject, tmp_path, write):
    dense = type(subject)(fully_connected(tmp_path), [], [])
    program = npusim.load(write(dense.build(*RAW, npu="ethos-u65-256", memory_mode="Sram_Only").model))
    timing = npusim.Simulator(program, "Arm/vela.ini:Ethos_U65_Embedded").time()
    assert (
        "Sram_Only gives" in assumptions(timing)[-1] and "Dedicated_Sram gives" not in assumptions(timing)[-1]
    )


def test_velas_flags_are_read_as_vela_reads_them(subject):
    program = npusim.load(
        subject.source, "u55-128", vela_flags="--sys Ethos_U55_Deep_Embedded --arena-cache-size=64KB"
    )
    assert program.system().clock_mhz == 200
    with pytest.raises(npusim.UsageError, match="the flags for Vela say Sram_Only"):
        npusim.load(
            subject.source, "u55-128", memory_mode="Shared_Sram", vela_flags="--memory-mode Sram_Only"
        )
