"""Do CPU operators cost what Arm's runner executes, and what silicon takes?"""

import pickle
import tomllib

import pytest

import npusim
from benchmarks.cpu import executorch_cases, silicon, tflite_cases
from benchmarks.cpu.counting import tflite_counts
from benchmarks.cpu.fitting import fit
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.hardware.settings import CONFIGS
from npusim.performance import replace
from npusim.program import CpuOperator, OperandType, Signature
from npusim.timing.cpu import CORES, cost, cpu_cycles, cpu_instructions
from npusim.timing.cpu.operators import EXECUTORCH, TFLITE_MICRO
from tests.corpus.manifest import CORPUS, entries
from tests.support.operators import Operators
from tests.support.tools import require_tools

M55 = "cortex-m55"


def nodes_of(model, path, *outputs):
    return read_vela_tflite(model.save(path / "model.tflite", *outputs).read_bytes(), "", None).nodes


def node(operator, inputs, output, dtype="int8", **options):
    *operands, result = (OperandType(shape, dtype) for shape in (*inputs, output))
    return CpuOperator(operator, "", (), (), signature=Signature(tuple(operands), (result,), options))


def cases_of(operator, types, count, seed=2026):
    cases = (executorch_cases if "::" in operator else tflite_cases).Cases(operator, types, seed)
    for _ in range(count):
        cases.add_case()
    return cases


@pytest.mark.parametrize("operator", [*TFLITE_MICRO, *EXECUTORCH])
def test_each_operator_has_a_cost_on_any_shape_and_type(operator):
    for types in (executorch_cases if "::" in operator else tflite_cases).types_of(operator):
        for each in cases_of(operator, types, 3).nodes():
            assert all(cpu_cycles(each, core) > 0 for core in CORES), types


def test_the_cost_needs_no_kernel_and_survives_pickling(tmp_path):
    model = Operators()
    (conv,) = nodes_of(model, tmp_path, model.conv(model.input((1, 8, 8, 4)), 8, 3))
    assert cpu_cycles(pickle.loads(pickle.dumps(replace(conv, kernel=None))), M55) == cpu_cycles(conv, M55)


def test_weights_cost_a_wait_but_a_table_only_for_the_rows_that_are_read(tmp_path):
    model = Operators()
    table, indices = model.random_constant((1000, 16), "int8"), model.integers((3,), 0, 999)
    rows = model.gather(table, indices)
    gather, dense = nodes_of(model, tmp_path, model.fully_connected(rows, 10))
    assert [cpu_instructions(each).constant_bytes for each in (gather, dense)] == [3 * 16, 10 * (16 + 4)]
    instructions, rates = cpu_instructions(dense).instructions, CORES[M55]
    waits = cpu_cycles(dense, M55) - rates.cycles_per_instruction * instructions
    assert waits == pytest.approx(200 * rates.cycles_per_constant_byte, abs=1)


def test_the_nearest_type_stands_in_for_one_without_a_kernel():
    def cycles(dtype):
        return cpu_cycles(node("RESIZE_BILINEAR", [(1, 4, 4, 8)], (1, 8, 8, 8), dtype), M55)

    assert cycles("uint8") == cycles("int8") != cycles("float32") == cycles("float64")


@pytest.mark.parametrize(
    "odd",
    [
        node("MY_CUSTOM_OPERATOR", [(4,)], (4,)),
        node("WHILE", [(4,)], (4,)),
        node("CONV_2D", [(4,)], (4,)),
        node("CONV_2D", [(1, 4, 4, 4), (4, 1, 1, 0)], (1, 4, 4, 4), strideH=1, strideW=1),
        node(
            "MAX_POOL_2D", [(1, 4, 4, 4)], (1, 4, 4, 4), strideH=0, strideW=0, filterHeight=9, filterWidth=9
        ),
        node("RELU", [(-1, 4)], (-1, 4)),
    ],
)
def test_what_is_unknown_or_malformed_has_no_cost(odd):
    assert cpu_cycles(odd, M55) is None


def test_each_core_has_its_own_cost_and_another_has_none():
    relu = node("RELU", [(400,)], (400,))
    assert cpu_cycles(relu, M55) > cpu_cycles(relu, "cortex-m85") and cpu_cycles(relu, "other") is None


def test_the_fit_finds_the_terms_that_matter():
    rows = [{"calls": 1, "rows": r, "elements": r * c, "idle": c} for r in (1, 5, 40) for c in (2, 9, 70)]
    counts = [300 + 11 * row["rows"] + 4 * row["elements"] for row in rows]
    assert fit(rows, counts) == pytest.approx({"calls": 300, "rows": 11, "elements": 4})


@pytest.mark.corpus
@pytest.mark.parametrize("model", silicon.MODELS)
def test_mlperf_tiny_is_within_a_fifth_of_silicon(shared, model):
    for core, places in silicon.WHOLE_MODELS.items():
        cycles = sum(cpu_cycles(each, core) for each in silicon.cpu_nodes(model))
        for measured in places.values():
            assert cycles == pytest.approx(measured[silicon.MODELS.index(model)], rel=0.2)


@pytest.mark.corpus
@pytest.mark.parametrize(
    "entry",
    [entry for entry in entries("source") + entries("compiled") if not entry["file"].endswith(".bin")],
    ids=lambda entry: entry["name"],
)
def test_every_operator_of_the_corpus_has_a_cost(entry):
    """A source model is read as it is, so all of its operators count, whichever an NPU would take."""
    path = CORPUS / entry["file"]
    program = npusim.load(path) if path.suffix == ".pte" else read_vela_tflite(path.read_bytes(), "", None)
    operators = [each for each in program.all_nodes if isinstance(each, CpuOperator)]
    assert {each.operator for each in operators if cpu_cycles(each, M55) is None} == set()


@pytest.mark.corpus
def test_the_table_agrees_with_arms_runner_on_the_example(example):
    require_tools("qemu-system-arm")
    nodes = read_vela_tflite(model := example.read_bytes(), "", None).nodes
    predicted = sum(cpu_instructions(each).instructions for each in nodes)
    assert predicted == pytest.approx(sum(tflite_counts(model)), rel=0.05)


@pytest.mark.parametrize("name", ["tflite-micro", "executorch"])
def test_an_operators_tables_read_alone_as_in_the_whole_file(name):
    whole = tomllib.loads((CONFIGS / "kernels" / f"{name}.toml").read_text("utf-8"))
    assert {operator: cost._kernels_of(operator) for operator in whole} == whole != {}
