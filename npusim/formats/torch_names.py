"""PyTorch's names for the operators of a TOSA graph that ExecuTorch wrote.

With `dump_debug_info`, the export records each operator's module, call and stack. Without it, only the names
of some tensors still tell which node of the exported graph they came from.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any, NamedTuple

from npusim.formats.tosa import TosaGraph, TosaOperator
from npusim.program import Layer

_NODE = re.compile(
    r"(?:b_)?(?P<node>aten_(?P<operator>\w+?)(?:_(?:default|tensor|scalar|self|dim|dim_int_list))?(?:_\d+)?)"
    r"(?:_weight_[a-z]+|_table_constant)?(?:_common)?"
)
_NAMED_BY_A_CONSTANT = ("CONV2D", "CONV3D", "DEPTHWISE_CONV2D", "TRANSPOSE_CONV2D", "TABLE")
_FRAME = re.compile(r'File "(.+)", line (\d+)')
_EXPORTER = re.compile(r"(^|[/\\])(executorch[/\\](backends|exir)|torchao|torch[/\\](_|fx|export))|^<")
_PYTORCH = re.compile(r"(^|[/\\])torch[/\\]")
_REORDERING = ("permute", "transpose", "t", "movedim", "swapaxes", "numpy_T", "mT")
_SIGNS_OF_OTHER_TEXT = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class _Call(NamedTuple):
    """One call of a PyTorch function, which may have become many operators."""

    module: str  # its path, which is empty for the root
    node: str
    operator: str
    source: str | None = None
    is_layout: bool = False  # it stands for the transpositions that the export put around that call


def torch_layers(
    graph: TosaGraph, debug_json: bytes, numbers: Iterator[int] | None = None
) -> dict[str, Layer]:
    """The layer of each computed tensor. Layers take their indices from `numbers`."""
    recorded = dict(_recorded_calls(graph, debug_json))
    calls = _with_rescales(graph, recorded)
    counts = Counter(call.module for call in {*calls.values()} if not call.is_layout)
    numbers = numbers or count()
    layers = {
        call: Layer(next(numbers), _name(call, counts[call.module] <= 1), call.operator, call.source)
        for call in dict.fromkeys(calls.values())
    }
    return {name: layers[call] for operator, call in calls.items() for name in operator.outputs}


def _name(call: _Call, is_alone: bool) -> str:
    name = call.module if is_alone and call.module else "/".join(filter(None, (call.module, call.node)))
    return f"{name} (layout)" if call.is_layout else name


def _with_rescales(graph: TosaGraph, recorded: Mapping[TosaOperator, _Call]) -> dict[TosaOperator, _Call]:
    """With no record of its own, a RESCALE belongs to the operator that it narrows for or widens for."""
    operators = [each for each in graph.needed if not each.operator.startswith("CONST")]
    calls = {operator: recorded.get(operator) or _guessed(graph, operator) for operator in operators}
    readers = {name: operator for operator in reversed(operators) for name in operator.inputs}
    for operator in (each for each in operators if each.operator == "RESCALE" and each not in recorded):
        source, result = (graph.tensors.get(side[0]) for side in (operator.inputs, operator.outputs))
        if source and result and source.dtype.itemsize != result.dtype.itemsize:
            narrows = source.dtype.itemsize > result.dtype.itemsize
            owner = graph.writers.get(source.name) if narrows else readers.get(result.name)
            calls[operator] = calls.get(owner or operator, calls[operator])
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
    computed = {name for name in graph.varying if name in graph.writers}
    if {name for name in events if "_submodule_" not in name} - graph.writers.keys() or not (
        {graph.writers[name].outputs[0] for name in computed} <= events.keys()
    ):
        events = {}
    for operator in graph.needed:
        with suppress(*_SIGNS_OF_OTHER_TEXT):
            event = json.loads(operator.location) if operator.location else events[operator.outputs[0]]
            yield operator, _call(event["torch_info"], operator)


def _call(record: Mapping[str, Any], operator: TosaOperator) -> _Call:
    """A field that the export could not fill holds a sentence. The oldest node of a trace is its last."""
    modules, function = record["nn_module_stack"], record["torch_fn"]
    module = str([*modules.values()][-1][0]) if isinstance(modules, dict) and modules else ""
    origin = record["node_trace"][-1]
    target = re.sub(r"^.*\b(aten\.\w+).*$", r"\1", str(origin["target"]))
    name = f"aten.{function[1].rpartition('.')[2]}" if isinstance(function, list) else target
    node = str(function[0] if isinstance(function, list) else origin["name"])
    call = _Call(module, node, target if target.startswith("aten.") else name, _line(record["stack_trace"]))
    if operator.operator == "TRANSPOSE" and call.operator.removeprefix("aten.") not in _REORDERING:
        return call._replace(operator=operator.operator, is_layout=True)
    return call


def _line(stack: list[str]) -> str | None:
    """The innermost frame of the user's own code, or else of PyTorch's modules."""
    frames = [frame for frame in _FRAME.findall("\n".join(stack)) if not _EXPORTER.search(frame[0])]
    own = [frame for frame in frames if not _PYTORCH.search(frame[0])]
    return ":".join((own or frames)[-1]) if frames else None
