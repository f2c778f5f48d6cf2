"""`verify` against TOSA's reference model, and PyTorch's names, on programs made here as ExecuTorch would."""

import json
from pathlib import Path

import numpy as np
import pytest

import npusim
from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from npusim.performance import replace
from tests.cli.conftest import cli  # noqa: F401
from tests.formats.containers import Pte, delegate_blob
from tests.study.test_verify import without_database
from tests.support.releases import since
from tests.tosa import operators as op
from tests.tosa.graph import Graph

pytestmark = since("5.0")

U55, U85 = "ethos-u55-128", "ethos-u85-256"
SHAPE = (1, 8, 8, 8)
FRAMES = [
    'File "/home/ada/net.py", line {}, in forward',
    '  File "/env/torch/nn/modules/conv.py", line 565, in forward',
    '  File "/env/executorch/backends/arm/_passes/rewrite_conv_pass.py", line 648, in call',
]


class Network:
    """Three convolutions with a pool among them. `wrong` names the one whose result is off by some steps."""

    def __init__(self, seed="net", wrong=None, dtype="int8"):
        self.graph, self.modules = Graph(), {}
        self.graph.seed(seed)
        x = self.graph.input(SHAPE, dtype)
        for name in ("stem", "body.0", "pool", "head"):
            if name == "pool":
                x = op.max_pool(self.graph, x, (3, 3), pad=(1, 1, 1, 1))
                self.modules[x.name] = name
                continue
            total = op.conv(self.graph, x, 8, pad=(1, 1, 1, 1))
            zero_points = (0, 3 * (name == wrong))
            x = op.rescale(
                self.graph, total, dtype, 10, zero_points=zero_points, per_channel=True, wide=dtype == "int8"
            )
            self.modules |= {total.name: name, x.name: name}
        self.graph.output(x)
        self.tosa = bytes(self.graph.serialize())

    def tensor(self, module):
        return [tensor for tensor, name in self.modules.items() if name == module][-1]

    def debug_json(self):
        return json.dumps(
            [
                {
                    "tosa_info": {"node_name": tensor},
                    "torch_info": {
                        "stack_trace": [FRAMES[0].format(len(name)), *FRAMES[1:]],
                        "node_trace": [{"name": "node", "target": f"aten.{function}.default"}],
                        "nn_module_stack": {"self": ["", "Net"], "child": [name, "Module"]},
                        "torch_fn": [f"{function}_{name}", f"function.{function}"],
                    },
                }
                for tensor, name in self.modules.items()
                for function in ["max_pool2d" if name == "pool" else "conv2d"]
            ]
        )

    def write(self, folder, tag=0, debug=True):
        folder.mkdir(exist_ok=True)
        (folder / f"output_tag{tag}_TOSA-1.0+INT.tosa").write_bytes(self.tosa)
        if debug:
            (folder / "debug.json").write_text(self.debug_json())
        return folder


def exported(path, *networks, npu=U55, flags=(), said=""):
    """A .pte whose delegates run one after another. `said` is what it records of Vela's flags."""
    pte = Pte()
    values = [pte.tensor(SHAPE) for _ in range(len(networks) + 1)]
    for number, network in enumerate(networks):
        raw = compile_model(network.tosa, find_npu(npu), None, ["--output-format=raw", *flags]).model
        pte.delegate(delegate_blob(raw), values[number : number + 2])
    path.write_bytes(pte.pack(values[:1], values[-1:], flags=said))
    return path


@pytest.mark.parametrize(("npu", "dtype"), [(U55, "int8"), (U85, "int16")])
def test_a_right_build_of_tosa_passes(npu, dtype, tmp_path, cli):  # noqa: F811
    (tmp_path / "net.tosa").write_bytes(Network(dtype=dtype).tosa)
    status, out, _ = cli("verify", "net.tosa", "--npu", npu, "--samples", 1, "--json", "result.json")
    result = json.loads(Path("result.json").read_text())
    assert (status, result["compared"], result["interpreters"]) == (0, 4, ["tosa-reference"])
    assert "matches net.tosa" in out


@pytest.mark.parametrize("wrong", ["stem", "body.0", "head"])
def test_the_first_wrong_tensor_of_tosa_is_named(wrong, tmp_path):
    network = Network()
    (tmp_path / "net.tosa").write_bytes(network.tosa)
    (tmp_path / "other.tosa").write_bytes(Network(wrong=wrong).tosa)
    found = npusim.verify(tmp_path / "net.tosa", npusim.load(tmp_path / "other.tosa", U55)).first_mismatch
    assert (found.layer, found.actual - found.expected) == (network.tensor(wrong), 3)


