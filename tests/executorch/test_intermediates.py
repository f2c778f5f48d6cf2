"""Names and `verify`, on what ExecuTorch's own export leaves in its folder."""

import inspect

import numpy as np
import pytest
import torch
from torch import nn

import npusim
from tests.executorch.exports import arrays, export


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.ReLU())
        self.pool = nn.MaxPool2d(2)

    def forward(self, x):
        x = self.body(x) + x
        return self.pool(x)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.LSTM(4, 8, batch_first=True), nn.Linear(8, 3)

    def forward(self, x, h, c):
        return self.head(self.rnn(x, (h, c))[0])


def layers(program):
    return {layer.name: layer for layer in npusim.Simulator(program).time().layers}


@pytest.mark.parametrize("debug", ["TOSA", "JSON"])
def test_layers_are_modules_and_calls_with_their_lines(debug, tmp_path):
    path, _ = export(tmp_path, Residual(), (torch.randn(1, 4, 8, 8),), debug=debug)
    program = npusim.load(path, intermediates=tmp_path / "intermediates")
    found, line = layers(program), inspect.getsourcelines(Residual.forward)[1]
    assert {name: layer.operator for name, layer in found.items() if "(layout)" not in name} == {
        "body.0": "aten.conv2d",
        "add_1": "aten.add",
        "pool": "aten.max_pool2d",
    }
    assert (found["add_1"].source, found["pool"].source) == (
        f"{__file__}:{line + 1}",
        f"{__file__}:{line + 2}",
    )
    assert not program.assumed and npusim.verify(path, program).passed


def test_an_lstm_is_one_layer_and_equals_pytorch(tmp_path):
    inputs = torch.randn(1, 2, 4), torch.randn(1, 1, 8), torch.randn(1, 1, 8)
    path, reference = export(tmp_path, Recurrent(), inputs, "ethos-u85-256", debug="TOSA")
    program = npusim.load(path, intermediates=tmp_path / "intermediates")
    assert [name for name in layers(program) if "(layout)" not in name] == ["rnn", "head"]
    assert npusim.verify(path, program).passed
    np.testing.assert_allclose(*npusim.Simulator(program).run(arrays(inputs)), *arrays(reference(*inputs)))


def test_the_folder_of_the_same_module_with_other_weights_is_refused(tmp_path):
    for name in ("old", "new"):
        path, _ = export(tmp_path / name, nn.Linear(8, 8), (torch.randn(1, 8),))
    with pytest.raises(npusim.UsageError, match="no TOSA graph with the weights and scales"):
        npusim.load(path, intermediates=tmp_path / "old/intermediates")
