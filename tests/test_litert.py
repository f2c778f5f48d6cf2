"""The same scripts, run by LiteRT on the source model and by npusim on the compiled one."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import interpreter as litert
from ai_edge_litert import schema_py_generated as schema

import npusim
from npusim import litert as stand_in
from npusim.formats.tflite import unpack
from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from tests.support.operators import Operators

NPU = "ethos-u55-128"


@pytest.fixture(autouse=True)
def _npu(monkeypatch):
    monkeypatch.setenv("NPUSIM_NPU", NPU)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Two inputs and two outputs, with an open batch and a signature whose names are in another order."""
    graph = Operators()
    a, b = graph.input((1, 8, 8, 4), name="a"), graph.input((1, 8, 8, 16), name="b")
    total = graph.add(graph.conv(a, 16, 3), b, name="total")
    path = graph.save(tmp_path_factory.mktemp("litert") / "two.tflite", graph.conv(total, 5), total)
    model = unpack(path.read_bytes())
    main = model.subgraphs[0]
    for index in (*main.inputs, *main.outputs):
        main.tensors[index].shapeSignature = [-1, *main.tensors[index].shape[1:]]
    inputs, outputs = (
        [schema.TensorMapT(name, index) for name, index in zip(names, side, strict=True)]
        for names, side in (("yx", main.inputs), ("qp", main.outputs))
    )
    model.signatureDefs = [schema.SignatureDefT(inputs, outputs, "serve")]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return path


def opened(module, path):
    return module.Interpreter(str(path), experimental_op_resolver_type=module.OpResolverType.BUILTIN_REF)


def noise(details, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, details["shape"], details["dtype"])


def infer(interpreter, seed=0):
    for details in interpreter.get_input_details():
        interpreter.set_tensor(details["index"], noise(details, seed))
    interpreter.invoke()
    return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]


def details(interpreter):
    return interpreter.get_input_details(), interpreter.get_output_details(), interpreter.get_signature_list()


def evaluation(interpreter):
    interpreter.allocate_tensors()
    return [infer(interpreter, seed) for seed in range(3)]


def views(interpreter):
    interpreter.allocate_tensors()
    output = interpreter.tensor(interpreter.get_output_details()[0]["index"])
    for each in interpreter.get_input_details():
        interpreter.tensor(each["index"])()[0] = noise(each)[0]
    interpreter.invoke()
    return output().copy()


def copies(interpreter):
    interpreter.allocate_tensors()
    outputs = infer(interpreter)
    outputs[0][...] = interpreter.get_input_details()[0]["shape"][...] = 0
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"]), details(interpreter)


def signature(interpreter):
    run = interpreter.get_signature_runner()
    inputs = {name: noise(each) for name, each in run.get_input_details().items()}
    batch = {name: np.concatenate([array, ~array]) for name, array in inputs.items()}
    return run.get_output_details(), run(**inputs), run(**batch), run(**inputs)


def batches(interpreter):
    for each in interpreter.get_input_details():
        interpreter.resize_tensor_input(each["index"], [5, *each["shape"][1:]], strict=True)
    return evaluation(interpreter), details(interpreter)


@pytest.mark.parametrize("script", [details, evaluation, views, copies, signature, batches])
def test_a_script_gets_what_litert_gives(model, script):
    ours, theirs = (script(opened(module, model)) for module in (stand_in, litert))
    np.testing.assert_equal(ours, theirs)
    assert repr(ours) == repr(theirs)  # types and the order of keys too


def test_the_compiled_file_and_its_bytes(model, tmp_path, monkeypatch):
    monkeypatch.delenv("NPUSIM_NPU")
    content = compile_model(model.read_bytes(), find_npu(NPU)).model
    (path := tmp_path / "two_vela.tflite").write_bytes(content)
    delegates = [stand_in.load_delegate("libethosu_delegate.so")]
    for interpreter in (
        npusim.Interpreter(path, experimental_delegates=delegates, num_threads=2),
        npusim.Interpreter(model_content=content),
        npusim.Interpreter(model_content=model.read_bytes(), npu="ethos-u85-256"),
    ):
        np.testing.assert_equal(evaluation(interpreter), evaluation(opened(litert, model)))
        np.testing.assert_equal(signature(interpreter)[1:], signature(opened(litert, model))[1:])
    with pytest.raises(ValueError, match=r"two\.tflite is not compiled.*NPUSIM_NPU"):
        npusim.Interpreter(model)


