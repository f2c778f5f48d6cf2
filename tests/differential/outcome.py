"""One operator's operands and results, and the arithmetic with which to explain a difference between them."""

from typing import NamedTuple

import numpy as np

import npusim
from tests.support.comparison import difference


class Operand(NamedTuple):
    values: np.ndarray  # less the zero point
    scale: np.float32

    @classmethod
    def of(cls, tensor):
        to = tensor.quantisation
        return cls(to.store(tensor.sample).astype(int) - to.zero_point, np.float32(to.scale))


class Outcome:
    """One operator, run by npusim and by its oracle."""

    def __init__(self, pack, npu, *flags):
        (inputs,), ((_, output),) = pack.inputs, pack.outputs
        (self.actual,) = npusim.Simulator(pack.compile(npu, *flags)).run(inputs)
        ((self.oracle,),) = pack.expected
        self.scale, self.zero_point = np.float32(output.quantisation.scale), output.quantisation.zero_point
        tensors, operator = pack.model.tensors, pack.model.subgraph.operators[-1]
        self.operands = [Operand.of(tensors[index]) for index in operator.inputs]

    def departs(self, stream, oracle=None):
        """Both are values before the output's zero point and clamp. Giving `oracle` confirms the cause."""
        fault = difference(self.actual, self._stored(stream))
        assert not fault, "npusim does not give what the stream was thought to ask for"
        if oracle is not None:
            fault = difference(self.oracle, self._stored(oracle))
            assert not fault, "the oracle does not compute what it was thought to"
        departure = difference(self.actual, self.oracle)
        assert departure, "Vela now agrees with the oracle"
        print(departure)  # the figure in the docs, shown by pytest -rP

    def _stored(self, values):
        if self.actual.dtype == bool:
            return values
        limits = np.iinfo(self.actual.dtype)
        return np.clip(values + self.zero_point, limits.min, limits.max).astype(limits.dtype)


def fixed_point(real):
    """TensorFlow Lite's 31-bit multiplier and right shift for a real factor."""
    fraction, exponent = np.frexp(np.float64(real))
    return np.floor(fraction * 2**31 + 0.5).astype(int), 31 - exponent.astype(int)


def round_once(values, multiplier, shift):
    return (values * multiplier + (1 << shift - 1)) >> shift


def round_twice(values, multiplier, shift):
    """As TensorFlow Lite: shift by 31 with ties upwards, then by the rest with ties away from zero."""
    rest = np.maximum(shift - 31, 0)
    first = round_once(values, multiplier, shift - rest)
    return np.sign(first) * ((np.abs(first) + (1 << rest >> 1)) >> rest)
