"""Does any export run? Programs with no delegate must equal ExecuTorch's own runtime in every bit."""

import numpy as np
import pytest
import torch
from executorch.backends.arm.ethosu import EthosUCompileSpec
from executorch.devtools import BundledProgram
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from functorch.experimental import control_flow
from torch import nn
from torch._higher_order_ops.scan import scan

import npusim
from tests.executorch.exports import arrays, export, lowered, on_executorch, quantised, save

NPU = "ethos-u55-128"


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x, y):
        return self.function(x, y)


class Accumulating(nn.Module):
    """Its state is read through a view."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.arange(6.0).reshape(2, 3))

    def forward(self, x):
        y = x + self.total.view(1, 6)
        self.total.copy_(y.view(2, 3) * 0.5)
        return y


def masked(x, y):
    chosen = x[x > 0]
    return chosen * 2, chosen.shape[0]


CPU_PROGRAMS = {
    "views": lambda x, y: (x.view(3, 4).sin().view(2, 6) @ y.view(6, 2)).view(4),
    "lists": lambda x, y: (*torch.cat([x, y]).split([3, 5]), *x.topk(2), x[:, torch.tensor([2, 0])]),
    "strings_and_types": lambda x, y: (nn.functional.gelu(x, approximate="tanh").half(), (x > y).long(), x),
    "cond": lambda x, y: torch.cond(x.sum() > 0, lambda a, b: a + b.cos(), lambda a, b: a * b, (x, y)) + 1,
    "map": lambda x, y: control_flow.map(lambda row, b: row.exp() + b[0], x, y),
    "scan": lambda x, y: scan(lambda carry, row: (carry + row, carry * row), y[0].clone(), x),
    "data_dependent_shape": masked,
    "item": lambda x, y: (y * x.max().item(), x.argmax().item()),
}


def assert_equal(outputs, expected):
    for output, wanted in zip(outputs, expected, strict=True):
        np.testing.assert_array_equal(output, wanted, strict=True)


def assert_close(outputs, expected):
    """PyTorch's quantised model rounds in its own way."""
    for output, wanted in zip(outputs, arrays(expected), strict=True):
        assert output.shape == wanted.shape and np.ptp(wanted) > 0
        np.testing.assert_allclose(output, wanted, atol=np.ptp(wanted) / 50)


@pytest.mark.parametrize("name", CPU_PROGRAMS)
def test_cpu_programs_equal_executorchs_runtime(name, tmp_path):
    x, y = torch.randn(4, 3), torch.randn(4, 3)
    path = save(lowered({"forward": (Calling(CPU_PROGRAMS[name]), (x, y))}), tmp_path)
    program, reference = npusim.load(path, NPU), on_executorch(path)
    simulator = npusim.Simulator(program)
    for inputs in (x, y), (-x, y), (y, x):
        assert_equal(simulator.run(arrays(inputs)), reference(*inputs))
    assert not program.keeps_state and not npusim.check(program).findings


def test_inputs_and_outputs_that_the_export_did_not_plan(tmp_path):
    inputs, planning = (torch.randn(4, 3), torch.randn(4, 3)), MemoryPlanningPass(alloc_graph_input=False)
    manager = lowered({"forward": (Calling(CPU_PROGRAMS["views"]), inputs)}, memory_planning_pass=planning)
    program = npusim.load(path := save(manager, tmp_path), NPU)
    assert_equal(npusim.Simulator(program).run(arrays(inputs)), on_executorch(path)(*inputs))
    assert {name: size for name, _, size in program.reservations}["inputs and outputs"] == 96


def test_an_input_may_be_smaller_than_its_bound(tmp_path):
    rows, module = torch.export.Dim("rows", max=8), Calling(lambda x, y: (x.view(-1).tanh(), x @ y))
    x, y = torch.randn(9, 3), torch.randn(3, 2)
    path = save(lowered({"forward": (module, (x[:4], y))}, dynamic_shapes=({0: rows}, None)), tmp_path)
    simulator, reference = npusim.Simulator(npusim.load(path, NPU)), on_executorch(path)
    for count in 8, 2, 5:
        assert_equal(simulator.run(arrays((x[:count], y))), reference(x[:count], y))
    with pytest.raises(npusim.UsageError, match=r"up to \(8, 3\)"):
        simulator.run(arrays((x, y)))


