"""`run` and `verify` on images, floats and labels."""

import json
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from PIL import Image

import npusim
from examples.tflite_builder import Quantisation
from npusim.study.result import read_result
from tests.support.operators import Operators

NAMES = ["ant", "bee", "cat", "dog", "eel", "fox", "gnu"]
PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)
STORED = (PIXELS.astype(int) - 128).astype(np.int8)
NPU = "--npu", "ethos-u55-128"


def classifier(path, seed=0):
    model = Operators(seed, samples=8)
    x = model.input((1, 8, 8, 3), to=Quantisation("int8", 1 / 255, -128))
    x = model.reshape(model.conv(x, 8, 3, activation="RELU"), (1, 512))
    return model.save(path, model.fully_connected(x, len(NAMES)))


def reference(path):
    """Real scores, from LiteRT."""
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    (output,), scores = interpreter.get_output_details(), []
    for sample in STORED:
        interpreter.set_tensor(0, sample[None])
        interpreter.invoke()
        scores.append(interpreter.get_tensor(output["index"])[0].astype(int))
    scale, zero_point = output["quantization"]
    return (np.array(scores) - zero_point) * scale


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return classifier(tmp_path_factory.mktemp("classifier") / "model.tflite")


@pytest.fixture
def labels(cli, model):
    """Writes a folder for each class. All samples are labelled as the model has them, but for three."""
    order = np.argsort(-reference(model), kind="stable")
    labels = order[:, 0].copy()
    labels[:3] = order[0, 1], order[1, 4], order[2, 6]
    for number, (pixels, label) in enumerate(zip(PIXELS, labels, strict=True)):
        (folder := Path("images", NAMES[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    Path("classes.txt").write_text("\n".join(NAMES))
    Path("labels.csv").write_text("".join(f"{number}.png,{label}\n" for number, label in enumerate(labels)))
    return labels


@pytest.mark.parametrize(
    "options", ["--classes classes.txt", "--labels labels.csv", "--labels classes.txt"], ids=str
)
def test_accuracy_on_a_folder(cli, model, labels, options):
    command = f"-i images --range 0,1 {options} --dequantise -o out.npz --json out.json".split()
    status, out, _ = cli("run", model, *NPU, *command)
    assert status == 0
    assert "75.00% (9 of 12)" in out and "91.67% (11 of 12)" in out
    accuracy = read_result("out.json").run.accuracy
    assert (accuracy.top_1, accuracy.k, accuracy.top_k) == (9, 5, 11)
    saved = np.load("out.npz")
    numbers = [int(Path(name).stem) for name in saved["files"]]
    np.testing.assert_allclose(saved["output_0"][:, 0], reference(model)[numbers], rtol=1e-6)


def test_the_best_classes_of_one_image(cli, model, labels):
    path = f"images/{NAMES[labels[5]]}/5.png"
    status, out, _ = cli(
        "run", model, *NPU, "-i", path, "--range", "0,1", "--classes", "classes.txt", "--top", 2
    )
    rows = [line.split() for line in out.splitlines()]
    scores = reference(model)[5]
    assert status == 0 and "top-1" not in out
    assert ["1", NAMES[scores.argmax()], f"{scores.max():.4g}"] in rows
    assert not any(row[:1] == ["3"] and row[1] in NAMES for row in rows)


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (PIXELS / 255, "--quantise"),
        (PIXELS / np.float32(255), "--range 0,1"),
        (PIXELS, "--range 0,1"),
        (STORED, ""),
    ],
)
def test_arrays(cli, model, array, options):
    np.save("x.npy", array)
    np.save("y.npy", reference(model).argmax(1))
    status, out, _ = cli("run", model, *NPU, *f"-i x.npy --labels y.npy {options} -o out.npy".split())
    assert status == 0 and "100.00% (12 of 12)" in out
    assert np.array_equal(
        np.load("out.npy"), npusim.Simulator(npusim.load(model, NPU[1])).run_many(STORED)[0]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-i images", "holds values from 0 to 1); for images, give the --range"),
        ("-i images --range 0,255", "check --range"),
        ("-i images --range 1", "black and of white"),
        ("-i images --range a,b", "takes numbers"),
        ("-i missing --range 0,1", "does not exist"),
        ("-i floats.npy", "give --quantise"),
        ("-i floats.npy --range 0,1", "from 0 to 255, which is outside --range"),
        ("-i floats.npy --quantise --range 0,1", "which is outside --range"),
        ("-i floats.npy --range 0,255", "but input"),
        ("-i floats.npy --quantise --mean 0.5", "taken as they are"),
        ("-i pixels.npy", "give the --range"),
        ("-i wide.npy --range 0,1", "keep them as uint8"),
        ("-i seven.npy --labels seven.txt", "give the classes' names"),
        ("-i stored.npy --range 0,1", "would do nothing"),
        ("--resize crop", "would do nothing"),
        ("--labels labels.csv", "give -i"),
        ("-i stored.npy --scores 1", "choose among [0]"),
    ],
)
def test_nothing_is_guessed(cli, model, labels, options, message):
    np.save("floats.npy", PIXELS.astype(np.float32))
    np.save("stored.npy", STORED)
    np.save("pixels.npy", PIXELS)
    np.save("wide.npy", PIXELS.astype(np.int64))
    np.save("seven.npy", STORED[:7])
    Path("seven.txt").write_text("cat\n" * 7)
    status, _, err = cli("run", model, *NPU, *options.split())
    assert status == 2 and message in err


def test_values_that_do_not_suit_the_model_are_pointed_out(cli, model, labels):
    np.save("x.npy", PIXELS / 127.5 - 1)
    assert "of x.npy is clipped" in cli("run", model, *NPU, "-i", "x.npy", "--quantise").out
    np.save("x.npy", PIXELS / 255 / 255)
    assert "x.npy has only 0 to 0.00392" in cli("run", model, *NPU, "-i", "x.npy", "--quantise").out
    assert "pixels go from -1 to 1, but" in cli("run", model, *NPU, "-i", "images", "--range", "-1,1").out
    assert "pixels go" not in cli("run", model, *NPU, "-i", "images", "--range", "0,1").out


def test_verify_counts_the_samples_whose_top_class_differs(cli, model, labels):
    data = "-i", "images", "--range", "0,1", "--labels", "labels.csv"
    status, out, _ = cli("verify", model, *NPU, *data)
    assert status == 0 and "the same as the source's on all 12 samples" in out

    other = classifier(Path("other.tflite"), seed=1)  # as a build that has gone wrong
    npusim.load(other, NPU[1]).save("other.npz")
    theirs = reference(other).argmax(1)
    differing = np.count_nonzero(theirs != reference(model).argmax(1))
    status, out, _ = cli("verify", model, "--compiled", "other.npz", *data, "--json", "out.json")
    assert status == 1 and differing and f"({differing} of 12)" in out
    found = json.loads(Path("out.json").read_text())["top_class"]
    assert (found["source"]["top_1"], found["compiled"]["top_1"]) == (9, np.count_nonzero(theirs == labels))


def test_a_detector_has_no_top_class_unless_it_is_asked_for(cli):
    model = Operators()
    x = model.input((1, 8, 8, 3), to=Quantisation("int8", 1 / 255, -128))
    boxes, scores = (model.reshape(model.conv(x, depth), (1, 64, depth)) for depth in (4, 1))
    np.save("x.npy", STORED)
    command = "verify", model.save(Path("detector.tflite"), boxes, scores), *NPU, "-i", "x.npy"
    unasked, asked = cli(*command), cli(*command, "--scores", 1)
    assert unasked.status == 0 and "top class" not in unasked.out and "top class" in asked.out
