import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from distributed import Client, LocalCluster

from examples.tflite_builder import Model
from npusim.report.text import duration
from npusim.storage import cache_dir

NO_COSTS = "--set", "cpu.core=other", "-j", 1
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


@pytest.mark.parametrize("options", [(), ("--npu", "U55-128"), ("--vary", "npu=U55-128")])
def test_a_compiled_model_is_held_to_a_goal_as_it_is(cli, compiled, options):
    status, out, _ = cli("sweep", compiled, *options, "--goal", "latency<1s", *QUICK)
    assert status == 0 and "meets latency < 1s on ethos-u55-128" in out and "would help" in out


def test_speed_is_not_advised_for_a_missed_goal_on_memory(cli, compiled):
    status, out, _ = cli("sweep", compiled, "--goal", "sram<1KB", "--report", "page.html", *QUICK)
    assert status == 1 and "would help" not in out + Path("page.html").read_text("utf-8")


def test_a_failed_point_is_a_row_with_its_reason(cli, compiled):
    status, out, _ = cli("sweep", compiled, "--vary", "ext.pulse_on=0,320", "--csv", "out.csv", *QUICK)
    failed, fine = rows()
    assert status == 0 and "1 failed" in out
    assert failed["cycles"] == "" and "never answer" in failed["error"]
    assert int(fine["cycles"]) and fine["error"] == ""


def test_a_long_table_shows_the_whole_range_of_speeds(cli, compiled):
    vary = (
        "--vary",
        "ext.read_latency=50:350:50",
        "--vary",
        "clock_mhz=100:600:100",
        "--vary",
        "sram.size=1M",
    )
    out = cli("sweep", compiled, *vary, "--csv", "out.csv", *QUICK).out
    table, latencies = out.partition("Pareto")[0], [float(row["latency_ms"]) for row in rows()]
    assert duration(min(latencies)) in table and duration(max(latencies)) in table
    assert "of 42 points" in table and "sram.size" not in table


def ending_reversed(model, x):
    """With an operator that the U85 has, and the U55 leaves to the CPU."""
    y = model.operator("REVERSE_V2", [x, model.constant([1])], x.sample[:, ::-1], to=x.quantisation)
    return model.save("reversed.tflite", y)


def test_a_model_with_no_npu_work_meets_no_goal(cli):
    model = Model()
    path = ending_reversed(model, model.input((1, 8, 8, 4)))
    status, out, _ = cli("sweep", path, "--npu", "ethos-u55-128", "--goal", "latency<1ms", *NO_COSTS)
    assert status == 1 and "every operator to the CPU" in " ".join(out.split()) and "No point works" in out


def test_the_answer_names_a_build_that_leaves_less_to_the_cpu(cli):
    model = Model()
    path = ending_reversed(model, model.conv(model.input((1, 8, 8, 4)), 8))
    out = cli(
        "sweep", path, "--vary", "npu=ethos-u55-32,ethos-u85-128", "--goal", "cycles<1000000", *NO_COSTS
    ).out
    words = " ".join(out.split())
    assert "on CPU" in out and "plus 1 untimed CPU operator." in words
    assert "less to the CPU, and the best is ethos-u85-128" in words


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
        (["--goal", "sram=1MB", "--npu", "u85-256"], "was compiled for ethos-u55-128"),
        (["--goal", "sram=1MB", "--vela-executable", "vela"], "options for Vela would do nothing"),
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
        with Client(cluster) as client:
            client.run(exec, "import sys; sys.modules['npusim.study.sweep.executors'] = None")
        without = cli(*sweep, "--scheduler", cluster.scheduler_address, "--no-resume")
    assert without.status == 2 and "on the Dask scheduler and workers" in without.err
    assert done.status == 0 and len(list(elsewhere.glob("vela/*"))) == 1
    cli(*sweep, "--csv", "local.csv", *QUICK)
    assert rows("dask.csv") == rows("local.csv")


@pytest.fixture
def own_cache(tmp_path):
    """The environment for a process whose cache is `tmp_path`, and holds only the compiled kernels."""
    shutil.copytree(cache_dir() / "kernels", tmp_path / "kernels")
    return os.environ | {"NPUSIM_CACHE": str(tmp_path)}


@pytest.fixture
def under_way(compiled, own_cache, tmp_path):
    """A long sweep on two cores, in a process group of its own, that has finished some points."""
    if not hasattr(os, "killpg"):
        pytest.skip("needs process groups")
    command = [sys.executable, "-m", "npusim", "sweep", compiled, "-j2", "--vary=ext.read_latency=1:2000:1"]
    with subprocess.Popen(command, env=own_cache, stderr=subprocess.PIPE, start_new_session=True) as sweep:
        # The first points go to the worker, and so show that it has started.
        while sweep.poll() is None and 1 not in finished(tmp_path):
            time.sleep(0.05)
        yield sweep
        with suppress(ProcessLookupError):
            os.killpg(sweep.pid, signal.SIGKILL)


def finished(cache):
    texts = (journal.read_text() for journal in cache.glob("sweeps/*"))
    return [int(value) for text in texts for value in re.findall(r'"ext.read_latency":(\d+),', text)]


def test_ctrl_c_is_quiet_and_keeps_finished_points(under_way, tmp_path):
    os.killpg(under_way.pid, signal.SIGINT)
    assert (under_way.communicate(timeout=60)[1], under_way.returncode) == (b"", 130)
    assert finished(tmp_path)


def test_a_killed_sweep_leaves_no_worker_and_resumes(under_way, tmp_path):
    under_way.kill()
    under_way.communicate(timeout=60)  # its workers hold stderr open for as long as they live
    again = [*under_way.args[:-1], "--vary=ext.read_latency=1,3000"]
    out = subprocess.check_output(again, env=os.environ | {"NPUSIM_CACHE": str(tmp_path)})
    assert b"1 taken from an earlier run" in out


@pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="looks for processes in /proc")
@pytest.mark.parametrize(
    ("send", "number"), [("kill", "SIGTERM"), ("killpg", "SIGTERM"), ("killpg", "SIGINT")]
)
def test_a_signal_ends_every_vela_and_removes_its_folder(example, own_cache, tmp_path, send, number):
    (scratch := tmp_path / "scratch").mkdir()
    (vela := tmp_path / "vela").write_text(
        f'#!/bin/sh\n[ "$1" = --version ] && echo 5.2.0 && exit\ntouch "{tmp_path}/$$.pid"\nexec sleep 100\n'
    )
    vela.chmod(0o755)
    command = [
        sys.executable,
        "-m",
        "npusim",
        "sweep",
        example,
        "-j2",
        "--vary=npu=all",
        "--vela-executable",
        vela,
    ]
    environment = own_cache | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, start_new_session=True) as sweep:
        while sweep.poll() is None and len(started := list(tmp_path.glob("*.pid"))) < 2:
            time.sleep(0.05)
        getattr(os, send)(sweep.pid, getattr(signal, number))
        assert (sweep.communicate(timeout=60)[1], sweep.returncode) == (b"", 128 + getattr(signal, number))
    assert [note.stem for note in tmp_path.glob("*.pid")] == [note.stem for note in started]
    assert [note.stem for note in started if Path("/proc", note.stem).exists()] == []
    assert list(scratch.iterdir()) == []
