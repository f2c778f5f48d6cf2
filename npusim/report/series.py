"""A trace as rates over time, in bins, so that what is drawn does not grow with the model."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.hardware.npu import PortName
from npusim.timing.result import Channel, Timing, Unit

Series = NDArray[np.float64]


class Turn(NamedTuple):
    """A stretch of cycles that belongs to one layer. A layer in a cascade has many."""

    layer: int
    start: int
    end: int


def bin_edges(timing: Timing, bins: int) -> Series:
    """In cycles."""
    cycles = max(timing.cycles, 1)
    return np.linspace(0, cycles, min(bins, cycles) + 1)


def busy(timing: Timing, unit: Unit, edges: Series) -> Series:
    """The share of each bin for which a unit was at work, and not stalled."""
    jobs = (activity for activity in timing.trace.activities if activity.unit is unit)
    return _rate([(job.start, job.end, job.busy) for job in jobs], edges).clip(max=1)  # DMAs can overlap


def bandwidth(
    timing: Timing, port: PortName, edges: Series, *, writes: bool | None = None
) -> dict[Channel, Series]:
    """Bytes per cycle for each channel that moved any: written, read, or by default both."""
    spans = defaultdict(list)
    for transfer in timing.trace.transfers:
        if transfer.port == port and writes in (None, transfer.writes):
            spans[transfer.channel].append((transfer.start, transfer.end, transfer.beats))
    return {c: _rate(spans[c], edges) * timing.npu.timing.bus_bytes for c in Channel if c in spans}


def port_busy(timing: Timing, port: PortName, edges: Series) -> Series:
    """The share of a port's limit that was in use in each bin."""
    return sum(bandwidth(timing, port, edges).values(), np.zeros(len(edges) - 1)) / timing.ports[port].limit


def turns(timing: Timing) -> list[Turn]:
    """Which layer the output stage was working towards, from the first cycle to the last."""
    finishes = [a for a in timing.trace.activities if a.unit is Unit.OUTPUT] or timing.trace.activities
    found: list[Turn] = []
    for layer, activities in groupby(finishes, lambda activity: activity.layer):
        start = found[-1].end if found else 0
        found.append(Turn(layer, start, max(start, *(activity.end for activity in activities))))
    return [*found[:-1], *(last._replace(end=timing.cycles) for last in found[-1:])]


def _rate(spans: Sequence[tuple[int, int, int]], edges: Series) -> Series:
    """Spread each (start, end, amount) evenly over its cycles, and give the amount per cycle in each bin."""
    if not spans:
        return np.zeros(len(edges) - 1)
    start, end, amount = np.array(spans, float).T
    start = np.minimum(start, end - 1)
    times, slopes = np.concatenate([start, end]), np.concatenate([amount, -amount]) / np.tile(end - start, 2)
    order = np.argsort(times, kind="stable")
    times, rates = times[order], np.cumsum(slopes[order])
    total = np.concatenate([[0], np.cumsum(rates[:-1] * np.diff(times))])
    mean: Series = np.diff(np.interp(edges, times, total)) / np.diff(edges)
    return mean.clip(0)
