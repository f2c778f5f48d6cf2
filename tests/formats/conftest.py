from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Model
from npusim.hardware.npu import find_npu
from npusim.host.reference import Reference
from npusim.host.vela import compile_model


@dataclass
class Subject:
    """A source model, an input, and the oracle's outputs for it."""

    source: Path
    inputs: list
    expected: list

    def build(self, *flags, npu="ethos-u55-128", memory_mode=None):
        return compile_model(self.source.read_bytes(), find_npu(npu), memory_mode, flags)

    def assert_computed_by(self, program):
        outputs = npusim.Simulator(program).run(self.inputs)
        for output, expected in zip(outputs, self.expected, strict=True):
            assert output.dtype == expected.dtype
            np.testing.assert_array_equal(output.ravel(), expected.ravel())


def make_subject(path, dtype):
    model = Model(seed=3)
    a, b = model.input((1, 6, 5, 3), dtype, name="a"), model.input((1, 6, 5, 8), dtype, name="b")
    features = model.conv(a, 8, kernel=3, activation="RELU", name="features")
    model.save(path, model.add(features, b, name="sum"), model.pool(features, "MAX", 2, name="pooled"))
    random = np.random.default_rng(0)
    inputs = [random.integers(0, 256, tensor.shape).astype(dtype) for tensor in (a, b)]
    with Reference(path) as reference:
        return Subject(path, inputs, reference.run(inputs))


@pytest.fixture(scope="session")
def subject(tmp_path_factory):
    """Two int8 inputs and two outputs."""
    return make_subject(tmp_path_factory.mktemp("subject") / "subject.tflite", "int8")


@pytest.fixture(scope="session")
def unsigned_subject(tmp_path_factory):
    return make_subject(tmp_path_factory.mktemp("subject") / "unsigned.tflite", "uint8")


@pytest.fixture
def write(tmp_path):
    """`write(content, name)` gives a file. The default name says nothing of its kind."""

    def write(content, name="my modèle"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
