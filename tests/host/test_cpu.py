"""CPU operators, state, and the child process that the interpreters run in."""

import mmap
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from examples.tflite_builder import Quantisation
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.hardware.npu import find_npu
from npusim.host.child import Child
from npusim.host.cpu import CpuRuntime
from npusim.host.reference import LITERT, MICRO, Reference, installed_interpreters
from npusim.host.worker import KEPT_ARENA_BYTES
from npusim.report.disassembly import listing
from tests.formats.containers import edited
from tests.support.operators import Operators

FLOAT = Quantisation("float32")
SEPARATE_IO = "--cop-format COP2 --separate-io-regions"


@pytest.fixture(scope="module")
def child():
    child = Child()
    yield child
    child.close()


def assert_follows_reference(program, source, child, runs=3):
    """Over consecutive inputs, and again after a reset."""
    simulator = npusim.Simulator(program)
    with Reference(source, child=child) as reference:
        for seed in [*range(runs), None, 0]:
            if seed is None:
                simulator.reset()
                reference.reset()
                continue
            inputs = npusim.random_inputs(program, seed)
            for output, expected in zip(simulator.run(inputs), reference.run(inputs), strict=True):
                np.testing.assert_array_equal(output, expected, strict=True)


def with_float_edges():
    model = Operators()
    x = model.input((1, 6, 6, 4), to=FLOAT, sample=model.random.uniform(-1, 1, (1, 6, 6, 4)))
    y = model.conv(model.operator("QUANTIZE", [x], x.sample, to=Quantisation.covering(x.sample, "int8")), 8)
    return model, model.operator("DEQUANTIZE", [y], y.sample, to=FLOAT)


@pytest.mark.parametrize("flags", ["", SEPARATE_IO])
def test_float_edges_run_on_the_cpu(compile_model, tmp_path, child, flags):
    program = compile_model(*with_float_edges(), vela_flags=flags)
    assert [getattr(node, "operator", "NPU") for node in program.nodes] == ["QUANTIZE", "NPU", "DEQUANTIZE"]
    assert_follows_reference(program, tmp_path / "model.tflite", child)


def assert_numpy_equals_the_interpreters(path, inputs, in_numpy=True):
    program = read_vela_tflite(path.read_bytes(), "plain", find_npu("u55-128"))
    quick, interpreted = CpuRuntime(program, in_process=True), CpuRuntime(program)
    for node in program.nodes:
        (expected,) = interpreted.run(node, inputs)
        np.testing.assert_array_equal(quick.run(node, inputs)[0], expected, strict=True)
        inputs = [expected.copy()]
    assert bool(quick.ran_on) != in_numpy


@pytest.mark.parametrize(
    ("to", "extreme"),
    [
        (Quantisation("int8", 0.25, -7), 1e6),
        (Quantisation("uint8", 0.0123, 200), -1e6),
        (Quantisation("int16", 1e-3), 0),
        (Quantisation("int8", 0.25, -7), 1e30),
        (Quantisation("int8", 0.25, -7), np.nan),
    ],
)
def test_numpy_converts_floats_as_the_interpreters_do(tmp_path, to, extreme):
    ties = ((np.arange(-40_000, 40_000) + 0.5) * to.scale).astype(np.float32)
    values = np.float32([*ties, *np.nextafter(ties, 0), *np.nextafter(ties, 2 * ties), extreme])
    model, sample = Operators(), np.zeros(values.shape)
    x = model.operator("QUANTIZE", [model.input(values.shape, to=FLOAT, sample=sample)], sample, to=to)
    path = model.save(tmp_path / "edges.tflite", model.operator("DEQUANTIZE", [x], sample, to=FLOAT))
    assert_numpy_equals_the_interpreters(path, [values], in_numpy=abs(extreme) < 1e9)


@pytest.mark.parametrize(("axis", "indices"), [(0, 1), (1, [2, 0, 0]), (-1, [[4, 0], [1, 3]])])
def test_numpy_gathers_as_the_interpreters_do(tmp_path, axis, indices):
    model = Operators()
    x, constant = model.input((2, 3, 5)), model.constant(indices, Quantisation("int32"))
    sample, options = x.sample.take(indices, axis), schema.GatherOptionsT(axis)
    y = model.operator("GATHER", [x, constant], sample, options, to=x.quantisation)
    values = np.arange(30, dtype=np.int8).reshape(x.shape)
    assert_numpy_equals_the_interpreters(model.save(tmp_path / "gather.tflite", y), [values])


def test_a_program_with_cpu_operators_cannot_be_saved(compile_model, tmp_path):
    with pytest.raises(npusim.UsageError, match="no CPU operators"):
        compile_model(*with_float_edges()).save(tmp_path / "saved.npz")


