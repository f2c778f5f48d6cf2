"""`npusim compare`."""

import json

import pytest

from npusim.hardware.npu import NPUS
from npusim.host.vela import compile_model
from tests.support.operators import Operators


@pytest.fixture
def build(example, tmp_path):
    def build(name, npu="ethos-u55-128", flags=(), source=example, named=True):
        compiled = compile_model(source.read_bytes(), NPUS[npu], None, flags)
        if named:
            (tmp_path / f"{name}_debug.xml").write_bytes(compiled.database)
        (tmp_path / f"{name}_vela.tflite").write_bytes(compiled.model)
        return tmp_path / f"{name}_vela.tflite"

    return build


@pytest.fixture
def compared(cli, tmp_path):
    def compared(*args):
        result = cli("compare", *args, "--json", tmp_path / "comparison.json")
        assert max(map(len, result.out.splitlines())) <= 100
        return result, json.loads((tmp_path / "comparison.json").read_text())

    return compared


@pytest.mark.parametrize("named", [True, False])
def test_two_builds_of_one_model(compared, build, named):
    result, saved = compared(build("a", named=named), build("b", "ethos-u85-256", named=named))
    assert (result.status, saved["outputs"]["same"]) == (0, True)
    for side in "ab":
        assert sum(pair[side]["cycles"] for pair in saved["layers"] if pair[side]) == saved[side]["cycles"]
    assert sum(1 for pair in saved["layers"] if pair["a"] and pair["b"]) > 5
    assert f"{saved['b']['cycles']:,}" in result.out


def test_the_gate_holds_each_metric_to_its_threshold(cli, compared, build):
    fast, small = build("fast"), build("small", flags=("--optimise", "Size"))
    _, saved = compared(fast, small, "--no-outputs")
    rise = 100 * (saved["b"]["cycles"] / saved["a"]["cycles"] - 1)

    def status(a, b, threshold):
        return cli("compare", a, b, "--no-outputs", "--threshold", threshold).status

    assert (status(fast, small, f"{rise - 0.01}"), status(fast, small, f"{rise + 0.01}%")) == (1, 0)
    assert (status(small, fast, "0"), status(small, fast, "sram=1"), status(fast, fast, "0")) == (0, 1, 0)
    assert {status(fast, small, bad) for bad in ("speed=1", "much", "nan", "cycles=-1")} == {2}


def test_outputs_that_differ_are_a_finding(compared, build, tmp_path):
    def model(seed, depth=4):
        m = Operators(seed)
        path = m.save(tmp_path / "source.tflite", m.conv(m.input((1, 4, 4, depth), "int8"), 8))
        return build(f"{seed}-{depth}", source=path)

    result, saved = compared(model(0), model(1))
    assert (result.status, saved["outputs"]["same"]) == (1, False)
    assert "of 128 values changed" in result.out
    result, saved = compared(model(0), model(0, depth=8))
    assert (result.status, saved["outputs"]["same"]) == (0, None)


def test_saved_results(cli, compared, build, tmp_path):
    model = build("a")
    ran, other, timed = (tmp_path / f"{name}.json" for name in ("ran", "other", "timed"))
    cli("run", model, "--seed", "7", "--json", ran)
    cli("run", model, "--seed", "8", "--json", other)
    cli("time", model, "--set", "sram.read_latency=200", "--json", timed)
    assert [compared(ran, b)[1]["outputs"]["same"] for b in (ran, model, other, timed)] == [
        True,
        True,
        None,
        None,
    ]
    result, saved = compared(ran, timed, "--threshold", "1")
    assert (result.status, saved["regressions"][0]["metric"]) == (1, "cycles")
    assert "sram.read_latency: 32 -> 200" in result.out
    assert cli("compare", ran, timed, "--npu", "ethos-u55-128").status == 2


def convolutions(path, depth, layers=3, size=32):
    model = Operators()
    x = model.input((1, size, size, 1))
    for _ in range(layers):
        x = model.conv(x, depth, 3)
    return model.save(path, model.conv(model.pool(x, "MAX", 2), 1, 3))


def is_paired(saved):
    return [None not in pair.values() for pair in saved["layers"]]


@pytest.mark.parametrize("flags", [(), ("--optimise", "Size")])  # in depth slices, and in stripes
@pytest.mark.parametrize("named", [True, False])
def test_one_more_channel_is_a_whole_brick(compared, build, tmp_path, named, flags):
    a, b = (
        build(
            f"d{depth}", flags=flags, source=convolutions(tmp_path / "m.tflite", depth, size=64), named=named
        )
        for depth in (16, 17)
    )
    result, saved = compared(a, b, "--no-outputs")
    assert is_paired(saved) == [True] * 5
    assert "In B, 17 channels are stored as 32" in result.out
    assert {(each["side"], each["channels"], each["stored"]) for each in saved["padded"]} == {("B", 17, 32)}
    assert compared(b, b, "--no-outputs")[1]["padded"] == []


def test_an_added_layer_leaves_the_others_paired(compared, build, tmp_path):
    a, b = (
        build(f"n{layers}", source=convolutions(tmp_path / "m.tflite", depth, layers), named=False)
        for depth, layers in ((8, 2), (12, 3))
    )
    assert is_paired(compared(a, b, "--no-outputs")[1]) == [True, True, False, True, True]


@pytest.mark.parametrize("ignored", ["MAX_POOL_2D", "MAX_POOL_2D,CONV_2D"])
def test_work_that_moves_to_the_cpu_is_no_saving(cli, compared, tmp_path, ignored):
    model = convolutions(tmp_path / "model.tflite", 8)
    cli("run", model, "--npu", "U55-128", "--json", "baseline.json")
    command = "baseline.json", model, "--npu", "U55-128", f"--vela=--ignore-ops {ignored}"
    result, saved = compared(*command, "--threshold", "5")
    assert result.status == 1 and "latency" in [each["metric"] for each in saved["regressions"]]
    result, saved = compared(*command, "--threshold", "1000", "--set", "cpu.core=other")
    assert (result.status, [each["metric"] for each in saved["regressions"]]) == (1, ["cpu_operators"])
    assert saved["b"]["cpu_operators"]["MAX_POOL_2D"] == 1
    result, _ = compared(*command)
    assert result.status == 0 and "Only B leaves" in result.out


def test_options_for_vela_are_for_the_side_that_is_a_source(cli, compared, build, example):
    small = build("small", flags=("--optimise", "Size"))
    for sides in ((example, small), (small, example)):
        result, saved = compared(*sides, "--vela=--optimise Size", "--threshold", "0")
        assert (result.status, saved["a"]["cycles"]) == (0, saved["b"]["cycles"])
    _, saved = compared(small, example, "--npu", "U55-256", "--no-outputs")
    assert (saved["a"]["npu"], saved["b"]["npu"]) == ("ethos-u55-128", "ethos-u55-256")
    assert cli("compare", small, small, "--vela=--optimise Size").status == 2
    assert "cannot run no-vela" in cli("compare", small, example, "--vela-executable", "no-vela").err
