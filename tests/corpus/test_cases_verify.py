"""`verify`, `compare` and `sweep` give the known answers on public models, and on files that misled them."""

import json
import shutil
from pathlib import Path

import pytest

import npusim
from npusim.formats.tflite import read_model
from npusim.host.reference import LITERT
from npusim.study.verify import verify
from tests.cli.conftest import cli  # noqa: F401
from tests.corpus.manifest import CORPUS, entries
from tests.study.test_verify import with_changed_bias, without_database
from tests.support.paths import SHARED

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("shared")]

U55, U65, U85 = "ethos-u55-128", "ethos-u65-256", "ethos-u85-256"
SOURCES, CASES, STUDIES = SHARED / "corpus/source", SHARED / "cases/verify", SHARED / "cases/studies"


@pytest.fixture
def command(cli):  # noqa: F811
    def command(*arguments):
        status, out, err = cli(*arguments, "--json", "result.json")
        return status, " ".join((out + err).split()), json.loads(Path("result.json").read_text())

    return command


def test_a_build_that_is_a_step_off_one_way_fails(command):
    source = SOURCES / "person_detect_uint8.tflite"
    status, text, result = command("verify", source, "--compiled", CASES / "biased_vela.tflite")
    assert (status, result["first_mismatch"]["layer"]) == (1, "MobilenetV1/Conv2d_0/Relu6")
    assert "too high" in text and not result["rounding"]


def test_a_build_within_rounding_of_litert_passes(command):
    status, _, result = command("verify", CASES / "relu6.tflite", "--npu", U65)
    (rounding,) = result["rounding"]
    assert (status, rounding["interpreter"], rounding["differing"], rounding["elements"]) == (
        0,
        LITERT,
        2,
        2380,
    )


def test_it_says_that_only_litert_agrees(command):
    status, text, result = command("verify", CASES / "oracles_disagree.tflite", "--npu", U65)
    assert status == 0 and "only litert-reference agrees" in text
    assert [layer["agrees"] for layer in result["disagreements"]] == [LITERT]


@pytest.mark.parametrize(
    ("source", "build", "layer"),
    [("bmm", "bmm_u55", "culprit"), ("bmm", "bmm_u85", "culprit"), ("split", "split", "after_d")],
)
def test_a_build_that_cannot_run_is_blamed(command, source, build, layer):
    status, text, result = command(
        "verify", CASES / f"{source}.tflite", "--compiled", CASES / f"{build}_vela.tflite"
    )
    assert (status, result["first_mismatch"]["layer"], result["faults"][0]["layer"]) == (1, layer, layer)
    assert "damaged" not in text


def test_a_fused_table_is_compared_with_its_own_tensor():
    wrong = verify(CASES / "fused.tflite", npusim.load(CASES / "fused_vela.tflite")).first_mismatch
    assert (wrong.layer, wrong.includes, wrong.largest) == ("gate", ("conv",), 16)


@pytest.mark.parametrize(
    ("name", "npu", "layer"),
    [
        ("fc", U85, "culprit"),
        ("stride4", U85, "culprit"),
        ("slice_depthwise", U55, "depthwise_conv_2d"),
        ("slice_dilated", U55, "conv_2d"),
        ("strided_slice_conv", U55, "conv_2d"),
    ],
)
def test_what_vela_5_2_miscompiles_is_located(name, npu, layer):
    source = CASES / f"vela_5.2/{name}.tflite"
    program = npusim.load(source, npu, memory_mode="Shared_Sram")
    if not program.compilation.version.startswith("5.2"):
        pytest.skip("needs Vela 5.2")
    assert verify(source, program).first_mismatch.layer == layer


def test_a_race_that_a_product_ships_with_is_shown(command):
    (entry,) = (entry for entry in entries("compiled") if entry["name"] == "imx93_selfie_u65-256_v3.9")
    status, text, result = command("verify", CORPUS / entry["source"], "--compiled", CORPUS / entry["file"])
    assert status == 0 and "Vela left 1 race" in text
    assert [race["operator"] for race in result["warnings"]] == ["RESIZE_BILINEAR"]


def test_the_search_keeps_within_the_systems_sram():
    def choice(*goals, **settings):
        sweep = npusim.sweep(
            SOURCES / "mlperf_vww.tflite", npu=U65, goals=["latency<1ms", *goals], **settings
        )
        assert sweep.met
        return sweep.choice().figures.cycles, sweep.choice().figures.sram_bytes

    assert choice(overrides={"sram.size": 16384}) == choice("sram=16384")


def test_work_that_moves_to_the_cpu_fails_the_gate(cli, command):  # noqa: F811
    model = STUDIES / "convs.tflite"
    cli("run", model, "--npu", U55, "--json", "baseline.json")
    for baseline, metrics in ("baseline.json", ["latency", "cpu_operators"]), (model, ["cpu_operators"]):
        options = "--npu", U55, "--vela=--ignore-ops CONV_2D", "--threshold", "0"
        status, _, result = command("compare", baseline, model, *options)
        assert (status, [each["metric"] for each in result["regressions"]]) == (1, metrics)


def test_one_more_channel(command):
    _, text, result = command("compare", *(STUDIES / f"{depth}_channels_vela.tflite" for depth in (16, 17)))
    assert [None in pair.values() for pair in result["layers"]] == [False] * 4
    assert "17 channels are stored as 32" in text


def test_a_compiled_model_meets_a_goal_on_its_own_npu(cli):  # noqa: F811
    assert cli("sweep", SHARED / "cases/memory/u85.pte", "--npu", U85, "--goal", "latency<1ms").status == 0


@pytest.mark.parametrize("npu", [U55, U65, U85])
@pytest.mark.parametrize("source", sorted(SHARED.glob("corpus/source/*.tflite")), ids=lambda path: path.stem)
def test_every_corpus_model_passes(source, npu):
    result = verify(source, npusim.load(source, npu), samples=2)
    assert (result.first_mismatch, result.unchecked) == (None, ())


@pytest.mark.parametrize("npu", [U55, U85])
def test_a_changed_bias_in_any_layer_of_resnet_is_located(shared, tmp_path, npu):
    source = Path(shutil.copy(shared / "corpus" / "source" / "mlperf_resnet.tflite", tmp_path))
    graph = read_model(source.read_bytes()).subgraphs[0]
    layers = [graph.tensors[op.outputs[0]].name for op in graph.operators if len(op.inputs) == 3]
    assert len(layers) == 10
    for layer in layers:
        program = npusim.load(with_changed_bias(source, layer, 3, 3), npu)
        for build in (program, without_database(program)):
            assert verify(source, build).first_mismatch.layer == layer


@pytest.mark.parametrize(("case", "operator"), [("transpose_uint8", "TRANSPOSE"), ("sum_int8", "SUM")])
def test_velas_own_faults_are_located(shared, case, operator):
    folder = shared / "corpus" / "miscompiled" / case
    wrong = verify(folder / "source.tflite", npusim.load(folder / "model_vela.tflite")).first_mismatch
    assert (wrong.operator, wrong.stream) == (operator, 0)
    assert wrong.largest > 1
    assert wrong.stream_offset
