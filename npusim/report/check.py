"""What `npusim check` found, on the terminal and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rich.console import Group, RenderableType

from npusim.analysis.dataflow import BEFORE, Moment
from npusim.analysis.lifetimes import Allocation, MemoryMap
from npusim.checks.finding import Finding, Site
from npusim.checks.hazards import MOST_FINDINGS
from npusim.checks.result import CheckResult
from npusim.program import Buffer, CpuOperator, Framework, Program, Tensor
from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import counted, dimensions, short_name

_DRIVERS = {
    "COP2": "must take COP2 payloads, which that of November 2025 does not",
    None: "must take commands with no header, as Linux's does; the core driver wants a COP1 payload",
}
_SHOWN = 10  # findings, warnings or tensors; the JSON has them all


def show_check(result: CheckResult, whole_map: bool, written: str | None) -> None:
    show(
        heading(f"{result.program.name} on {result.npu if result.program.all_streams else 'the CPU alone'}"),
        facts(_board(result)),
        *_memory(result, whole_map),
        *listed(result.warnings, "warning", "bold yellow"),
        *listed(result.findings, "finding", "bold red"),
        _verdict(result),
        written,
    )


def _board(result: CheckResult) -> dict[str, str | list[str] | None]:
    program, system = result.program, result.system
    nodes = (node for node in reversed(program.nodes) if isinstance(node, CpuOperator))
    reasons = {node.operator: f": {why}" for node in nodes if (why := program.known_reason(node))}
    operators = [
        name + (f" (x{count})" if count > 1 else "") + reasons.get(name, "")
        for name, count in result.cpu_operators.items()
    ]
    formats = {stream.header.format for stream in program.streams}
    is_executorch = program.deployment.framework is Framework.EXECUTORCH
    return {
        "system": f"{system.name}, {system.arrangement}",
        "assumed": list(system.assumed),
        "inputs": [_described(tensor) for tensor in program.inputs],
        "outputs": [_described(tensor) for tensor in program.outputs],
        "CPU operators": "firmware must register " + ", ".join(operators) if operators else "none",
        "driver": [_DRIVERS[format] for format in formats if format in _DRIVERS],
        "not counted": "ExecuTorch's own records of the method, a few KiB" if is_executorch else None,
    }


def _described(tensor: Tensor) -> str:
    quantisation = f", scale {tensor.scale:.6g}, zero point {tensor.zero_point}" if tensor.scale else ""
    return f"{tensor.dtype} {dimensions(tensor.shape)}{quantisation} ({short_name(tensor.name, 24)})"


def _memory(result: CheckResult, whole_map: bool) -> Iterator[RenderableType]:
    if not (memory := result.memory_map):
        return
    rows = (
        [
            port,
            ", ".join(f"{name} {size:,}" for name, size in use.parts.items()),
            f"{use.needed:,}",
            f"{use.peak:,}",
            "not given" if use.size is None else f"{use.size:,}",
        ]
        for port, use in result.memory.items()
    )
    yield table(["memory", "holds", ">bytes needed", ">live at peak", ">size"], rows)
    if whole_map:
        yield _map(result.program, "Activations", memory.activations)
        yield _map(result.program, "Constants", memory.constants)
    elif alive := _at_peak(
        memory, tuple(b for use in result.memory.values() if use.is_sram for b in use.buffers)
    ):
        title = "The largest tensors in SRAM at its peak (--map lists all)"
        yield _map(result.program, title, tuple(sorted(alive, key=lambda a: -a.size)[:_SHOWN]))


def _at_peak(memory: MemoryMap, buffers: tuple[Buffer, ...]) -> list[Allocation]:
    live = memory.live(buffers)
    order = {moment: number for number, moment in enumerate(live)}
    now = max(live, key=live.__getitem__, default=None)
    held = (allocation for allocation in memory.activations if allocation.buffer in buffers)
    return [a for a in held if now and order[a.first] <= order[now] <= order[a.last]]


def _map(program: Program, title: str, allocations: tuple[Allocation, ...]) -> RenderableType:
    rows = (
        [
            ("" if part is whole else "  ") + short_name(part.name, 28),
            part.kind if part is whole else "sub-tensor",
            part.buffer.purpose.value,
            f"{part.start:#x}",
            f"{part.size:,}",
            _when(program, part.first),
            _when(program, part.last),
        ]
        for whole in allocations
        for part in (whole, *whole.parts)
    )
    return table(["tensor", "kind", "in", ">at", ">bytes", ">first use", ">last use"], rows, title)


def _when(program: Program, moment: Moment) -> str:
    if not 0 <= moment.node < len(program.nodes):
        return "start" if moment.node == BEFORE else "end"
    if isinstance(program.nodes[moment.node], CpuOperator):
        return f"{moment.node}:CPU"
    return (f"{moment.node}:" if len(program.nodes) > 1 else "") + f"{moment.offset:#x}"


def listed(findings: list[Finding], noun: str, style: str) -> Iterator[RenderableType]:
    for finding in findings[:_SHOWN]:
        details: dict[str, str | list[str] | None] = {
            "what": finding.message,
            "where": [_located(site) for site in finding.sites],
            "bytes": str(finding.bytes or ""),
            "fix": finding.fix,
        }
        yield Group(heading(f"{noun.capitalize()}: {finding.title}", style), facts(details))
    if len(findings) > _SHOWN:
        yield f"... and {counted(len(findings) - _SHOWN, f'more {noun}')}, which --json lists."


def _located(site: Site) -> str:
    step = "" if site.offset is None else f"step {site.node}, "
    layer = f": {short_name(site.layer, 56)}" if site.layer else ""
    return f"{step}{Site(site.node, site.offset, site.operation)}{layer}"


def _verdict(result: CheckResult) -> RenderableType:
    count, warnings = len(result.findings), len(result.warnings)
    warned = f" {counted(warnings, 'warning')}." if warnings else ""
    if not count:
        return heading(f"No findings.{warned}", "bold green")
    stopped = ", at which the search stops" if count >= MOST_FINDINGS else ""
    return heading(f"{counted(count, 'finding')}{stopped}.{warned}", "bold red")


def check_json(result: CheckResult) -> str:
    program, memory = result.program, result.memory_map
    numbers = {buffer: number for number, buffer in enumerate(program.buffers)}

    def allocation(a: Allocation) -> dict[str, Any]:
        moments = {"first": a.first._asdict(), "last": a.last._asdict()}
        return vars(a) | moments | {"buffer": numbers[a.buffer], "parts": list(map(allocation, a.parts))}

    def allocations(memory: MemoryMap) -> dict[str, Any]:
        return {
            "activations": list(map(allocation, memory.activations)),
            "constants": list(map(allocation, memory.constants)),
        }

    document = {
        "schema_version": 1,
        "model": program.name,
        "npu": result.npu.name,
        "system": result.system.name,
        "memory_mode": result.system.memory_mode,
        "assumed": result.system.assumed,
        "findings": list(map(finding_json, result.findings)),
        "warnings": list(map(finding_json, result.warnings)),
        "inputs": list(map(_tensor, program.inputs)),
        "outputs": list(map(_tensor, program.outputs)),
        "cpu_operators": list(result.cpu_operators),
        "buffers": [{"purpose": buffer.purpose.value, "size": buffer.size} for buffer in program.buffers],
        "memory": {
            port: {"buffers": [numbers[buffer] for buffer in use.buffers]}
            | {key: getattr(use, key) for key in ("needed", "peak", "size", "parts", "is_sram")}
            for port, use in result.memory.items()
        },
        "memory_map": allocations(memory) if memory else None,
    }
    return json.dumps(document, indent=2) + "\n"


def finding_json(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "suspected": finding.kind.is_suspected,
        "message": finding.message,
        "fix": finding.fix,
        "sites": [vars(site) | {"box": site.box and site.box._asdict()} for site in finding.sites],
        "bytes": finding.bytes and asdict(finding.bytes),
    }


def _tensor(tensor: Tensor) -> dict[str, Any]:
    fields = {name: getattr(tensor, name) for name in ("name", "shape", "scale", "zero_point")}
    return fields | {"dtype": str(tensor.dtype)}
