"""Plot SRAM against cycles as the stripes of a three-layer cascade get shorter. Writes stripe_height.png."""

import numpy as np
from matplotlib.figure import Figure

import npusim
from npusim.build import Builder

NPU = "ethos-u55-256"
HEIGHTS = (1, 2, 4, 8, 16, 32)

rng = np.random.default_rng(0)
LAYERS = [
    rng.laplace(0, 20, (outputs, 3, 3, inputs)).clip(-127, 127).astype(np.int8)
    for inputs, outputs in ((16, 96), (96, 96), (96, 16))
]


def cascade(stripe_height: int) -> npusim.Program:
    """Short stripes keep few rows of the two inner tensors, but fetch the weights from flash more often."""
    b = Builder(NPU)
    x = b.input((1, 32, 32, 16), "int8")
    with b.cascade(stripe_height):
        for weights in LAYERS:
            x = b.conv(x, weights, padding="same", weight_scale=2**-9, activation="relu", depth_slice=16)
    return b.finish(x)


points = []
for height in HEIGHTS:
    program = cascade(height)
    kib, cycles = program.inputs[0].buffer.size / 1024, npusim.Simulator(program).time().cycles
    points.append((kib, cycles / 1000))
    print(f"stripe height {height:2}: {kib:4.0f} KiB, {cycles:9,} cycles")

figure = Figure(layout="constrained")
axes = figure.subplots()
axes.plot(*zip(*points, strict=True), "o-")
for height, point in zip(HEIGHTS, points, strict=True):
    axes.annotate(str(height), point, xytext=(4, 6), textcoords="offset points")
axes.set(title=f"Stripe heights on the {NPU}", xlabel="SRAM (KiB)", ylabel="thousand cycles")
axes.margins(0.08)
axes.set(xlim=0, ylim=0)
figure.savefig("stripe_height.png")
