"""Operators that run on the CPU, and what would move them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from npusim.formats.regions import pass_on
from npusim.program import CpuOperator, Framework, Program
from npusim.study.advice.loss import Loss, LossKind
from npusim.timing.result import Timing

MOST_NAMED = 3  # kinds of operator

_CONVERSION = "converts the float inputs or outputs", "Export the model with integer inputs and outputs"
_NARROWING = "narrows the 64-bit inputs", "Export the model with int32 inputs"
_INNER_CONVERSION = (
    "converts to or from floats inside the model",
    "Quantise the operators or state that need them",
)
_FLOATS = "runs {} on floats", "Quantise that part of the model"
_POST_PROCESSING = "runs {}", "Its results are floats, which no NPU gives, so make its inputs smaller"
_NOT_DELEGATED = "runs {}", "Use operators that the Arm backend delegates, and quantise them"
_REFUSED = "runs {}", "Give `npusim check` the file, to learn what Vela wants changed or if it takes them now"


def cpu_losses(timing: Timing) -> Iterator[Loss]:
    """Operators with one remedy make one loss, or two if only some have a cost."""
    program = timing.program
    groups = defaultdict[tuple[str, str, bool], dict[CpuOperator, float]](dict)
    for each in sorted(timing.cpu_operators, key=lambda each: -each.ms):
        node = program.nodes[each.node]
        if isinstance(node, CpuOperator) and node.kernel is not pass_on and node.outputs:
            groups[*_diagnosis(program, node), each.cycles is not None][node] = each.ms
    for (what, change, is_timed), times in groups.items():
        nodes, ms = list(times), sum(times.values())
        if change == _REFUSED[1] and (reason := program.known_reason(nodes[0])):
            which = nodes[0].operator if len({node.operator for node in nodes}) > 1 else "it"
            change = f"Change or replace {which}. {reason[0].upper()}{reason[1:].rstrip('.')}"
        if (what, change) in (_FLOATS, _NOT_DELEGATED) and all(map(_converts, nodes)):
            what, change = _INNER_CONVERSION
        figures = (ms / (timing.latency_ms or 1), ms) if is_timed else (None, None)
        yield Loss(LossKind.CPU, f"The CPU {what.format(_kinds(nodes))}", change, *figures)


def _diagnosis(program: Program, node: CpuOperator) -> tuple[str, str]:
    tensors = (*node.inputs, *node.outputs)
    floats = [tensor for tensor in tensors if tensor.dtype.kind == "f"]
    is_executorch = program.deployment.framework is Framework.EXECUTORCH
    if _converts(node) and floats[0] in (*program.inputs, *program.outputs):
        what, change = _CONVERSION
        return what, change + ", by the passes QuantizeInputs and QuantizeOutputs" * is_executorch
    if _narrows(node) and node.inputs[0] in program.inputs:
        return _NARROWING
    if is_executorch:
        return _NOT_DELEGATED
    if _converts(node) or any(tensor in floats for tensor in node.inputs):
        return _FLOATS
    return _POST_PROCESSING if floats else _REFUSED


def only_passes_on(node: CpuOperator) -> bool:
    """Whether it copies or converts one tensor, and computes nothing."""
    return _converts(node) or node.kernel is pass_on


def _converts(node: CpuOperator) -> bool:
    """Whether it takes one tensor between floats and integers."""
    return [dtype.kind for dtype in _types(node)].count("f") == 1


def _narrows(node: CpuOperator) -> bool:
    return [dtype.name for dtype in _types(node)] == ["int64", "int32"]


def _types(node: CpuOperator) -> list[np.dtype[Any]]:
    """Of its input and output, if it has one of each and they have one shape."""
    tensors = *node.inputs, *node.outputs
    is_elementwise = len(node.inputs) == len(node.outputs) == 1 and tensors[0].shape == tensors[1].shape
    return [tensor.dtype for tensor in tensors] if is_elementwise else []


def _kinds(nodes: list[CpuOperator]) -> str:
    """In the order of the nodes. Conversions are only there for the others."""
    counts = Counter(node.operator for node in [node for node in nodes if not _converts(node)] or nodes)
    named = [f"{count} {name}" if count > 1 else name for name, count in list(counts.items())[:MOST_NAMED]]
    return ", ".join(named) + " and more" * (len(counts) > MOST_NAMED)
