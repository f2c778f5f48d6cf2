"""Whole processes on mlperf_vww, beside a bare one that imports numba and calls one cached function."""

import sys
import tempfile
from pathlib import Path

from benchmarks.measure import SCRIPTS, SOURCES, print_table, process_seconds

BARE = "import numba\n\n@numba.njit(cache=True)\ndef f(x):\n    return x + 1\n\nf(1)\n"
NPU = "ethos-u55-128"
ROUNDS = 7


def main():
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
    print_table("Whole processes on mlperf_vww", ["Process", "Seconds", "Ratio"], rows)


if __name__ == "__main__":
    main()
