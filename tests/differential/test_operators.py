"""Every case of the catalogue, compiled by Vela, equals its oracle."""

import re
import subprocess
import sys
from functools import cache

import pytest

from npusim.hardware.npu import Family
from tests.differential.catalogue import CASES
from tests.support.matrix import cell, npus_of
from tests.support.operators import Operators

PACK_SIZE = 64  # Vela's time grows faster than the number of operators


def packs():
    alike = {}
    for case in CASES:
        alike.setdefault(case.oracle.value + "-u85" * case.u85_only, []).append(case)
    for name, cases in alike.items():
        for number, first in enumerate(range(0, len(cases), PACK_SIZE), 1):
            yield f"{name}-{number}", cases[first : first + PACK_SIZE]


PACKS = dict(packs())


def matrix():
    """Each pack runs on every family that can run it. Usually a family's sizes take the packs in turn."""
    for turn, (name, cases) in enumerate(PACKS.items()):
        for family in [Family.U85] if cases[0].u85_only else Family:
            sizes = npus_of(family)
            yield from (cell(name, npu, usual=npu == sizes[turn % len(sizes)]) for npu in sizes)


@pytest.fixture(scope="module")
def pack_named(make_pack):
    return cache(lambda name: make_pack(PACKS[name]))


@pytest.mark.parametrize(("name", "npu"), list(matrix()))
def test_cases_equal_their_oracle(pack_named, name, npu):
    pack_named(name).verify(npu)


def test_catalogue_has_every_operator_that_vela_supports(tmp_path):
    command = [sys.executable, "-m", "ethosu.vela", "--supported-ops-report"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tables = re.findall(
        r"TFLite Summary Table\n(.*?)\n## ", (tmp_path / "SUPPORTED_OPS.md").read_text(), re.S
    )
    u55, u85 = (set(re.findall(r"^\| ([A-Z0-9_]+) \|", table, re.M)) for table in tables)
    shared, u85_only = Operators(), Operators()
    for case in CASES:
        case.build(u85_only if case.u85_only else shared)
    assert u55 - set(shared.codes) == {"REVERSE_V2"}  # listed, but its constraint refuses every axis
    assert u85 == {*shared.codes, *u85_only.codes} - {"VAR_HANDLE"}
