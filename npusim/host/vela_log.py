"""Why Vela left each operator on the CPU, from what it printed."""

import re

from npusim.errors import NpusimError
from npusim.host.vela import compile_model
from npusim.performance import replace
from npusim.program import CpuOperator, Node, Program, TfliteOperator

# Each gives the operator, its output's name and the reason. The last two are the legacy core's.
_WARNINGS = (
    re.compile(r"^Warning \(supported operators\) operator: ?(\w+),? ofm: ?'?(.*?)'?\n((?:.+\n)*)", re.M),
    re.compile(r"^Warning: (?:Unsup.* for )?(\w+) '(.*)'.* Placing on CPU instead\n((?: .+\n)*)", re.M),
    re.compile(r"^Info: (\w+) '(.*)' is a CPU only op\n()", re.M),
)
_NO_SUCH_OPERATOR = ("", "Unsupported opType")


def with_reasons(program: Program, log: str, otherwise: str | None = None) -> Program:
    """An operator that the log does not name takes the reason of another of its kind, or else `otherwise`."""
    by_name: dict[tuple[str, str], str] = {}
    for pattern in _WARNINGS:
        for operator, name, lines in pattern.findall(log.replace("\r\n", "\n")):
            by_name.setdefault((_kind(operator), name), _reason(lines, program))
    by_kind = {kind: reason for (kind, _), reason in by_name.items()}

    def explained(node: Node) -> Node:
        if not isinstance(node, CpuOperator) or not isinstance(node.kernel, TfliteOperator):
            return node
        kind = _kind(node.operator)
        return replace(node, reason=by_name.get((kind, node.name), by_kind.get(kind, otherwise)))

    return replace(program, nodes=tuple(map(explained, program.nodes)))


def with_reasons_asked(program: Program) -> Program:
    """A compiled file does not record them, so Vela is shown the file again. That may be another release."""
    nodes = (
        node for node in program.nodes if isinstance(node, CpuOperator) and not program.known_reason(node)
    )
    model = next((node.kernel.model for node in nodes if isinstance(node.kernel, TfliteOperator)), None)
    if model and not program.compilation.source:
        try:
            build = compile_model(bytes(model), program.npu)
        except NpusimError:
            return with_reasons(
                program, "", "the installed Vela cannot read this file to say why; give its source"
            )
        newer = f"Vela {build.compilation.version} has no objection to it; compile the source again"
        return with_reasons(program, build.log, newer)
    return program


def _kind(operator: str) -> str:
    return operator.partition(":")[0].replace("_", "").upper()


def _reason(lines: str, program: Program) -> str:
    """What was wrong, and the rule that it breaks if that takes only a line."""
    first, *rule = [line.removeprefix("Reason:").strip(" -.") for line in lines.splitlines()] or [""]
    if first in _NO_SUCH_OPERATOR:
        return f"Vela has no such operator for the Ethos-{program.npu.family.name}"
    return f"Vela says: {'. '.join([first, *rule] if len(rule) == 1 else [first])}"