@pytest.mark.parametrize("on_npu", [True, False])
@pytest.mark.skipif(MICRO not in installed_interpreters(), reason="Vela's LSTM follows TFLite Micro's")
def test_variable_tensors_last_until_reset(tmp_path, child, on_npu):
    model = Operators()
    source = model.save(tmp_path / "lstm.tflite", model.lstm(model.input((1, 2, 8)), 8))
    program = npusim.load(source, "ethos-u55-128")
    if not on_npu:
        program = read_vela_tflite(source.read_bytes(), "lstm", program.npu)
    assert (len(program.variables), bool(program.streams)) == (2, on_npu)
    assert_follows_reference(program, source, child)


@pytest.mark.parametrize("container", ["tflite", "raw"])
def test_separate_io_regions_cannot_hold_variables(compile_model, container):
    model = Operators()
    output = model.lstm(model.input((1, 2, 8)), 8)
    with pytest.raises(npusim.FormatError, match=r"its state .* compile it without"):
        compile_model(model, output, vela_flags=f"{SEPARATE_IO} --output-format {container}")


def test_separate_io_regions_cannot_pass_a_tensor_from_stream_to_stream(compile_model):
    model = Operators()
    x = model.conv(model.input((1, 4, 4, 3)), 4)
    output = model.add(model.pool(x, "MAX", 1), x)
    with pytest.raises(npusim.FormatError, match="an earlier stream's output"):
        compile_model(model, output, vela_flags=f"{SEPARATE_IO} --ignore-ops MAX_POOL_2D")


def test_an_input_of_two_streams_has_one_offset_in_their_separate_regions(compile_model, tmp_path, child):
    model = Operators()
    a, b = model.input((1, 4, 4, 3)), model.input((1, 4, 4, 3))
    wide = model.pool(model.conv(model.add(b, a), 16), "MAX", 1)
    output = model.add(model.conv(wide, 3), a)
    program = compile_model(model, output, vela_flags=f"{SEPARATE_IO} --ignore-ops MAX_POOL_2D")
    assert [stream.inputs[1].offset for stream in program.streams] == [wide.sample.size] * 2
    assert_follows_reference(program, tmp_path / "model.tflite", child)


def with_initialised_delay_line(path):
    """CALL_ONCE fills a resource variable, which then delays the input."""
    model = Operators()
    x = model.input((1, 1, 2, 4))
    model.connect("CALL_ONCE", [], [], schema.CallOnceOptionsT(1))
    line = model.delay_line(x, 3)
    output, main = model.conv(line, 4), model.subgraph

    model.subgraph = start = schema.SubGraphT(name="start", tensors=[], operators=[], inputs=[], outputs=[])
    model.tensors = []
    handle = model.tensor("handle", np.zeros(()), Quantisation("int32"))
    start.tensors[handle.index].type = schema.TensorType.RESOURCE
    model.connect("VAR_HANDLE", [], [handle], schema.VarHandleOptionsT("", "handle"))
    model.connect(
        "ASSIGN_VARIABLE",
        [handle, model.constant(model.noise(line.shape, x.quantisation), x.quantisation)],
        [],
    )

    model.subgraph = main
    path.write_bytes(edited(model.save(path, output).read_bytes(), lambda file: file.subgraphs.append(start)))
    return path


@pytest.mark.parametrize(
    ("npu", "flags"),
    [("ethos-u55-128", ""), ("ethos-u55-128", "--debug-force-legacy-core"), ("ethos-u85-256", "")],
)
def test_resource_variables_start_as_call_once_says(tmp_path, child, npu, flags):
    source = with_initialised_delay_line(tmp_path / "delay.tflite")
    program = npusim.load(source, npu, vela_flags=flags)
    assert program.setup
    assert sum(line.startswith("# stream") for line in listing(program)) == len(program.all_streams)
    assert program.variables
    assert_follows_reference(program, source, child, runs=4)


def with_branches(path, in_branch):
    """A convolution, then an IF that either negates its result or applies `in_branch` to it."""
    model = Operators()
    features, condition = model.conv(model.input((1, 4, 4, 3)), 4), model.flags((1,))
    real = model.operator("DEQUANTIZE", [features], features.sample, to=FLOAT)
    output = model.operator("IF", [condition, real], real.sample, schema.IfOptionsT(1, 2), to=FLOAT)
    main, branches = model.subgraph, []
    for body in (lambda x: model.operator("NEG", [x], x.sample, to=FLOAT), lambda x: in_branch(model, x)):
        model.subgraph, model.tensors = schema.SubGraphT(name="branch", tensors=[], operators=[]), []
        x = model.tensor("x", real.sample, FLOAT)
        model.subgraph.inputs, model.subgraph.outputs = [x.index], [body(x).index]
        branches.append(model.subgraph)
    model.subgraph = main
    path.write_bytes(
        edited(model.save(path, output).read_bytes(), lambda file: file.subgraphs.extend(branches))
    )
    return path


