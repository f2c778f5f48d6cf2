"""A case is a small graph in one data type, with the oracle that it must equal."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

import numpy as np

from examples.tflite_builder import Quantisation

EVERY_TYPE = "int8 uint8 int16"
SIGNED = "int8 int16"


class Oracle(Enum):
    MICRO = "tflite-micro"
    LITERT = "litert-reference"
    NUMPY = "numpy"  # the builder's own samples: for what no interpreter runs, where nothing is rounded


class Scales(Enum):
    ANY = ""
    # Inputs have 11-bit scales and the rest powers of two, so float32 derives a multiplier exactly.
    SHORT = "short scales"
    TIES = "ties"  # all are powers of two, so that many results fall exactly half-way


@dataclass(frozen=True)
class Case:
    """`graph(model, *an input for each shape, *arguments, **options)` gives one output or a list of them."""

    graph: Callable
    shapes: list
    arguments: tuple
    options: dict
    dtype: str
    scales: Scales
    oracle: Oracle
    u85_only: bool

    def __str__(self):
        options = (f"{key}={value!r}" for key, value in self.options.items())
        call = ", ".join([*map(repr, (*self.shapes, *self.arguments)), *options])
        return f"{self.graph.__name__}({call}) {self.dtype} {self.scales.value}".strip()

    def build(self, model):
        """Add the case to a model, and give its outputs. Its numbers are the same in any model."""
        model.random = np.random.default_rng(zlib.crc32(str(self).encode()))
        model.ties = self.scales is Scales.TIES
        inputs = [self._input(model, shape) for shape in self.shapes]
        model.ties = self.scales is not Scales.ANY
        outputs = self.graph(model, *inputs, *self.arguments, **self.options)
        return outputs if isinstance(outputs, list) else [outputs]

    def _input(self, model, shape):
        if self.dtype == "bool":
            return model.flags(shape)
        if self.dtype == "int32":
            return model.integers(shape, -40_000, 40_000)  # a product does not overflow
        to = Quantisation.covering(model.random.uniform(3, 5, 2) * (-1, 1), self.dtype)
        if self.scales is not Scales.ANY:
            to = to._replace(scale=float(np.float16(to.scale)))
        return model.input(shape, to=to)


def cases(
    graph, shapes, *arguments, types=EVERY_TYPE, short="", ties="", litert="", numpy="", u85="", **options
):
    """A case for each of `types`, and one more for each of `ties`. The other keywords name types too:

    those with `short` scales, those whose oracle is `litert` or `numpy`, and those that only the `u85` runs.
    The oracle is otherwise TFLite Micro, or LiteRT for uint8.
    """
    oracles = dict.fromkeys(["uint8", *litert.split()], Oracle.LITERT) | dict.fromkeys(
        numpy.split(), Oracle.NUMPY
    )
    variants = [(dtype, Scales.SHORT if dtype in short.split() else Scales.ANY) for dtype in types.split()]
    variants += [(dtype, Scales.TIES) for dtype in ties.split()]
    for dtype, scales in variants:
        oracle = oracles.get(dtype, Oracle.MICRO)
        yield Case(graph, shapes, arguments, options, dtype, scales, oracle, dtype in u85.split())
