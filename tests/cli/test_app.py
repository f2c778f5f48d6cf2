import os
import signal
import subprocess
import sys

import pytest

import npusim
from npusim.cli.app import COMMANDS


def test_version(cli):
    status, out, _ = cli("--version")
    assert status == 0 and out.startswith("npusim 0.")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0 and f"npusim {command}" in out
    assert all(len(line) <= 100 and line == line.rstrip() for line in out.splitlines())


def test_an_unknown_command_is_bad_usage(cli):
    assert cli("simulate").status == 2


@pytest.mark.parametrize(
    ("raised", "status", "message"),
    [
        (npusim.HazardError("a race"), 1, "error: a race\n"),
        (npusim.StreamError("no such opcode", 16), 2, "error: stream offset 0x10: no such opcode\n"),
        (npusim.FormatError("tensor \x1b[2J"), 2, "error: tensor \\x1b[2J\n"),
        (KeyboardInterrupt(), 128 + signal.SIGINT, ""),
    ],
)
def test_how_a_command_ends(cli, monkeypatch, raised, status, message):
    def load(*args, **kwargs):
        raise raised

    monkeypatch.setattr("npusim.cli.options.load", load)
    assert cli("info", "model") == (status, "", message)


def test_a_closed_pipe_is_quiet(compiled):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "npusim", "info", compiled], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize(("command", "unused"), [("time", set()), ("info", {"simpy", "llvmlite"})])
def test_a_command_imports_only_what_it_uses(compiled, command, unused):
    arguments = [sys.executable, "-X", "importtime", "-m", "npusim", command, compiled]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "numpy" in imported
    assert [
        *imported & {"numba", "matplotlib", "jinja2", "ethosu", "loky", "pydantic", "logging", *unused}
    ] == []


def test_timing_a_model_does_not_expand_its_operations(cli, compiled, monkeypatch):
    """That would take longer than Vela does, where one layer is thousands of operations."""
    monkeypatch.delattr("npusim.operations.CommandStream.operations")
    monkeypatch.setattr("npusim.isa._STREAMS", {})
    assert cli("time", compiled).status == 0


def test_info(cli, compiled):
    status, out, _ = cli("info", compiled)
    assert status == 0
    for fact in ("ethos-u55-128", "image", "1x96x96x3", "7,792,960", "DEPTHWISE", "arena"):
        assert fact in out
