"""A finished sweep: its points, its Pareto front, and the cheapest points that meet its goals."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import le
from typing import Literal, NamedTuple

from msgspec import structs

from npusim.errors import UsageError
from npusim.hardware.npu import Npu
from npusim.notebook import Displayable
from npusim.performance import replace
from npusim.placement import system_for
from npusim.simulator import straightened
from npusim.study.advice import Advice, Trial, advise
from npusim.study.sweep.definition import Goal
from npusim.study.sweep.keys import COMPILER_KEYS, DEFAULT, SweepValue, demand
from npusim.study.sweep.measurement import Figures
from npusim.study.sweep.plan import SweepCase
from npusim.timing import simulate
from npusim.timing.accuracy import tie_margin
from npusim.timing.result import Timing


@dataclass(frozen=True, eq=False, repr=False)
class Point:
    case: SweepCase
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
    def values(self) -> Mapping[str, SweepValue]:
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
        program = straightened(self.case.build.open())
        return simulate(program, system_for(program, self.case.system))

    def __repr__(self) -> str:
        outcome = self.problem or f"{self.figures.cycles:,} cycles"
        return f"<Point {self.model} {dict(self.values)}: {outcome}>"


class Diagnosis(NamedTuple):
    point: Point
    timing: Timing
    advice: Advice


@dataclass(frozen=True, eq=False)
class Sweep(Displayable):
    """Each model is ranked on its own."""

    goals: tuple[Goal, ...]
    points: tuple[Point, ...] = field(repr=False)  # by model, with the last key changing fastest
    resumed: int  # how many of them an earlier sweep had measured
    _examined: dict[Point, Diagnosis] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def axes(self) -> dict[str, tuple[SweepValue, ...]]:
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
        """The points that no other beats in one of MACs, SRAM and latency without losing in another.

        A lower bound on latency beats nothing, so it counts only among its like.
        """
        timed = {point.model for point in self.points if not (point.problem or point.figures.untimed)}
        points = (p for p in self.points if not (p.problem or (p.model in timed and p.figures.untimed)))
        return self._undominated(points, lambda point: (*_size(point), point.figures.latency_ms))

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

        Untimed operators flatter a point, and so does every CPU operator where a goal is on the NPU's cycles.
        """
        counts_cycles = any(goal.attribute == "cycles" for goal in self.goals)

        def hidden(point: Point) -> int:
            return point.figures.cpu_operators if counts_cycles else point.figures.untimed

        working, chosen = self.working(model), self.choice(model)
        fewest = min(map(hidden, working), default=0)
        if not chosen or hidden(chosen) == fewest:
            return None
        return replace(self, points=tuple(point for point in working if hidden(point) == fewest)).choice()

    def cheaper_tie(self, model: str | None = None) -> Point | None:
        """The cheapest point that loses to `choice`, or misses a goal, by less than the model's error."""
        if not (chosen := self.choice(model)):
            return None

        def ties(point: Point) -> bool:
            margin = tie_margin(point.npu, chosen.npu)
            is_as_fast = point.figures.latency_ms <= chosen.figures.latency_ms * (1 + margin)
            may_meet = self.goals and all(goal.excess(point.figures) <= margin for goal in self.goals)
            is_known = not any(goal.is_open(point.figures) for goal in self.goals)
            return is_known and self.lacks_only_time(point) and bool(is_as_fast or may_meet)

        cheaper = (point for point in self.working(model) if _cost(point) < _cost(chosen))
        return min(filter(ties, cheaper), key=_cost, default=None)

    def close_second(self, model: str | None = None) -> Point | None:
        """If `choice` won on speed: the next fastest, unless it loses by more than the model's error."""
        if not (chosen := self.choice(model)) or chosen in self.cheapest or not self.lacks_only_time(chosen):
            return None
        others = (p for p in self.working(model) if p is not chosen and self.lacks_only_time(p))
        second = min(others, key=lambda point: point.figures.latency_ms, default=None)
        if second is None:
            return None
        gap = abs(second.figures.latency_ms - chosen.figures.latency_ms)
        return second if gap <= chosen.figures.latency_ms * tie_margin(second.npu, chosen.npu) else None

    def cheaper_miss(self, model: str | None = None) -> Point | None:
        """If `choice` meets the goals: of the points that cost less, the one that misses them by least."""
        if not (self.goals and (chosen := self.choice(model)) and self.meets_goals(chosen)):
            return None
        cheaper = (point for point in self.working(model) if _cost(point) < _cost(chosen))
        misses = (point for point in cheaper if any(goal.excess(point.figures) for goal in self.goals))
        return min(
            misses, key=lambda p: (max(g.excess(p.figures) for g in self.goals), _cost(p)), default=None
        )

    def examine(self, model: str | None = None) -> Diagnosis | None:
        """What holds a model's `choice` back, found once."""
        if not (point := self.choice(model)):
            return None
        if point not in self._examined:
            timing = point.timing()
            self._examined[point] = Diagnosis(point, timing, self._within_goals(point, advise(timing)))
        return self._examined[point]

    def lacks_only_time(self, point: Point) -> bool:
        """Whether being faster is all that the goals could still ask of it."""
        return all(goal.is_on_time or goal.met_by(point.figures) for goal in self.goals)

    def _within_goals(self, point: Point, advice: Advice) -> Advice:
        """Without the changes that would take more SRAM than a goal allows."""

        def fits(trial: Trial) -> bool:
            after = structs.replace(point.figures, sram_bytes=point.figures.sram_bytes + trial.extra_sram)
            return all(goal.met_by(after) for goal in self.goals if goal.attribute == "sram_bytes")

        return replace(advice, trials=tuple(t for t in advice.trials if t.extra_sram <= 0 or fits(t)))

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


def _size(point: Point) -> tuple[float, ...]:
    return point.figures.npu_macs, point.figures.sram_bytes


def _cost(point: Point) -> tuple[float, ...]:
    """A faster clock or memory is a cost too, where the sweep varies it."""
    hardware = ((k, v) for k, v in point.values.items() if k not in COMPILER_KEYS and not isinstance(v, str))
    return (*_size(point), *(demand(key, value) for key, value in hardware))
