"""A layer's weights and scales, as a compiled program and as its source model hold them."""

import numpy as np

from npusim.formats.tflite import unpack
from npusim.operations import Dma, Kernel

_TYPES = {2: np.int32, 3: np.uint8, 4: np.int64, 9: np.int8}  # by their numbers in the schema


def source_parameters(path):
    """The weights, the bias and the weights' quantisation of each operator of a .tflite file."""
    model = unpack(path.read_bytes())
    graph = model.subgraphs[0]
    for operator in graph.operators:
        tensors = [graph.tensors[index] for index in operator.inputs[1:]]
        arrays = (model.buffers[t.buffer].data.view(_TYPES[t.type]).reshape(t.shape) for t in tensors)
        yield *arrays, tensors[0].quantization


def weighted_kernels(program):
    """Each kernel that has weights, with its weight streams and its scale streams."""
    for stream in program.streams:
        memory = {
            region: np.frombuffer(bytearray(buffer.content.ljust(buffer.size, b"\0")), np.uint8)[
                at : at + size
            ]
            for region, (buffer, at, size) in stream.regions.items()
        }
        for op in stream.operations:
            if isinstance(op, Dma) and op.source.region == 0 and op.destination.region in memory:
                _bytes(memory, op.destination)[:] = _bytes(memory, op.source)
            elif isinstance(op, Kernel) and op.weights:
                weights, scales = op.weights.streams, op.output.records.streams
                yield op, *([_bytes(memory, ranges).copy() for ranges in part] for part in (weights, scales))


def _bytes(memory, ranges):
    return memory[ranges.region][slice(*ranges.hull)]
