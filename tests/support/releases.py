"""The release of Vela that the tests compile with, which NPUSIM_VELA chooses, and what follows from it."""

import re
from typing import NamedTuple

import pytest

from npusim.host.vela import find_vela


def _number(version):
    return tuple(map(int, version.split(".")[:2]))


RELEASE = _number(find_vela().version)
LEGACY_BY_DEFAULT = RELEASE < (5, 0)  # for the U55 and U65
LEGACY_CORE = () if LEGACY_BY_DEFAULT else ("--debug-force-legacy-core",)


def within(first="0.0", last="99.0"):
    return _number(first) <= RELEASE <= _number(last)


def has(npu):
    return "u85" not in npu or within("4.0")


def is_legacy(npu):
    return LEGACY_BY_DEFAULT and "u85" not in npu


def since(first, *, u85=None):
    """Marks a test that holds from this release on, or for an `npu` of the U85 family, from that one."""
    return pytest.mark.since(first, u85 or first)


class Fault(NamedTuple):
    """What some releases get wrong. docs/vela-differences.md lists each, with its cause."""

    subjects: str  # a pattern for the names of cases or models
    npus: str  # a pattern too
    first: str
    last: str
    error: str | None = None  # a pattern for npusim's message, if Vela fails or its build cannot run

    def strikes(self, subject, npu):
        return (
            within(self.first, self.last) and re.search(self.npus, npu) and re.search(self.subjects, subject)
        )


def fault_of(faults, subject, npu):
    return next((fault for fault in faults if fault.strikes(subject, npu)), None)


def as_in_source(actual, expected, npu):
    """The legacy core gives ARG_MAX's output one more axis, of size 1."""
    is_longer = actual.shape == (*expected.shape, 1) and actual.dtype.itemsize >= 4
    return actual[..., 0] if is_legacy(npu) and is_longer else actual
