"""Matrices of tests, of which only a part runs unless pytest is given --whole-matrix."""

import subprocess
import zlib
from functools import cache

import pytest

from npusim.hardware.npu import NPUS, Family
from tests.support.paths import ROOT


def cell(*values, usual, id=None, marks=()):
    return pytest.param(*values, id=id, marks=[*marks, *([] if usual else [pytest.mark.whole_matrix])])


def npus_of(*families):
    return [npu.name for npu in NPUS.values() if npu.family in families]


def on(*usual, families=Family):
    """Give a test each `npu` of the families, but usually only the ones named, as in "u55-128"."""
    cells = [cell(npu, usual=npu.removeprefix("ethos-") in usual) for npu in npus_of(*families)]
    return pytest.mark.parametrize("npu", cells)


@cache
def turn():
    """A number that changes with each commit, to choose the part of a matrix that runs."""
    return zlib.crc32(subprocess.run("git rev-parse HEAD", shell=True, cwd=ROOT, capture_output=True).stdout)
