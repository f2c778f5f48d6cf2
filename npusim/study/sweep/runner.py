"""Running a study: the points that no earlier sweep finished are measured, and written down."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

from npusim.loading import split_flags
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.builds import Build, Source
from npusim.study.sweep.definition import Study
from npusim.study.sweep.executors import borrowed, local_workers
from npusim.study.sweep.goals import Goal
from npusim.study.sweep.journal import Journal
from npusim.study.sweep.plan import Case, plan
from npusim.study.sweep.results import Point, Sweep
from npusim.study.sweep.search import every_npu, less_sram
from npusim.study.sweep.tasks import measured, task_count
from npusim.study.sweep.worker import Figures

Progress = Callable[[int, int], object]  # told how many more points are finished, and how many there are


def sweep(
    models: StrPath | Program | Sequence[StrPath | Program],
    vary: Mapping[str, Any] | None = None,
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    resume: bool = True,
    progress: Progress | None = None,
    **settings: Any,
) -> Sweep:
    """Time the models at every combination of the values in `vary`. `settings` are the fields of a Study."""
    models = [models] if isinstance(models, str | PathLike | Program) else models
    if isinstance(goal := settings.get("goals"), str):
        settings["goals"] = [goal]
    if isinstance(flags := settings.get("vela_flags"), str):
        settings["vela_flags"] = split_flags(flags)
    study = Study(models, vary or {}, **settings)
    return run_study(study, executor=executor, jobs=jobs, resume=resume, progress=progress)


def run_study(
    study: Study,
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    resume: bool = True,
    progress: Progress | None = None,
) -> Sweep:
    """Without an executor, it uses `jobs` processes, or all cores. `resume` reuses finished points."""
    run = _Run(study.limits(), executor, jobs, resume, progress or (lambda more, total: None))
    if study.vary:
        return run.add(plan(study))
    return run.add(list(less_sram(study, run.add(every_npu(study)))))


@dataclass
class _Run:
    goals: tuple[Goal, ...]
    executor: Executor | None
    jobs: int | None
    resume: bool
    progress: Progress
    cases: list[Case] = field(default_factory=list)
    outcomes: dict[Case, Figures | str] = field(default_factory=dict)
    resumed: int = 0

    def add(self, cases: list[Case]) -> Sweep:
        """Measure more cases, and give the sweep so far."""
        self.cases += cases
        journals = {build: Journal(build) for build in {case.build for case in cases}}
        waiting: dict[Build, list[Case]] = defaultdict(list)
        for case in cases:
            if case.problem:
                self.outcomes[case] = case.problem
            elif self.resume and (figures := journals[case.build].recall(case.system)):
                self.outcomes[case] = figures
                self.resumed += 1
            else:
                waiting[case.build].append(case)
        self.progress(sum(case in self.outcomes for case in cases), len(self.cases))

        cores = local_workers(self.jobs, task_count(waiting))
        with borrowed(self.executor) if self.executor else cores as workers:
            for batch in measured(waiting, workers):
                for case, outcome in batch.items():
                    if isinstance(outcome, Figures):  # a failure may not last, so it is tried again
                        journals[case.build].record(case.system, outcome)
                self.outcomes |= batch
                self.progress(len(batch), len(self.cases))
        return Sweep(self.goals, tuple(_points(self.cases, self.outcomes)), self.resumed)


def _points(cases: list[Case], outcomes: Mapping[Case, Figures | str]) -> Iterator[Point]:
    numbers: dict[Build, int] = {}
    used = set()
    for case in cases:
        is_new = isinstance(case.build, Source) and case.build not in used
        if not case.problem:
            used.add(case.build)
        number = numbers.setdefault(case.build, len(numbers) + 1)
        yield Point(case, outcomes[case], number, "compiled" if is_new else "re-timed")
