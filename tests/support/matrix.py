"""Matrices of tests, of which only a part runs unless pytest is given --whole-matrix."""

import pytest

from npusim.hardware.npu import NPUS, Family


def cell(*values, usual, id=None):
    return pytest.param(*values, id=id, marks=() if usual else pytest.mark.whole_matrix)


def npus_of(*families):
    return [npu.name for npu in NPUS.values() if npu.family in families]


def on(*usual, families=Family):
    """Give a test each `npu` of the families, but usually only the ones named, as in "u55-128"."""
    cells = [cell(npu, usual=npu.removeprefix("ethos-") in usual) for npu in npus_of(*families)]
    return pytest.mark.parametrize("npu", cells)
