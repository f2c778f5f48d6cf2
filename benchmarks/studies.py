"""A 1,000-point re-timing sweep of MobileNetV2 beside Vela runs, and that model's report."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from benchmarks.measure import MOBILENET, SCRIPTS, print_table, process_seconds
from npusim.storage import cache_dir
from npusim.timing.pipeline import load_engine

NPU = "ethos-u55-128"
POINTS = "--vary", "ext.read_latency=10:400:10", "--vary", "ext.bandwidth=0.25:6.25:0.25"


@contextmanager
def fresh_cache():
    """One that has the compiled engine, but no build and no point of a sweep."""
    load_engine()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernels").symlink_to(cache_dir() / "kernels")
        yield folder


def sweep():
    with fresh_cache() as folder:
        flags = "--accelerator-config", NPU, "--output-dir", folder
        vela = process_seconds(SCRIPTS / "vela", MOBILENET, *flags, times=3)
        command = SCRIPTS / "npusim", "sweep", MOBILENET, "--npu", NPU, *POINTS, "--jobs=2"
        times = {"a Vela run": vela, "the sweep": process_seconds(*command, NPUSIM_CACHE=folder)}
    rows = [[name, f"{time:.2f}", f"{time / vela:.1f}"] for name, time in times.items()]
    print_table("A sweep", ["Process", "Seconds", "In Vela runs"], rows)


def reports():
    rows = []
    for mode in "Performance", "Size":
        with fresh_cache() as folder:
            page = Path(folder, "report.html")
            options = "--npu", NPU, f"--vela=--optimise {mode}", "--report", page
            time = process_seconds(SCRIPTS / "npusim", "time", MOBILENET, *options, NPUSIM_CACHE=folder)
            rows.append([mode, f"{page.stat().st_size / 1e6:.2f}", f"{time:.1f}"])
    print_table("A report", ["Build", "MB", "Seconds"], rows)


def main():
    sweep()
    reports()


if __name__ == "__main__":
    main()
