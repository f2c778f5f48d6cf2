"""How time and memory grow: with cores, with the size of a data set or of a network, and with cycles."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import npusim
from benchmarks.measure import (
    MOBILENET,
    ROOT,
    SOURCES,
    in_child,
    peak_megabytes,
    print_table,
    seconds,
)
from npusim.timing.pipeline import load_engine

NPU = "ethos-u55-128"
DATA_SETS = {"mlperf_kws": 20_000, "mlperf_vww": 6000, MOBILENET.stem: 200}
# MobileNetV2's stages: expansion factor, output depth, blocks and stride.
STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def data_set(name, samples):
    """Seconds on one core and on two, and the peak memory beside the inputs and outputs."""
    sim = npusim.Simulator(npusim.load(SOURCES / f"{name}.tflite", NPU))
    (tensor,) = sim.program.inputs
    images = np.random.default_rng(0).integers(-128, 128, (samples, *tensor.shape), tensor.dtype)
    held = images.nbytes + sum(output.nbytes for output in sim.run_many([images]))
    one, two = (seconds(lambda n=n: sim.run_many([images], workers=n), times=3) for n in (1, 2))
    return one, two, peak_megabytes() - held / 1e6


def write_mobilenet(path, factor):
    """MobileNetV2's body, with each stage's blocks repeated `factor` times as often."""
    sys.path.append(str(ROOT / "examples"))
    from network import Model, inverted_residual

    model = Model()
    x = model.conv(model.input((1, 224, 224, 3)), 32, kernel=3, stride=2, activation="RELU6")
    for stage, (expansion, depth, blocks, stride) in enumerate(STAGES):
        for block in range(blocks * factor):
            x = inverted_residual(model, x, f"{stage}/{block}", expansion, depth, 1 if block else stride)
    return model.save(path, x)


def network(path):
    program = npusim.load(path, NPU)
    sim, inputs = npusim.Simulator(program), npusim.random_inputs(program)
    sim.time()
    first, warm = seconds(lambda: sim.run(inputs)), seconds(lambda: sim.run(inputs), times=5)
    return sim.time().macs, first, warm, peak_megabytes()


def timing(path, changes):
    program = npusim.load(path, NPU)
    start = time.process_time()
    cycles = npusim.Simulator(program, program.system().replace(changes)).time().cycles
    return cycles, time.process_time() - start, peak_megabytes()


def long_runs():
    load_engine()
    cases = {
        "MobileNetV2": (MOBILENET, {}),
        "the same, from a very slow flash": (MOBILENET, {"ext.bandwidth": 0.001}),
        "DnCNN on a 1080p image": (ROOT.parent / "shared/cases/containers/dncnn_1080p.tflite", {}),
    }
    rows = []
    for name, case in cases.items():
        cycles, spent, memory = in_child(timing, *case)
        rows.append([name, f"{cycles / 1e6:,.0f}", f"{spent:.2f}", f"{memory:.0f}"])
    print_table("Long runs", ["Model", "Million cycles", "Seconds", "Peak MB"], rows)


def data_sets():
    rows = []
    for name, samples in DATA_SETS.items():
        (one, two, memory), (*_, more_memory) = (in_child(data_set, name, n) for n in (samples, 4 * samples))
        rows.append(
            [
                name,
                f"{samples:,}",
                f"{samples / one:,.0f}",
                f"{one / two:.2f}",
                f"{memory:.0f}",
                f"{more_memory:.0f}",
            ]
        )
    header = ["Model", "Samples", "Per second, one core", "Gain on two", "Other MB", "With 4x the samples"]
    print_table("Data sets", header, rows)


def networks():
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {"MobileNetV2": MOBILENET}
        paths |= {f"its blocks x{n}": write_mobilenet(Path(folder, f"{n}.tflite"), n) for n in (3, 10)}
        for name, path in paths.items():
            macs, first, warm, memory = in_child(network, path)
            times = f"{1e3 * first:.1f}", f"{1e3 * warm:.2f}", f"{first / warm:.0f}"
            rows.append([name, f"{macs / 1e6:,.0f}", *times, f"{memory:.0f}"])
    header = ["Network", "Million MACs", "First run, ms", "Warm run, ms", "Ratio", "Peak MB"]
    print_table("Large networks", header, rows)


def main():
    data_sets()
    networks()
    long_runs()


if __name__ == "__main__":
    main()
