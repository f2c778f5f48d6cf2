"""Runs ExecuTorch's own operator tests for Ethos-U, with npusim in place of the FVP.

    python -m tests.executorch.arm_suite [--sample N] [pytest's options]

The module is also the pytest plugin that chooses those tests.
"""

import os
import random
import re
import subprocess
import sys
import tempfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from npusim.firmware.shims import write_shims
from tests.support.matrix import turn
from tests.support.paths import ROOT

SUITE = Path(str(distribution("executorch").locate_file("executorch/backends/arm/test")))

# These fail on the FVP only because its runner is built with few CPU kernels, and npusim has them all.
_PASS_HERE = re.compile("CPU op missing")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, help="run only so many; each commit takes others")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    chosen = [item for item in items if _is_for_ethos_u(item)]
    for item in chosen:
        if any("Did not find Corstone" in reason for reason in _expected_failures(item)):
            raise pytest.UsageError("ExecuTorch did not find the shims, so nothing would run on npusim")
        if any(map(_PASS_HERE.search, _expected_failures(item))):
            item.own_markers = [mark for mark in item.own_markers if mark.name != "xfail"]
    if size := config.getoption("sample"):
        on_fvp = [item for item in chosen if _needs_fvp(item) and not _expected_failures(item)]
        chosen = random.Random(turn()).sample(on_fvp, min(size, len(on_fvp)))
    config.hook.pytest_deselected(items=list({*items} - {*chosen}))
    items[:] = chosen


def _is_for_ethos_u(item):
    name = item.originalname.lower()
    return re.search("u55|u65|u85", name) and "not_delegated" not in name


def _needs_fvp(item):
    return any("Corstone" in mark.kwargs.get("reason", "") for mark in item.iter_markers("xfail"))


def _expected_failures(item):
    marks = (mark.kwargs for mark in item.iter_markers("xfail"))
    return [mark.get("reason", "") for mark in marks if mark.get("condition", True)]


def main(arguments):
    with tempfile.TemporaryDirectory() as folder:
        write_shims(folder)
        path = [f"{folder}/bin", str(Path(sys.executable).parent), os.environ["PATH"]]
        environment = {"NPUSIM_CACHE": str(ROOT / ".npusim_cache"), **os.environ}
        environment |= {"PATH": os.pathsep.join(path), "EXECUTORCH_ROOT": folder, "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-m", "pytest", "-p", __spec__.name, "-p", "no:cacheprovider"]
        command += [
            "-c",
            os.devnull,
            f"--rootdir={SUITE}",
            SUITE / "ops",
            "-W",
            "ignore",
            "--show-capture=no",
        ]
        return subprocess.call([*command, *arguments], env=environment, cwd=folder)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
