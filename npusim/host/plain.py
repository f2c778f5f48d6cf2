"""The CPU operators that only convert or move elements, which numpy runs with no trip to a child process.

Most models with CPU operators have no others. Whatever is unusual about one is left to the interpreters.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npusim.dataset.quantisation import dequantised, quantised
from npusim.formats.limits import parsing
from npusim.program import Arrays, CpuOperator, TfliteOperator

PlainKernel = Callable[[Arrays], Arrays | None]  # None for inputs that it leaves to the interpreters

_QUANTISED = ("int8", "uint8", "int16")
_PIECE = 2**15  # elements at once; larger temporary arrays cost more to allocate than to fill
_MOST_STEPS = 2**30  # C++ does not define what the interpreters make of a float past an int's range


def plain_kernel(
    node: CpuOperator, kernel: TfliteOperator, unpack: Callable[[bytes], Any]
) -> PlainKernel | None:
    if not (len(node.inputs) == len(node.outputs) == 1):
        return None
    source, result = *node.inputs, *node.outputs
    if node.operator == "GATHER":
        with parsing("the .tflite file", AttributeError):
            return _gather(node, kernel, unpack(kernel.model))
    real, integer = (source, result) if node.operator == "QUANTIZE" else (result, source)
    if not (real.dtype == np.float32 and integer.dtype.name in _QUANTISED and real.shape == integer.shape):
        return None
    if not (source.nbytes and 0 < (limit := _MOST_STEPS * (integer.scale or 0)) < np.finfo(np.float32).max):
        return None

    def quantise(inputs: Arrays) -> Arrays | None:
        values = inputs[0].reshape(-1)
        if not -limit < values.min() <= values.max() < limit:
            return None
        pieces = [quantised(values[at : at + _PIECE], result) for at in range(0, values.size, _PIECE)]
        return [np.concatenate(pieces).reshape(result.shape)]

    def dequantise(inputs: Arrays) -> Arrays:
        return [dequantised(inputs[0], source)]

    return {"QUANTIZE": quantise, "DEQUANTIZE": dequantise}.get(node.operator)


def _gather(node: CpuOperator, kernel: TfliteOperator, model: Any) -> PlainKernel | None:
    """With constant indices, as converters spell a channel shuffle."""
    graph, (source,), (result,) = model.subgraphs[kernel.subgraph], node.inputs, node.outputs
    operator = graph.operators[kernel.index]
    options, (first, second) = operator.builtinOptions, operator.inputs
    axis, rank = options.axis if options else 0, len(source.shape)
    tensor = graph.tensors[second]
    if (first,) != kernel.inputs or tensor.type != schema.TensorType.INT32 or (options and options.batchDims):
        return None
    indices = np.frombuffer(model.buffers[tensor.buffer].data, "<i4")
    if not (-rank <= axis < rank and ((indices >= 0) & (indices < source.shape[axis])).all()):
        return None
    if (source.dtype, source.nbytes * indices.size) != (result.dtype, result.nbytes * source.shape[axis]):
        return None
    return lambda inputs: [inputs[0].take(indices, axis).reshape(result.shape)]
