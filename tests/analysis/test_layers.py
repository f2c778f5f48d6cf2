"""The layers that addresses show, against those of Vela's debug database."""

import pytest

import npusim
from npusim.performance import replace
from npusim.program import Stream
from npusim.report.timing_text import bottleneck
from npusim.study.compare import compare
from npusim.timing import simulate
from tests.corpus.manifest import CORPUS, entries
from tests.support.operators import Operators

FAMILIES = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]


def without_database(program):
    nodes = (replace(node, layers={}) if isinstance(node, Stream) else node for node in program.nodes)
    return replace(program, nodes=tuple(nodes))


def rows(program):
    return [(layer.cycles, layer.macs, layer.operations) for layer in simulate(program).layers]


@pytest.mark.parametrize("npu", FAMILIES)
@pytest.mark.parametrize("goal", ["Performance", "Size"])
def test_stripes_and_slices_are_rejoined(example_for, npu, goal):
    program = example_for(npu, memory_mode="Shared_Sram", vela_flags=("--optimise", goal))
    *named, softmax = rows(program)
    inferred = rows(without_database(program))
    assert inferred[: len(named)] == named
    assert sum(cycles for cycles, _, _ in inferred[len(named) :]) == softmax[0]
    assert len(inferred) <= len(named) + 3


def test_repeats_belong_to_their_layer(compile_model):
    model = Operators()
    x = model.conv(model.input((1, 16, 16, 8)), 48, name="before")
    for name in ("first", "second"):  # alike in all but their addresses
        x = model.transpose(model.reshape(x, (1, 256, 2, 24)), (0, 1, 3, 2))
        x = model.conv(model.reshape(x, (1, 16, 16, 48)), 48, name=name)
    program = compile_model(model, x)
    layers = simulate(program).layers
    assert [layer.operator for layer in layers] == ["Conv2D", "Transpose", "Conv2D", "Transpose", "Conv2D"]
    assert len(layers[1].operations) >= 256 and "and 2 Transpose layers take" in bottleneck(simulate(program))
    assert rows(without_database(program)) == rows(program)


def test_steps_whose_source_vela_loses_keep_its_operator(compile_model):
    model = Operators()
    program = compile_model(model, model.arg_max(model.conv(model.input((1, 8, 8, 8)), 5), 3))
    assert [layer.operator for layer in simulate(program).layers] == ["Conv2D", "ArgMax"]


def test_compare_pairs_a_build_with_itself_without_names(example_for):
    program = example_for(vela_flags=("--optimise", "Size"))
    pairs = compare(*map(npusim.Simulator, (program, without_database(program))), outputs=False).layers
    with_macs = [(a, b) for a, b in pairs if a and a.macs]
    assert len(with_macs) > 20 and all(a.cycles == b.cycles for a, b in with_macs)


@pytest.mark.corpus
@pytest.mark.parametrize("npu", ["ethos-u55-256", "ethos-u85-256"])
def test_public_models_have_their_layers_without_a_database(shared, npu):
    found = total = 0
    for entry in entries("source"):
        if (path := CORPUS / entry["file"]).stat().st_size < 400_000:
            program = npusim.load(path, npu)
            named = rows(program)
            found += len(set(named) & set(rows(without_database(program))))
            total += len(named)
    assert found > 0.9 * total
