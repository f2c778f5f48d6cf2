"""A whole boot in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from npusim.firmware.result import Boot, Interval
from npusim.report.boot import outcome, title
from npusim.report.chrome_trace import Event, chrome_trace

_TRACKS = "NPU jobs", "CPU between jobs", "CPU waiting", "marked calls"
_FUNCTIONS = 20  # that a slice lists


def boot_trace(boot: Boot) -> str:
    """The first run of each stream is there block by block, as a process of its own."""
    events = [{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": title(boot)}}, *_overview(boot)]
    firsts = {job.workload: job.run.start for job in reversed(boot.jobs)}
    for number, workload in enumerate(boot.workloads, 1):
        shift = firsts[workload] / boot.clock_mhz
        for event in json.loads(chrome_trace(workload.timing))["traceEvents"] if workload.timing else ():
            events.append(
                event | {"pid": number} | ({"ts": round(event["ts"] + shift, 3)} if "ts" in event else {})
            )
    about = {"ending": boot.explanation, "cycles": boot.cycles, "clock_mhz": boot.clock_mhz}
    return json.dumps(
        {"traceEvents": events, "displayTimeUnit": "ns", "otherData": about}, separators=(",", ":")
    )


def _overview(boot: Boot) -> Iterator[Event]:
    def slice_of(track: int, name: str, start: int, end: int, **details: Any) -> Event:
        began, ended = (round(cycle / boot.clock_mhz, 3) for cycle in (start, end))
        place = {
            "pid": 0,
            "tid": track + 1,
            "cat": _TRACKS[track],
            "ts": began,
            "dur": round(ended - began, 3),
        }
        return {"ph": "X", "name": name, **place, "args": {"cycles": end - start, **details}}

    for track, name in enumerate(_TRACKS, 1):
        yield {"ph": "M", "name": "thread_name", "pid": 0, "tid": track, "args": {"name": name}}
    for number, job in enumerate(boot.jobs):
        run = job.run
        yield slice_of(
            0, f"job {number}", run.start, run.start + run.cycles, outcome=outcome(job), **run.counters
        )
    for phase in boot.phases:
        yield slice_of(1, str(next(iter(phase.functions), "CPU")), phase.start, phase.end, **_details(phase))
    for start, end in boot.waits:
        yield slice_of(2, "waiting", start, end)
    for call in boot.calls:
        yield slice_of(3, str(call.symbol), call.start, call.end, **_details(call))


def _details(interval: Interval) -> dict[str, Any]:
    most = islice(interval.functions.items(), _FUNCTIONS)
    return {"instructions": interval.instructions, "by function": [f"{n:,} {symbol}" for symbol, n in most]}
