"""`verify` on planted faults, and on differences that are no fault."""

from itertools import count

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import npusim
from examples.tflite_builder import Quantisation
from npusim.host import cpu
from npusim.host.reference import LITERT, MICRO, Reference, installed_interpreters
from npusim.isa import assemble
from npusim.operations import Kernel
from npusim.performance import replace
from npusim.study.verify import verify
from tests.formats.containers import edited
from tests.support.operators import Operators

U55, U85 = "ethos-u55-128", "ethos-u85-256"

needs_micro = pytest.mark.skipif(MICRO not in installed_interpreters(), reason="needs TFLite Micro")


def residual_network(path, dtype="int8"):
    model = Operators(seed=2, samples=8)
    stem = model.conv(model.input((1, 24, 24, 3), dtype), 16, kernel=3, activation="RELU", name="stem")
    middle = model.conv(stem, 16, kernel=3, activation="RELU", name="middle")
    joined = model.add(model.conv(middle, 16, name="branch"), stem, name="joined")
    flat = model.reshape(model.pool(joined, "MAX", 3, 3), (1, 1024))
    return model.save(path, model.softmax(model.fully_connected(flat, 10, name="logits")))


def with_changed_bias(source, layer, steps, channels):
    """A copy of a model in which some channels of a layer are higher by this many output steps."""

    def change(model):
        graph = model.subgraphs[0]
        (operator,) = (op for op in graph.operators if graph.tensors[op.outputs[0]].name == layer.encode())
        output, bias = graph.tensors[operator.outputs[0]], graph.tensors[operator.inputs[2]]
        buffer = model.buffers[bias.buffer]
        values = buffer.data.view("i8" if bias.type == schema.TensorType.INT64 else "i4").copy()
        shift = steps * output.quantization.scale / bias.quantization.scale
        values[channels] += np.broadcast_to(shift, values.shape)[channels].astype(values.dtype)
        buffer.data = values.view("u1")

    changed = source.with_name("changed.tflite")
    changed.write_bytes(edited(source.read_bytes(), change))
    return changed


def with_kernels(program, change):
    """A U55 or U65 program of one stream, with `change(number, kernel)` for each kernel, and no database."""
    (stream,), numbers = program.nodes, count()
    operations = [change(next(numbers), op) if isinstance(op, Kernel) else op for op in stream.operations]
    return replace(program, nodes=(replace(stream, commands=assemble(operations, program.npu), layers={}),))


def without_database(program):
    return replace(program, nodes=tuple(replace(stream, layers={}) for stream in program.nodes))


def differs_from_reference(source, program):
    inputs = npusim.random_inputs(program)
    with Reference(source) as reference:
        return not np.array_equal(reference.run(inputs), npusim.Simulator(program).run(inputs))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return residual_network(tmp_path_factory.mktemp("verify") / "network.tflite")


@pytest.mark.parametrize(("npu", "flags"), [(U55, "--optimise Size"), (U85, "")])
def test_a_right_build_passes_on_every_tensor(network, npu, flags):
    result = verify(network, without_database(npusim.load(network, npu, vela_flags=flags)), samples=2)
    assert (result.first_mismatch, result.unchecked, result.constant_outputs) == (None, (), ())
    assert result.tensors == 8
    assert result.compared >= 7  # the reshape of a striped tensor leaves no trace


@pytest.mark.parametrize(
    ("layer", "steps", "channels", "npu", "flags"),
    [
        ("stem", 0.4, 3, U55, ""),  # never more than one step, yet no rounding
        ("middle", 5, 7, U55, "--optimise Size"),  # in stripes, through a rolling buffer
        ("middle", 3000, slice(None), U55, ""),  # nothing like its expected values
        ("branch", 5, 2, U85, ""),  # chained, so never in memory
        ("logits", 3, slice(None), U55, ""),  # the softmax hides it
    ],
)
def test_a_changed_bias_is_located(network, layer, steps, channels, npu, flags):
    program = npusim.load(with_changed_bias(network, layer, steps, channels), npu, vela_flags=flags)
    for build in (program, without_database(program)):
        wrong = verify(network, build).first_mismatch
        assert (wrong.layer, wrong.stream) == (layer, 0)
        assert wrong.actual > wrong.expected
        assert isinstance(channels, slice) or wrong.element[-1] == channels
        kernel = next(op for op in program.streams[0].operations if op.offset == wrong.stream_offset)
        assert kernel.weights


