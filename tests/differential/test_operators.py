"""Every case of the catalogue, compiled by Vela, equals its oracle, but for older releases' known faults."""

import re
import subprocess
import sys
from contextlib import nullcontext
from functools import cache

import pytest

import npusim
from npusim.hardware.npu import Family
from tests.differential.catalogue import CASES
from tests.support.matrix import cell, npus_of
from tests.support.operators import Operators
from tests.support.releases import Fault, fault_of, since, within

PACK_SIZE = 64  # Vela's time grows faster than the number of operators

CRASH = "Vela could not compile"
FAULTS = [
    Fault(r"^resize.*NEAREST.*\((25, 21|33, 25)\), alignCorners", "u55|u65", "3.12", "3.12", CRASH),
    Fault(r"^conv.*dilation=3\) uint8", "", "3.12", "4.2"),
    Fault(r"^unary.*'ABS'\) int16", "u55|u65", "3.12", "4.5"),
    Fault(r"^pack", "u55|u65", "3.12", "4.5", "never written"),
    Fault(r"^transpose\(.* int32", "u55|u65", "3.12", "4.5", CRASH),
    Fault(r"multiplier=3\) int16|^with_runtime_weights.*CONV_2D", "u85", "4.2", "4.2", CRASH),
    Fault(r"^unary.*'RELU6?'\) int16|^un.*'RELU_N1_TO_1'\)", "u85", "4.2", "4.2"),
    Fault(r"^transpose.*\(3, 0, 2, 1\)", "u85", "4.2", "4.2"),
    Fault(r"GREATER_EQUAL.* ties|'EQUAL'\) uint8 ties", "u85", "4.2", "4.2"),
    Fault(r"^small_sum.* int16", "u85", "4.2", "4.2"),
    Fault(r"^small_sum.* int8", "u85", "4.2", "5.0"),
    Fault(r"^binary\(\(1, 97, 83, 41.*'SUB'\) uint8$", "u85", "4.2", "5.0"),
    Fault(r"^matmul_by_constant", "u85", "4.2", "4.5", "of region 0"),
    Fault(r"^matmul_by_constant", "", "5.0", "5.1", "of region 0"),
    Fault(r"^lstm", "u85", "4.5", "4.5"),
    Fault(r"^lstm", "u65|u85", "5.0", "5.0"),
    Fault(r"^tile", "u55", "5.0", "5.0", "misaligned"),
]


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
    return cache(lambda name, without: make_pack([case for case in PACKS[name] if str(case) not in without]))


@pytest.mark.parametrize(("name", "npu"), list(matrix()))
def test_cases_equal_their_oracle(pack_named, name, npu):
    without = frozenset(str(case) for case in PACKS[name] if fault_of(FAULTS, str(case), npu))
    if not within("5.2"):  # older releases support fewer operators
        without |= pack_named(name, without).left_to_the_cpu(npu)
    print(f"{len(PACKS[name]) - len(without)} of {len(PACKS[name])} cases")  # shown by pytest -rP
    if len(without) == len(PACKS[name]):
        pytest.skip("this release runs none of these cases")
    pack_named(name, without).verify(npu)


def known_faults():
    for name, npu in (parameters.values for parameters in matrix() if not parameters.marks):
        for case in PACKS[name]:
            if fault := fault_of(FAULTS, str(case), npu):
                yield pytest.param(case, npu, fault.error, id=f"{case}-{npu}")


@pytest.mark.parametrize(("case", "npu", "error"), list(known_faults()))
def test_a_known_fault_shows(make_pack, case, npu, error):
    pack = make_pack([case])
    with pytest.raises(npusim.NpusimError, match=error) if error else nullcontext():
        faults = pack.faults(npusim.Simulator(pack.compile(npu)).run, npu)
    assert error or "differ" in faults[str(case)]


@since("5.2")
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
