"""The Simulator: outputs and cycles for one program on one system."""

import os
from collections.abc import Callable, Iterator
from functools import cached_property
from threading import Event, Lock
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import NpusimError, UsageError
from npusim.hardware.board import Board
from npusim.hardware.system import System
from npusim.performance import replace
from npusim.placement import system_for
from npusim.program import Arrays, Program, Route, jump_of
from npusim.runtime.inputs import Inputs, checked, random_inputs
from npusim.storage import StrPath
from npusim.timing import Timing, simulate

if TYPE_CHECKING:
    from npusim.checks.finding import Finding
    from npusim.runtime.interpreter import Runtime, Step

SAMPLES_PER_TASK = 32  # at most
TASKS_PER_WORKER = 16  # at least, so that workers finish together


class Simulator:
    """Runs a program. State, such as an LSTM's, lasts from one run to the next.

    `system` is a preset's name, a path or a System; it changes cycles, never outputs. So does a `board`.
    With `check`, a stream that hardware would not reliably run is refused.
    """

    def __init__(
        self,
        program: Program,
        system: System | StrPath | None = None,
        *,
        board: Board | StrPath | None = None,
        check: bool = True,
    ) -> None:
        if not isinstance(program, Program):
            raise UsageError(
                f"a Simulator takes a Program, not a {type(program).__name__}; call npusim.load first"
            )
        self.program = program
        self.system = system_for(program, system, board=board)
        self.warnings: list[Finding] = []  # races that are excused as Vela's, once it has run
        self._check = check

    @cached_property
    def _runtime(self) -> "Runtime":
        from npusim.checks.hazards import require_safe
        from npusim.runtime.interpreter import Runtime  # only computing values loads the compiled kernels

        self.program.require_weights()
        if self._check:
            self.warnings = require_safe(self.program)
        return Runtime(self.program, self.system)

    def run(self, inputs: Inputs) -> Arrays:
        """One inference: an array for each input, and one for each output, in the model's order."""
        arrays = checked(self.program, inputs)
        return [view.copy() for view in self._runtime.run(arrays)]

    def run_many(
        self, inputs: Inputs, progress: Callable[[int], object] | None = None, *, workers: int | None = None
    ) -> Arrays:
        """Run a data set: inputs and outputs have one more leading axis, of samples.

        It uses every core, unless the model has state or branches.
        `progress` is told how many more samples are done.
        """
        if workers is not None and workers < 1:
            raise UsageError(f"workers is {workers}; give 1 or more")
        stacks = checked(self.program, inputs, stacked=True)
        count = len(stacks[0]) if stacks else 0
        outputs, results, first = self.program.outputs, list[NDArray[Any]](), Lock()

        def run_sample(runtime: "Runtime", i: int) -> None:
            views = runtime.run([stack[i] for stack in stacks])
            with first:  # the shape of a dynamic output shows only now
                results[:] = results or [np.empty((count, *view.shape), view.dtype) for view in views]
            for result, view, tensor in zip(results, views, outputs, strict=True):
                if view.shape != result.shape[1:]:
                    raise UsageError(
                        f"the shape of {tensor.name} varies with the input; run each sample alone"
                    )
                result[i] = view

        in_order = self.program.keeps_state or self.program.has_branches
        workers = 1 if in_order else min(workers or _cores(), count)
        twins = [self._runtime.twin() for _ in range(workers - 1)]
        _share_out(run_sample, count, [self._runtime, *twins], progress)
        return results or [np.empty((0, *tensor.shape), tensor.dtype) for tensor in outputs]

    def steps(self, inputs: Inputs, *, blocks: bool = True) -> Iterator["Step"]:
        """Run one inference, pausing after each hardware block, or else after each whole operation."""
        arrays = checked(self.program, inputs)
        return self._runtime.steps(arrays, blocks)

    def outputs(self) -> Arrays:
        """What the output tensors hold now: the result, once `steps` has ended."""
        return self._runtime.outputs()

    @property
    def assumed(self) -> list[str]:
        """What the runs so far did that nobody chose, and that may change an output."""
        kinds = dict.fromkeys(node.operator for node in self._runtime.ran_on_litert)
        return (
            [f"LiteRT's reference kernels for {', '.join(kinds)}, in place of TFLite Micro's"]
            if kinds
            else []
        )

    def reset(self) -> None:
        """Clear the model's state."""
        if "_runtime" in vars(self):
            self._runtime.reset()

    def time(self) -> Timing:
        """Cycles, their causes and bus traffic. They depend on the input only through branches.

        With those, they are for the path of the latest run, or else for that of a run on random inputs.
        """
        if "_runtime" in vars(self) and self._runtime.route is not None:
            return simulate(_as_taken(self.program, self._runtime.route, "the last input"), self.system)
        return simulate(straightened(self.program), self.system)


def straightened(program: Program) -> Program:
    """A program that can be timed: itself, or if it has branches, the path that random inputs take."""
    return program.memo(_on_random_inputs) if program.has_branches else program


def _on_random_inputs(program: Program) -> Program:
    simulator = Simulator(program, check=False)
    try:
        simulator.run(random_inputs(program))
    except NpusimError as error:
        raise UsageError(
            f"{program.name} has branches, so only a run can be timed, and random inputs give: {error}"
            ". Give your own with -i"
        ) from error
    return _as_taken(program, simulator._runtime.route or (), "random inputs from seed 0")


def _as_taken(program: Program, route: Route, inputs: str) -> Program:
    count = sum(len(path) - 1 if path else bool(jump_of(program.nodes[number])) for number, path in route)
    said = (
        f"the path of {inputs}, through {count:,} branch{'es' * (count != 1)}; another input may take another"
    )
    return replace(program.along(route), assumed=(*program.assumed, said))


def _share_out(
    run_sample: Callable[["Runtime", int], None],
    count: int,
    runtimes: list["Runtime"],
    progress: Callable[[int], object] | None,
) -> None:
    """Run each sample on whichever runtime is idle, in threads: the kernels release the GIL."""
    from concurrent.futures import ThreadPoolExecutor
    from queue import SimpleQueue

    size = min(max(count // (TASKS_PER_WORKER * len(runtimes)), 1), SAMPLES_PER_TASK)
    stopped = Event()
    idle: SimpleQueue[Runtime] = SimpleQueue()
    for runtime in runtimes:
        idle.put(runtime)

    def run_task(first: int) -> int:
        samples, runtime = range(count)[first : first + size], idle.get()
        try:
            for i in samples:
                if not stopped.is_set():
                    run_sample(runtime, i)
        finally:
            idle.put(runtime)
        return len(samples)

    with ThreadPoolExecutor(len(runtimes)) as pool:
        try:
            for done in pool.map(run_task, range(0, count, size)):
                if progress:
                    progress(done)
        finally:
            stopped.set()  # after an error or Ctrl-C, the pool waits only for samples under way


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
