"""How latency answers to the keys that a sweep varied."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

from npusim.errors import UsageError
from npusim.report.colours import FAINT, INK, ON_DARK, ON_LIGHT, SERIES
from npusim.report.plots.canvas import PLAIN, Mark, Plot, say_empty, styled
from npusim.report.plots.latency import goal_lines, latency_axis, needs_log_scale
from npusim.report.points import point_numbers
from npusim.report.sweep_text import value_text
from npusim.study.sweep import Point, Sweep
from npusim.study.sweep.keys import DEFAULT, SweepValue, is_size

MOST_CURVES = 6
MOST_LABELS = 12  # along an axis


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
    rows = len(_values(section, by)) if by else 0
    as_map = by and (isinstance(section[0].values[x], str) or rows > MOST_CURVES)
    plot = Plot(min(1.3 + 0.4 * rows, 6) if as_map else 3.4)
    axes = plot.subplots()
    settings = (f"{key} = {value_text(key, value)}" for key, value in held.items() if value != DEFAULT)
    axes.set(xlabel=x, title=", ".join(settings))
    if not points:
        say_empty(axes, "every point failed")
    elif by and as_map:
        _heat_map(plot, axes, sweep, section, x, by)
    else:
        plot.key({}, *_curves(plot, axes, sweep, points, x, by), *goal_lines(axes, sweep))
        latency_axis(axes, points)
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


def _section(
    sweep: Sweep, model: str | None, free: set[str | None]
) -> tuple[dict[str, SweepValue], list[Point]]:
    """Points that differ only in the free keys: as many as can be, and through the chosen one if possible."""
    held = [key for key, values in sweep.axes.items() if key not in free and len(values) > 1]
    sections = defaultdict(list)
    for point in sweep.points_of(model):
        sections[tuple(point.values[key] for key in held)].append(point)
    chosen = sweep.choice(model)
    best = max(sections.values(), key=lambda points: (sum(not p.problem for p in points), chosen in points))
    return {key: best[0].values[key] for key in held}, best


def _values(points: list[Point], key: str) -> list[SweepValue]:
    return list(dict.fromkeys(point.values[key] for point in points))


def _curves(
    plot: Plot, axes: Axes, sweep: Sweep, points: list[Point], x: str, by: str | None
) -> list[Line2D]:
    # Vela's default size has no place among numbers.
    points = [point for point in points if point.values[x] != DEFAULT] or points
    values = _values(points, x)
    named = isinstance(values[0], str)
    positions = {
        v: i if isinstance(v, str) else v / (1024 if is_size(x) else 1) for i, v in enumerate(values)
    }
    curves, numbers = defaultdict(list), point_numbers(sweep)
    for point in points:
        label = f"{by} = {value_text(by, point.values[by])}" if by else ""
        at, latency = positions[point.values[x]], point.figures.latency_ms
        curves[label].append((at, latency))
        plot.marks[axes].append(Mark(at, at, latency, latency, numbers[point]))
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
        axes.xaxis.set_major_formatter(PLAIN)
    axes.set_xlabel(f"{x} (KiB)" if is_size(x) else x)
    return lines if by else []


def _heat_map(plot: Plot, axes: Axes, sweep: Sweep, points: list[Point], x: str, by: str) -> None:
    columns, rows = _values(points, x), _values(points, by)
    cells = {(rows.index(point.values[by]), columns.index(point.values[x])): point for point in points}
    grid = np.full((len(rows), len(columns)), np.nan)
    numbers = point_numbers(sweep)
    for (row, column), point in cells.items():
        grid[row, column] = np.nan if point.problem else point.figures.latency_ms
        plot.marks[axes].append(Mark(column - 0.5, column + 0.5, row - 0.5, row + 0.5, numbers[point]))
    scale = LogNorm if needs_log_scale([point for point in points if not point.problem]) else Normalize
    norm = scale(np.nanmin(grid), np.nanmax(grid))
    image = axes.imshow(grid, cmap="YlGnBu", norm=norm, aspect="auto", interpolation="none")
    title = "latency (ms)"
    if max(grid.shape) <= MOST_LABELS:
        for (row, column), point in cells.items():
            colour = FAINT if point.problem else ON_DARK if norm(grid[row, column]) > 0.55 else ON_LIGHT
            axes.text(column, row, _cell_text(sweep, point), ha="center", va="center", color=colour)
        title += ", with ✓ where the goals are met" if sweep.goals else ""
    else:
        plot.colorbar(image, pad=0.01, format=PLAIN).ax.yaxis.set_minor_formatter(NullFormatter())
    axes.set_title(title, loc="right", color=FAINT)
    axes.set_xticks(*_ticks(x, columns))
    axes.set_yticks(*_ticks(by, rows))
    axes.set_ylabel(by)
    axes.tick_params(length=0, labelcolor=INK)
    axes.spines[:].set_visible(False)
    axes.grid(False)


def _cell_text(sweep: Sweep, point: Point) -> str:
    if point.problem:
        return "failed"
    latency = np.format_float_positional(point.figures.latency_ms, 3, fractional=False, trim="-")
    return f"{latency} ✓" if sweep.goals and sweep.meets_goals(point) else latency


def _ticks(key: str, values: Sequence[SweepValue]) -> tuple[range, list[str]]:
    positions = range(0, len(values), len(values) // (MOST_LABELS + 1) + 1)
    return positions, [value_text(key, values[position]) for position in positions]
