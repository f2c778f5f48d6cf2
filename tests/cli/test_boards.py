"""Does every command take a board?"""

import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import npusim
from npusim.hardware.board import BOARDS
from tests.support.operators import Operators


def test_boards_are_listed_and_described(cli):
    status, out, _ = cli("boards")
    assert status == 0 and all(name in out for name in BOARDS)
    assert "checked against" in cli("boards", "renesas_RA8P1").out
    assert cli("boards", "--place", "arena=sram").status == 2


@pytest.mark.parametrize("command", ["run", "time", "check", "info", "disasm", "verify"])
def test_a_board_stands_for_the_npu(cli, example, command):
    status, out, _ = cli(command, example, "--board", "himax-we2", "--place", "constants=flash")
    assert status == 0 and "ethos-u55-64" in out


def test_a_sweep_says_which_boards_will_do(cli, example):
    status, out, _ = cli("sweep", example, "--vary", "board=alif-e7-*", "--goal", "latency<1ms", "-j", 1)
    assert status == 0 and "is met on alif-e7-hp." in " ".join(out.split())
    assert cli("sweep", example, "--board", "alif-e7-he", "--goal", "latency<1ms", "-j", 1).status == 1


def test_vela_alone_makes_the_same_build_from_the_boards_file(cli, example):
    board = "--board", "alif-e7-hp", "--place", "constants=ospi"
    cli("time", example, *board, "--json", "ours.json")
    cli("boards", *board[1:], "--vela-ini", "npusim-board.ini")
    ours = json.loads(Path("ours.json").read_text())
    vela = [sys.executable, "-m", "ethosu.vela", str(example), *ours["vela_flags"]]
    subprocess.run(vela, check=True, capture_output=True)
    cli("time", "output/example_vela.tflite", *board, "--json", "theirs.json")
    assert json.loads(Path("theirs.json").read_text())["cycles"] == ours["cycles"], shlex.join(vela)


def test_check_asks_vela_why_a_compiled_file_has_a_cpu_operator(cli, tmp_path):
    model = Operators()
    source = model.save(tmp_path / "m.tflite", model.arg_max(model.conv(model.input((1, 8, 8, 8)), 8), 1))
    assert "depth axis" in npusim.Simulator(npusim.load(source, "u55-128")).time().cpu_operators[0].reason
    vela = [sys.executable, "-m", "ethosu.vela", str(source), "--accelerator-config", "ethos-u55-128"]
    subprocess.run(vela, check=True, capture_output=True)
    assert "`npusim check` asks Vela" in cli("time", "output/m_vela.tflite").out
    assert "depth axis" in " ".join(cli("check", "output/m_vela.tflite").out.split())