def test_rounding_is_not_blamed_on_the_layers_that_amplify_it(tmp_path):
    model = Operators()
    total = model.reduce(model.input((1, 12, 12, 6)), "SUM", (3,), name="total")
    amplified = model.conv(total, 8, kernel=3)
    model.subgraph.tensors[amplified.index].quantization.scale[0] /= 16
    source = model.save(tmp_path / "sum.tflite", amplified)
    program = npusim.load(source, U85)

    result = verify(source, program, samples=1)
    assert result.first_mismatch is None
    assert [(difference.layer, difference.largest) for difference in result.rounding] == [("total", 1)]
    assert verify(source, program, exact=True).first_mismatch.layer == "total"


def test_without_tflite_micro_fully_connected_rounding_is_no_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "installed_interpreters", lambda: (LITERT,))
    model = Operators(samples=16)
    hidden = model.unary(model.fully_connected(model.input((1, 8)), 2000), "TANH")  # fused into one operation
    source = model.save(tmp_path / "dense.tflite", model.fully_connected(hidden, 64))
    result = verify(source, npusim.load(source, U55), samples=8)
    assert (result.first_mismatch, result.interpreters) == (None, (LITERT,))
    assert "TANH" in {difference.operator for difference in result.rounding}


@needs_micro
def test_a_build_may_follow_litert_where_the_interpreters_disagree(tmp_path):
    model = Operators()
    source = model.save(tmp_path / "relu6.tflite", model.unary(model.input((1, 8, 8, 8)), "RELU6"))
    program = npusim.load(source, U55)
    assert differs_from_reference(source, program)
    result = verify(source, program, samples=1, exact=True)
    assert (result.first_mismatch, result.compared, result.interpreters) == (None, 1, (MICRO, LITERT))
    assert [(d.layer, d.agrees, d.differs) for d in result.disagreements] == [("relu6", LITERT, MICRO)]


@needs_micro
def test_a_build_may_be_a_rounding_away_from_litert_alone(tmp_path):
    model = Operators()
    x = model.input((1, 61, 53, 41), "int16")
    source = model.save(
        tmp_path / "relu6.tflite", model.unary(x, "RELU6", to=Quantisation("int16", 0.000236113))
    )
    program = npusim.load(source, U55)
    result = verify(source, program, samples=1)
    ((rounding,), (disagreement,)) = result.rounding, result.disagreements
    assert result.passed and (rounding.interpreter, rounding.largest) == (LITERT, 1)
    assert rounding.differing * 100 < disagreement.differing
    assert verify(source, program, exact=True).first_mismatch.differing == rounding.differing


@needs_micro
@pytest.mark.parametrize("npu", [U55, U85])
def test_an_interpreter_that_leaves_its_input_unchanged_finds_no_layer_by_that(tmp_path, npu):
    """TFLite Micro's RELU6 ignores a change of scale, so what it gives is the resize's output."""
    model = Operators()
    x = model.input((1, 8, 8, 8), to=Quantisation("int8", 0.02, -128))
    clipped = model.unary(model.resize(x, "BILINEAR", (16, 16)), "RELU6", to=Quantisation("int8", 0.03, -128))
    source = model.save(tmp_path / "relu6.tflite", model.conv(clipped, 8))
    result = verify(source, without_database(npusim.load(source, npu)))
    assert result.passed and [layer.operator for layer in result.disagreements] == ["RELU6"]


