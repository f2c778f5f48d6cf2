"""Sharing out the work: each distinct build is compiled once, and then timed by all who are free."""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import NamedTuple

from npusim.geometry import ceil_div
from npusim.hardware.system import System
from npusim.study.sweep.builds import Build, Source
from npusim.study.sweep.executors import Workers
from npusim.study.sweep.plan import Case
from npusim.study.sweep.worker import Batch, Figures, measure

BATCH = 4  # points in a task: enough to hide the cost of sending it, few enough for all to end together

Waiting = Mapping[Build, Sequence[Case]]


class _Task(NamedTuple):
    build: Build
    cases: Sequence[Case]
    later: Sequence[Case] = ()  # these wait for the binary that this task compiles

    @property
    def systems(self) -> list[System]:
        return [case.system for case in self.cases]


def task_count(waiting: Waiting) -> int:
    return sum(ceil_div(len(cases), BATCH) for cases in waiting.values())


def measured(waiting: Waiting, workers: Workers) -> Iterator[dict[Case, Figures | str]]:
    """The outcomes of each task, as it finishes."""
    queue = deque(task for build, cases in waiting.items() for task in _first_tasks(build, cases))
    for task, (outcomes, binary) in _finished(queue, workers):
        yield dict(zip(task.cases, outcomes, strict=True))
        if binary:
            queue.extendleft(reversed(_batches(binary, task.later)))
        elif task.later:  # it did not compile
            yield dict.fromkeys(task.later, outcomes[0])


def _first_tasks(build: Build, cases: Sequence[Case]) -> list[_Task]:
    if isinstance(build, Source) and len(cases) > BATCH:
        return [_Task(build, cases[:1], cases[1:])]
    return _batches(build, cases)


def _batches(build: Build, cases: Sequence[Case]) -> list[_Task]:
    return [_Task(build, cases[first : first + BATCH]) for first in range(0, len(cases), BATCH)]


def _finished(queue: deque[_Task], workers: Workers) -> Iterator[tuple[_Task, Batch]]:
    """Empty a queue that may still grow. A caller that helps takes a task whenever no result is waiting."""
    running: dict[Future[Batch], _Task] = {}
    done: SimpleQueue[Future[Batch]] = SimpleQueue()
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
