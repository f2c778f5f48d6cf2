"""A sweep in sentences and rows, for the terminal and for pages alike."""

from collections import Counter, defaultdict

from npusim.report.text import byte_size, counted, duration, percent
from npusim.study.advice import Trial
from npusim.study.sweep import Point, Sweep
from npusim.study.sweep.keys import DEFAULT, SweepValue, is_size
from npusim.timing.accuracy import OVERALL

_ON_EACH_BOARD = (
    "on each board, its own settings for Vela and, for what is not placed, the fastest memory where it fits "
    "if firmware takes no room; --csv has each point's"
)
_MOST_IDLE = 3  # settings without effect that are named; the CSV has them all


def value_text(key: str, value: SweepValue) -> str:
    if is_size(key) and isinstance(value, int):
        return byte_size(value).replace(".0 ", " ")
    return str(value).removeprefix("ethos-" if key == "npu" else "")


def key_headings(sweep: Sweep) -> list[str]:
    """For a table's columns: those of numbers start with `>`."""
    return [key if all(isinstance(v, str) for v in sweep.axes[key]) else f">{key}" for key in sweep.varied]


def point_text(point: Point) -> str:
    subject = point.values.get("board", point.npu)
    others = ", ".join(
        f"{key}={value_text(key, value)}"
        for key, value in point.values.items()
        if key != ("board" if "board" in point.values else "npu") and value != DEFAULT
    )
    return f"{subject} ({others})" if others else str(subject)


def answer(sweep: Sweep, model: str) -> str:
    if (point := sweep.choice(model)) is None:
        return f"No point works for {model}."
    goals = " and ".join(map(str, sweep.goals))
    if not goals:
        return f"The fastest for {model} is {_outcome(point)}"
    if not sweep.met_for(model):
        return f"No point meets {goals} for {model}. The nearest is {_outcome(point)}"
    if len(sweep.points_of(model)) == 1:
        return f"{model} meets {goals} on {_outcome(point)}"
    if "board" in sweep.varied:
        meeting = sorted(
            filter(sweep.meets_goals, sweep.points_of(model)), key=lambda p: p.figures.latency_ms
        )
        names = dict.fromkeys(str(each.values["board"]) for each in meeting)
        return f"For {model}, {goals} is met on {', '.join(names)}. The smallest is {_outcome(point)}"
    best = "smallest" if "npu" in sweep.axes else "cheapest"
    return f"The {best} that meets {goals} for {model} is {_outcome(point)}"


def _outcome(point: Point) -> str:
    figures = point.figures
    text = f"{point_text(point)}: {duration(figures.latency_ms)} with {byte_size(figures.sram_bytes)} of SRAM"
    return (
        f"{text}, plus {counted(figures.untimed, 'untimed CPU operator')}." if figures.untimed else f"{text}."
    )


def cautions(sweep: Sweep, model: str) -> list[str]:
    """Why the answer may not be the one to act on."""
    found, point = [], sweep.choice(model)
    if bounded := [
        p
        for p in sweep.working(model)
        if p.figures.untimed and any(g.is_open(p.figures) for g in sweep.goals)
    ]:
        found.append(
            f"At {counted(len(bounded), 'point')}, a CPU operator has no cost. The latency there is "
            "a lower bound, which meets no goal."
        )
    if missing := dict.fromkeys(key for p in sweep.working(model) for key in p.figures.missing_coefficients):
        found.append(f"Energy leaves out what has no coefficient: {', '.join(missing)}.")
    boards = defaultdict[str, dict[str, None]](dict)
    for each in (
        filter(sweep.meets_goals, sweep.working(model)) if sweep.met_for(model) else filter(None, [point])
    ):
        if each.figures.board_check:
            boards[each.figures.board_check][each.figures.system] = None
    found += [f"{', '.join(names)}: {check}." for check, names in boards.items()]
    if any(p.case.system.npu_changes for p in sweep.points):
        found.append("These results are hypothetical: the npu.* keys describe NPUs that do not exist.")
    idle = dict.fromkeys(text for p in sweep.working(model) for text in p.figures.idle_settings)
    found += [f"{text}." for text in list(idle)[:_MOST_IDLE]]
    if point and sweep.lacks_only_time(point) and abs(margin := _margin(sweep, point)) < OVERALL.worst:
        gap = f"{'miss' if margin < 0 else 'margin'} of {percent(abs(margin))}"
        found.append(f"Its {gap} is within the cycle model's worst blind error.")
    if other := sweep.cheaper_tie(model):
        found.append(f"Within the cycle model's error, it is a tie with the cheaper {_outcome(other)}")
    elif other := sweep.close_second(model):
        found.append(f"Within the cycle model's error, it is a tie with {_outcome(other)}")
    if other := sweep.choice_with_less_cpu(model):
        missed = "" if sweep.meets_goals(other) else " None of those meets the goals."
        found.append(f"Other builds leave less to the CPU, and the best is {_outcome(other)}{missed}")
    return found


def _margin(sweep: Sweep, point: Point) -> float:
    """By what share a point is within the tightest of the goals on time."""
    timed = (
        goal for goal in sweep.goals if goal.is_on_time and goal.limit and not goal.is_open(point.figures)
    )
    return min((goal.margin(point.figures) for goal in timed), default=1.0)


def shortlist(sweep: Sweep, model: str) -> list[Point]:
    """A model's Pareto front and cheapest points, from the smallest up."""
    points = dict.fromkeys(point for point in (*sweep.cheapest, *sweep.front) if point.model == model)
    return sorted(points, key=lambda point: (point.npu.macs, point.figures.sram_bytes))


def work_done(sweep: Sweep) -> str:
    counts = Counter(point.how if point.measured else "failed" for point in sweep.points)
    words = {"compiled": "compiled", "re-timed": "re-timed on an existing binary", "failed": "failed"}
    text = ", ".join(f"{counts[how]:,} {word}" for how, word in words.items() if counts[how])
    if unusable := len(sweep.failed) - counts["failed"]:
        text += f"; {unusable:,} cannot be used"
    if sweep.resumed:
        text += f"; {sweep.resumed:,} taken from an earlier run"
    return f"{counted(len(sweep.points), 'point')}: {text}."


def assumptions(sweep: Sweep) -> list[str]:
    """Each assumption once. Those that differ only in the NPU that they end with are joined."""
    if "board" in sweep.varied:
        return [_ON_EACH_BOARD]
    endings: dict[str, dict[str, None]] = defaultdict(dict)
    for point in (point for point in sweep.points if point.measured):
        for assumption in point.figures.assumed:
            stem = assumption.removesuffix(point.npu.name)
            endings[stem][assumption.removeprefix(stem)] = None
    return [stem + ", ".join(npus) for stem, npus in endings.items()]


def trial_text(trial: Trial) -> str:
    cost = f", for {byte_size(trial.extra_sram)} more SRAM" if trial.extra_sram > 0 else ""
    return f"{trial.change}: {percent(trial.saving)} less time{cost}"
