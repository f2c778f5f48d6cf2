"""A sweep on the terminal."""

from collections import defaultdict
from collections.abc import Iterator

from rich.console import Group, RenderableType

from npusim.report.points import margins, near_miss
from npusim.report.sweep_text import (
    answer,
    assumptions,
    cautions,
    key_headings,
    point_text,
    shortlist,
    trial_text,
    value_text,
    work_done,
)
from npusim.report.terminal import facts, heading, table
from npusim.report.text import byte_size, duration, energy, percent
from npusim.report.timing_text import bottleneck
from npusim.study.sweep import Point, Sweep
from npusim.timing.accuracy import accuracy_text

ROWS = 40  # in a table, and failures listed
SAMPLE = 12  # the fewest rows that stand for a longer table


def sweep_parts(sweep: Sweep) -> Iterator[RenderableType]:
    """The answer comes last, where the eye is when the command ends."""
    for model in filter(sweep.working, sweep.models):
        yield _points(sweep, model)
    npus = [point.npu for point in map(sweep.choice, sweep.models) if point]
    yield facts(
        {
            "work": work_done(sweep),
            "failed": _failures(sweep),
            "assumed": assumptions(sweep),
            "accuracy": accuracy_text(*npus) if npus else "",
        }
    )
    for model in sweep.models:
        yield heading(answer(sweep, model), "bold" if sweep.met_for(model) else "bold red")
        notes = _margins(sweep, model) | _diagnosis(sweep, model) | {"caution": cautions(sweep, model)}
        if any(notes.values()):
            yield facts(notes)


def _margins(sweep: Sweep, model: str) -> dict[str, str | list[str]]:
    point, miss = sweep.choice(model), sweep.cheaper_miss(model)
    return {
        "margin": margins(sweep, point) if point else "",
        "cheaper miss": near_miss(sweep, miss) if miss else "",
    }


def _diagnosis(sweep: Sweep, model: str) -> dict[str, str | list[str]]:
    """It takes a dozen more simulations, which are worth it only for an answer that speed could improve."""
    point = sweep.choice(model)
    if not (sweep.goals and point and sweep.lacks_only_time(point) and (examined := sweep.examine(model))):
        return {}
    helps = [*map(trial_text, examined.advice.worthwhile[:3])]
    return {
        "bottleneck": bottleneck(examined.timing),
        "would help": helps or f"no faster memory saves {percent(examined.advice.tie)}, the model's error",
    }


def _points(sweep: Sweep, model: str) -> RenderableType:
    points, title = sweep.working(model), model
    with_cpu = len({point.figures.cpu_operators for point in points}) > 1
    with_energy = any(point.figures.energy_uj is not None for point in points)
    with_places = any(point.case.system.is_board for point in points)
    if len(points) > ROWS:
        total, points = len(points), _sample(sweep, model)
        title += f": {len(points)} of {total:,} points; --csv has them all"

    def row(point: Point) -> list[str]:
        figures = point.figures
        verdict = ">" if point in sweep.cheapest else "+" if sweep.goals and sweep.meets_goals(point) else ""
        return [
            ("*" if point in sweep.front else " ") + verdict,
            *(value_text(key, point.values[key]) for key in sweep.varied),
            f"{figures.cycles:,}",
            ">= " * bool(figures.untimed) + duration(figures.latency_ms),
            *([energy(figures.energy_uj or 0)] if with_energy else []),
            byte_size(figures.sram_bytes),
            *([str(figures.cpu_operators)] if with_cpu else []),
            *([_places(point)] if with_places else []),
            next(iter(figures.causes), ""),
        ]

    columns = [
        "",
        *key_headings(sweep),
        ">cycles",
        ">latency",
        *([">energy"] if with_energy else []),
        ">SRAM",
        *([">on CPU"] if with_cpu else []),
        *(["constants, arena"] if with_places else []),
        "main cause",
    ]
    key = "* Pareto front of latency, MACs, SRAM" + (
        "   + meets the goals   > and is cheapest" if sweep.goals else ""
    )
    return Group(
        table(columns, map(row, points), title, spare=["main cause", ">cycles"]), heading(key, "dim")
    )


def _places(point: Point) -> str:
    return ", ".join(point.figures.settings[f"place.{area}"] for area in ("constants", "arena"))


def _sample(sweep: Sweep, model: str) -> list[Point]:
    """The shortlist. Varying only the memories leaves that one point, so the range of speeds is added."""
    if len(best := shortlist(sweep, model)) >= SAMPLE:
        return best[:ROWS]
    ranked = sorted(sweep.working(model), key=lambda point: point.figures.latency_ms)
    chosen = {*best, *(ranked[step * (len(ranked) - 1) // (SAMPLE - 1)] for step in range(SAMPLE))}
    return [point for point in ranked if point in chosen]


def _failures(sweep: Sweep) -> list[str]:
    alike = defaultdict(list)
    for point in sweep.failed:
        alike[point.problem].append(point)
    return [
        f"{point_text(first)}{f' and {len(more):,} more' if more else ''}: {problem}"
        for problem, (first, *more) in list(alike.items())[:ROWS]
    ]
