"""A trace as rates over time, in bins, so that what is drawn does not grow with the model.

Time is that of the whole inference, in cycles of the NPU's clock. Its own count stops while the CPU works.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import ArrayLike, NDArray

from npusim.hardware.npu import PortName
from npusim.timing.latency import CpuTiming
from npusim.timing.result import Cause, Channel, Timing, Unit

Series = NDArray[np.float64]


class Turn(NamedTuple):
    """A stretch of time that belongs to one layer. A layer in a cascade has many."""

    layer: int
    start: float
    end: float


class Pause(NamedTuple):
    """A stretch of time in which the NPU waits for a CPU operator or the driver."""

    kind: str
    name: str
    operator: CpuTiming | None
    cycle: int  # the NPU's count
    start: float
    end: float

    @property
    def title(self) -> str:
        return self.operator.operator if self.operator else self.kind


def pauses(timing: Timing) -> list[Pause]:
    per_ms, operators = timing.system.clock_mhz * 1000, iter(timing.cpu_operators)
    return [
        Pause(kind, name, next(operators) if kind == "CPU" else None, cycle, start * per_ms, end * per_ms)
        for kind, name, start, end, cycle in timing.phases
        if kind != "NPU"
    ]


def span(timing: Timing) -> float:
    """How long the inference takes."""
    return timing.cycles + sum(pause.end - pause.start for pause in pauses(timing))


def time_of(timing: Timing, cycles: ArrayLike, *, ends: bool = False) -> Series:
    """When the NPU's count is at these cycles: after any pause there, or before it if they are `ends`."""
    stops = pauses(timing)
    waited = np.cumsum([0.0, *(pause.end - pause.start for pause in stops)])
    passed = np.searchsorted([pause.cycle for pause in stops], cycles, "left" if ends else "right")
    times: Series = np.asarray(cycles) + waited[passed]
    return times


def bin_edges(timing: Timing, bins: int) -> Series:
    """The NPU's cycles in equal bins, and a bin for each pause."""
    cycles = max(timing.cycles, 1)
    edges = time_of(timing, np.linspace(0, cycles, min(bins, cycles) + 1))
    edges = np.append(edges, [(pause.start, pause.end) for pause in pauses(timing)])
    return np.unique(edges.round(3)).astype(np.float64)


def busy(timing: Timing, unit: Unit, edges: Series) -> Series:
    """The share of each bin for which a unit was at work, and not stalled."""
    jobs = [(job.start, job.end, job.busy) for job in timing.trace.activities if job.unit is unit]
    return _rate(timing, jobs, edges).clip(max=1)  # DMAs can overlap


def causes(timing: Timing, edges: Series) -> dict[Cause, Series]:
    """The share of each bin that went to each cause that occurs."""
    start, end, _, number = structured_to_unstructured(timing.stretches).T
    spans = np.c_[start, end, end - start]
    own = {cause: spans[number == index] for index, cause in enumerate(Cause)}
    return {cause: _rate(timing, each, edges) for cause, each in own.items() if len(each)}


def bandwidth(
    timing: Timing, port: PortName, edges: Series, *, writes: bool | None = None
) -> dict[Channel, Series]:
    """Bytes per cycle for each channel that moved any: written, read, or by default both."""
    spans = defaultdict(list)
    for transfer in timing.trace.transfers:
        if transfer.port == port and writes in (None, transfer.writes):
            spans[transfer.channel].append((transfer.start, transfer.end, transfer.beats))
    return {c: _rate(timing, spans[c], edges) * timing.npu.timing.bus_bytes for c in Channel if c in spans}


def port_busy(timing: Timing, port: PortName, edges: Series) -> Series:
    """The share of a port's limit that was in use in each bin."""
    return sum(bandwidth(timing, port, edges).values(), np.zeros(len(edges) - 1)) / timing.ports[port].limit


def turns(timing: Timing, most: int | None = None) -> list[Turn]:
    """Whose cycles they were, from the first to the last. Past `most` turns, it looks only that often."""
    starts, _, layers, _ = structured_to_unstructured(timing.stretches).T
    if most and np.count_nonzero(np.diff(layers)) >= most:
        samples = np.linspace(0, timing.cycles, most, endpoint=False).astype(np.int64)
        starts, layers = samples, layers[np.searchsorted(starts, samples, "right") - 1]
    cuts = np.union1d(starts[np.diff(layers, prepend=-1) != 0], [pause.cycle for pause in pauses(timing)])
    cuts = np.append(cuts[cuts < timing.cycles], timing.cycles)
    owners = layers[np.searchsorted(starts, cuts[:-1], "right") - 1]
    columns = owners, time_of(timing, cuts[:-1]), time_of(timing, cuts[1:], ends=True)
    return [Turn(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]


def _rate(timing: Timing, spans: Sequence[tuple[int, int, int]] | NDArray[np.int64], edges: Series) -> Series:
    """Spread each (start, end, amount) evenly over its cycles, and give the amount per cycle in each bin."""
    if not len(spans):
        return np.zeros(len(edges) - 1)
    start, end, amount = np.array(spans, float).T
    start, end = time_of(timing, np.minimum(start, end - 1)), time_of(timing, end, ends=True)
    times, slopes = np.concatenate([start, end]), np.concatenate([amount, -amount]) / np.tile(end - start, 2)
    order = np.argsort(times, kind="stable")
    times, rates = times[order], np.cumsum(slopes[order])
    total = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(times))])
    mean: Series = np.diff(np.interp(edges, times, total)) / np.diff(edges)
    return mean.clip(0)
