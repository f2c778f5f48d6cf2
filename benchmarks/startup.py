"""Whole processes on mlperf_vww, beside a bare one that imports numba and calls one cached function."""

import os
import platform
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks.measure import SCRIPTS, SOURCES, print_table, process_seconds
from npusim.jit.target import target

BARE = "import numba\n\n@numba.njit(cache=True)\ndef f(x):\n    return x + 1\n\nf(1)\n"
NPU = "ethos-u55-128"
ROUNDS = 7


def describe_machine():
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    cpu = f"{name[1] if name else platform.machine()} ({target().cpu})", str(len(os.sched_getaffinity(0)))
    versions = platform.python_version(), *map(version, ("ethos-u-vela", "ai-edge-litert", "numba"))
    header = ["CPU", "Cores", "Load at the start", "Python", "Vela", "LiteRT", "numba"]
    print_table("Machine", header, [[*cpu, f"{os.getloadavg()[0]:.1f}", *versions]])


def main():
    describe_machine()
    source = SOURCES / "mlperf_vww.tflite"
    with tempfile.TemporaryDirectory() as folder:
        bare, compiled = Path(folder, "bare.py"), Path(folder, "mlperf_vww_vela.tflite")
        bare.write_text(BARE)
        process_seconds(
            SCRIPTS / "vela", source, "--accelerator-config", NPU, "--output-dir", folder, "--enable-debug-db"
        )
        commands = {"bare process": (sys.executable, bare)}
        for name in "run", "time", "info", "disasm":
            commands[f"`npusim {name}`"] = SCRIPTS / "npusim", name, compiled
        commands["`npusim run`, from the source"] = run_source = (
            SCRIPTS / "npusim",
            "run",
            source,
            "--npu",
            NPU,
        )

        first = process_seconds(*run_source, NPUSIM_CACHE=folder)
        rounds = [
            [process_seconds(*command, NPUSIM_CACHE=folder) for command in commands.values()]
            for _ in range(ROUNDS)
        ]
    times = dict(zip(commands, map(min, *rounds), strict=True)) | {"the same, the first time ever": first}
    rows = [[name, f"{time:.2f}", f"{time / times['bare process']:.2f}"] for name, time in times.items()]
    print_table("Whole processes", ["Process", "Seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
