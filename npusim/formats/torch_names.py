"""PyTorch's names for the operators of a TOSA graph that ExecuTorch wrote.

With `dump_debug_info`, the export records each operator's module, call and stack. Without it, only the names
of some tensors still tell which node of the exported graph they came from.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from npusim.formats.tosa import TosaGraph, TosaOperator
from npusim.performance import replace
from npusim.program import Layer

_NODE = re.compile(
    r"(?:b_)?(?P<node>aten_(?P<operator>\w+?)(?:_(?:default|tensor|scalar|self|dim|dim_int_list))?(?:_\d+)?)"
    r"(?:_weight_[a-z]+|_table_constant)?(?:_common)?"
)
_NAMED_BY_A_CONSTANT = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "TABLE")
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_EXPORTER = re.compile(r"(^|[/\\])(executorch[/\\](backends|exir)|torchao|torch[/\\](_|fx|export))|^<")
_PYTORCH = re.compile(r"(^|[/\\])torch[/\\](nn|ao|utils|functional)\b")
_REORDERING = ("permute", "transpose", "t", "movedim", "swapaxes", "numpy_T", "mT")
_SIGNS_OF_OTHER_TEXT = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class _Call:
    """One call of a PyTorch function, which may have become many operators."""

    module: str  # its path, which is empty for the root
    node: str
    operator: str = field(compare=False)
    source: str | None = field(default=None, compare=False)
    is_layout: bool = False  # it stands for the transpositions that the export put around that call


def torch_layers(graph: TosaGraph, debug_json: bytes, numbers: Iterator[int]) -> dict[str, Layer]:
    """The layer of each computed tensor. Layers take their indices from `numbers`."""
    calls = _completed(graph, dict(_recorded_calls(graph, debug_json)))
    counts = Counter(call.module for call in {*calls.values()} if not call.is_layout)
    layers = {
        call: Layer(next(numbers), _name(call, counts[call.module] <= 1), call.operator, call.source)
        for call in dict.fromkeys(calls.values())
    }
    return {name: layers[call] for operator, call in calls.items() for name in operator.outputs}


def _name(call: _Call, is_alone: bool) -> str:
    name = call.module if is_alone and call.module else "/".join(filter(None, (call.module, call.node)))
    return f"{name} (layout)" if call.is_layout else name


def _completed(graph: TosaGraph, recorded: Mapping[TosaOperator, _Call]) -> dict[TosaOperator, _Call]:
    """An operator with no record is part of the call that lies on both sides of it, as a table often is.

    Failing that, a RESCALE belongs to the operator that it narrows for or widens for.
    """
    operators = [each for each in graph.needed if not each.operator.startswith("CONST")]
    calls = {operator: recorded.get(operator) or _guessed(graph, operator) for operator in operators}
    readers = {name: operator for operator in reversed(operators) for name in operator.inputs}
    for operator in (each for each in operators if each.inputs and each not in recorded):
        source, result = (graph.tensors.get(side[0]) for side in (operator.inputs, operator.outputs))
        if not (source and result):
            continue
        before, after = graph.writers.get(source.name, operator), readers.get(result.name, operator)
        growth = result.dtype.itemsize - source.dtype.itemsize
        if before in recorded and recorded[before] == recorded.get(after):
            calls[operator] = recorded[before]
        elif operator.operator == "RESCALE" and growth:
            calls[operator] = calls.get(after if growth > 0 else before, calls[operator])
    return calls


def _guessed(graph: TosaGraph, operator: TosaOperator) -> _Call:
    """By the name of its weights, its table or its result, if that is a node's."""
    constants = operator.inputs[1:2] if operator.operator in _NAMED_BY_A_CONSTANT else ()
    for name in (*constants, *operator.outputs):
        if (found := _NODE.fullmatch(name)) and not re.search("_(pre_computed|fused_const)", name):
            return _Call("", found["node"], f"aten.{found['operator']}")
    return _Call("", re.sub(r"^tosa_(.+)_default", r"\1", operator.outputs[0]), operator.operator)


def _recorded_calls(graph: TosaGraph, debug_json: bytes) -> Iterator[tuple[TosaOperator, _Call]]:
    """From the operators themselves, or else from a debug.json, which each delegate overwrites."""
    events: dict[str, Any] = {}
    with suppress(*_SIGNS_OF_OTHER_TEXT):
        events = {event["tosa_info"]["node_name"]: event for event in json.loads(debug_json)}
    computed = {graph.writers[name].outputs[0] for name in graph.varying if name in graph.writers}
    outer = {name for name in events if "_submodule_" not in str(name)}  # not in a loop or a condition
    if not computed <= outer <= graph.writers.keys():
        events = {}
    for operator in graph.needed:
        with suppress(*_SIGNS_OF_OTHER_TEXT):
            event = json.loads(operator.location) if operator.location else events[operator.outputs[0]]
            if call := _call(event["torch_info"], operator):
                yield operator, call


def _call(record: Mapping[str, Any], operator: TosaOperator) -> _Call | None:
    """A field that the export could not fill holds a sentence. The oldest node of a trace is its last."""
    modules, function, trace = record["nn_module_stack"], record["torch_fn"], record["node_trace"]
    origin = next((node for node in reversed(trace) if "aten." in node["target"]), None)
    if not (origin and (target := re.search(r"\baten\.(\w+)", origin["target"]))):
        return None
    module = str([*modules.values()][-1][0]) if isinstance(modules, dict) and modules else ""
    is_called = isinstance(function, list) and not function[1].startswith("OpOverload")  # and not by a pass
    node = str(function[0] if is_called else origin["name"])
    call = _Call(module, node, target[0], _line(record["stack_trace"]))
    if operator.operator == "TRANSPOSE" and target[1] not in _REORDERING:
        return replace(call, operator=operator.operator, is_layout=True)
    return call


def _line(stack: list[str]) -> str | None:
    """The innermost frame of the user's own code, or else of PyTorch's modules."""
    frames = [frame for frame in _FRAME.findall("\n".join(stack)) if not _EXPORTER.search(frame[0])]
    own = [frame for frame in frames if not _PYTORCH.search(frame[0])]
    return ":".join((own or frames)[-1]) if frames else None
