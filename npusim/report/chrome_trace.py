"""A timing in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from npusim.hardware.npu import PORTS
from npusim.report.series import bandwidth, bin_edges, pauses, time_of, turns
from npusim.report.text import short_name
from npusim.report.timing_text import PORT_NAMES, conditions, title
from npusim.timing.result import Activity, OperationSpan, Timing, Unit

COUNTER_SAMPLES = 2000

Event = dict[str, Any]
Span = TypeVar("Span", Activity, OperationSpan)


class _Slice(NamedTuple):
    start: float
    end: float
    name: str
    details: dict[str, Any]


def chrome_trace(timing: Timing) -> str:
    """Slices for the CPU's work and for each layer, operation and block, and counters for the ports."""
    events = [{"ph": "M", "name": "process_name", "args": {"name": title(timing)}}]
    events += (*_slices(timing), *_counters(timing))
    trace = {
        "traceEvents": [event | {"pid": 1} for event in events],
        "displayTimeUnit": "ns",
        "otherData": conditions(timing) | {"cycles": timing.cycles},
    }
    return json.dumps(trace, separators=(",", ":"))


def _tracks(timing: Timing) -> dict[str, list[_Slice]]:
    tracks: dict[str, list[_Slice]] = {name: [] for name in ("CPU", "layers", "operations", *Unit)}
    for pause in pauses(timing):
        details = {"name": pause.name, "cpu_cycles": timing.system.cpu.driver_cycles}
        if pause.operator:
            details |= {"cpu_cycles": pause.operator.cycles, "reason": pause.operator.reason}
        tracks["CPU"].append(_Slice(pause.start, pause.end, pause.title, details))
    names = [short_name(layer.name) for layer in timing.layers]
    for layer, start, end in turns(timing):
        tracks["layers"].append(_Slice(start, end, names[layer], {"layer": timing.layers[layer].name}))
    for span, start, end in _timed(timing, timing.trace.operations):
        place = {"stream": span.stream, "offset": hex(span.offset)}
        tracks["operations"].append(_Slice(start, end, names[span.layer], place))
    for job, start, end in _timed(timing, timing.trace.activities):
        block = {"block": str(job.box)} if job.box else {}
        tracks[job.unit].append(_Slice(start, end, names[job.layer], {"busy": job.busy, **block}))
    return tracks


def _timed(timing: Timing, spans: Sequence[Span]) -> Iterator[tuple[Span, float, float]]:
    starts = time_of(timing, [span.start for span in spans])
    ends = time_of(timing, [span.end for span in spans], ends=True).clip(starts)
    return zip(spans, starts.tolist(), ends.tolist(), strict=True)


def _slices(timing: Timing) -> Iterator[Event]:
    threads = 0
    for track, slices in _tracks(timing).items():
        free_from: list[float] = []  # slices on one thread may not cross, so those that do get another
        for start, end, name, details in slices:
            lane = next((lane for lane, cycle in enumerate(free_from) if cycle <= start), len(free_from))
            thread = threads + lane + 1
            if lane == len(free_from):
                free_from.append(0)
                yield {"ph": "M", "name": "thread_name", "tid": thread, "args": {"name": track}}
                yield {"ph": "M", "name": "thread_sort_index", "tid": thread, "args": {"sort_index": thread}}
            free_from[lane] = end
            began = _microseconds(timing, start)
            yield {
                "ph": "X",
                "name": name,
                "cat": track,
                "tid": thread,
                "ts": began,
                "dur": round(_microseconds(timing, end) - began, 3),
                "args": details | {"cycles": round(end - start)},
            }
        threads += len(free_from)


def _counters(timing: Timing) -> Iterator[Event]:
    edges = bin_edges(timing, COUNTER_SAMPLES)
    for port in PORTS:
        for writes in (False, True):
            name = f"{PORT_NAMES[port]} {'writes' if writes else 'reads'} (bytes/cycle)"
            channels = bandwidth(timing, port, edges, writes=writes)
            rates = {channel: [*rate.round(3).tolist(), 0] for channel, rate in channels.items()}
            before: dict[str, float] = {}
            for index, cycle in enumerate(edges.tolist()):
                if (now := {str(channel): rate[index] for channel, rate in rates.items()}) != before:
                    yield {"ph": "C", "name": name, "ts": _microseconds(timing, cycle), "args": now}
                before = now


def _microseconds(timing: Timing, cycle: float) -> float:
    return round(cycle / timing.system.clock_mhz, 3)  # viewers keep whole nanoseconds
