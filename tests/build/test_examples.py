"""The scripts in examples/ do what they say."""

import runpy

import pytest

from tests.support.paths import ROOT


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(ROOT / "examples" / f"{name}.py")


def test_dilated_convolution(run, capsys):
    run("dilated_convolution")
    assert "equal to numpy: True" in capsys.readouterr().out


def test_stripe_height(run, tmp_path):
    sram, cycles = zip(*run("stripe_height")["points"], strict=True)
    assert list(sram) == sorted(set(sram))
    assert cycles[0] > cycles[-1]
    assert (tmp_path / "stripe_height.png").read_bytes().startswith(b"\x89PNG")


def test_block_by_block(run, capsys):
    run("block_by_block")
    _, first, *_, last = blocks = capsys.readouterr().out.split("after block")
    assert len(blocks) == 1 + 4
    assert "[6 9 9 9 0 0 0 0]" in first
    assert "0" not in last.partition("\n")[2]
