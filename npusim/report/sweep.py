"""A sweep on the terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from npusim.report.summary import bottleneck
from npusim.report.sweep_text import (
    answer,
    assumptions,
    close_call,
    point_text,
    shortlist,
    trial_text,
    value_text,
    work_done,
)
from npusim.report.terminal import facts, heading, table
from npusim.report.text import byte_size, counted, duration
from npusim.study.sweep import Point, Sweep
from npusim.timing.accuracy import measured_error

ROWS = 40  # in a table, and failures listed
SAMPLE = 10


def sweep_parts(sweep: Sweep) -> Iterator[RenderableType]:
    """The answer comes last, where the eye is when the command ends."""
    for model in sweep.models:
        points = [point for point in sweep.points if point.model == model and not point.problem]
        if len(points) > ROWS:
            rows = shortlist(sweep, model)[:ROWS]
            if len(rows) < SAMPLE:  # as when only memory timing varies, which leaves one point on the front
                chosen = {*rows, *points[:: len(points) // SAMPLE]}
                rows = [point for point in points if point in chosen]
            yield _points(sweep, rows, f"{model}: {len(rows)} of {len(points):,} points; --csv has them all")
        elif points:
            yield _points(sweep, points, model)
    yield facts({"work": work_done(sweep), "failed": _failures(sweep), "assumed": assumptions(sweep)})
    for model in sweep.models:
        yield heading(answer(sweep, model), "bold" if sweep.met_for(model) else "bold red")
        if point := sweep.choice(model):
            accuracy = [str(measured_error(point.npu)), close_call(sweep, point)]
            caveats = {
                "untimed": counted(point.figures.untimed, "CPU operator") if point.figures.untimed else None,
                "accuracy": " ".join(filter(None, accuracy)),
            }
            yield facts(_diagnosis(sweep, model) | caveats)


def _diagnosis(sweep: Sweep, model: str) -> dict[str, str | list[str]]:
    """It takes a dozen more simulations, which only the answer to a goal is worth."""
    if not (sweep.goals and (examined := sweep.examine(model))):
        return {}
    helps = [*map(trial_text, examined.advice.worthwhile[:3])]
    return {
        "bottleneck": bottleneck(examined.timing),
        "would help": helps or "no faster memory saves even 1%",
    }


def _points(sweep: Sweep, points: Sequence[Point], title: str) -> RenderableType:
    def row(point: Point) -> list[str]:
        figures = point.figures
        goals = ">" if point in sweep.cheapest else "+" if sweep.goals and sweep.meets_goals(point) else ""
        return [
            ("*" if point in sweep.front else " ") + goals,
            *(value_text(key, value) for key, value in point.values.items() if key in sweep.axes),
            f"{figures.cycles:,}",
            duration(figures.latency_ms),
            byte_size(figures.sram_bytes),
            next(iter(figures.causes), ""),
        ]

    result = table(["", *sweep.axes, ">cycles", ">latency", ">SRAM", "main cause"], map(row, points), title)
    result.caption = "* Pareto front of latency, MACs, SRAM" + (
        "   + meets the goals   > and is cheapest" if sweep.goals else ""
    )
    result.caption_justify = "left"
    return result


def _failures(sweep: Sweep) -> list[str]:
    alike = defaultdict(list)
    for point in sweep.failed:
        alike[point.problem].append(point)
    return [
        f"{point_text(first)}{f' and {len(more):,} more' if more else ''}: {problem}"
        for problem, (first, *more) in list(alike.items())[:ROWS]
    ]
