"""Does an export that follows the advice, with the very passes that it names, save what it said?"""

import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.exir.passes.quantize_io_pass import QuantizeInputs, QuantizeOutputs
from torch import nn

import npusim
from npusim.study.advice import losses
from tests.executorch.exports import UNCHECKED, export, quantised, save
from tests.support.advice import assert_follows


def test_integer_inputs_and_outputs(tmp_path):
    spec, inputs = EthosUCompileSpec("ethos-u55-128"), (torch.rand(1, 3, 32, 32),)
    module = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(16, 8, 3, 2))
    program = torch.export.export(quantised(module, inputs, spec), inputs)

    def timed(*passes):
        edge = to_edge_transform_and_lower(
            program, partitioner=[EthosUPartitioner(spec)], compile_config=UNCHECKED
        )
        edge = edge.transform([each(edge, [0]) for each in passes])
        return npusim.Simulator(npusim.load(save(edge.to_executorch(), tmp_path))).time()

    before, after = timed(), timed(QuantizeInputs, QuantizeOutputs)
    first = losses(before)[0]
    assert first.change.endswith("QuantizeInputs and QuantizeOutputs")
    assert_follows(first, before, after)


def test_narrower_indices(tmp_path):
    module = nn.Embedding(20, 8)

    def timed(dtype):
        path, _ = export(tmp_path, module, (torch.arange(6, dtype=dtype)[None],), "ethos-u85-256")
        return npusim.Simulator(npusim.load(path)).time()

    before = timed(torch.int64)
    (loss,) = (each for each in losses(before) if "int32 inputs" in each.change)
    assert_follows(loss, before, timed(torch.int32))
