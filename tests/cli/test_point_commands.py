"""The commands that a sweep's page shows give the cycles that it shows."""

import csv
import html
import json
import re
import shlex
from pathlib import Path

import pytest

import npusim
from npusim.hardware.system import PRESETS
from npusim.report.points import command

SWEEPS = [
    "--vary board=alif-e7-hp,nuvoton-m55m1 --vary optimise=Size,default",
    "--board alif-e7-hp --place constants=ospi --vary npu.mac_speed=1,2",
    "--vary npu=u55-128,u85-256 --vary optimise=Size,default"
    " --set ext.read_latency=200 --vela='--max-block-dependency 0'",
    "--npu u55-128 --set optimise=Size --set ext.pulse_on=200"
    " --vary ext.bandwidth=0.5,1 --vary memory_mode=Sram_Only,Shared_Sram",
    "--npu u55-128 --vary system=ideal,u55-high-end --vary arena_cache_size=40K,default"
    " --place constants=sram",
]


def cycles_of(cli, text):
    program, *words = shlex.split(text)
    assert program == "npusim"
    if words[0] == "sweep":
        (row,) = csv.DictReader(cli(*words, "--csv", "-", "--no-resume").out.splitlines())
        return int(row["cycles"])
    return json.loads(cli(*words, "--json", "-").out)["cycles"]


def assert_repeatable(cli, model, options):
    assert cli("sweep", model, *shlex.split(options), "-j1", "--report", "sweep.html").status == 0
    pattern = r'<tr[^>]* data-tip="[^"]*?([\d,]+) cycles[^>]* data-command="([^"]*)"'
    shown = {
        html.unescape(text): int(cycles.replace(",", ""))
        for cycles, text in re.findall(pattern, Path("sweep.html").read_text())
    }
    assert len(set(shown.values())) > 1
    assert {text: cycles_of(cli, text) for text in shown} == shown


@pytest.mark.parametrize("options", [*SWEEPS, "--npu u55-128 --recompile --vary ext.bandwidth=0.25,1"])
def test_each_point_of_a_source_model(cli, example, tmp_path, options):
    (tmp_path / "it's a model.tflite").write_bytes(example.read_bytes())
    assert_repeatable(cli, "it's a model.tflite", options)


def test_each_point_of_a_compiled_model(cli, compiled):
    assert_repeatable(cli, compiled, "--vary memory_mode=Sram_Only,Shared_Sram --vary sram.read_latency=8,99")


def test_each_point_of_a_bare_payload(cli, example_for, tmp_path):
    (stream,) = example_for().streams
    (tmp_path / "commands.bin").write_bytes(stream.payload)
    regions = " ".join(f"--region {region}={extent.size}" for region, extent in stream.regions.items())
    assert_repeatable(cli, "commands.bin", f"{regions} --vary ext.read_latency=8,999")


def test_what_python_gave(cli, example, example_for):
    system, vary = PRESETS["u55-high-end"].replace({"ext.read_latency": 300}), {"clock_mhz": [100]}
    (point,) = npusim.sweep(
        example, vary, npu="u55-128", system=system, overrides={"optimise": "size"}, jobs=1
    ).points
    assert "Size" in point.figures.vela_flags and cycles_of(cli, command(point)) == point.figures.cycles
    assert command(npusim.sweep(example_for(), vary, jobs=1).points[0]) is None


def test_a_compilers_key_is_a_setting(cli, example, compiled):
    time = f"npusim time {example} --npu u55-128"
    assert (
        cycles_of(cli, f"{time} --set optimise=Size")
        == cycles_of(cli, f"{time} --vela='--optimise Size'")
        != cycles_of(cli, time)
    )
    assert "Performance or Size, not 'small'" in cli(*time.split()[1:], "--set", "optimise=small").err
    assert "is compiled already" in cli("time", compiled, "--set", "arena_cache_size=64 KiB").err