def test_branches_without_streams_run_on_the_cpu(tmp_path, child):
    source = with_branches(tmp_path / "if.tflite", lambda m, x: m.operator("ABS", [x], x.sample, to=FLOAT))
    program = npusim.load(source, "ethos-u85-256")
    assert {npusim.random_inputs(program, seed)[1].item() for seed in range(4)} == {False, True}
    assert_follows_reference(program, source, child, runs=4)


def test_a_stream_under_a_branch_is_refused(tmp_path):
    def convolve(model, x):
        y = model.conv(
            model.operator("QUANTIZE", [x], x.sample, to=Quantisation.covering(x.sample, "int8")), 4
        )
        return model.operator("DEQUANTIZE", [y], y.sample, to=FLOAT)

    with pytest.raises(npusim.FormatError, match="command streams under IF"):
        npusim.load(with_branches(tmp_path / "if.tflite", convolve), "ethos-u85-256")


def test_litert_runs_what_micro_cannot(compile_model, tmp_path, child):
    model = Operators()
    output = model.conv(model.input((1, 4, 4, 4), "uint8"), 4)
    program = compile_model(model, output, vela_flags="--ignore-ops CONV_2D")
    runtime, inputs = CpuRuntime(program), npusim.random_inputs(program)
    with Reference(tmp_path / "model.tflite", child=child) as reference:
        np.testing.assert_array_equal(runtime.run(program.nodes[0], inputs), reference.run(inputs))
        assert reference.interpreter == runtime.ran_on[program.nodes[0]] == LITERT


def test_an_unknown_operator_is_named_but_does_not_stop_timing(tmp_path):
    def customise(file):
        file.operatorCodes[-1] = schema.OperatorCodeT(32, "Mystery", 1, 32)

    model, output = with_float_edges()
    source = model.save(tmp_path / "custom.tflite", output)
    source.write_bytes(edited(source.read_bytes(), customise))
    program = npusim.load(source, "ethos-u55-128")
    simulator = npusim.Simulator(program)
    assert simulator.time().cycles > 0
    with pytest.raises(npusim.HostError, match=r"cannot run the CPU operator Mystery .*litert-reference"):
        simulator.run(npusim.random_inputs(program))


def test_an_abort_is_an_error_and_the_next_run_works(compile_model):
    model = Operators()
    output = model.softmax(model.input((1, 1001)))
    program = compile_model(model, output, vela_flags="--ignore-ops SOFTMAX")
    runtime, flat = CpuRuntime(program, [LITERT]), np.zeros((1, 1001), np.int8)
    with pytest.raises(npusim.HostError, match="crashed"):
        runtime.run(program.nodes[0], [flat])
    assert runtime.run(program.nodes[0], npusim.random_inputs(program))[0].max() > -128


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="looks for the child in /proc")
def test_the_child_neither_reruns_nor_outlives_a_script(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os\n"
        "from npusim.host.child import Child\n"
        "child = Child()\n"
        "child.call('close', 0)\n"
        "print(child._process.pid, flush=True)\n"
        "os._exit(0)\n"  # with no chance to clean up
    )
    (pid,) = subprocess.run([sys.executable, script], capture_output=True, check=True).stdout.split()
    deadline = time.monotonic() + 20
    with suppress(OSError):  # it is gone
        while ") Z " not in Path(f"/proc/{int(pid)}/stat").read_text():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads the child's size in /proc")
def test_the_child_keeps_only_so_many_arenas(tmp_path, child):
    model = Operators()
    y, x = model.input((1, 4, 4, 4)), model.input((1, 4, 4, 4))
    for _ in range(400):  # at 4 MiB each
        y = model.add(y, x)
    source = model.save(tmp_path / "long.tflite", y)
    program = read_vela_tflite(source.read_bytes(), "long", find_npu("u55-128"))
    runtime, sizes = CpuRuntime(program), []
    result, addend = inputs = npusim.random_inputs(program)
    for node in program.nodes:
        result = runtime.run(node, [result, addend])[0].copy()
        pages = Path(f"/proc/{runtime._session.child._process.pid}/statm").read_text().split()[0]
        sizes.append(int(pages) * mmap.PAGESIZE)
    assert sizes[-1] - sizes[0] < 1.2 * KEPT_ARENA_BYTES
    with Reference(source, child=child) as reference:
        np.testing.assert_array_equal(reference.run(inputs)[0], result)
