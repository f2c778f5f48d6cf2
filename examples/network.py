"""Write npusim's example network: a MobileNetV2-style int8 classifier of 96x96 RGB images into ten classes.

    python examples/network.py example.tflite

The weights are seeded noise, not trained. The layers and the spread of their values are realistic.
"""

import argparse
from pathlib import Path

import numpy as np
from tflite_builder import Array, Model, Quantisation, Tensor

SIZE = 96
CLASSES = 10
# Expansion factor, output depth and stride of each inverted residual block.
BLOCKS = [(1, 8, 1), (4, 16, 2), (4, 16, 1), (4, 24, 2), (4, 24, 1), (4, 48, 2), (4, 48, 1), (4, 80, 2)]
# The calibration images are noise in squares of these sizes, for detail at every scale.
GRAINS = [1, 1, 1, 1, 1, 1, 2, 2, 3, 4, 6, 8]


def calibration_images(random: np.random.Generator) -> Array:
    coarse = (random.uniform(-1, 1, (SIZE // grain, SIZE // grain, 3)) for grain in GRAINS)
    return np.stack([image.repeat(SIZE // len(image), 0).repeat(SIZE // len(image), 1) for image in coarse])


def inverted_residual(model: Model, x: Tensor, name: str, expansion: int, depth: int, stride: int) -> Tensor:
    y = x
    if expansion > 1:
        y = model.conv(y, expansion * x.shape[-1], activation="RELU6", name=f"{name}/expand")
    y = model.depthwise(y, kernel=3, stride=stride, activation="RELU6", name=f"{name}/depthwise")
    y = model.conv(y, depth, name=f"{name}/project")
    return model.add(x, y, name=f"{name}/add") if y.shape == x.shape else y


def write_network(path: str | Path) -> Path:
    model = Model(seed=0, samples=len(GRAINS))
    pixels = Quantisation("int8", scale=1 / 128)
    x = model.input((1, SIZE, SIZE, 3), name="image", to=pixels, sample=calibration_images(model.random))
    x = model.conv(x, 16, kernel=3, stride=2, activation="RELU6", name="stem")
    for number, block in enumerate(BLOCKS, 1):
        x = inverted_residual(model, x, f"block{number}", *block)
    x = model.conv(x, 256, activation="RELU6", name="head")
    x = model.pool(x, "AVERAGE", kernel=x.shape[1], name="pool")
    x = model.reshape(x, (1, x.shape[-1]), name="features")
    x = model.fully_connected(x, CLASSES, name="logits")
    return model.save(path, model.softmax(x, name="probabilities"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write npusim's example network.")
    parser.add_argument("output", type=Path, help="the .tflite file to write")
    write_network(parser.parse_args().output)
