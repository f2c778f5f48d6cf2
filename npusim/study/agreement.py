"""Whether two builds, or their saved runs, give the same outputs."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from npusim.errors import HostError
from npusim.inputs import random_inputs
from npusim.program import Arrays, Program
from npusim.simulator import Simulator
from npusim.study.result import Result, Run

Side = Simulator | Result


class Agreement(NamedTuple):
    same: bool | None  # None if the outputs could not be compared
    detail: str


def agreement(a: Side, b: Side, inputs: Arrays | None, seed: int | None) -> Agreement:
    simulators = [side for side in (a, b) if isinstance(side, Simulator)]
    runs = [side.run for side in (a, b) if isinstance(side, Result) and side.run]
    if len(simulators) + len(runs) < 2:
        return Agreement(None, "a result of `npusim time` has none; save one of `npusim run`")
    if len({_signature(simulator.program) for simulator in simulators}) > 1:
        return Agreement(None, "the models take different inputs")
    if seed is None:
        seed = next((run.seed for run in runs if run.seed is not None), 0)
    values = []
    for simulator in simulators:
        given = inputs or random_inputs(simulator.program, seed)
        try:
            values.append(_run(simulator, given))
        except HostError as error:
            return Agreement(None, str(error))
        runs.append(Run.of(simulator.program, given, values[-1]))
    fresh = "the given input" if inputs else f"random input {seed}"
    return _judged(*runs, values=values, source=fresh if simulators else "their saved input")


def _judged(one: Run, other: Run, *, values: list[Arrays], source: str) -> Agreement:
    """`values` are the outputs of whichever sides were run here."""
    if [array.sha256 for array in one.inputs] != [array.sha256 for array in other.inputs]:
        return Agreement(None, "the two ran on different inputs")
    if len(one.outputs) != len(other.outputs):
        return Agreement(False, "the two have different numbers of outputs")
    for index, (a, b) in enumerate(zip(one.outputs, other.outputs, strict=True)):
        if a.sha256 != b.sha256:
            return Agreement(False, f"output {index}{_difference([v[index] for v in values])}, on {source}")
    return Agreement(True, f"bit for bit, on {source}")


def _signature(program: Program) -> Hashable:
    return tuple((tensor.nbytes, tensor.dtype) for tensor in program.inputs)


def _run(simulator: Simulator, inputs: Arrays) -> Arrays:
    tensors = simulator.program.inputs
    stacked = any(array.nbytes > tensor.nbytes for array, tensor in zip(inputs, tensors, strict=False))
    return simulator.run_many(inputs) if stacked else simulator.run(inputs)


def _difference(arrays: Arrays) -> str:
    """A saved result holds only a digest of each output, so this needs both models."""
    if len(arrays) < 2:
        return ""
    one, other = (array.ravel().astype(np.float64) for array in arrays)
    if one.size != other.size or arrays[0].dtype != arrays[1].dtype:
        return " is of another shape or type"
    gaps = np.abs(one - other)
    return f" has {np.count_nonzero(gaps):,} of {one.size:,} values changed, by up to {gaps.max():g}"
