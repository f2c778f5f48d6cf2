"""A sweep's trade-offs, and how latency answers to each varied key."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from npusim.errors import UsageError
from npusim.report.colours import ALERT, FAINT, INK, SERIES
from npusim.report.plots.canvas import Plot, say_empty, styled
from npusim.report.sweep_text import value_text
from npusim.study.sweep import Point, Sweep
from npusim.study.sweep.keys import DEFAULT, Value, is_size

_MARKERS = {"U55": "o", "U65": "s", "U85": "^"}
_PLAIN = FuncFormatter(lambda value, _: f"{value:,g}")


@styled
def pareto_front(sweep: Sweep, model: str | None = None) -> Plot:
    """Latency against SRAM and against MACs. Points on the Pareto front are filled."""
    points = _working(sweep, model)
    sizes = sorted({point.npu.macs for point in points})
    colours = dict(zip(sizes, colormaps["viridis"](np.linspace(0, 0.9, len(sizes))), strict=True))
    plot = Plot(4.4)
    by_sram, by_macs = plot.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    chosen = sweep.choice(model) if sweep.goals and sweep.met_for(model) else None
    groups = defaultdict(list)
    for point in points:
        groups[point in sweep.front, point.npu].append(point)
    panels: dict[Axes, Callable[[Point], float]] = {
        by_sram: lambda point: point.figures.sram_bytes / 1024,
        by_macs: lambda point: point.npu.macs,
    }
    for axes, x in panels.items():
        for (on_front, npu), group in sorted(groups.items(), key=lambda item: item[0][0]):
            colour = colours[npu.macs]
            latencies = [point.figures.latency_ms for point in group]
            style: dict[str, Any] = {
                "marker": _MARKERS[npu.family.name],
                "mfc": colour if on_front else "none",
            }
            axes.plot([*map(x, group)], latencies, linestyle="", color=colour, markersize=6.5, **style)
        if chosen:
            axes.plot(x(chosen), chosen.figures.latency_ms, "o", color=ALERT, mfc="none", markersize=15)
        goals = _goal_lines(axes, sweep)
    for goal in (goal for goal in sweep.goals if goal.attribute == "sram_bytes"):
        goals += [
            by_sram.axvline(goal.limit / 1024, color=ALERT, linestyle=":", linewidth=1, label=str(goal))
        ]
    _latency_axis(by_sram, points)
    by_sram.set(xlabel="SRAM (KiB)", xlim=(0, by_sram.get_xlim()[1] * 1.04))
    by_macs.set_xscale("log")
    by_macs.set_xticks(sizes, map(str, sizes))
    by_macs.set_xticks([], minor=True)
    by_macs.set(xlabel="MACs per cycle", xlim=(min(sizes, default=32) / 1.5, max(sizes, default=32) * 1.5))
    families = sorted({point.npu.family.name for point in points})
    key = [Line2D([], [], color=FAINT, linestyle="", marker=_MARKERS[name], label=name) for name in families]
    key += [Line2D([], [], color=FAINT, linestyle="", marker="o", mfc="none", label="not on the front")]
    if chosen:
        key += [
            Line2D(
                [], [], color=ALERT, linestyle="", marker="o", mfc="none", markersize=11, label="the answer"
            )
        ]
    plot.key({}, *key, *goals)
    return plot


@styled
def response(sweep: Sweep, x: str | None = None, by: str | None = None, model: str | None = None) -> Plot:
    """Latency over the key `x`: a curve for each value of `by`, or a heat map where curves would not do.

    Any other key keeps the value that it has at `sweep.choice()`. By default `x` is the key with most values.
    """
    if x is None:
        x, by = key_pairs(sweep, model)[0]
    if unknown := {x, by or x} - sweep.axes.keys():
        raise UsageError(f"this sweep did not vary {unknown.pop()}; it varied {', '.join(sweep.axes)}")
    held, section = _section(sweep, model, {x, by})
    points = [point for point in section if not point.problem]
    columns, rows = _values(section, x), _values(section, by) if by else []
    as_map = by and (isinstance(columns[0], str) or len(rows) > len(SERIES) - 2)
    plot = Plot(min(1.3 + 0.4 * len(rows), 6) if as_map else 3.8)
    axes = plot.subplots()
    axes.set(
        xlabel=x,
        title=", ".join(
            f"{key} = {value_text(key, value)}" for key, value in held.items() if value != DEFAULT
        ),
    )
    if not points:
        say_empty(axes, "every point failed")
    elif by and as_map:
        _heat_map(plot, axes, sweep, points, x, by)
    else:
        plot.key({}, *_curves(axes, points, x, by), *_goal_lines(axes, sweep))
    return plot


def key_pairs(sweep: Sweep, model: str | None = None) -> list[tuple[str, str | None]]:
    """The (x, by) of enough plots to show every key: the one with most values, against each of the others."""
    x, *others = sorted(sweep.axes, key=lambda key: -len(sweep.axes[key]))
    pairs: list[tuple[str, str | None]] = []
    for key in others:
        _, section = _section(sweep, model, {x, key})
        if len(values := _values(section, key)) > 1:
            pairs.append((x, key) if len(section) == len(values) * len(_values(section, x)) else (key, None))
    return pairs if any(pair[0] == x for pair in pairs) else [(x, None), *pairs]


def _section(sweep: Sweep, model: str | None, free: set[str | None]) -> tuple[dict[str, Value], list[Point]]:
    """Points that differ only in the free keys: as many as can be, and through the chosen one if possible."""
    held = [key for key, values in sweep.axes.items() if key not in free and len(values) > 1]
    sections = defaultdict(list)
    for point in sweep.points:
        if point.model == (model or sweep.models[0]):
            sections[tuple(point.values[key] for key in held)].append(point)
    chosen = sweep.choice(model)
    values, points = max(sections.items(), key=lambda item: (len(item[1]), chosen in item[1]))
    return dict(zip(held, values, strict=True)), points


def _values(points: list[Point], key: str) -> list[Value]:
    return list(dict.fromkeys(point.values[key] for point in points))


def _curves(axes: Axes, points: list[Point], x: str, by: str | None) -> list[Line2D]:
    # Vela's default size has no place among numbers.
    points = [point for point in points if point.values[x] != DEFAULT] or points
    values = _values(points, x)
    named = isinstance(values[0], str)
    positions = {
        v: i if isinstance(v, str) else v / (1024 if is_size(x) else 1) for i, v in enumerate(values)
    }
    curves = defaultdict(list)
    for point in points:
        label = f"{by} = {value_text(by, point.values[by])}" if by else ""
        curves[label].append((positions[point.values[x]], point.figures.latency_ms))
    lines = []
    for (label, curve), colour, marker in zip(curves.items(), cycle(SERIES), cycle("os^Dv")):
        style: dict[str, Any] = {
            "linestyle": "" if named else "-",
            "markersize": 7 if named else 4 if len(curve) <= 40 else 0,
        }
        lines += axes.plot(
            *zip(*sorted(curve), strict=True), color=colour, marker=marker, label=label, **style
        )
    if named:
        axes.set_xticks(*_ticks(x, values))
        axes.set_xlim(-0.5, len(positions) - 0.5)
    elif min(positions.values()) > 0 and np.median([*positions.values()]) < max(positions.values()) / 4:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter(_PLAIN)
    axes.set_xlabel(f"{x} (KiB)" if is_size(x) else x)
    _latency_axis(axes, points)
    return lines if by else []


def _heat_map(plot: Plot, axes: Axes, sweep: Sweep, points: list[Point], x: str, by: str) -> None:
    columns, rows = _values(points, x), _values(points, by)
    cells = {(rows.index(point.values[by]), columns.index(point.values[x])): point for point in points}
    grid = np.full((len(rows), len(columns)), np.nan)
    for at, point in cells.items():
        grid[at] = point.figures.latency_ms
    norm = (LogNorm if _is_wide(points) else Normalize)(np.nanmin(grid), np.nanmax(grid))
    image = axes.imshow(grid, cmap="YlGnBu", norm=norm, aspect="auto", interpolation="none")
    small = len(columns) <= 16 and len(rows) <= 16
    for (row, column), point in cells.items() if small else ():
        latency, met = point.figures.latency_ms, sweep.goals and sweep.meets_goals(point)
        colour = "white" if norm(latency) > 0.55 else INK
        axes.text(column, row, f"{latency:.3g}{' ✓' if met else ''}", ha="center", va="center", color=colour)
    if not small:
        plot.colorbar(image, label="latency (ms)", pad=0.01, format=_PLAIN).ax.yaxis.set_minor_formatter(
            NullFormatter()
        )
    axes.set_title(
        "latency (ms)" + (", with ✓ where the goals are met" if small and sweep.goals else ""),
        loc="right",
        color=FAINT,
    )
    axes.set_xticks(*_ticks(x, columns))
    axes.set_yticks(*_ticks(by, rows))
    axes.set_ylabel(by)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _working(sweep: Sweep, model: str | None) -> list[Point]:
    return [
        point for point in sweep.points if point.model == (model or sweep.models[0]) and not point.problem
    ]


def _ticks(key: str, values: Sequence[Value]) -> tuple[range, list[str]]:
    positions = range(0, len(values), len(values) // 17 + 1)
    return positions, [value_text(key, values[position]) for position in positions]


def _goal_lines(axes: Axes, sweep: Sweep) -> list[Line2D]:
    goals = (goal for goal in sweep.goals if goal.attribute == "latency_ms")
    return [
        axes.axhline(goal.limit, color=ALERT, linestyle="--", linewidth=1, label=str(goal)) for goal in goals
    ]


def _is_wide(points: list[Point]) -> bool:
    latencies = [point.figures.latency_ms for point in points]
    return 0 < 5 * min(latencies, default=0) < max(latencies, default=0)


def _latency_axis(axes: Axes, points: list[Point]) -> None:
    axes.set_ylabel("latency (ms)")
    if _is_wide(points):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(_PLAIN)
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
