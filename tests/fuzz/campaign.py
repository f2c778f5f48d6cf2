"""Many cases, shared among workers that may die of them."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tests.fuzz.seeds import make_seeds
from tests.support.paths import ROOT

BATCH = 1250  # cases for one process


class Outcome(NamedTuple):
    case: int
    reached: list[str]
    seconds: float
    fault: str | None


def campaign(cases, home, workers=1, more_models=()):
    """The outcome of each case. Those with odd numbers run with every access of compiled code checked."""
    (home / "seeds").write_bytes(pickle.dumps(make_seeds(home, more_models)))
    command = [sys.executable, "-m", "tests.fuzz.worker", str(home)]
    batches = (
        [case for case in cases[first : first + 2 * BATCH] if case % 2 == parity]
        for first in range(0, len(cases), 2 * BATCH)
        for parity in (0, 1)
    )
    with ThreadPoolExecutor(workers) as pool:
        for outcomes in pool.map(lambda batch: supervise(command, batch), batches):
            yield from outcomes


def supervise(command, cases):
    """Run cases of one parity. A worker's death is the fault of the first case that it did not report."""
    outcomes = []
    while left := cases[len(outcomes) :]:
        settings = {"NUMBA_BOUNDSCHECK": str(left[0] % 2), "OPENBLAS_NUM_THREADS": "1"}
        settings["PYTHONPATH"] = os.pathsep.join(sys.path)
        done = subprocess.run(
            [*command, *map(str, left)], cwd=ROOT, env=os.environ | settings, capture_output=True, text=True
        )
        outcomes += (Outcome(*json.loads(line)) for line in done.stdout.splitlines())
        if len(outcomes) < len(cases):
            fault = f"{done.stderr[-3000:]}\nThe worker ended with status {done.returncode}"
            outcomes.append(Outcome(cases[len(outcomes)], [], 0, fault))
    return outcomes
