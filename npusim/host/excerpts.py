"""Models for an interpreter to run: one operator of a .tflite file, or all of it with more outputs."""

import math
from collections.abc import Sequence
from copy import copy
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from npusim.program import TfliteOperator

_CONTROL_FLOW = (schema.IfOptionsT, schema.WhileOptionsT)
_ARENA_BYTES_PER_ELEMENT = 16  # the widest type, and as much again for a kernel's scratch


class Excerpt(NamedTuple):
    """The arguments of `Worker.open`."""

    model: bytes
    outputs: int
    arena_bytes: int  # ample for TFLite Micro; pages that it does not touch cost nothing


def one_operator(model: Any, operator: TfliteOperator) -> Excerpt:
    graph = copy(model.subgraphs[operator.subgraph])
    graph.operators = [graph.operators[operator.index]]
    graph.inputs, graph.outputs = operator.inputs, operator.outputs
    branches = model.subgraphs[1:] if isinstance(graph.operators[0].builtinOptions, _CONTROL_FLOW) else []
    return _pack(model, [graph, *branches])


def whole_model(model: Any, more_outputs: Sequence[int]) -> Excerpt:
    graph = copy(model.subgraphs[0])
    graph.outputs = [*graph.outputs, *more_outputs]
    return _pack(model, [graph, *model.subgraphs[1:]])


def _pack(model: Any, graphs: list[Any]) -> Excerpt:
    """A file of these graphs and only what they use. It has no metadata, so no plan of Vela's."""
    excerpt = schema.ModelT()
    excerpt.version, excerpt.buffers, excerpt.operatorCodes = model.version, [schema.BufferT()], []
    excerpt.subgraphs = [_carry_over(graph, model, excerpt) for graph in graphs]
    builder = flatbuffers.Builder()
    builder.Finish(excerpt.Pack(builder), b"TFL3")
    tensors = (tensor for graph in excerpt.subgraphs for tensor in graph.tensors if not tensor.buffer)
    elements = sum(math.prod(tensor.shape.tolist()) for tensor in tensors)
    arena_bytes = (4 << 20) + _ARENA_BYTES_PER_ELEMENT * elements
    return Excerpt(bytes(builder.Output()), len(excerpt.subgraphs[0].outputs), arena_bytes)


def _carry_over(graph: Any, model: Any, excerpt: Any) -> Any:
    """A copy of the graph, numbered for the excerpt, which gains its buffers and operator codes."""
    numbers = {-1: -1}

    def renumbered(indices: Any) -> list[int]:
        return [numbers.setdefault(int(i), len(numbers) - 1) for i in (() if indices is None else indices)]

    result = copy(graph)
    result.inputs, result.outputs = renumbered(graph.inputs), renumbered(graph.outputs)
    result.operators = [copy(operator) for operator in graph.operators or ()]
    for operator in result.operators:
        for side in ("inputs", "outputs", "intermediates"):
            setattr(operator, side, renumbered(getattr(operator, side)))
        code = model.operatorCodes[operator.opcodeIndex]
        if code not in excerpt.operatorCodes:
            excerpt.operatorCodes.append(code)
        operator.opcodeIndex = excerpt.operatorCodes.index(code)
    result.tensors = [copy(graph.tensors[i]) for i in numbers if i != -1]
    for tensor in result.tensors:
        if tensor.shape is None:
            tensor.shape = np.zeros(0, np.int32)
        if tensor.quantization and len(tensor.shape) == 1:  # old converters gave a bias its filter's axis
            tensor.quantization = copy(tensor.quantization)
            tensor.quantization.quantizedDimension = 0
        buffer, tensor.buffer = model.buffers[tensor.buffer], 0
        if buffer.data is not None and len(buffer.data):
            tensor.buffer = len(excerpt.buffers)
            excerpt.buffers.append(buffer)
    return result