def test_an_output_that_is_constant_or_an_input_is_compared_too(tmp_path):
    graph = Graph()
    x = graph.input(SHAPE, "int8")
    graph.output(graph.operator("IDENTITY", [x]))
    graph.output(graph.operator("IDENTITY", [graph.constant(graph.random(SHAPE, "int8"), "int8")]))
    (tmp_path / "net.tosa").write_bytes(graph.serialize())
    result = npusim.verify(tmp_path / "net.tosa", npusim.load(tmp_path / "net.tosa", U85), samples=1)
    assert (result.passed, result.compared) == (True, 2)


def test_a_masked_operand_of_a_select_is_not_taken_for_a_wrong_tensor(tmp_path):
    graph = Graph()
    operands = [graph.input((2, 3), "int8"), graph.constant((2, 3, 1), "shape")]
    tiled = op.tile(graph, graph.operator("RESHAPE", operands, (2, 3, 1)), (1, 1, 3))
    mask, other = graph.constant([[[1, 1, 0]]], "bool"), graph.input((2, 3, 3), "int8")
    graph.output(graph.operator("SELECT", [mask, tiled, other], other.shape, "int8"))
    (tmp_path / "net.tosa").write_bytes(graph.serialize())
    program = without_database(npusim.load(tmp_path / "net.tosa", U85))
    assert npusim.verify(tmp_path / "net.tosa", program).passed


def test_values_for_which_tosa_defines_nothing_leave_a_layer_unchecked(tmp_path):
    graph = Graph()
    x = graph.input(SHAPE, "int32")
    graph.output(op.binary(graph, "ADD", x, x))
    graph.output(op.binary(graph, "MAXIMUM", x, x, op.PROPAGATE))
    (tmp_path / "net.tosa").write_bytes(graph.serialize())
    program = npusim.load(tmp_path / "net.tosa", U85)
    assert npusim.verify(tmp_path / "net.tosa", program, samples=1).passed
    result = npusim.verify(tmp_path / "net.tosa", program, [np.full((1, *SHAPE), 2**31 - 1, np.int32)])
    assert not result.passed and "does not define" in result.unchecked[0].reason


def test_layers_have_pytorchs_names_and_the_users_own_line(tmp_path, cli):  # noqa: F811
    folder = Network().write(tmp_path / "parts")
    model = exported(tmp_path / "net.pte", Network())
    timing = npusim.Simulator(npusim.load(model, intermediates=folder)).time()
    assert [(layer.name, layer.operator, layer.source) for layer in timing.layers] == [
        ("stem", "aten.conv2d", "/home/ada/net.py:4"),
        ("body.0", "aten.conv2d", "/home/ada/net.py:6"),
        ("pool", "aten.max_pool2d", "/home/ada/net.py:4"),
        ("head", "aten.conv2d", "/home/ada/net.py:4"),
    ]
    for command in ("time", "run", "disasm"):
        assert "body.0" in cli(command, model, "--intermediates", folder).out
    assert "net.py:6" in cli("time", model, "--intermediates", folder).out
    for command in (["info"], ["check"], ["compare", model], ["time", "--report", "net.html"]):
        assert cli(*command, model, "--intermediates", folder).status == 0
    assert "Source: /home/ada/net.py:6" in Path("net.html").read_text()
    reading = ["--method=forward", f"--intermediates={folder}"]
    assert cli("sweep", model, *reading, "--vary", "clock_mhz=100,200", "--csv", "points.csv").status == 0
    assert " ".join(reading) in Path("points.csv").read_text()


def test_names_carry_over_to_a_delegate_that_vela_built_otherwise(tmp_path):
    model = exported(tmp_path / "net.pte", Network(), flags=["--tensor-allocator=LinearAlloc"])
    program = npusim.load(model, intermediates=Network().write(tmp_path / "parts"))
    assert [layer.name for layer in program.streams[0].layers.values()] == ["stem", "body.0", "pool", "head"]
    assert "--vela-executable" in program.assumed[0]
    told = exported(
        model, Network(), flags=["--tensor-allocator=LinearAlloc"], said="--tensor-allocator LinearAlloc"
    )
    assert not npusim.load(told, intermediates=tmp_path / "parts").assumed


