"""What each unit and port did, over time."""

from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from npusim.hardware.npu import PORTS
from npusim.report.colours import CAUSES, CHANNELS, GRID, INK
from npusim.report.plots.canvas import Plot, area, rectangles, say_empty, styled
from npusim.report.series import bandwidth, bin_edges, busy, port_busy, turns
from npusim.report.text import percent
from npusim.report.timing_text import PORT_NAMES
from npusim.timing.result import Cause, Channel, Timing, Unit

BINS = 400


def time_axis(axes: Axes, timing: Timing) -> None:
    """Data is in cycles, and the ticks show time."""
    unit, microseconds = ("ms", 1000) if timing.latency_ms >= 0.1 else ("µs", 1)
    cycles = timing.system.clock_mhz * microseconds
    end = max(timing.cycles, 1)
    axes.set_xticks(
        [tick * cycles for tick in MaxNLocator(10, steps=[1, 2, 5, 10]).tick_values(0, end / cycles)]
    )
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cycle, _: f"{cycle / cycles:g}"))
    axes.set(xlim=(0, end), xlabel=f"time ({unit})")


@styled
def unit_timeline(timing: Timing) -> Plot:
    """A row for each unit and port, filled as high as it was busy, under a strip of layer numbers."""
    edges = bin_edges(timing, BINS)
    rows = {
        "DMA": (busy(timing, Unit.DMA, edges), Cause.DMA_WAIT),
        "external port": (port_busy(timing, "ext", edges), Cause.EXT_BANDWIDTH),
        "SRAM port": (port_busy(timing, "sram", edges), Cause.SRAM_BANDWIDTH),
        "weight decoder": (busy(timing, Unit.WEIGHT_DECODER, edges), Cause.WEIGHT_DECODE),
        "MAC array": (busy(timing, Unit.MAC, edges), Cause.MAC),
        "output stage": (busy(timing, Unit.OUTPUT, edges), Cause.OUTPUT),
    }
    plot = Plot(3.7)
    axes = plot.subplots()
    for row, (load, cause) in enumerate(rows.values()):
        floor = row + 0.42  # the axis points down
        rectangles(axes, [(0, edges[-1], floor, floor - 0.84)], GRID, alpha=0.45)
        area(axes, floor - 0.84 * np.minimum(load, 1), edges, CAUSES[cause], baseline=floor)
        axes.text(
            1.008, row, f"{percent(load.mean())} busy", transform=axes.get_yaxis_transform(), va="center"
        )
    _layer_strip(axes, timing, -0.85)
    axes.set_yticks([-0.85, *range(len(rows))], ["layer", *rows], color=INK)
    axes.set_ylim(len(rows) - 0.5, -1.15)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.grid(False)
    time_axis(axes, timing)
    return plot


def _layer_strip(axes: Axes, timing: Timing, y: float) -> None:
    spans = turns(timing)
    for parity, shade in enumerate(("#d1d5db", "#eef0f3")):
        visible = (turn for turn in spans[parity::2] if turn.end - turn.start > timing.cycles / 2000)
        rectangles(axes, ((turn.start, turn.end, y - 0.25, y + 0.25) for turn in visible), shade)
    for layer, start, end in spans:
        if end - start > timing.cycles * (0.007 * len(str(layer)) + 0.002):
            axes.text((start + end) / 2, y, str(layer), ha="center", va="center_baseline", size=7)


@styled
def port_bandwidth(timing: Timing) -> Plot:
    """Bytes per cycle on each port, by who moved them, against the port's limit."""
    edges = bin_edges(timing, BINS // 2)
    plot = Plot(4.8)
    seen: set[Channel] = set()
    for port, axes in zip(PORTS, plot.subplots(2, sharex=True), strict=True):
        rates = bandwidth(timing, port, edges)
        for channel, level in reversed([*zip(rates, accumulate(rates.values()), strict=True)]):
            area(axes, level, edges, CHANNELS[channel])  # each covers the lower part of the one before
        limit = axes.axhline(timing.ports[port].limit, color=INK, ls="--", lw=0.9, label="sustained limit")
        axes.set(title=f"{PORT_NAMES[port]} port", ylabel="bytes per cycle", ylim=(0, None))
        if not rates:
            say_empty(axes, "no traffic")
        seen.update(rates)
    time_axis(axes, timing)
    plot.key({channel: colour for channel, colour in CHANNELS.items() if channel in seen}, limit)
    return plot
