"""The fuzzer must notice every kind of fault, and carry on after it."""

import sys

import pytest

from tests.fuzz.campaign import supervise

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

PLANTED = {  # and what the report must say
    "[][0]": "IndexError",
    "numpy.float32(1e38) * 10": "RuntimeWarning",
    "bytes(1 << 36)": "MemoryError",
    "os.abort()": "Fatal Python error",
    "sum(range(1 << 60))": "status -27",
}
WORKER = """
import os, sys, numpy
from tests.fuzz.worker import serve

def attempt(case):
    eval(sys.argv[1] if case == 2 else "0")
    return [os.environ["NUMBA_BOUNDSCHECK"]]

serve(attempt, map(int, sys.argv[2:]), seconds=0.3)
"""


@pytest.mark.parametrize(("planted", "report"), PLANTED.items())
def test_a_planted_fault_is_reported(planted, report):
    before, faulty, after = supervise([sys.executable, "-c", WORKER, planted], [0, 2, 4])
    assert faulty.case == 2 and report in faulty.fault
    assert (before.fault, after.fault, after.reached) == (None, None, ["0"])


def test_odd_cases_have_their_bounds_checked():
    assert supervise([sys.executable, "-c", WORKER, ""], [1])[0].reached == ["1"]