def test_flags_in_a_file_that_name_paths_do_not_reach_vela(tmp_path):
    said = f"--output-dir={tmp_path / 'written'} --config={tmp_path / 'own.ini'} --system-config=Own"
    model = exported(tmp_path / "net.pte", Network(), said=said)
    program = npusim.load(model, intermediates=Network().write(tmp_path / "parts"))
    assert program.streams[0].source.is_certain and not (tmp_path / "written").exists()


def test_each_delegate_finds_its_own_graph_among_alike_ones(tmp_path):
    first, second, stale = (Network(seed) for seed in ("net", "second", "stale"))
    for tag, network in enumerate((stale, second, first)):
        folder = network.write(tmp_path / "parts", tag)
    model = exported(tmp_path / "net.pte", first, second)
    program = npusim.load(model, intermediates=folder)
    assert [stream.source.tosa for stream in program.streams] == [first.tosa, second.tosa]
    assert "stem of stream 1" in {layer.name for layer in program.streams[1].layers.values()}
    result = npusim.verify(model, intermediates=folder, samples=1)
    assert (result.passed, result.compared) == (True, 8)


def test_a_wrong_delegate_is_blamed_by_pytorchs_name(tmp_path, cli):  # noqa: F811
    Network("second").write(tmp_path / "parts", 1)
    folder = Network().write(tmp_path / "parts")
    model = exported(tmp_path / "net.pte", Network("second"), Network(wrong="body.0"))
    status, out, _ = cli("verify", model, "--intermediates", folder, "--json", "result.json")
    found = json.loads(Path("result.json").read_text())["first_mismatch"]
    assert (status, found["layer"], found["operator"]) == (1, "body.0 of stream 1", "aten.conv2d")
    assert (found["stream"], found["tensor"]) == (1, Network().tensor("body.0"))
    assert "net.py:6" in out


def test_a_delegate_that_no_input_reaches_is_not_verified(tmp_path):
    folder = Network().write(tmp_path / "parts")
    program = npusim.load(model := exported(tmp_path / "net.pte", Network(), Network()), intermediates=folder)
    skip = npusim.program.CpuOperator("JUMP", "end", (), (), npusim.program.Jump(len(program.nodes) + 1))
    at = program.nodes.index(program.streams[1])
    result = npusim.verify(model, replace(program, nodes=(*program.nodes[:at], skip, *program.nodes[at:])))
    assert not result.passed and result.first_mismatch is None
    assert {layer.reason for layer in result.never_checked} == {"the input did not lead to its delegate"}


def _other_ends(folder):
    graph = Graph()
    graph.output(graph.operator("IDENTITY", [graph.input((1, 2, 2, 8), "int8")]))
    (folder / "output_tag0.tosa").write_bytes(graph.serialize())


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (Path.rmdir, "parts is not a folder; give the folder that dump_intermediate_artifacts_to wrote"),
        (lambda folder: None, "parts has no output*.tosa files"),
        (_other_ends, "parts has no TOSA graph with the inputs and outputs of net"),
        (Network("retrained").write, "parts has no TOSA graph with the weights and scales of net"),
        (lambda folder: (folder / "output_tag0.tosa").write_bytes(Network().tosa[:900]), "cut short"),
    ],
)
def test_a_folder_that_is_missing_or_of_another_export_gets_one_error(fill, message, tmp_path, cli):  # noqa: F811
    (tmp_path / "parts").mkdir()
    fill(tmp_path / "parts")
    status, _, err = cli("verify", exported(tmp_path / "net.pte", Network()), "--intermediates", "parts")
    assert status == 2 and message in " ".join(err.split())


def test_a_pte_needs_its_intermediates_and_nothing_else_takes_them(tmp_path, example):
    with pytest.raises(npusim.UsageError, match="give --intermediates DIR"):
        npusim.verify(exported(tmp_path / "net.pte", Network()))
    with pytest.raises(npusim.UsageError, match="not an ExecuTorch program"):
        npusim.load(example, U55, intermediates=tmp_path)


@pytest.mark.parametrize("text", ["", "{}", "[1]", '[{"tosa_info": {"node_name": "layer_1"}}]', "[" * 9999])
def test_a_debug_file_that_is_not_this_graphs_is_passed_over(text, tmp_path):
    (Network().write(tmp_path / "parts") / "debug.json").write_text(text)
    program = npusim.load(exported(tmp_path / "net.pte", Network()), intermediates=tmp_path / "parts")
    operators = [layer.operator for layer in program.streams[0].layers.values()]
    assert operators == ["CONV2D", "CONV2D", "MAX_POOL2D", "CONV2D"]
