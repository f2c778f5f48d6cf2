"""Layers that run in stripes, and hand each other rows through rolling buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from npusim.build.task import GraphStep, Rows, Stripe, Task
from npusim.build.tensor import GraphTensor
from npusim.errors import UsageError

RowsDone = dict[Task, int]  # rows of each task's result


def cascade(tasks: Sequence[Task], stripe_height: int) -> GraphStep:
    """Schedule the tasks, and shrink every result but the last to the rows that are needed at once."""
    last = tasks[-1]
    for task in tasks[:-1]:
        if not _readers(task.ofm, tasks):
            raise UsageError(
                f"nothing in the cascade reads {task.ofm.name!r}, and only the last layer's result leaves it"
            )
    order = list(_on_demand(tasks, stripe_height))
    for task, rows in _rows_held(tasks, order).items():
        view = task.views()[0]
        view.home.size, view.home.staging = rows * view.strides[-3], True
    images = np.ndindex(*last.ofm.nhwc[:-3])
    return GraphStep(
        tuple(tasks), tuple((task, Stripe(image, rows)) for image in images for task, rows in order)
    )


def _readers(tensor: GraphTensor, tasks: Sequence[Task]) -> list[Task]:
    return [task for task in tasks if tensor in task.sources]


def _height(task: Task) -> int:
    return task.ofm.nhwc[-3]


def _on_demand(tasks: Sequence[Task], stripe_height: int) -> Iterator[tuple[Task, Rows]]:
    """The last task advances a stripe at a time, and every other just as far as its readers need."""
    last, done = tasks[-1], dict.fromkeys(tasks, 0)
    ends = _goals(tasks, done, _height(last), ends=done)  # rows below these are never read
    while done[last] < ends[last]:
        goals = _goals(tasks, done, min(done[last] + stripe_height, ends[last]), ends)
        yield from ((task, (done[task], goals[task])) for task in tasks if goals[task] > done[task])
        done = goals


def _goals(tasks: Sequence[Task], done: RowsDone, goal: int, ends: RowsDone) -> RowsDone:
    """How far each task must get for the last to reach a row. Before its end, it stops where it can go on."""
    goals = done | {tasks[-1]: goal}
    for task in reversed(tasks):
        for reader in _readers(task.ofm, tasks):
            if goals[reader] > done[reader]:
                goals[task] = max(goals[task], reader.rows_read(task.ofm, (done[reader], goals[reader]))[1])
        while goals[task] < ends[task] and not task.can_start_at(goals[task]):
            goals[task] += 1
    return goals


def _rows_held(tasks: Sequence[Task], order: list[tuple[Task, Rows]]) -> RowsDone:
    """The most rows of each inner result that lie between the oldest still needed and the newest."""
    done, held = dict.fromkeys(tasks, 0), dict.fromkeys(tasks[:-1], 0)
    for task, (start, end) in order:
        done[task] = end
        if task in held:
            waiting = (reader for reader in _readers(task.ofm, tasks) if done[reader] < _height(reader))
            needed = (reader.rows_read(task.ofm, (done[reader], done[reader] + 1))[0] for reader in waiting)
            held[task] = max(held[task], end - min(start, *needed))
    return held
