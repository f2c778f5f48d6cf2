"""A timing in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from npusim.hardware.npu import PORTS
from npusim.report.series import bandwidth, bin_edges, turns
from npusim.report.text import short_name
from npusim.report.timing_text import PORT_NAMES, conditions, title
from npusim.timing.result import Timing, Unit

COUNTER_SAMPLES = 2000

Event = dict[str, Any]


class _Slice(NamedTuple):
    start: int
    end: int
    layer: int
    details: dict[str, Any]


def chrome_trace(timing: Timing) -> str:
    """A slice for each layer, operation and block, and a counter for each port and direction."""
    events = [{"ph": "M", "name": "process_name", "args": {"name": title(timing)}}]
    events += (*_slices(timing), *_counters(timing))
    trace = {
        "traceEvents": [event | {"pid": 1} for event in events],
        "displayTimeUnit": "ns",
        "otherData": conditions(timing) | {"cycles": timing.cycles},
    }
    return json.dumps(trace, separators=(",", ":"))


def _tracks(timing: Timing) -> dict[str, list[_Slice]]:
    tracks: dict[str, list[_Slice]] = {name: [] for name in ("layers", "operations", *Unit)}
    for layer, start, end in turns(timing):
        tracks["layers"].append(_Slice(start, end, layer, {"layer": timing.layers[layer].name}))
    for span in timing.trace.operations:
        place = {"stream": span.stream, "offset": hex(span.offset)}
        tracks["operations"].append(_Slice(span.start, span.end, span.layer, place))
    for job in timing.trace.activities:
        block = {"block": str(job.box)} if job.box else {}
        tracks[job.unit].append(_Slice(job.start, job.end, job.layer, {"busy": job.busy, **block}))
    return tracks


def _slices(timing: Timing) -> Iterator[Event]:
    names = [short_name(layer.name) for layer in timing.layers]
    threads = 0
    for track, slices in _tracks(timing).items():
        free_from: list[int] = []  # slices on one thread may not cross, so those that do get another
        for start, end, layer, details in slices:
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
                "name": names[layer],
                "cat": track,
                "tid": thread,
                "ts": began,
                "dur": round(_microseconds(timing, end) - began, 3),
                "args": details | {"cycles": end - start},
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