def test_a_kernels_refusal_names_the_operator_and_the_cause(tmp_path):
    table, indices = torch.randn(4, 3), torch.tensor([1, 2])
    path = save(lowered({"forward": (Calling(nn.functional.embedding), (indices, table))}), tmp_path)
    simulator = npusim.Simulator(npusim.load(path, NPU))
    with pytest.raises(npusim.HostError, match=r"aten::embedding.*7"):
        simulator.run(arrays((indices + 6, table)))
    assert_equal(simulator.run(arrays((indices, table))), arrays(table[indices]))


@pytest.mark.parametrize("has_data", [True, False])
def test_mutable_buffers_last_until_a_reset(has_data, tmp_path):
    samples, passes = torch.randn(3, 1, 6), [InitializedMutableBufferPass(["total"])] * has_data
    reference = Accumulating()
    program = npusim.load(
        save(lowered({"forward": (reference, (samples[0],))}, passes=passes), tmp_path), NPU
    )
    reference.total.mul_(has_data)
    expected, simulator = torch.stack([reference(x) for x in samples]), npusim.Simulator(program)
    for _ in range(2):
        assert_equal(simulator.run_many(arrays(samples)), arrays(expected))
        simulator.reset()
    result = npusim.check(program)
    unset = [warning for warning in result.warnings if "no initial data" in warning.message]
    assert not result.findings and len(unset) == len(program.assumed) == (not has_data)


def test_channels_last_arrays_are_in_pytorchs_order_and_raw_files_in_memory_order(tmp_path, cli):
    x = torch.randn(1, 8, 8, 8).to(memory_format=torch.channels_last)
    path, reference = export(
        tmp_path, Calling(lambda a, b: nn.functional.max_pool2d(a, 3, 1, 1).atan2(b)), (x, x + 3)
    )
    (y,) = npusim.Simulator(npusim.load(path)).run(arrays((x, x + 3)))
    assert_close([y], reference(x, x + 3))
    x.permute(0, 2, 3, 1).numpy().tofile("x.bin")
    np.save("b.npy", (x + 3).numpy())
    for name in "y.bin", "y.npy":
        assert cli("run", path, "-i", "x.bin", "-i", "b.npy", "-o", name).status == 0
    assert_equal([np.load("y.npy"), np.fromfile("y.bin", "f4")], [y, y.transpose(0, 2, 3, 1).ravel()])


def test_an_input_that_is_no_tensor_may_be_given_or_left_out(tmp_path, cli):
    x = torch.randn(2, 5)
    path, reference = export(tmp_path, Calling(lambda n, a: a * n), (3, x))
    simulator = npusim.Simulator(npusim.load(path))
    for inputs in [x.numpy()], [3, x.numpy()]:
        assert_close(simulator.run(inputs), reference(3, x))
    np.save("x.npy", x.numpy())
    for number, status in (3, 0), (4, 2):
        np.save("n.npy", number)
        assert (done := cli("run", path, "-i", "n.npy", "-i", "x.npy")).status == status
    assert "fixed it at 3" in done.err


def test_weights_in_a_ptd_file(tmp_path):
    x, folders = torch.randn(1, 6), [tmp_path / name for name in ("ours", "other")]
    for folder, width in zip(folders, (6, 4), strict=True):
        folder.mkdir()
        module = nn.Sequential(nn.Linear(6, width), nn.LayerNorm(width))
        folder_model, reference = export(folder, module, (x,), only=[nn.Linear], external_constants=True)
    assert_close(npusim.Simulator(npusim.load(folder_model)).run(arrays(x)), reference(x))
    with pytest.raises(npusim.FormatError, match=r"is not the \[4\] tensor"):
        npusim.load(folder_model, ptd=next(folders[0].glob("*.ptd")))


def test_a_bundle_runs_the_cases_of_every_method(tmp_path, cli):
    spec, x = EthosUCompileSpec(NPU), torch.randn(1, 6)
    modules = {name: quantised(nn.Linear(6, 4), (x,), spec) for name in ("forward", "other")}
    manager = lowered({name: (module, (x,)) for name, module in modules.items()}, spec)
    for error, status in (0, 0), (1, 1):
        offsets = {"forward": 0, "other": error}
        suites = [MethodTestSuite(n, [MethodTestCase([x], [m(x) + offsets[n]])]) for n, m in modules.items()]
        bundle = serialize_from_bundled_program_to_flatbuffer(BundledProgram(manager, suites))
        (tmp_path / "model.bpte").write_bytes(bundle)
        done = cli("run", "model.bpte")
        assert done.status == status and f"{2 - error} of 2 bundled cases passed" in done.out
        assert "give --method for other" in " ".join(done.out.split())
    assert cli("run", "model.bpte", "--method", "forward").status == 0
    assert cli("run", "model.bpte", "--atol", "1.1").status == 0
