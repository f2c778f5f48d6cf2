"""A sweep in sentences and rows, for the terminal and for pages alike."""

from npusim.report.text import byte_size, counted, duration, percent
from npusim.study.advice import Trial
from npusim.study.sweep import Point, Sweep
from npusim.study.sweep.keys import DEFAULT, Value, is_size
from npusim.timing.accuracy import measured_error


def value_text(key: str, value: Value) -> str:
    if is_size(key) and isinstance(value, int):
        return byte_size(value).replace(".0 ", " ")
    return str(value).removeprefix("ethos-" if key == "npu" else "")


def point_text(point: Point) -> str:
    others = ", ".join(
        f"{key}={value_text(key, value)}"
        for key, value in point.values.items()
        if key != "npu" and value != DEFAULT
    )
    return f"{point.npu} ({others})" if others else str(point.npu)


def answer(sweep: Sweep, model: str) -> str:
    if (point := sweep.choice(model)) is None:
        return f"No point works for {model}."
    figures, goals = point.figures, " and ".join(map(str, sweep.goals))
    result = (
        f"{point_text(point)}: {duration(figures.latency_ms)} with {byte_size(figures.sram_bytes)} of SRAM."
    )
    if not goals:
        return f"The fastest for {model} is {result}"
    if not sweep.met_for(model):
        return f"No point meets {goals} for {model}. The nearest is {result}"
    return (
        f"The {'smallest' if 'npu' in sweep.axes else 'cheapest'} that meets {goals} for {model} is {result}"
    )


def close_call(sweep: Sweep, point: Point) -> str | None:
    """A warning where the answer's margin is less than the cycle model may be wrong by."""
    timed = [goal for goal in sweep.goals if goal.attribute in ("latency_ms", "cycles") and goal.limit]
    margin = min((1 - getattr(point.figures, goal.attribute) / goal.limit for goal in timed), default=1)
    if 0 <= margin < measured_error(point.npu).worst:
        return f"Its margin of {percent(margin)} is within the cycle model's worst measured error."
    return None


def shortlist(sweep: Sweep, model: str) -> list[Point]:
    """A model's Pareto front and cheapest points, from the smallest up."""
    points = dict.fromkeys(point for point in (*sweep.cheapest, *sweep.front) if point.model == model)
    return sorted(points, key=lambda point: (point.npu.macs, point.figures.sram_bytes))


def work_done(sweep: Sweep) -> str:
    compiled = sum(point.how == "compiled" for point in sweep.points)
    parts = {
        "compiled": compiled,
        "re-timed on an existing binary": len(sweep.points) - compiled,
    }
    text = f"{counted(len(sweep.points), 'point')}: " + ", ".join(
        f"{n:,} {how}" for how, n in parts.items() if n
    )
    text += f"; {len(sweep.failed):,} failed" if sweep.failed else ""
    return text + (f"; {sweep.resumed:,} taken from an earlier run." if sweep.resumed else ".")


def assumptions(sweep: Sweep) -> list[str]:
    """Each system that was assumed, with the NPUs that it was assumed for."""
    npus: dict[str, dict[str, None]] = {}
    for point in sweep.points:
        for assumption in () if isinstance(point.outcome, str) else point.figures.assumed:
            npus.setdefault(assumption.replace(point.npu.name, "\0"), {})[point.npu.name] = None
    return [assumption.replace("\0", ", ".join(names)) for assumption, names in npus.items()]


def trial_text(trial: Trial) -> str:
    cost = f", for {byte_size(trial.extra_sram)} more SRAM" if trial.extra_sram > 0 else ""
    return f"{trial.change}: {percent(trial.saving)} fewer cycles{cost}"
