"""Run the benchmarks, each in its own process, and write their tables into docs/. Use an idle machine."""

import argparse
import subprocess
import sys
import time

from benchmarks.manual import PAGES, with_tables
from benchmarks.measure import ROOT

BENCHMARKS = (
    "startup",
    "corpus",
    "studies",
    "scaling",
    "checking",
    "loading",
    "building",
    "accuracy",
    "booting",
)


def run(name):
    """Tells whether it got to its end. The tables that it printed before a failure are written too."""
    start = time.monotonic()
    done = subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, stdout=subprocess.PIPE)
    output = done.stdout.decode()
    print(f"{output}\n({name} took {time.monotonic() - start:.0f} s)", flush=True)
    for page in PAGES:
        page.write_text(with_tables(page.read_text("utf-8"), output), "utf-8")
    return done.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=BENCHMARKS, help=f"some of {', '.join(BENCHMARKS)}")
    if failed := [name for name in parser.parse_args().names if not run(name)]:
        sys.exit(f"These failed, and some of their tables are as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
