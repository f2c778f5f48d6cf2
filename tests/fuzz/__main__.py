"""Feed npusim damaged files. Anything but a result or one of its own errors is a fault."""

import argparse
import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from npusim.report.terminal import show, table
from tests.fuzz.campaign import campaign
from tests.fuzz.kinds import KINDS, kind_of
from tests.fuzz.trial import STAGES
from tests.support.paths import ROOT


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--first", type=int, default=0, help="a case's number decides its mutant")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    parser.add_argument("models", nargs="*", type=Path, help="compiled .tflite files to mutate as well")
    options = parser.parse_args()
    os.environ.setdefault("NPUSIM_CACHE", str(ROOT / ".npusim_cache"))

    by_kind, cases = defaultdict(list), range(options.first, options.first + options.cases)
    with tempfile.TemporaryDirectory(prefix="npusim-fuzz-") as home:
        for outcome in campaign(cases, Path(home), options.workers, options.models):
            by_kind[kind := kind_of(outcome.case)].append(outcome)
            if outcome.fault:
                print(f"Fault in case {outcome.case} ({kind}):\n{outcome.fault}", flush=True)
    everything = [outcome for outcomes in by_kind.values() for outcome in outcomes]
    rows = [_row(kind, by_kind[kind]) for kind in KINDS if kind in by_kind] + [_row("all", everything)]
    show(table(["kind", *(f">{name}" for name in ("cases", *STAGES, "faults", "ms", "slowest"))], rows))
    return any(outcome.fault for outcome in everything)


def _row(kind, outcomes):
    reached = Counter(stage for outcome in outcomes for stage in outcome.reached)
    counts = len(outcomes), *(reached[stage] for stage in STAGES), sum(bool(o.fault) for o in outcomes)
    mean = sum(outcome.seconds for outcome in outcomes) / len(outcomes)
    slowest = max(outcomes, key=lambda outcome: outcome.seconds)
    return [
        kind,
        *(f"{n:,}" for n in counts),
        f"{1000 * mean:.1f}",
        f"{slowest.seconds:.1f} s, case {slowest.case}",
    ]


if __name__ == "__main__":
    sys.exit(main())
