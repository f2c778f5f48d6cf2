"""How time and memory grow: with cores, with the size of a data set, and with the size of a network."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import npusim
from benchmarks.measure import ROOT, SOURCES, in_child, peak_megabytes, print_table, seconds

NPU = "ethos-u55-128"
DATA_SETS = {"mlperf_kws": 20_000, "mlperf_vww": 6000, "mobilenet_v2_1.0_224_int8": 200}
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
    timing, first = seconds(sim.time), seconds(lambda: sim.run(inputs))
    return sim.time().macs, timing, first, seconds(lambda: sim.run(inputs), times=5), peak_megabytes()


def main():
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

    rows = []
    with tempfile.TemporaryDirectory() as folder:
        paths = {"MobileNetV2": SOURCES / "mobilenet_v2_1.0_224_int8.tflite"}
        paths |= {f"its blocks x{n}": write_mobilenet(Path(folder, f"{n}.tflite"), n) for n in (3, 10)}
        for name, path in paths.items():
            macs, *times, memory = in_child(network, path)
            rows.append(
                [name, f"{macs / 1e6:,.0f}", *(f"{1e3 * time:.1f}" for time in times), f"{memory:.0f}"]
            )
    print_table(
        "Networks",
        ["Network", "M MACs", "First time(), ms", "First run, ms", "Warm run, ms", "Peak MB"],
        rows,
    )


if __name__ == "__main__":
    main()
