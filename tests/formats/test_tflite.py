"""Vela's .tflite, its payloads and its debug database."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Model, Quantisation
from npusim.hardware.npu import find_npu
from npusim.host import vela
from npusim.program import Purpose
from tests.formats.containers import edited


def layer_names(program):
    return {layer.name for stream in program.streams for layer in stream.layers.values()}


@pytest.mark.parametrize(
    ("flags", "payload_format"),
    [
        ((), "COP1"),
        (("--cop-format", "COP2"), "COP2"),
        (("--cop-format", "COP2", "--separate-io-regions"), "COP2"),
        (("--debug-force-legacy-core",), "COP1"),
    ],
)
def test_every_form_of_build_computes_the_source(subject, write, flags, payload_format):
    program = npusim.load(write(subject.build(*flags).model))
    subject.assert_computed_by(program)
    assert program.streams[0].header.format == payload_format
    assert (program.npu.name, program.memory_mode) == ("ethos-u55-128", "Shared_Sram")
    assert Purpose.FAST_SCRATCH not in {buffer.purpose for buffer in program.buffers}


def test_a_dedicated_fast_scratch_is_a_memory_of_its_own(subject, write):
    program = npusim.load(write(subject.build(npu="ethos-u65-256").model))
    regions = program.streams[0].regions
    assert program.memory_mode == "Dedicated_Sram"
    assert regions[1].buffer is not regions[2].buffer
    subject.assert_computed_by(program)


def test_the_memory_mode_is_recorded_in_velas_spelling(subject):
    assert npusim.load(subject.source, "Ethos-U55-128", memory_mode="sram_only").memory_mode == "Sram_Only"
    flagged = npusim.load(subject.source, "ethos-u55-128", vela_flags="--memory-mode Sram_Only")
    assert flagged.memory_mode == "Sram_Only"


def test_a_program_pickles(subject):
    subject.assert_computed_by(pickle.loads(pickle.dumps(npusim.load(subject.source, "ethos-u55-128"))))


def test_layers_are_named_by_a_database_beside_the_file(subject, write):
    build = subject.build()
    path = write(build.model, "net_vela.tflite")
    assert not layer_names(npusim.load(path))
    write(build.database, "net_debug.xml")
    assert layer_names(npusim.load(path)) == {"features", "sum", "pooled"}


def test_names_that_the_database_lacks_come_from_the_source(subject):
    program = npusim.load(subject.source, "ethos-u55-128", vela_flags="--debug-force-legacy-core")
    assert layer_names(program) == {"features", "sum", "pooled"}


def test_a_stale_or_damaged_database_is_ignored_with_a_warning(subject, write):
    path = write(subject.build().model, "net_vela.tflite")
    stale = subject.build(npu="ethos-u65-256").database
    for database, cause in ((stale, "another build"), (stale[:300], "damaged")):
        write(database, "net_debug.xml")
        with pytest.warns(UserWarning, match=cause):
            assert not layer_names(npusim.load(path))


def test_a_control_character_in_a_name_does_not_spoil_the_database(compile_model):
    model = Model()
    assert layer_names(compile_model(model, model.conv(model.input((1, 4, 4, 4)), 4, name="a\x1bb"))) == {
        "ab"
    }


def test_a_build_with_no_stream_needs_no_npu(tmp_path, write):
    model = Model()
    x = model.input((1, 4))
    source = model.save(
        tmp_path / "cpu.tflite", model.operator("DEQUANTIZE", [x], x.sample, to=Quantisation("float32"))
    )
    path = write(vela.compile_model(source.read_bytes(), find_npu("ethos-u55-128")).model)
    result = npusim.check(npusim.load(path))
    assert [warning.message for warning in result.warnings] == ["Vela left every operator on the CPU"]
    assert [node.operator for node in npusim.load(path, "ethos-u55-128").nodes] == ["DEQUANTIZE"]


def test_usage_errors_name_the_fix(subject, write):
    compiled = write(subject.build().model)
    for path, options, message in (
        (subject.source, {}, "not compiled; name an NPU"),
        (compiled, {"npu": "ethos-u65-256"}, "compiled for ethos-u55-128, not for ethos-u65-256"),
        (compiled, {"vela_flags": ["--optimise", "Size"]}, "compiled already"),
        (compiled, {"regions": {1: 16}}, "only a bare payload"),
        (compiled, {"memory_mode": "Sram"}, "choose one of Sram_Only"),
    ):
        with pytest.raises(npusim.UsageError, match=message):
            npusim.load(path, **options)
    assert npusim.load(compiled, "ethos-u65-256", any_npu=True).npu.name == "ethos-u55-128"


def test_bad_files_are_refused_by_cause(subject, write, tmp_path):
    data = subject.build().model

    def enlarge_scratch(model):
        graph = model.subgraphs[0]
        graph.tensors[graph.operators[0].inputs[2]].shape = np.int32([2**31 - 1])

    for path, message in (
        (tmp_path / "missing", "cannot read"),
        (tmp_path, "not a regular file"),
        (write(b"", "empty"), "is not a .tflite"),
        (write(b"\x89PNG\r\n\x1a\n\0{", "picture"), "is not a .tflite"),
        (write(data[: len(data) // 2], "cut"), "cut short or damaged"),
        (write(data.replace(b"COP1", b"COP7"), "magic"), "not with COP1 or COP2"),
        (write(edited(data, lambda model: model.metadata.clear()), "stripped"), "OfflineMemoryAllocation"),
        (write(edited(data, enlarge_scratch), "huge"), "npusim takes 0 to 1,073,741,824"),
    ):
        with pytest.raises(npusim.FormatError, match=message):
            npusim.load(path)


def test_loading_imports_nothing_slow(subject, write):
    script = "import sys, npusim; npusim.load(sys.argv[1]); print(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script, write(subject.build().model)], capture_output=True, check=True
    )
    assert not {b"numba", b"ethosu", b"ai_edge_litert.interpreter"} & set(done.stdout.split())
