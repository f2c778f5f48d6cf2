"""Running a study: the points that no earlier sweep finished are measured, and written down."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from os import PathLike
from queue import SimpleQueue
from typing import Any, NamedTuple

from npusim.geometry import ceil_div
from npusim.hardware.system import System
from npusim.loading import split_flags
from npusim.program import Program
from npusim.storage import StrPath
from npusim.study.sweep.definition import Goal, Study
from npusim.study.sweep.executors import Workers, borrowed, local_workers
from npusim.study.sweep.journal import Journal
from npusim.study.sweep.measurement import BatchOutcome, Figures, SourceBuild, SweepBuild, measure
from npusim.study.sweep.plan import SweepCase, plan
from npusim.study.sweep.results import Point, Sweep
from npusim.study.sweep.search import GoalSearch
from npusim.timing.pipeline import load_engine

BATCH = 4  # points in a task: enough to hide the cost of sending it, few enough for all to end together

PendingCases = Mapping[SweepBuild, Sequence[SweepCase]]
ProgressCallback = Callable[[int, int], object]  # told how many more points are finished, and of how many


def sweep(
    models: StrPath | Program | Sequence[StrPath | Program],
    vary: Mapping[str, Any] | None = None,
    *,
    executor: Executor | None = None,
    jobs: int | None = None,
    resume: bool = True,
    progress: ProgressCallback | None = None,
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
    progress: ProgressCallback | None = None,
) -> Sweep:
    """Without an executor, it uses `jobs` processes, or all cores. `resume` reuses finished points."""
    run = _SweepRun(study.limits(), executor, jobs, resume, progress or (lambda more, total: None))
    return run.add(plan(study)) if study.vary else GoalSearch(study).run(run.add)


@dataclass
class _SweepRun:
    goals: tuple[Goal, ...]
    executor: Executor | None
    jobs: int | None
    resume: bool
    progress: ProgressCallback
    cases: list[SweepCase] = field(default_factory=list)
    outcomes: dict[SweepCase, Figures | str] = field(default_factory=dict)
    resumed: int = 0

    def add(self, cases: list[SweepCase]) -> Sweep:
        """Measure more cases, and give the sweep so far."""
        self.cases += cases
        journals = {build: Journal(build) for build in {case.build for case in cases}}
        waiting: dict[SweepBuild, list[SweepCase]] = defaultdict(list)
        for case in cases:
            if case.problem:
                self.outcomes[case] = case.problem
            elif self.resume and (figures := journals[case.build].recall(case.system)):
                self.outcomes[case] = figures
                self.resumed += 1
            else:
                waiting[case.build].append(case)
        self.progress(sum(case in self.outcomes for case in cases), len(self.cases))

        if waiting:
            load_engine()
        cores = local_workers(self.jobs, _task_count(waiting))
        with borrowed(self.executor) if self.executor else cores as workers:
            for batch in _measured(waiting, workers):
                for case, outcome in batch.items():
                    if isinstance(outcome, Figures):  # a failure may not last, so it is tried again
                        journals[case.build].record(case.system, outcome)
                self.outcomes |= batch
                self.progress(len(batch), len(self.cases))
        return Sweep(self.goals, tuple(_points(self.cases, self.outcomes)), self.resumed)


def _points(cases: list[SweepCase], outcomes: Mapping[SweepCase, Figures | str]) -> Iterator[Point]:
    numbers: dict[SweepBuild, int] = {}
    used = set()
    for case in cases:
        is_new = isinstance(case.build, SourceBuild) and case.build not in used
        if not case.problem:
            used.add(case.build)
        number = numbers.setdefault(case.build, len(numbers) + 1)
        yield Point(case, outcomes[case], number, "compiled" if is_new else "re-timed")


class _SweepTask(NamedTuple):
    build: SweepBuild
    cases: Sequence[SweepCase]
    later: Sequence[SweepCase] = ()  # these wait for the binary that this task compiles

    @property
    def systems(self) -> list[System]:
        return [case.system for case in self.cases]


def _task_count(waiting: PendingCases) -> int:
    return sum(ceil_div(len(cases), BATCH) for cases in waiting.values())


def _measured(waiting: PendingCases, workers: Workers) -> Iterator[dict[SweepCase, Figures | str]]:
    """The outcomes of each task, as it finishes. Each build is compiled once, and then timed by all."""
    queue = deque(task for build, cases in waiting.items() for task in _first_tasks(build, cases))
    for task, (outcomes, binary) in _finished(queue, workers):
        yield dict(zip(task.cases, outcomes, strict=True))
        if binary:
            queue.extendleft(reversed(_batches(binary, task.later)))
        elif task.later:  # it did not compile
            yield dict.fromkeys(task.later, outcomes[0])


def _first_tasks(build: SweepBuild, cases: Sequence[SweepCase]) -> list[_SweepTask]:
    if isinstance(build, SourceBuild) and len(cases) > BATCH:
        return [_SweepTask(build, cases[:1], cases[1:])]
    return _batches(build, cases)


def _batches(build: SweepBuild, cases: Sequence[SweepCase]) -> list[_SweepTask]:
    return [_SweepTask(build, cases[first : first + BATCH]) for first in range(0, len(cases), BATCH)]


def _finished(queue: deque[_SweepTask], workers: Workers) -> Iterator[tuple[_SweepTask, BatchOutcome]]:
    """Empty a queue that may still grow. A caller that helps takes a task whenever no result is waiting."""
    running: dict[Future[BatchOutcome], _SweepTask] = {}
    done: SimpleQueue[Future[BatchOutcome]] = SimpleQueue()
    kept_back = 1 if workers.caller_helps else 0
    while queue or running:
        while len(queue) > kept_back and len(running) < workers.room:
            task = queue.popleft()
            running[future := workers.submit(measure, task.build, task.systems, bool(task.later))] = task
            future.add_done_callback(done.put)
        if queue and done.empty():
            task = queue.popleft()
            original = task.cases[0].build  # this process is likely to have it open, and not its copy
            yield task, measure(original, task.systems, bool(task.later))
        else:
            future = done.get()
            yield running.pop(future), future.result()
