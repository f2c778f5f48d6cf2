"""Public and generated models on three NPUs in both optimise modes, through the API and the CLI."""

import argparse
import csv
import gc
import platform
import tempfile
from fnmatch import fnmatch
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from rich.console import Console
from rich.progress import track

import npusim
from benchmarks.measure import (
    MOBILENET,
    ROOT,
    SCRIPTS,
    SOURCES,
    busy_seconds,
    in_child,
    print_table,
    process,
    seconds,
)
from benchmarks.networks import NETWORKS
from benchmarks.peers import PEERS, peer_seconds
from npusim.performance import replace

NPUS = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-256")
BUILDS = [(npu, mode) for npu in NPUS for mode in ("Performance", "Size")]
LARGE = 1_000_000  # MACs; below this, calling Python costs as much as the arithmetic
TINY = SOURCES / "hello_world_int8.tflite"
RESULTS = ROOT / "out" / "speed.csv"

# The environments that give npusim's kernels less than this CPU has.
LESSER_CPUS = {"portable run": {"NPUSIM_PORTABLE": "1"}}
if platform.machine() == "x86_64":
    LESSER_CPUS["AVX2 run"] = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}

# The title of a row, and the two times whose ratio it is.
INFERENCE = {
    "XNNPACK": ("XNNPACK", "run"),
    "LiteRT's reference kernels": ("LiteRT reference", "run"),
    "TFLite Micro": ("TFLite Micro", "run"),
    "TFLite Micro, with AVX2 alone": ("TFLite Micro", "AVX2 run"),
    "TFLite Micro, in portable form": ("TFLite Micro", "portable run"),
}
FIRST_RUN = {"a first `run()`": ("first run", "run")}
TIMING = {
    "a first `time()`": ("Vela", "first time"),
    "`npusim time`": ("Vela", "CLI time"),
    "`npusim run`": ("Vela", "CLI run"),
}


def first_time_seconds(path, npu):
    """A loaded model's first `time`, decoding included. Imports belong to the CLI's figure."""
    npusim.Simulator(npusim.load(TINY, npu)).time()
    program = npusim.load(path)
    program = replace(program, nodes=tuple(map(replace, program.nodes)))  # without what loading decoded
    gc.collect()
    return busy_seconds(npusim.Simulator(program).time)


def run_seconds(paths):
    """For each compiled model: the first `run`, and a warm one. A tiny model has loaded the kernels."""

    def first_and_warm(program):
        gc.collect()  # so that nothing is left of an equal stream
        run = partial(npusim.Simulator(program).run, npusim.random_inputs(program))
        return seconds(run), seconds(run, times=3, at_least=0.04)

    first_and_warm(npusim.load(TINY, NPUS[0]))
    return [first_and_warm(npusim.load(path)) for path in paths]


def measure(source, folder):
    """A row for each build above a million MACs, and for the first whatever its size."""
    rows, peers = {}, peer_seconds(source)
    for npu, mode in BUILDS:
        build = Path(folder, npu, mode, f"{source.stem}_vela.tflite")
        flags = "--accelerator-config", npu, "--optimise", mode, "--output-dir", build.parent
        vela = busy_seconds(process(SCRIPTS / "vela", source, *flags))
        macs = npusim.Simulator(npusim.load(build)).time().macs
        if macs > LARGE or not rows:
            row = rows[build] = {"model": source.stem, "npu": npu, "mode": mode, "MACs": macs, "Vela": vela}
            row["generated"] = source.stem in NETWORKS
            for command in "time", "run":
                row[f"CLI {command}"] = busy_seconds(
                    process(SCRIPTS / "npusim", command, build, "--npu", npu)
                )
            row |= peers | ({"first time": in_child(first_time_seconds, build, npu)} if macs else {})
    for row, (first, warm) in zip(rows.values(), in_child(run_seconds, [*rows]), strict=True):
        row |= {"first run": first, "run": warm}
    large = [build for build, row in rows.items() if row["MACs"] > LARGE]
    for name, environment in LESSER_CPUS.items() if large else ():
        for build, (_, warm) in zip(large, in_child(run_seconds, large, **environment), strict=True):
            rows[build][name] = warm
    return rows.values()


def summarise(title, corner, rows, measures, worst=min):
    """Geometric means, of all builds and by their origin; then MobileNetV2's first build, and the worst."""

    def mean(found, **wanted):
        ratios = [ratio for ratio, row in found if wanted.items() <= row.items()]
        return f"{geometric_mean(ratios):.3g}" if ratios else ""

    lines = []
    for name, (over, under) in measures.items():
        if found := [(row[over] / row[under], row) for row in rows if over in row and under in row]:
            means = mean(found), mean(found, generated=False), mean(found, generated=True)
            example = mean(found, model=MOBILENET.stem, npu=BUILDS[0][0], mode=BUILDS[0][1])
            ratio, row = worst(found, key=lambda item: item[0])
            build = f"{row['model']}, {row['npu']}" + ", Size" * (row["mode"] == "Size")
            lines.append([name, str(len(found)), *means, example, f"{ratio:.3g} ({build})"])
    print_table(title, [corner, "Builds", "All", "Public", "Generated", "MobileNetV2", "Worst"], lines)


def main(pattern="*"):
    rows = []
    process(SCRIPTS / "npusim", "run", TINY, "--npu", NPUS[0])()  # the first run ever is `startup`'s
    with tempfile.TemporaryDirectory() as folder:
        sources = sorted(SOURCES.glob(f"{pattern}.tflite"))
        sources += (
            write(Path(folder, f"{name}.tflite"))
            for name, write in NETWORKS.items()
            if fnmatch(name, pattern)
        )
        for source in track(sources, "Timing", console=Console(stderr=True)):
            rows += measure(source, folder)
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("w", newline="") as file:
        writer = csv.DictWriter(file, dict.fromkeys(key for row in rows for key in row))
        writer.writeheader()
        writer.writerows(rows)

    large = [row for row in rows if row["MACs"] > LARGE]
    summarise("Timing", "Times as fast as Vela", large, TIMING)
    summarise("Warm inference", "Times as fast as", large, INFERENCE)
    summarise("First inference", "In warm runs", large, FIRST_RUN, worst=max)
    columns = "run", *PEERS, "first time", "CLI time", "Vela"
    lines = [
        [row["model"], *(f"{float(f'{1e3 * row[name]:.3g}'):g}" if name in row else "" for name in columns)]
        for row in rows
        if (row["npu"], row["mode"]) == BUILDS[0]
    ]
    print_table(
        "Each model", ["Model", "Warm `run()`", *PEERS, "First `time()`", "`npusim time`", "Vela"], lines
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="a glob of model names")
    main(parser.parse_args().pattern)
