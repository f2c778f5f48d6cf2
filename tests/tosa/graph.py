"""A small builder of TOSA 1.0 graphs, which keeps a random sample for each input."""

import zlib
from typing import NamedTuple

import numpy as np
from tosa_tools import tosa_reference_model as reference
from tosa_tools import tosa_serializer as tosa

PROPAGATE = tosa.NanPropagationMode.PROPAGATE
NUMPY_TYPES = {
    "bool": "?",
    "int4": "i1",
    "int8": "i1",
    "int16": "i2",
    "int32": "i4",
    "int48": "i8",
    "shape": "i8",
}


class Value(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str


def tosa_type(dtype):
    return getattr(tosa.DType, dtype.upper())


class Graph:
    def __init__(self):
        self._serializer = tosa.TosaSerializer(targetMajor=1, targetMinor=0, targetPatch=0, targetDraft=False)
        self._tensors = {}
        self.samples = []
        self.seed("")

    def seed(self, text):
        """So that a case's data does not depend on the other cases in its graph."""
        self.rng = np.random.default_rng(zlib.crc32(text.encode()))

    def random(self, shape, dtype, low=None, high=None):
        """From `low` to `high` inclusive, by default over the whole type."""
        least, most = (
            (0, 1) if dtype == "bool" else (-(1 << int(dtype[3:]) - 1), (1 << int(dtype[3:]) - 1) - 1)
        )
        low, high = least if low is None else low, most if high is None else high
        return self.rng.integers(low, high, shape, endpoint=True).astype(NUMPY_TYPES[dtype])

    def _tensor(self, shape, dtype):
        tensor = self._serializer.addIntermediate([int(size) for size in shape], tosa_type(dtype))
        self._tensors[tensor.name] = tensor
        return Value(tensor.name, tuple(shape), dtype)

    def input(self, shape, dtype, low=None, high=None, sample=None):
        value = self._tensor(shape, dtype)
        self._serializer.addInputTensor(self._tensors[value.name])
        self.samples.append(self.random(shape, dtype, low, high) if sample is None else sample)
        return value

    def constant(self, values, dtype):
        values = np.atleast_1d(np.asarray(values, NUMPY_TYPES[dtype]))
        tensor = self._serializer.addConst(list(values.shape), tosa_type(dtype), values)
        return Value(tensor.name, values.shape, dtype)

    def operator(self, name, inputs, shape=None, dtype=None, attributes=()):
        """The result is like the first input, unless `shape` or `dtype` says otherwise."""
        result = self._tensor(inputs[0].shape if shape is None else shape, dtype or inputs[0].dtype)
        attribute = tosa.TosaSerializerAttribute()
        attribute.setAttribute(getattr(tosa.Op, name), *attributes)
        self._serializer.addOperator(
            getattr(tosa.Op, name), [x.name for x in inputs], [result.name], attribute
        )
        return result

    def output(self, value):
        self._serializer.addOutputTensor(self._tensors[value.name])

    def serialize(self):
        return self._serializer.serialize()

    def expected(self):
        """The outputs of TOSA's reference model for the samples."""
        outputs, status = reference.run(self.serialize(), self.samples)
        assert status == reference.GraphStatus.TOSA_VALID, status
        return outputs
