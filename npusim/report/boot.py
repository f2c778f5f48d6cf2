"""A boot in sentences, on the terminal and as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from importlib import metadata
from itertools import islice
from typing import Any

import msgspec
from rich.console import RenderableType

from npusim.firmware.image import Symbol
from npusim.firmware.jobs import Workload
from npusim.firmware.result import Boot, BootJob, Interval, MarkedCall
from npusim.hardware.system import Memory
from npusim.report.check import finding_json, listed
from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import clipped, counted, percent
from npusim.timing.accuracy import accuracy_text

VERSION = 1  # of the JSON
_SHOWN = 10  # functions, or marks


def title(boot: Boot) -> str:
    return f"{boot.firmware} on {boot.board} with {boot.npu}"


def outcome(job: BootJob) -> str:
    if job.run.fault:
        return (job.run.fault.name or "").lower().replace("_", " ")
    return "finished" if job.run.is_finished else "cut short"


def verdict(boot: Boot) -> str:
    findings = f" {counted(len(boot.findings), 'finding')}." if boot.findings else ""
    return f"{boot.explanation[0].upper()}{boot.explanation[1:]}.{findings}"


def conditions(boot: Boot) -> dict[str, list[str]]:
    """What the figures rest on, under labels."""
    systems = dict.fromkeys(workload.system for workload in boot.workloads)
    memories = dict.fromkeys(_limits(memory) for system in systems for memory in system.memories)
    return {
        "system": [line for line in memories if line] or (["memories with no latency"] if systems else []),
        "assumed": list(boot.assumed),
        "note": list(boot.notes),
        "accuracy": [accuracy_text(boot.npu)] if systems else [],
    }


def _limits(memory: Memory) -> str:
    """What the firmware's timing adapter and AXI registers set, as `--set` would."""
    own, usual = msgspec.structs.asdict(memory), msgspec.structs.asdict(Memory(memory.name, memory.port))
    return " ".join(f"{memory.name}.{key}={value:g}" for key, value in own.items() if value != usual[key])


def by_mark(boot: Boot) -> dict[Symbol, list[MarkedCall]]:
    """The calls of each marked function, those with the most instructions first."""
    calls = defaultdict(list)
    for call in boot.calls:
        calls[call.symbol].append(call)
    return dict(sorted(calls.items(), key=lambda item: -sum(call.instructions for call in item[1])))


def show_boot(boot: Boot, written: str | None) -> None:
    totals = {
        "NPU": f"{counted(len(boot.jobs), 'job')}, active for {counted(boot.npu_cycles, 'cycle')}",
        "CPU": counted(boot.instructions, "instruction"),
        "in all": f"{counted(boot.cycles, 'cycle')}, at one for each instruction",
    }
    show(
        heading(title(boot)),
        facts({**totals, **conditions(boot)}),
        *_cpu_tables(boot),
        *listed(list(boot.warnings), "warning", "bold yellow"),
        *listed(list(boot.findings), "finding", "bold red"),
        heading(verdict(boot), "bold red" if boot.status else "bold green"),
        written,
    )


def _cpu_tables(boot: Boot) -> Iterator[RenderableType]:
    if boot.functions:
        rows = (
            [clipped(str(symbol), 72), f"{count:,}", percent(count / boot.instructions)]
            for symbol, count in islice(boot.functions.items(), _SHOWN)
        )
        yield table(["function", ">instructions", ">share"], rows)
    if marks := by_mark(boot):
        rows = (
            [
                clipped(str(symbol), 60),
                f"{len(calls):,}",
                f"{sum(call.instructions for call in calls):,}",
                f"{sum(call.cycles for call in calls):,}",
            ]
            for symbol, calls in islice(marks.items(), _SHOWN)
        )
        yield table(["marked, with all that it calls", ">calls", ">instructions", ">cycles"], rows)


def boot_json(boot: Boot) -> str:
    numbers = {workload: number for number, workload in enumerate(boot.workloads)}
    document = {
        "schema_version": VERSION,
        "npusim_version": metadata.version("npusim"),
        "firmware": boot.firmware,
        "board": boot.board.name,
        "npu": boot.npu.name,
        "assumed": boot.assumed,
        "ending": boot.ending,
        "explanation": boot.explanation,
        "exit_status": boot.exit_status,
        "cycles": boot.npu_cycles,
        "total_cycles": boot.cycles,
        "instructions": boot.instructions,
        "findings": list(map(finding_json, boot.findings)),
        "warnings": list(map(finding_json, boot.warnings)),
        "notes": boot.notes,
        "jobs": [_job(job, numbers) for job in boot.jobs],
        "functions": _functions(boot.functions),
        "phases": list(map(_interval, boot.phases)),
        "calls": [_symbol(call.symbol) | {"depth": call.depth} | _interval(call) for call in boot.calls],
        "streams": list(map(_stream, numbers)),
        "output": boot.output.decode(errors="replace"),
    }
    return json.dumps(document, indent=2) + "\n"


def _job(job: BootJob, numbers: Mapping[Workload, int]) -> dict[str, Any]:
    run = job.run
    return {
        "start": run.start,
        "cycles": run.cycles,
        "outcome": outcome(job),
        "started_in": job.started_in.name,
        "stream": numbers[job.workload] if job.workload else None,
        "commands_at": run.address,
        "regions_at": run.wiring and run.wiring.job.bases,
        "counters": run.counters,
    }


def _symbol(symbol: Symbol) -> dict[str, Any]:
    return {"function": symbol.name, "file": symbol.file, "address": symbol.address}


def _functions(counts: Mapping[Symbol, int]) -> list[dict[str, Any]]:
    return [_symbol(symbol) | {"instructions": count} for symbol, count in counts.items()]


def _interval(interval: Interval) -> dict[str, Any]:
    counts = {"start": interval.start, "end": interval.end, "instructions": interval.instructions}
    return counts | {"functions": _functions(interval.functions)}


def _stream(workload: Workload) -> Any:
    """As `npusim time --json` gives it."""
    from npusim.study.result import Result

    return workload.timing and msgspec.to_builtins(Result.of(workload.timing))
