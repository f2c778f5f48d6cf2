"""The tensor arena that TFLite Micro needs for a model, on a Cortex-M with CMSIS-NN's kernels.

Its head holds the tensors, where Vela's plan puts them, and each kernel's scratch in the gaps. Its tail holds
what the interpreter and the kernels keep for good. The sizes are those of 32-bit builds, rounded up.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from npusim.formats.tflite import NPU_OPERATOR, Key, Model, OperatorInfo, Subgraph, TensorInfo
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT
from npusim.program import Purpose, Reservation

# In the tail.
_INTERPRETER = 256
_SUBGRAPH = 16
_TENSOR = 12
_INPUT_OR_OUTPUT = 80
_OPERATORS = {  # each with its options and its kernel's data
    **dict.fromkeys([NPU_OPERATOR, "RESHAPE", "TRANSPOSE", "GATHER", "CAST", "SPLIT", "PACK", "UNPACK"], 64),
    **dict.fromkeys(["FULLY_CONNECTED", "MUL", "QUANTIZE", "DEQUANTIZE", "LOGISTIC", "TANH"], 112),
}
_OTHER_OPERATOR = 160
# In the head, while it plans: the records of each buffer, and the tensors of the operator that it prepares.
_PLANNING = 72
_PREPARING = 128

_MOST_BASE_ADDRESSES = 8
_DEPTHWISE_CHANNELS = 124  # that CMSIS-NN takes at once
_ELEMENT_BYTES = {"INT4": 1, "BOOL": 1, "BFLOAT16": 2, "RESOURCE": 4, "STRING": 1, "VARIANT": 4}


class _KernelNeeds(NamedTuple):
    """What an operator's kernel asks for beyond its tensors, in bytes."""

    scratch: tuple[int, ...] = ()  # only while it runs
    persistent: int = 0


def reservations(model: Model, plan: Mapping[Key, int], file_size: int) -> tuple[Reservation, ...]:
    """`plan` has Vela's offsets. It keeps even a fast scratch in the arena, though the driver moves that."""
    head, tail, buffers, operands = 0, _INTERPRETER, 0, 0
    for number, graph in enumerate(model.subgraphs):
        kernels = [_kernel(graph, operator) for operator in graph.operators]
        offsets = {index: offset for (subgraph, index), offset in plan.items() if subgraph == number}
        head = max(head, _head(graph, offsets, kernels))
        state = (t for index, t in enumerate(graph.tensors) if t.is_variable and index not in offsets)
        tail += _SUBGRAPH + _TENSOR * len(graph.tensors) + sum(map(_size, state))
        tail += sum(kernel.persistent + 4 * len(kernel.scratch) for kernel in kernels)
        tail += sum(_OPERATORS.get(op.name, _OTHER_OPERATOR) for op in graph.operators)
        buffers += len(graph.tensors) + sum(len(kernel.scratch) for kernel in kernels)
        operands = max([operands, *(len(op.inputs) + len(op.outputs) for op in graph.operators)])
    tail += _INPUT_OR_OUTPUT * len(model.subgraphs[0].inputs + model.subgraphs[0].outputs)
    temporary = _PLANNING * buffers + _PREPARING * operands
    return (
        Reservation("model file", Purpose.CONSTANTS, file_size),
        Reservation("arena", Purpose.ARENA, head),
        Reservation("interpreter", Purpose.ARENA, round_up(tail + max(temporary - head, 0), ALIGNMENT)),
    )


def _head(graph: Subgraph, offsets: Mapping[int, int], kernels: list[_KernelNeeds]) -> int:
    """What Vela did not place goes, largest first, into the lowest gap that is free for its lifetime."""
    lifetimes = _lifetimes(graph)
    placed, unplaced = [], [(size, n, n) for n, kernel in enumerate(kernels) for size in kernel.scratch]
    for index, tensor in enumerate(graph.tensors):
        if index in offsets and not tensor.content:
            placed.append((offsets[index], offsets[index] + _size(tensor), *lifetimes.get(index, (-1, -1))))
        elif index in lifetimes and not (tensor.content or tensor.is_variable):
            unplaced.append((_size(tensor), *lifetimes[index]))
    buffers = np.zeros((len(placed) + len(unplaced) + 1, 4), np.int64)  # start, end, first and last use
    buffers[: len(placed)] = np.reshape(placed, (-1, 4))
    for row, (size, first, last) in enumerate(sorted(unplaced, key=lambda row: -row[0]), len(placed)):
        offset, size = 0, round_up(size, ALIGNMENT)
        for start, end in sorted(buffers[(buffers[:, 2] <= last) & (first <= buffers[:, 3]), :2].tolist()):
            if start - offset >= size:
                break
            offset = max(offset, end)
        buffers[row] = offset, offset + size, first, last
    return int(buffers[:, 1].max())


