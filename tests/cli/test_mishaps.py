"""A full disk, Ctrl-C or a careless name never costs a file, nor leaves half of one."""

import os
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from npusim.storage import cache_dir

posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX limits and signals")


def on_a_full_disk(*arguments, stdout=subprocess.PIPE):
    """No file may grow past 4 KiB."""
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    command = [sys.executable, "-c", f"{limit}; from npusim.cli import main; main()", *arguments]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}  # which any child would leave cut short
    done = subprocess.run(command, env=environment, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and done.stderr.startswith("error:") and "File too large" in done.stderr
    assert "Traceback" not in done.stderr


@posix
def test_a_full_disk_keeps_the_old_result(compiled, tmp_path):
    (tmp_path / "old.json").write_text("old")
    on_a_full_disk("time", compiled, "--csv", tmp_path / "new.csv", "--json", tmp_path / "old.json")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old.json": "old"}


@posix
def test_a_full_disk_under_vela(example, tmp_path, monkeypatch):
    monkeypatch.setenv("NPUSIM_CACHE", str(tmp_path))
    on_a_full_disk("info", example, "--npu", "ethos-u55-128")
    assert not list(cache_dir().iterdir())


@posix
def test_a_full_disk_under_standard_output(compiled, tmp_path):
    with (tmp_path / "listing").open("w") as listing:
        on_a_full_disk("disasm", compiled, stdout=listing)


def test_ctrl_c_while_writing_leaves_nothing(cli, compiled, monkeypatch):
    def interrupted(path, text, *_):
        path.write_bytes(text[:100].encode())
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Path, "write_text", interrupted)
    assert cli("run", compiled, "-o", "out.npz", "--json", "out.json").status == 130
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        "time example_vela.tflite --json example_debug.xml",
        "time example_vela.tflite --vela=--config=board.ini --json board.ini",
        "sweep example_vela.tflite study.toml --csv board.ini",
        "sweep example_vela.tflite --vary system=ideal,board.ini:Board --csv board.ini",
    ],
)
def test_files_that_are_read_indirectly_are_inputs_too(cli, compiled, arguments):
    shutil.copytree(compiled.parent, ".", dirs_exist_ok=True)
    Path("board.ini").write_text("[System_Config.Board]")
    Path("study.toml").write_text('system = "board.ini"')
    status, _, err = cli(*arguments.split())
    assert status == 2 and "is an input" in err


@posix
def test_sigterm_ends_vela_and_removes_its_folder(example, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    vela, started = tmp_path / "vela", tmp_path / "started"
    os.mkfifo(started)
    # It says more than a pipe holds, and so goes on only once npusim is listening.
    steps = '[ "$1" = --version ] && echo 5.2.0 && exit', "head -c 1000000 /dev/zero", f"sleep 60 >{started}"
    vela.write_text("\n".join(["#!/bin/sh", *steps]))
    vela.chmod(0o755)
    command = [sys.executable, "-m", "npusim", "info", example, "--npu", "u55-128", "--vela-executable", vela]
    settings = {"TMPDIR": str(temporary), "NPUSIM_CACHE": str(tmp_path)}
    with subprocess.Popen(command, env=os.environ | settings) as process, started.open() as held_by_vela:
        assert list(temporary.iterdir())
        process.terminate()
        assert process.wait() == 128 + signal.SIGTERM
        assert select.select([held_by_vela], [], [], 10)[0]  # at its end, since nothing holds it open
    assert not list(temporary.iterdir())
