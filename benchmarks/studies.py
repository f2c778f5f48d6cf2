"""A 100-point re-timing sweep beside ten Vela runs, and the size of MobileNetV2's report."""

import tempfile
from pathlib import Path

from benchmarks.measure import SCRIPTS, SOURCES, print_table, process_seconds

NPU = "ethos-u55-128"
POINTS = "--vary", "ext.read_latency=25:250:25", "--vary", "ext.bandwidth=0.25:2.5:0.25"
SWEEPS = {"the sweep, on one core": ["--jobs=1"], "the sweep, on all cores": []}
ROUNDS = 3


def sweeps():
    """Each sweep starts with an empty cache, so it includes its one Vela run."""
    source, rounds = SOURCES / "mlperf_vww.tflite", []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as folder:
            vela = SCRIPTS / "vela", source, "--accelerator-config", NPU, "--output-dir", folder
            sweep = SCRIPTS / "npusim", "sweep", source, "--npu", NPU, *POINTS
            times = {"ten Vela runs": sum(process_seconds(*vela) for _ in range(10))}
            for name, options in SWEEPS.items():
                times[name] = process_seconds(*sweep, *options, NPUSIM_CACHE=str(Path(folder, name)))
            rounds.append(times)
    best = {name: min(times[name] for times in rounds) for name in rounds[0]}
    rows = [[name, f"{time:.2f}", f"{time / best['ten Vela runs']:.2f}"] for name, time in best.items()]
    print_table("A 100-point re-timing sweep of mlperf_vww", ["Process", "Seconds", "Ratio"], rows)


def reports():
    rows = []
    for mode in "Performance", "Size":
        with tempfile.TemporaryDirectory() as folder:
            page, source = Path(folder, "report.html"), SOURCES / "mobilenet_v2_1.0_224_int8.tflite"
            options = "--npu", NPU, f"--vela=--optimise {mode}", "--report", page
            time = process_seconds(SCRIPTS / "npusim", "time", source, *options, NPUSIM_CACHE=folder)
            rows.append([mode, f"{page.stat().st_size / 1e6:.2f}", f"{time:.1f}"])
    print_table("MobileNetV2's report", ["Build", "MB", "Seconds, with its Vela runs"], rows)


def main():
    sweeps()
    reports()


if __name__ == "__main__":
    main()
