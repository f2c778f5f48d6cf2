import csv
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from distributed import LocalCluster

QUICK = ("--jobs", 1, "--no-resume")


def rows(name="out.csv"):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_each_row_is_what_time_gives(cli, compiled):
    vary = ("--vary", "ext.read_latency=64,500", "--vary", "ext.bandwidth=0.5,2")
    status, out, _ = cli("sweep", compiled, *vary, "--set", "clock_mhz=100", "--csv", "out.csv", *QUICK)
    assert status == 0 and "4 points: 4 re-timed" in out and max(map(len, out.splitlines())) <= 100
    assert [(row["ext.read_latency"], row["ext.bandwidth"]) for row in rows()] == [
        (latency, bandwidth) for latency in ("64", "500") for bandwidth in ("0.5", "2")
    ]
    for row in rows():
        changes = (f"--set={key}={row[key]}" for key in ("ext.read_latency", "ext.bandwidth", "clock_mhz"))
        cli("time", compiled, *changes, "--json", "out.json")
        assert int(row["cycles"]) == json.loads(Path("out.json").read_text())["cycles"]
        assert float(row["latency_ms"]) == pytest.approx(int(row["cycles"]) / 100e3)


@pytest.mark.parametrize(
    ("goal", "status", "answer"),
    [("latency<100ms", 0, "The cheapest that meets"), ("latency=1us", 1, "No point meets latency <= 1us")],
)
def test_a_goal_sets_the_exit_status(cli, compiled, goal, status, answer):
    done = cli("sweep", compiled, "--vary", "clock_mhz=100,200", "--goal", goal, "--csv", "out.csv", *QUICK)
    assert done.status == status and answer in done.out and "held back most by" in done.out
    assert [row["cheapest"] for row in rows()] == [str(not status), "False"]


def test_a_failed_point_is_a_row_with_its_reason(cli, compiled):
    status, out, _ = cli("sweep", compiled, "--vary", "ext.pulse_on=0,320", "--csv", "out.csv", *QUICK)
    failed, fine = rows()
    assert status == 0 and "1 failed" in out
    assert failed["cycles"] == "" and "never answer" in failed["error"]
    assert int(fine["cycles"]) and fine["error"] == ""


def test_the_command_line_adds_to_a_study_file(cli, compiled):
    Path("studies").mkdir()
    shutil.copy(compiled, "studies/model.tflite")
    Path("studies/board.toml").write_text("clock_mhz = 123")
    Path("studies/study.toml").write_text(
        '\ufeffmodels = ["model.tflite"]\r\nsystem = "board.toml"\r\n[vary]\r\next.read_latency = [1, 2]',
        "utf-8",
    )
    assert (
        cli("sweep", "studies/study.toml", "--vary", "ext.bandwidth=1,2", "--csv", "out.csv", *QUICK).status
        == 0
    )
    assert [(row["model"], row["clock_mhz"]) for row in rows()] == [("model", "123.0")] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs a goal or something to vary"),
        (["--vary", "npu=all"], "compiled already, and varying npu needs its source"),
        (["--vary", "clock_mhz=1", "--recompile"], "recompiling needs its source"),
        (["--vary", "clock_mhz=1", "--vary", "clock_mhz=2"], "gives clock_mhz twice"),
        (["--vary", "ext.pulse_on=0"], "every point failed"),
        (["--vary", "clock_mhz=1:1000:1", "--vary", "ext.read_latency=1:1000:1"], "the limit is 100,000"),
    ],
)
def test_bad_usage(cli, compiled, arguments, message):
    status, _, err = cli("sweep", compiled, *arguments, "--csv", "out.csv")
    assert status == 2 and message in err and not Path("out.csv").exists()


def test_on_a_dask_cluster_that_shares_no_files(cli, example, tmp_path, monkeypatch):
    (elsewhere := tmp_path / "worker").mkdir()
    shutil.copy(example, "model.tflite")
    sweep = ("sweep", "model.tflite", "--npu", "ethos-u55-128", "--vary", "ext.read_latency=10:100:10")
    monkeypatch.chdir(elsewhere)  # the worker starts here, where the model's name means nothing
    settings = {"host": "127.0.0.1", "dashboard_address": None, "env": {"NPUSIM_CACHE": str(elsewhere)}}
    with LocalCluster(n_workers=1, threads_per_worker=1, **settings) as cluster:
        monkeypatch.chdir(tmp_path)
        done = cli(*sweep, "--scheduler", cluster.scheduler_address, "--no-resume", "--csv", "dask.csv")
    assert done.status == 0 and len(list(elsewhere.glob("vela/*"))) == 1
    cli(*sweep, "--csv", "local.csv", *QUICK)
    assert rows("dask.csv") == rows("local.csv")


@pytest.mark.skipif(not hasattr(os, "killpg"), reason="needs process groups")
def test_ctrl_c_is_quiet_and_keeps_finished_points(compiled, tmp_path):
    command = [
        sys.executable,
        "-m",
        "npusim",
        "sweep",
        compiled,
        "-j2",
        "--vary",
        "ext.read_latency=1:2000:1",
    ]
    environment = os.environ | {"NPUSIM_CACHE": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, start_new_session=True) as sweep:
        while sweep.poll() is None and not any(path.stat().st_size for path in tmp_path.glob("sweeps/*")):
            time.sleep(0.05)
        os.killpg(sweep.pid, signal.SIGINT)
        assert (sweep.communicate(timeout=60)[1], sweep.returncode) == (b"", 130)
