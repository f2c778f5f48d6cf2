import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from npusim.report.terminal import show
from npusim.report.text import short_name
from npusim.report.timing import timing_parts


@pytest.mark.parametrize(
    ("name", "short"),
    [
        ("dense/MatMul;dense/BiasAdd", "dense/MatMul;dense/BiasAdd"),
        ("net/block_1/expand/Relu6;net/block_1/bn/FusedBatchNormV3", "net/block_1/expand"),
        ("Network/conv_16/project/BatchNorm/FusedBatchNorm", "Network/conv_16/project"),
        ("Network/expanded_conv_2/depthwise/depthwise;Conv2D1", "expanded_conv_2/depthwise"),
        ("a_very_long_name_that_has_no_slashes_7", "..._name_that_has_no_slashes_7"),
    ],
)
def test_short_names_keep_what_tells_layers_apart(name, short):
    assert short_name(name, 30) == short


@given(st.text() | st.text("/;a", min_size=20), st.integers(4, 40))
def test_short_names_fit_and_are_printable(name, width):
    short = short_name(name, width)
    assert len(short) <= width and short.isprintable() and bool(short) == bool(name)


def test_names_stay_text_on_the_terminal(hostile, capsys):
    show(*timing_parts(hostile, 8))
    out = capsys.readouterr().out
    assert "[bold]$\\frac{$ \\u202e层" in out and "\u202e" not in out


@pytest.mark.parametrize("columns", [50, 70, 200])
def test_a_narrow_terminal_loses_columns_and_no_digits(timing, capsys, monkeypatch, columns):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", str(columns))
    show(*timing_parts(timing, len(timing.layers)))
    text, styles = re.subn(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert styles and "…" not in text and ("operator" in text) == (columns == 200)
    assert all(len(line) <= min(columns, 100) and line == line.rstrip() for line in text.splitlines())
    assert all(layer.name in text and f"{layer.cycles:,}" in text for layer in timing.layers)
