"""The example network is a fair subject for the other tests and for the docs."""

import subprocess
import sys

import numpy as np

import npusim
from npusim.host.reference import Reference
from tests.support.paths import ROOT


def test_the_script_always_writes_the_same_file(example, tmp_path):
    subprocess.run([sys.executable, ROOT / "examples/network.py", "again.tflite"], cwd=tmp_path, check=True)
    assert (tmp_path / "again.tflite").read_bytes() == example.read_bytes()


def test_its_class_depends_on_the_image(example, example_for):
    program = example_for("ethos-u55-128")
    simulator, images = npusim.Simulator(program), [npusim.random_inputs(program, seed) for seed in range(8)]
    outputs = np.array([simulator.run(image) for image in images])
    assert len(set(outputs.argmax(-1).ravel())) >= 3
    with Reference(example) as reference:
        assert np.array_equal(outputs, [reference.run(image) for image in images])
