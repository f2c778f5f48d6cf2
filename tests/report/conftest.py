import pytest

import npusim
from examples.tflite_builder import Model


@pytest.fixture(scope="session")
def timing(example_for):
    return npusim.Simulator(example_for()).time()


@pytest.fixture(scope="session")
def hostile_names():
    return ["<script>throw 1</script>", "=cmd()", "[bold]$\\frac{$ \u202e层", "</td><img src=x>"]


@pytest.fixture(scope="session")
def hostile(hostile_names, tmp_path_factory):
    """The timing of a model whose names would be code in HTML, a spreadsheet, a plot or a terminal."""
    model = Model()
    x = model.input((1, 16, 16, 8))
    for depth, name in enumerate(hostile_names, 1):
        x = model.conv(x, 16 * depth, name=name)
    path = model.save(tmp_path_factory.mktemp("hostile") / "<i>.tflite", x)
    return npusim.Simulator(npusim.load(path, "ethos-u55-128")).time()
