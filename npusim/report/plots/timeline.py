"""What each unit and port did, over time."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from npusim.hardware.npu import PORTS
from npusim.report.captions import pause_caption
from npusim.report.colours import CAUSES, CHANNELS, HOST, INK, SHADE, WASH
from npusim.report.plots.canvas import COARSE, FINE, Mark, Plot, Readout, area, rectangles, say_empty, styled
from npusim.report.series import Series, bandwidth, bin_edges, busy, causes, pauses, port_busy, span, turns
from npusim.report.text import clipped, percent
from npusim.report.timing_text import PORT_NAMES
from npusim.timing.result import Cause, Channel, Timing, Unit

Key = TypeVar("Key")

BINS, FINE_BINS = 256, 2048
MOST_TURNS = 3000
_HALF = 0.42  # of a row's height


def time_axis(plot: Plot, axes: Axes, timing: Timing) -> None:
    """Data is in cycles of the NPU's clock, and the ticks show time."""
    end, per_ms = max(span(timing), 1), timing.system.clock_mhz * 1000
    unit, cycles = ("ms", per_ms) if end >= per_ms / 10 else ("µs", per_ms / 1000)
    axes.set_xticks(
        [tick * cycles for tick in MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(0, end / cycles)]
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cycle, _: f"{cycle / cycles:g}"))
    axes.set(xlim=(0, end), xlabel=f"time ({unit})")
    plot.milliseconds = end / per_ms
    plot.stretches = [Mark(start, end, 0, 0, layer) for layer, start, end in turns(timing, MOST_TURNS)]
    plot.stretches += (
        Mark(each.start, each.end, 0, 0, None, pause_caption(timing, each)) for each in pauses(timing)
    )


def _levels(plot: Plot, timing: Timing) -> Iterator[tuple[Series, dict[str, Any]]]:
    """The edges and style of each level of detail. The finest comes last, and stays as the plot's own."""
    for level, bins in ((COARSE, BINS), (FINE, FINE_BINS)):
        plot.edges = bin_edges(timing, bins)
        yield plot.edges, {"label": level, "visible": level == COARSE}


def _piled(rates: Mapping[Key, Series]) -> Iterator[tuple[Key, Series]]:
    """The top of each in a pile, from the highest down, so that each covers the lower part of the last."""
    return reversed([*zip(rates, accumulate(rates.values()), strict=True)])


@styled
def unit_timeline(timing: Timing) -> Plot:
    """Whose turn it is and what holds it back, over a row for each unit and port, as full as it was busy."""
    plot = Plot(4.1)
    axes = plot.subplots()
    for edges, style in _levels(plot, timing):
        loads = {
            "DMA": (busy(timing, Unit.DMA, edges), Cause.DMA_WAIT),
            "external port": (port_busy(timing, "ext", edges), Cause.EXT_BANDWIDTH),
            "SRAM port": (port_busy(timing, "sram", edges), Cause.SRAM_BANDWIDTH),
            "weight decoder": (busy(timing, Unit.WEIGHT_DECODER, edges), Cause.WEIGHT_DECODE),
            "MAC array": (busy(timing, Unit.MAC, edges), Cause.MAC),
            "output stage": (busy(timing, Unit.OUTPUT, edges), Cause.OUTPUT),
        }
        shares = causes(timing, edges)
        piles = [(0, level, cause) for cause, level in _piled(shares)]
        for row, level, cause in (*piles, *((row, *each) for row, each in enumerate(loads.values(), 1))):
            floor = row + _HALF  # the axis points down
            area(axes, floor - 2 * _HALF * np.minimum(level, 1), edges, CAUSES[cause], floor, **style)
    plot.readouts[axes].append(Readout(-0.5, 0.5, {str(cause): each for cause, each in shares.items()}, "%"))
    for row, (name, (load, _)) in enumerate(loads.items(), 1):
        rectangles(axes, [(0, edges[-1], row + _HALF, row - _HALF)], WASH, zorder=0.5)
        note = f"{percent(load @ np.diff(edges) / max(timing.cycles, 1))} busy"
        axes.text(1.008, row, note, transform=axes.get_yaxis_transform(), va="center")
        plot.readouts[axes].append(Readout(row - 0.5, row + 0.5, {name: load}, "% busy"))
    time_axis(plot, axes, timing)
    _turn_strip(plot, axes, timing, -0.85)
    axes.set_yticks([-0.85, *range(len(loads) + 1)], ["layer", "cause", *loads], color=INK)
    axes.set_ylim(len(loads) + 0.5, -1.15)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    plot.key(
        {cause: CAUSES[cause] for cause in shares} | {each.kind: HOST[each.kind] for each in pauses(timing)}
    )
    return plot


def _turn_strip(plot: Plot, axes: Axes, timing: Timing, y: float) -> None:
    """A pause is a stretch of its own, which is also the cause."""
    top, bottom, character = y - 0.27, y + 0.27, span(timing) / 100
    spans = turns(timing, MOST_TURNS)
    for parity, shade in enumerate((SHADE, WASH)):
        rectangles(axes, ((turn.start, turn.end, top, bottom) for turn in spans[parity::2]), shade)
    marks = [Mark(start, end, top, bottom, layer, label=str(layer)) for layer, start, end in spans]
    for kind, colour in HOST.items():
        outline = {"edgecolor": colour, "linewidth": 0.8}  # for those that are brief, or untimed
        own = [pause for pause in pauses(timing) if pause.kind == kind]
        rectangles(axes, ((pause.start, pause.end, -_HALF, _HALF) for pause in own), colour, **outline)
        rectangles(axes, ((pause.start, pause.end, top, bottom) for pause in own), colour, alpha=0.35)
        marks += (
            Mark(p.start, p.end, top, bottom, None, pause_caption(timing, p), clipped(p.title, 24))
            for p in own
        )
    for mark in marks:
        if mark.right - mark.left > character * (len(mark.label) + 0.3):
            axes.text((mark.left + mark.right) / 2, y, mark.label, ha="center", va="center_baseline", size=8)
    plot.marks[axes] += marks


@styled
def port_bandwidth(timing: Timing) -> Plot:
    """Bytes per cycle on each port, by who moved them, against the port's limit."""
    plot = Plot(4.2)
    seen: set[Channel] = set()
    for port, axes in zip(PORTS, plot.subplots(2, sharex=True), strict=True):
        peak = timing.ports[port].limit
        for edges, style in _levels(plot, timing):
            rates = bandwidth(timing, port, edges)
            for channel, level in _piled(rates):
                area(axes, level, edges, CHANNELS[channel], **style)
                peak = max(peak, level.max()) if style["visible"] else peak
        limit = axes.axhline(timing.ports[port].limit, color=INK, ls="--", lw=0.9, label="sustained limit")
        axes.set(title=f"{PORT_NAMES[port]} port", ylabel="bytes per cycle", ylim=(0, 1.08 * peak))
        axes.grid(False, axis="x")
        values = {str(channel): rate for channel, rate in rates.items()}
        plot.readouts[axes].append(Readout(0, 1.08 * peak, values, " bytes per cycle"))
        if not rates:
            say_empty(axes, "no traffic")
        seen.update(rates)
    time_axis(plot, axes, timing)
    plot.key({channel: colour for channel, colour in CHANNELS.items() if channel in seen}, limit)
    return plot