@pytest.mark.parametrize("ending", ["LOGISTIC", "RELU"])
@pytest.mark.parametrize("is_last", [True, False])
def test_a_fused_layer_is_compared_as_the_tensor_that_it_writes(tmp_path, ending, is_last):
    model = Operators(samples=8)
    x = model.conv(model.input((1, 4, 4, 16)), 16, name="conv")
    gate = model.unary(x, ending, name="gate", to=x.quantisation)
    source = model.save(tmp_path / "fused.tflite", gate if is_last else model.conv(gate, 8))
    program = npusim.load(with_changed_bias(source, "conv", 4, slice(None)), U55)
    assert sum(isinstance(op, Kernel) for op in program.streams[0].operations) == (1 if is_last else 2)
    for build in (program, without_database(program)):
        wrong = verify(source, build).first_mismatch
        assert (wrong.layer, wrong.includes) == ("gate", ("conv",))
        assert wrong.largest <= 16


def test_a_fused_layer_that_has_the_first_ones_name_raises_no_alarm(tmp_path):
    """The sigmoid saturates, so it gives the same on its own output as on the right input."""
    model = Operators()
    logits = model.fully_connected(model.input((1, 8)), 2, name="logits", to=Quantisation("int8", 0.5))
    plain = model.save(tmp_path / "head.tflite", model.unary(logits, "LOGISTIC"))
    source = with_changed_bias(plain, "logits", 60, slice(None))
    (stream,) = (program := npusim.load(source, U55)).nodes
    layers = {offset: replace(layer, name="logits") for offset, layer in stream.layers.items()}
    assert verify(source, replace(program, nodes=(replace(stream, layers=layers),))).passed


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_comparisons_of_unlike_scales_are_no_mismatch(tmp_path, dtype):
    model = Operators()
    a, b = (model.input((1, 97, 83, 41), dtype) for _ in range(2))
    source = model.save(tmp_path / "less.tflite", model.binary(a, b, "LESS"), model.add(a, b))
    result = verify(source, npusim.load(source, U85), samples=1)
    assert result.first_mismatch is None
    assert [layer.operator for layer in result.never_checked] == ["LESS"] * (dtype == "int16")


def test_an_overflow_in_the_oracle_is_not_the_builds_fault(tmp_path):
    model = Operators()
    x = model.input((8, 256), "int16")
    y = model.fully_connected(x, 8, to=Quantisation("int16", x.quantisation.scale / 2**16))
    source = model.save(tmp_path / "loud.tflite", y)
    program = npusim.load(source, U55)
    assert differs_from_reference(source, program)
    assert verify(source, program, samples=1).first_mismatch is None


def test_an_oracle_that_aborts_leaves_its_layer_unchecked(tmp_path):
    model = Operators()
    x = model.input((1, 1001))
    source = model.save(tmp_path / "flat.tflite", model.softmax(model.add(x, x), name="flat"))
    result = verify(source, npusim.load(source, U55), [np.zeros((1, 1, 1001), np.int8)])
    assert (result.first_mismatch, result.compared) == (None, 1)
    assert [(layer.layer, "crashed" in layer.reason) for layer in result.unchecked] == [("flat", True)]
    assert not result.passed

    flat_then_lively = np.stack(
        [np.zeros((1, 1001), np.int8), *npusim.random_inputs(npusim.load(source, U55))]
    )
    result = verify(source, npusim.load(source, U55), [flat_then_lively])
    assert result.passed and [layer.samples for layer in result.unchecked] == [1]


def test_a_constant_output_is_pointed_out(network):
    stuck = with_changed_bias(network, "stem", 3000, slice(None))
    result = verify(stuck, npusim.load(stuck, U55), samples=2)
    assert (result.first_mismatch, result.constant_outputs) == (None, ("softmax",))


@needs_micro
def test_state_is_carried_from_sample_to_sample(tmp_path):
    model = Operators()
    source = model.save(tmp_path / "lstm.tflite", model.lstm(model.input((1, 2, 8)), 8))
    result = verify(source, npusim.load(source, U55))
    assert (result.first_mismatch, result.samples) == (None, 4)


def test_a_build_of_another_model_is_refused(network, example_for):
    with pytest.raises(npusim.UsageError, match="was not compiled from"):
        verify(network, example_for(U55))
