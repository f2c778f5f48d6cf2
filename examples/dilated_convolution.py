"""A dilation of 4, which the NPU lacks, as space-to-batch, convolution and batch-to-space."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import npusim
from npusim.build import Builder

DILATION = 4
PADDING = ((DILATION, DILATION), (DILATION, DILATION))  # keeps the size, under a 3x3 kernel

rng = np.random.default_rng(0)
image = rng.integers(-128, 128, (1, 32, 32, 16), np.int8)
weights = rng.integers(-127, 128, (24, 3, 3, 16), np.int8)

# Pixels that are DILATION apart become neighbours in one of 16 small images.
b = Builder("ethos-u55-128")
x = b.space_to_batch(b.input(image.shape, "int8"), block=DILATION, padding=PADDING)
x = b.conv(x, weights, dtype="int32")
program = b.finish(b.batch_to_space(x, block=DILATION))

simulator = npusim.Simulator(program)
(output,) = simulator.run([image])

padded = np.pad(image.astype(np.int32), [(0, 0), *PADDING, (0, 0)])
patches = sliding_window_view(padded, (2 * DILATION + 1,) * 2, axis=(1, 2))[..., ::DILATION, ::DILATION]
print("equal to numpy:", np.array_equal(output, np.einsum("nyxihw,ohwi->nyxo", patches, weights)))
for layer in simulator.time().layers:
    print(f"{layer.name:18}{layer.cycles:8,} cycles")
