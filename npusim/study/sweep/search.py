"""A goal with nothing to vary asks for the smallest NPU, and then for the least SRAM on it."""

from collections.abc import Callable, Iterator, Sequence

from npusim.errors import UsageError
from npusim.geometry import round_up
from npusim.hardware.npu import NPUS, Npu, find_npu
from npusim.hardware.system import MemoryMode, resolve_system
from npusim.host.vela_flags import STRATEGIES
from npusim.performance import replace
from npusim.program import Program
from npusim.study.sweep.definition import Study
from npusim.study.sweep.keys import DEFAULT, SweepValue
from npusim.study.sweep.plan import SweepCase, open_models, plan_model
from npusim.study.sweep.results import Point, Sweep
from npusim.units import KIB

STEPS = 8  # between the least SRAM that an NPU's builds could need, and what the cheapest so far does


class GoalSearch:
    """It leaves alone what the user's own flags for Vela settle. A compiled model has one point."""

    def __init__(self, study: Study) -> None:
        if not study.goals:
            raise UsageError(
                "a sweep needs a goal or something to vary, such as --vary ext.read_latency=32,64"
            )
        self._study, self._models = study, open_models(study)
        given = {flag.partition("=")[0] for flag in study.vela_flags}
        self._strategies = (DEFAULT,) if "--optimise" in given else STRATEGIES
        self._sets_cache = "--arena-cache-size" not in given and not study.board

    def run(self, measure: Callable[[list[SweepCase]], Sweep]) -> Sweep:
        """`measure` adds cases to a sweep, and gives all of it so far."""
        sweep = measure(list(self._every_npu()))
        for more in (self._within_limit, self._less_sram) if self._sets_cache else ():
            sweep = measure(list(more(sweep)))
        return sweep

    def _every_npu(self) -> Iterator[SweepCase]:
        """Each NPU, compiled for speed and for size, within any limit on SRAM."""
        for name, model in self._models.items():
            if self._study.board:  # which settles the NPU, and chooses the build
                yield from plan_model(replace(self._study, vary={"optimise": DEFAULT}), name, model)
                continue
            if isinstance(model, Program):
                yield from self._cases(name, model.npu, [DEFAULT], [DEFAULT])
                continue
            for npu in [find_npu(self._study.npu)] if self._study.npu else NPUS.values():
                limit = self._sram_limit(npu) if self._sets_cache else None
                yield from self._cases(
                    name, npu, self._strategies, [DEFAULT if limit is None else max(limit, 1)]
                )

    def _within_limit(self, sweep: Sweep) -> Iterator[SweepCase]:
        """Vela limits only the arena. If the runtime's share takes a build over, give it that much less."""
        for point in sweep.points:
            given = point.values["arena_cache_size"]
            if point.measured and isinstance(given, int) and point.values["optimise"] == self._strategies[0]:
                beside = point.figures.sram_bytes - point.figures.vela_sram_bytes
                if point.figures.sram_bytes > given > beside > 0:
                    yield from self._cases(point.model, point.npu, self._strategies[:1], [given - beside])

    def _less_sram(self, sweep: Sweep) -> Iterator[SweepCase]:
        """Builds for each model's smallest NPU that are given less SRAM than its cheapest one took."""
        for name in filter(sweep.met_for, sweep.models):
            best = sweep.choice(name)
            if best and isinstance(self._models[name], bytes) and (sizes := _smaller_sizes(best, sweep)):
                yield from self._cases(name, best.npu, self._strategies[:1], sizes)

    def _sram_limit(self, npu: Npu) -> int | None:
        """The least of the goals on SRAM, and of what the system has."""
        study = self._study
        limits = [int(goal.limit) - goal.strict for goal in study.limits() if goal.attribute == "sram_bytes"]
        system = resolve_system(npu, study.system, study.memory_mode, study.overrides)
        size = system.home("cache").size  # or that of the arena, if there is no cache
        return min(limits if size is None else [*limits, size], default=None)

    def _cases(
        self, name: str, npu: Npu, strategies: Sequence[str], sizes: Sequence[SweepValue]
    ) -> Iterator[SweepCase]:
        vary = {"npu": npu.name, "optimise": strategies, "arena_cache_size": sizes}
        return plan_model(replace(self._study, vary=vary), name, self._models[name])


def _smaller_sizes(best: Point, sweep: Sweep) -> list[int]:
    most = best.figures.vela_sram_bytes
    match best.figures.settings["memory_mode"]:
        case MemoryMode.DEDICATED_SRAM:  # it is only a cache, so any size works
            sizes = [KIB, *(most * step // STEPS for step in range(1, STEPS))]
        case MemoryMode.SHARED_SRAM:
            builds = (point for point in sweep.working(best.model) if point.npu == best.npu)
            least = min(point.figures.vela_sram_bytes for point in builds)
            sizes = [least + (most - least) * step // STEPS for step in range(1, STEPS)]
        case _:
            sizes = []
    return [size for size in (round_up(size, KIB) for size in sizes) if 0 < size < most]
