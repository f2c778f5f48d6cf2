"""The latency axis that the plots of a sweep share."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from npusim.report.colours import ALERT
from npusim.report.plots.canvas import PLAIN
from npusim.study.sweep import Point, Sweep


def needs_log_scale(points: Sequence[Point]) -> bool:
    latencies = [point.figures.latency_ms for point in points]
    return 0 < 5 * min(latencies, default=0) < max(latencies, default=0)


def latency_axis(axes: Axes, points: Sequence[Point]) -> None:
    """Call it last, so that the limits take in all that was drawn."""
    axes.set_ylabel("latency (ms)")
    if needs_log_scale(points):
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(PLAIN)
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)


def goal_lines(axes: Axes, sweep: Sweep) -> list[Line2D]:
    goals = (goal for goal in sweep.goals if goal.attribute == "latency_ms")
    return [axes.axhline(goal.limit, color=ALERT, ls="--", lw=1, label=str(goal)) for goal in goals]
