"""Run every speed benchmark, each in a process of its own. Use an idle machine."""

import subprocess
import sys

from benchmarks.measure import ROOT

for name in "startup", "scaling", "checking", "studies", "loading", "building", "booting", "corpus":
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, check=True)
