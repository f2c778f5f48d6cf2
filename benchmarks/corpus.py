"""Every corpus model on three NPUs in both optimise modes, through the API and the CLI, beside the peers."""

import argparse
import csv
import gc
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from rich.console import Console
from rich.progress import track

import npusim
from benchmarks.measure import ROOT, SCRIPTS, SOURCES, busy_seconds, in_child, print_table, process, seconds
from benchmarks.peers import PEERS, peer_seconds
from npusim.operations import Kernel

NPUS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
MODES = ("Performance", "Size")
LARGE = 1_000_000  # MACs; below this, calling Python costs as much as the arithmetic
RESULTS = ROOT / "out" / "speed.csv"

# A title, and the two times whose ratio it is.
INFERENCE = {
    "faster than TFLite Micro": ("TFLite Micro", "run"),
    "portable form, faster than TFLite Micro": ("TFLite Micro", "portable run"),
    "faster than LiteRT reference": ("LiteRT reference", "run"),
    "XNNPACK's time, over ours": ("XNNPACK", "run"),
}
TIMING = {
    "first time(), faster than Vela": ("Vela", "first time"),
    "the same, as the first of its process": ("Vela", "very first time"),
    "`npusim time`, faster than Vela": ("Vela", "CLI time"),
    "`npusim run`, faster than Vela": ("Vela", "CLI run"),
}


def time_seconds(path, npu, after_another):
    """A loaded model's first `time`, decoding included. Imports belong to the CLI's figure."""
    if after_another:
        npusim.Simulator(npusim.load(SOURCES / "hello_world_int8.tflite", npu)).time()
    program = npusim.load(path, npu)
    program = replace(program, nodes=tuple(map(replace, program.nodes)))  # without what loading decoded
    gc.collect()
    name = "first time" if after_another else "very first time"
    return {name: busy_seconds(npusim.Simulator(program).time)} if program.streams else {}


def run_seconds(builds):
    """For each (file, NPU): the first `run`, and a warm one."""
    rows = []
    for path, npu in builds:
        program = npusim.load(path, npu)
        run = partial(npusim.Simulator(program).run, npusim.random_inputs(program))
        row = {"first run": seconds(run), "run": seconds(run, times=3, at_least=0.1)}
        kernels = (op for stream in program.streams for op in stream.operations if isinstance(op, Kernel))
        rows.append(row | {"MACs": sum(kernel.macs for kernel in kernels)})
    return rows


def measure(source, folder):
    rows, builds, peers = [], [], peer_seconds(source)
    for npu in NPUS:
        for mode in MODES:
            output = Path(folder, npu, mode)
            flags = "--accelerator-config", npu, "--optimise", mode, "--output-dir", output
            row = {"model": source.stem, "npu": npu, "mode": mode} | peers
            row["Vela"] = busy_seconds(process(SCRIPTS / "vela", source, *flags))
            builds.append((build := output / f"{source.stem}_vela.tflite", npu))
            for command in "time", "run":
                row[f"CLI {command}"] = busy_seconds(
                    process(SCRIPTS / "npusim", command, build, "--npu", npu)
                )
            for after_another in True, False:
                row |= in_child(time_seconds, build, npu, after_another)
            rows.append(row)
    native, portable = in_child(run_seconds, builds), in_child(run_seconds, builds, NPUSIM_PORTABLE="1")
    return [row | a | {"portable run": b["run"]} for row, a, b in zip(rows, native, portable, strict=True)]


def ratios(rows, over, under):
    return [(row[over] / row[under], row) for row in rows if over in row and under in row]


def summary(title, rows, measures):
    builds = [(npu, mode) for npu in NPUS for mode in MODES]
    lines = []
    for name, pair in measures.items():
        if found := ratios(rows, *pair):
            overall = geometric_mean(ratio for ratio, _ in found)
            means = (
                geometric_mean(r for r, row in found if (row["npu"], row["mode"]) == build)
                for build in builds
            )
            worst, row = min(found, key=lambda item: item[0])
            lines.append(
                [name, *(f"{mean:.3g}" for mean in (overall, *means)), f"{worst:.3g} ({row['model']})"]
            )
    names = (npu.removeprefix("ethos-").upper() + ", Size" * (mode == "Size") for npu, mode in builds)
    print_table(title, ["Geometric mean", "All", *names, "Worst"], lines)


def main(pattern="*"):
    rows = []
    # The first run ever compiles the kernels, which `startup` measures.
    process(SCRIPTS / "npusim", "run", SOURCES / "hello_world_int8.tflite", "--npu", NPUS[0])()
    with tempfile.TemporaryDirectory() as folder:
        for source in track(
            sorted(SOURCES.glob(f"{pattern}.tflite")), "Timing", console=Console(stderr=True)
        ):
            rows += measure(source, folder)
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys([*rows[0], *PEERS]))
        writer.writeheader()
        writer.writerows(rows)

    large = [row for row in rows if row["MACs"] > LARGE]
    summary("Warm Simulator.run, one thread, models above a million MACs", large, INFERENCE)
    summary("Beside a Vela run, models above a million MACs", large, TIMING)
    columns = "run", *PEERS, "first time", "Vela"
    lines = [
        [row["model"], *(f"{float(f'{1e3 * row[name]:.3g}'):g}" if name in row else "" for name in columns)]
        for row in rows
        if (row["npu"], row["mode"]) == (NPUS[0], MODES[0])
    ]
    print_table(
        f"Milliseconds on {NPUS[0]}; every build is in out/{RESULTS.name}", ["Model", *columns], lines
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="a glob of model names")
    main(parser.parse_args().pattern)
