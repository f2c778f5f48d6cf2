import json
from pathlib import Path

import pytest

import npusim
from npusim.hardware.system import resolve_system


def saved(cli, *arguments):
    assert cli("time", *arguments, "--json", "out.json").status == 0
    return json.loads(Path("out.json").read_text())


def test_the_terminal(cli, compiled, example_for):
    timing = npusim.Simulator(example_for()).time()
    status, out, _ = cli("time", compiled, "--layers", 3)
    assert status == 0 and max(map(len, out.splitlines())) <= 100
    costliest = max(timing.layers, key=lambda layer: layer.cycles)
    for fact in (
        f"{timing.cycles:,}",
        f"{timing.latency_ms:.3f} ms",
        costliest.name,
        "costliest 3 of",
        "MB/s",
    ):
        assert fact in out
    assert "assumed   system u55-high-end" in out


def test_the_json(cli, compiled, example_for):
    result, timing = saved(cli, compiled), npusim.Simulator(example_for()).time()
    assert result["schema_version"] == 2 and result["run"] is None and result["assumed"]
    assert result["cycles"] == sum(layer["cycles"] for layer in result["layers"]) == timing.cycles
    assert result["ports"]["ext"]["read_beats"] == timing.ports.ext.read_beats
    assert result["ports"]["sram"]["write_beats"] == timing.ports.sram.write_beats


def test_a_system_and_changes_to_it(cli, compiled, example_for):
    result = saved(
        cli, compiled, "--system", "IDEAL", "--set", "ext.bandwidth=9", "--set", "ext.bandwidth = 0.5"
    )
    system = resolve_system("ethos-u55-128", "ideal", overrides={"ext.bandwidth": 0.5})
    assert result["cycles"] == npusim.Simulator(example_for(), system).time().cycles
    assert result["settings"]["ext.bandwidth"] == 0.5 and not result["assumed"]


def test_a_source_model_is_compiled_for_its_systems_memory_mode(cli, example):
    Path("board.toml").write_text('base = "u55-high-end"\nmemory_mode = "Sram_Only"')
    result = saved(cli, example, "--npu", "ethos-u55-128", "--system", "board.toml", "--vela=--optimise Size")
    assert {"Sram_Only", "Size"} <= set(result["vela_flags"])
    assert result["ports"]["ext"]["read_beats"] == 0


def test_a_model_that_does_not_fit_gets_a_warning(cli, compiled):
    assert "warning   the model needs" in cli("time", compiled, "--set", "sram.size=1000").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "ext.read_latncy=1"], "did you mean 'ext.read_latency'"),
        (["--set", "ext.read_latency"], "--set takes KEY=VALUE"),
        (["--vela", "'open"], "No closing quotation"),
        (["--json", "missing/out.json"], "there is no folder missing"),
        (["--json", "."], "not a regular file"),
        (["--json", "out", "--csv", "./out"], "two outputs"),
        (["--json", "x" * 300], "cannot write"),
    ],
)
def test_bad_usage(cli, compiled, arguments, message):
    status, out, err = cli("time", compiled, *arguments)
    assert (status, out) == (2, "") and message in err
