"""The test cases that a bundled ExecuTorch program brings along."""

from typing import NamedTuple

import numpy as np

from npusim.errors import FormatError
from npusim.program import Arrays
from npusim.simulator import Simulator

TOLERANCE = 0.01  # absolute and relative, as in ExecuTorch's Arm runner


class CaseResult(NamedTuple):
    method: str
    number: int
    inputs: Arrays
    outputs: Arrays
    failing: int  # elements
    elements: int
    largest: float  # difference from what is expected


def run_cases(simulator: Simulator, atol: float = TOLERANCE, rtol: float = TOLERANCE) -> list[CaseResult]:
    """Those of the simulator's method, in order. Floats must be close, and any other type equal."""
    program, results = simulator.program, []
    method = program.method or ""
    for number, (inputs, expected) in enumerate(program.cases.get(method, ())):
        outputs = simulator.run(inputs)
        if [output.size for output in outputs] != [wanted.size for wanted in expected]:
            raise FormatError(
                f"case {number} of {method} in {program.name} expects other outputs than it has"
            )
        failing, largest = 0, 0.0
        for output, wanted in zip(map(np.ravel, outputs), map(np.ravel, expected), strict=True):
            is_float = output.dtype.kind == "f"
            right = np.isclose(output, wanted, rtol, atol, equal_nan=True) if is_float else output == wanted
            failing += np.count_nonzero(~right)
            differ = output != wanted
            largest = np.fmax.reduce(np.abs(output[differ].astype(float) - wanted[differ]), initial=largest)
        elements = sum(output.size for output in outputs)
        results.append(CaseResult(method, number, inputs, outputs, int(failing), elements, float(largest)))
    return results