def test_a_file_that_litert_cannot_open(example_for, tmp_path):
    example_for().save(tmp_path / "example.npz")
    interpreter = npusim.Interpreter(tmp_path / "example.npz")
    image = noise(interpreter.get_input_details()[0])
    np.testing.assert_equal(evaluation(interpreter)[0], npusim.Simulator(example_for()).run(image))


def test_state_lasts_until_it_is_reset(tmp_path):
    graph = Operators()
    path = graph.save(tmp_path / "lstm.tflite", graph.lstm(graph.input((1, 2, 8)), 8))
    for module in stand_in, litert:
        interpreter = opened(module, path)
        interpreter.allocate_tensors()
        first = infer(interpreter)
        interpreter.allocate_tensors()
        assert not np.array_equal(infer(interpreter), first)
        interpreter.reset_all_variables()
        np.testing.assert_equal(infer(interpreter), first)


RIGHT = np.zeros((1, 8, 8, 4), np.int8)
MISTAKES = {
    "a float": (ValueError, True, lambda it: it.set_tensor(0, RIGHT.astype(np.float32))),
    "a list": (ValueError, True, lambda it: it.set_tensor(0, RIGHT.tolist())),
    "no batch axis": (ValueError, True, lambda it: it.set_tensor(0, RIGHT[0])),
    "no such tensor": (ValueError, True, lambda it: it.get_tensor(999)),
    "a negative index": (ValueError, True, lambda it: it.get_tensor(-1)),
    "an early set": (ValueError, False, lambda it: it.set_tensor(0, RIGHT)),
    "an early invoke": (RuntimeError, False, lambda it: it.invoke()),
    "another height": (RuntimeError, True, lambda it: it.resize_tensor_input(0, [1, 9, 8, 4], strict=True)),
    "no allocation": (RuntimeError, True, lambda it: [it.resize_tensor_input(0, [2, 8, 8, 4]), it.invoke()]),
    "no such signature": (ValueError, False, lambda it: it.get_signature_runner("train")),
    "too few names": (ValueError, False, lambda it: it.get_signature_runner()(y=RIGHT)),
    "no model": (ValueError, False, lambda it: type(it)()),
    "no such file": (ValueError, False, lambda it: type(it)("missing.tflite")),
    "not a model": (ValueError, False, lambda it: type(it)(model_content=b"x" * 100)),
}


@pytest.mark.parametrize("name", MISTAKES)
@pytest.mark.parametrize("module", [stand_in, litert], ids=["npusim", "litert"])
def test_mistakes_raise_the_same_types(model, module, name):
    kind, is_allocated, mistake = MISTAKES[name]
    interpreter = opened(module, model)
    if is_allocated:
        interpreter.allocate_tensors()
    with pytest.raises(kind):
        mistake(interpreter)


def test_what_compiling_takes_away(example):
    interpreter = npusim.Interpreter(example)
    interpreter.allocate_tensors()
    with pytest.raises(RuntimeError, match=r"compiled with the shape \[1, 96, 96, 3\]"):
        interpreter.resize_tensor_input(0, [4, 96, 96, 3])  # the model does not leave its batch open
    with pytest.raises(ValueError, match="make it an output"):
        interpreter.get_tensor(3)


def test_a_loop_over_the_subgraphs(model):
    theirs, ours = (each.Interpreter(str(model)) for each in (litert, stand_in))
    assert ours.num_subgraphs() == theirs.num_subgraphs()
    assert all(map(ours.get_tensor_details, range(ours.num_subgraphs())))
