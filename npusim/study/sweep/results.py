"""A finished sweep: its points, its Pareto front, and the cheapest points that meet its goals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import le
from typing import Literal, NamedTuple

from npusim.errors import UsageError
from npusim.hardware.npu import Npu
from npusim.study.advice import Advice, advise
from npusim.study.sweep.goals import Goal
from npusim.study.sweep.keys import COMPILER_KEYS, DEFAULT, Value, demand
from npusim.study.sweep.plan import Case
from npusim.study.sweep.worker import Figures
from npusim.timing import simulate
from npusim.timing.result import Timing


@dataclass(frozen=True, eq=False, repr=False)
class Point:
    case: Case
    outcome: Figures | str
    build: int  # points with the same number ran the same binary
    how: Literal["compiled", "re-timed"]  # whether it needed a new one

    @property
    def model(self) -> str:
        return self.case.model

    @property
    def npu(self) -> Npu:
        return self.case.npu

    @property
    def values(self) -> Mapping[str, Value]:
        """Of the varied keys."""
        return self.case.values

    @property
    def measured(self) -> bool:
        return isinstance(self.outcome, Figures)

    @property
    def problem(self) -> str | None:
        """Why it failed or does not fit, if so."""
        return self.outcome.misfit if isinstance(self.outcome, Figures) else self.outcome

    @property
    def figures(self) -> Figures:
        if isinstance(self.outcome, str):
            raise UsageError(f"this point has no figures, since it failed: {self.outcome}")
        return self.outcome

    def timing(self) -> Timing:
        """Simulate it again in this process, for its layers, plots and advice."""
        return simulate(self.case.build.open(), self.case.system)

    def __repr__(self) -> str:
        outcome = self.problem or f"{self.figures.cycles:,} cycles"
        return f"<Point {self.model} {dict(self.values)}: {outcome}>"


class Examination(NamedTuple):
    point: Point
    timing: Timing
    advice: Advice


@dataclass(frozen=True, eq=False)
class Sweep:
    """Each model is ranked on its own."""

    goals: tuple[Goal, ...]
    points: tuple[Point, ...] = field(repr=False)  # by model, with the last key changing fastest
    resumed: int  # how many of them an earlier sweep had measured
    _examined: dict[Point, Examination] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def axes(self) -> dict[str, tuple[Value, ...]]:
        """Each varied key, with its values. One that was always left to its default does not count."""
        axes = {
            key: tuple(dict.fromkeys(p.values[key] for p in self.points)) for key in self.points[0].values
        }
        return {key: values for key, values in axes.items() if values != (DEFAULT,)} or axes

    @cached_property
    def varied(self) -> tuple[str, ...]:
        """The keys that tell points apart."""
        return tuple(key for key, values in self.axes.items() if len(values) > 1) or tuple(self.axes)

    @cached_property
    def models(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(point.model for point in self.points))

    def points_of(self, model: str | None = None) -> list[Point]:
        """Here and below, the model is by default the first."""
        return [point for point in self.points if point.model == (model or self.models[0])]

    def working(self, model: str | None = None) -> list[Point]:
        return [point for point in self.points_of(model) if not point.problem]

    @property
    def failed(self) -> tuple[Point, ...]:
        return tuple(point for point in self.points if point.problem)

    @cached_property
    def front(self) -> tuple[Point, ...]:
        """The points that no other beats in one of MACs, SRAM and latency without losing in another."""
        return self._undominated(self.points, lambda point: (*_size(point), point.figures.latency_ms))

    @cached_property
    def cheapest(self) -> tuple[Point, ...]:
        """Of the points that meet the goals, those that no other undercuts: fewest MACs, then least SRAM."""
        return self._undominated(filter(self.meets_goals, self.points), _cost) if self.goals else ()

    @property
    def met(self) -> bool:
        return all(map(self.met_for, self.models))

    def met_for(self, model: str | None = None) -> bool:
        """Whether a point of this model works and meets all the goals."""
        point = self.choice(model)
        return point is not None and self.meets_goals(point)

    def meets_goals(self, point: Point) -> bool:
        return not point.problem and all(goal.met_by(point.figures) for goal in self.goals)

    def choice(self, model: str | None = None) -> Point | None:
        """The first of the cheapest points; else the one nearest to the goals; without goals, the fastest."""

        def distance(point: Point) -> tuple[float, ...]:
            misses = (goal.excess(point.figures) for goal in self.goals)
            return max(misses, default=0), point.figures.latency_ms, *_cost(point)

        cheapest = next((point for point in self.cheapest if point.model == (model or self.models[0])), None)
        return cheapest or min(self.working(model), key=distance, default=None)

    def choice_with_less_cpu(self, model: str | None = None) -> Point | None:
        """The choice among the points that leave the least to the CPU, if `choice` leaves it more.

        CPU operators are untimed, so an NPU that supports fewer of them can seem the faster.
        """
        working, chosen = self.working(model), self.choice(model)
        fewest = min((point.figures.untimed for point in working), default=0)
        if not chosen or chosen.figures.untimed == fewest:
            return None
        return replace(self, points=tuple(p for p in working if p.figures.untimed == fewest)).choice()

    def examine(self, model: str | None = None) -> Examination | None:
        """What holds a model's `choice` back, found once."""
        if not (point := self.choice(model)):
            return None
        if point not in self._examined:
            timing = point.timing()
            self._examined[point] = Examination(point, timing, advise(timing))
        return self._examined[point]

    def _undominated(
        self, points: Iterable[Point], costs: Callable[[Point], Sequence[float]]
    ) -> tuple[Point, ...]:
        """Of points that cost the same, it keeps the fastest, and then the one that asks least."""
        kept: dict[str, dict[Point, Sequence[float]]] = {model: {} for model in self.models}
        working = (point for point in points if not point.problem)
        for point in sorted(working, key=lambda p: (costs(p), p.figures.latency_ms, _cost(p))):
            rivals, cost = kept[point.model], costs(point)
            if not any(all(map(le, rival, cost)) for rival in rivals.values()):
                rivals[point] = cost
        return tuple(point for rivals in kept.values() for point in rivals)

    def _repr_html_(self) -> str:
        from npusim.report.pages import sweep_summary

        return sweep_summary(self)


def _size(point: Point) -> tuple[float, ...]:
    return point.figures.npu_macs, point.figures.sram_bytes


def _cost(point: Point) -> tuple[float, ...]:
    """A faster clock or memory is a cost too, where the sweep varies it."""
    hardware = ((k, v) for k, v in point.values.items() if k not in COMPILER_KEYS and not isinstance(v, str))
    return (*_size(point), *(demand(key, value) for key, value in hardware))
