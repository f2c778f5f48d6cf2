"""What a sweep's points trade for their latency."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from npusim.report.colours import ALERT, FAINT
from npusim.report.plots.canvas import Mark, Plot, label_dots, styled
from npusim.report.plots.latency import goal_lines, latency_axis
from npusim.report.points import point_numbers
from npusim.study.sweep import Point, Sweep
from npusim.units import KIB

LABELLED = 200  # points, at most
_MARKERS = {"U55": "o", "U65": "s", "U85": "^"}


@styled
def pareto_front(sweep: Sweep, model: str | None = None) -> Plot:
    """Latency against SRAM and against MACs. Points on the Pareto front are filled."""
    points = sweep.working(model)
    sizes = sorted({point.npu.macs for point in points})
    chosen = sweep.choice(model) if sweep.goals and sweep.met_for(model) else None
    numbers = point_numbers(sweep)
    plot = Plot(4)
    by_sram, by_macs = plot.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    panels: dict[Axes, Callable[[Point], float]] = {
        by_sram: lambda point: point.figures.sram_bytes / KIB,
        by_macs: lambda point: point.npu.macs,
    }
    for axes, x in panels.items():
        _scatter(axes, x, points, sweep, sizes)
        places = {point: (x(point), point.figures.latency_ms) for point in points}
        plot.marks[axes] = [Mark(x, x, y, y, numbers[point]) for point, (x, y) in places.items()]
        if chosen:
            axes.plot(x(chosen), chosen.figures.latency_ms, "o", color=ALERT, mfc="none", markersize=15)
        goals = goal_lines(axes, sweep)
    for goal in sweep.goals:
        if goal.attribute == "sram_bytes":
            goals.append(by_sram.axvline(goal.limit / KIB, color=ALERT, ls=":", lw=1, label=str(goal)))
    latency_axis(by_sram, points)
    by_sram.set(xlabel="SRAM (KiB)", xlim=(0, by_sram.get_xlim()[1] * 1.08))
    by_macs.set_xscale("log")
    by_macs.set_xticks(sizes, map(str, sizes))
    by_macs.set_xticks([], minor=True)
    by_macs.set(xlabel="MACs per cycle", xlim=(min(sizes, default=32) / 1.5, max(sizes, default=32) * 2.2))

    named = [*filter(None, [chosen]), *(point for point in points if point in sweep.front), *points]
    for axes, x in panels.items():
        label_dots(
            axes, {f"#{numbers[point]}": (x(point), point.figures.latency_ms) for point in named[:LABELLED]}
        )

    key = [_symbol(name, _MARKERS[name]) for name in sorted({point.npu.family.name for point in points})]
    key.append(_symbol("not on the front", "o", mfc="none"))
    if chosen:
        key.append(_symbol("the answer", "o", ALERT, mfc="none", markersize=11))
    plot.key({}, *key, *goals)
    return plot


def _scatter(
    axes: Axes, x: Callable[[Point], float], points: Sequence[Point], sweep: Sweep, sizes: Sequence[int]
) -> None:
    """The colour is the NPU's size, and the shape its family. The front is drawn on top."""
    colours = dict(zip(sizes, colormaps["viridis"](np.linspace(0.25, 0.9, len(sizes))), strict=True))
    groups = defaultdict(list)
    for point in sorted(points, key=lambda point: point in sweep.front):
        groups[point in sweep.front, point.npu].append(point)
    for (on_front, npu), group in groups.items():
        colour, marker = colours[npu.macs], _MARKERS[npu.family.name]
        latencies = [point.figures.latency_ms for point in group]
        axes.plot(
            [*map(x, group)],
            latencies,
            marker,
            color=colour,
            mfc=colour if on_front else "none",
            ms=6.5,
            clip_on=False,
        )


def _symbol(label: str, marker: str, colour: str = FAINT, **style: Any) -> Line2D:
    return Line2D([], [], color=colour, linestyle="", marker=marker, label=label, **style)