def _lifetimes(graph: Subgraph) -> dict[int, tuple[int, int]]:
    """The first and last operator that needs each tensor."""
    end = len(graph.operators)
    state = [index for index, tensor in enumerate(graph.tensors) if tensor.is_variable]
    steps = [(0, graph.inputs), (0, state), *enumerate(op.inputs + op.outputs for op in graph.operators)]
    lifetimes: dict[int, tuple[int, int]] = {}
    for now, tensors in (*steps, (end, graph.outputs), (end, state)):
        lifetimes |= {index: (lifetimes.get(index, (now,))[0], now) for index in tensors}
    return lifetimes


def _kernel(graph: Subgraph, operator: OperatorInfo) -> _KernelNeeds:
    inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
    outputs = [graph.tensors[index] for index in operator.outputs]
    depth = outputs[0].shape[-1] if outputs and outputs[0].shape else 1
    match operator.name, inputs, outputs:
        case name, _, _ if name == NPU_OPERATOR:
            bases = min(len(inputs) - 1 + len(outputs), _MOST_BASE_ADDRESSES)
            return _KernelNeeds((8 * bases, 4 * bases))
        case "CONV_2D", [ifm, weights, *_], _:
            columns = _im2col(ifm, math.prod(weights.shape[1:]))
            is_pointwise = weights.shape[1:3] == (1, 1) and ifm.type == "INT8"
            return _KernelNeeds(() if is_pointwise else (columns,), _per_channel(depth, 2))
        case "DEPTHWISE_CONV_2D", [ifm, weights, *_], _:
            taps = math.prod(weights.shape[1:3])
            if ifm.shape[3:] == (1,):  # it runs as a convolution, on transposed weights
                return _KernelNeeds((_im2col(ifm, taps) + _size(weights),), _per_channel(depth, 2))
            channels = _DEPTHWISE_CHANNELS if ifm.type == "INT8" else depth
            return _KernelNeeds((_im2col(ifm, channels * taps),), _per_channel(depth, 2))
        case "TRANSPOSE_CONV", [_, weights, ifm, *_], [ofm]:
            sums = (8 if ifm.type == "INT16" else 4) * math.prod(ofm.shape)
            return _KernelNeeds(
                (sums,) if ifm.type == "INT16" else (sums, _size(weights)), _per_channel(depth, 2)
            )
        case "FULLY_CONNECTED", [ifm, weights, *_], _:
            arrays = (ifm.type == "INT8" and bool(weights.content)) + 2 * (weights.scale is None)
            return _KernelNeeds(() if weights.content else (4 * depth,), _per_channel(depth, arrays))
        case "BATCH_MATMUL", [left, right], _:
            return _KernelNeeds((4 * depth,), _size(left) + _size(right) + _per_channel(depth, 1))
        case "AVERAGE_POOL_2D", _, _:
            return _KernelNeeds((4 * depth,))
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN", [ifm, *_], [ofm]:
            return _KernelNeeds((4 * math.prod(ofm.shape), 4 * len(ifm.shape), 4 * len(ifm.shape)))
        case "SOFTMAX", [ifm], _ if ifm.type == "INT16":
            return _KernelNeeds((), 2 * round_up(2 * 513, ALIGNMENT))
        case "SVDF", [_, features, *_, state], [ofm]:
            filters = features.shape[0]
            return _KernelNeeds(
                (4 * state.shape[0] * filters, 4 * math.prod(ofm.shape)), _per_channel(filters, 1)
            )
        case "UNIDIRECTIONAL_SEQUENCE_LSTM", _, _:
            cells = max((_size(tensor) for tensor in inputs if tensor.is_variable), default=0)
            return _KernelNeeds(4 * (cells,), 1024 + _per_channel(depth, 8))
        case "TFLite_Detection_PostProcess", [_, scores, *_], [_, _, kept, _]:
            return _KernelNeeds(
                tuple(_detection_scratch(scores.shape[1], scores.shape[2], math.prod(kept.shape)))
            )
        case "ASSIGN_VARIABLE", [_, value], _:
            return _KernelNeeds((), _size(value))
    return _KernelNeeds()


def _detection_scratch(boxes: int, classes: int, detections: int) -> Iterator[int]:
    yield from (boxes, 16 * boxes, 4 * boxes * classes)  # the candidates, their corners and their scores
    yield from 6 * (4 * max(boxes, detections),)
    yield from (4 * boxes * max(classes, detections), 4 * boxes * min(boxes, detections))  # for sorting


def _im2col(ifm: TensorInfo, elements: int) -> int:
    """Helium's kernels gather the windows of four pixels at a time."""
    return 4 * round_up(elements, 16) * ifm.dtype.itemsize + ALIGNMENT


def _per_channel(depth: int, arrays: int) -> int:
    """Arrays of a 32-bit number for each channel: multipliers, shifts or sums of weights."""
    return arrays * round_up(4 * depth, ALIGNMENT)


def _size(tensor: TensorInfo) -> int:
    width = _ELEMENT_BYTES.get(tensor.type) or tensor.dtype.itemsize
    return round_up(math.prod(tensor.shape) * width, ALIGNMENT)
