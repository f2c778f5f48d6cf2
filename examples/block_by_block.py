"""Step through a stream one hardware block at a time, and watch an OFM fill."""

import numpy as np

import npusim
from npusim.build import Builder

b = Builder("ethos-u55-128", in_place=False)
x = b.input((1, 4, 8, 1), "uint8")
y = b.depthwise(x, np.ones((3, 3, 1), int), padding="same", block=(2, 4, 8), name="neighbours")
program = b.finish(y)

for step in npusim.Simulator(program).steps([np.ones(x.shape, np.uint8)]):
    print(f"after block {step.box}:")
    print(step.read(program.outputs[0])[0, :, :, 0])
