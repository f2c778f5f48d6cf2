"""Running a study: each distinct build is compiled once, and its systems are shared out among workers."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, field
from os import PathLike
from queue import SimpleQueue
from typing import Any

from npusim.errors import HostError
from npusim.geometry import ceil_div
from npusim.loading import split_flags
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.definition import Study
from npusim.study.sweep.executors import Submit, borrowed, local_workers
from npusim.study.sweep.goals import Goal
from npusim.study.sweep.journal import Journal
from npusim.study.sweep.plan import Case, plan
from npusim.study.sweep.results import Point, Sweep
from npusim.study.sweep.search import every_npu, less_sram
from npusim.study.sweep.worker import Batch, Build, Figures, Source, measure

BATCH = 8  # points in a task: enough to hide the cost of sending it, few enough to lose at an interruption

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

        tasks = sum(ceil_div(len(group), BATCH) for group in waiting.values())
        with borrowed(self.executor) if self.executor else local_workers(self.jobs, tasks) as submit:
            for batch in _measured(waiting, submit):
                for case, outcome in batch.items():
                    if isinstance(outcome, Figures):  # a failure may not last, so it is tried again
                        journals[case.build].record(case.system, outcome)
                self.outcomes |= batch
                self.progress(len(batch), len(self.cases))
        return Sweep(self.goals, tuple(_points(self.cases, self.outcomes)), self.resumed)


def _measured(waiting: Mapping[Build, list[Case]], submit: Submit) -> Iterator[dict[Case, Figures | str]]:
    """Batches, as they finish. A source with many cases is first compiled by one worker, for all."""
    running: dict[Future[Batch], tuple[list[Case], list[Case]]] = {}
    finished: SimpleQueue[Future[Batch]] = SimpleQueue()

    def start(build: Build, now: list[Case], later: list[Case]) -> None:
        future = submit(measure, build, [case.system for case in now], share=bool(later))
        running[future] = now, later
        future.add_done_callback(finished.put)

    def share_out(build: Build, cases: list[Case]) -> None:
        for first in range(0, len(cases), BATCH):
            start(build, cases[first : first + BATCH], [])

    try:
        for build, cases in waiting.items():
            if isinstance(build, Source) and len(cases) > BATCH:
                start(build, cases[:1], cases[1:])
            else:
                share_out(build, cases)
        while running:
            future = finished.get()
            (now, later), (outcomes, binary) = running.pop(future), future.result()
            yield dict(zip(now, outcomes, strict=True))
            if binary:
                share_out(binary, later)
            elif later:
                yield dict.fromkeys(later, outcomes[0])
    except BrokenExecutor:
        raise HostError(
            "a worker died, perhaps for lack of memory; run the sweep again to resume it"
        ) from None


def _points(cases: list[Case], outcomes: Mapping[Case, Figures | str]) -> Iterator[Point]:
    numbers: dict[Build, int] = {}
    for case in cases:
        compiled = isinstance(case.build, Source) and case.build not in numbers
        number = numbers.setdefault(case.build, len(numbers) + 1)
        yield Point(case, outcomes[case], number, "compiled" if compiled else "re-timed")
