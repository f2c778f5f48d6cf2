"""Many cases side by side in one model, since starting Vela costs more than compiling a case."""

from functools import cached_property

import numpy as np

import npusim
from npusim.host.reference import Reference
from npusim.program import CpuOperator
from tests.differential.case import Oracle
from tests.support.comparison import difference
from tests.support.operators import Operators
from tests.support.releases import as_in_source


class Pack:
    """Cases that share an oracle. `runs` inputs go through the model one after another."""

    def __init__(self, cases, path, child=None, runs=2):
        self.model = Operators()
        self.outputs, self._owners = [], {}
        for case in cases:
            first = len(self.model.tensors)
            self.outputs += [(case, tensor) for tensor in case.build(self.model)]
            self._owners |= {tensor.name: str(case) for tensor in self.model.tensors[first:]}
        self.path = self.model.save(path, *(tensor for _, tensor in self.outputs))
        (self.oracle,) = {case.oracle for case, _ in self.outputs}
        self._child = child
        # Later inputs are the sample rolled, which keeps divisors, indices and the like valid.
        samples = [tensor.quantisation.store(tensor.sample) for tensor in self.model.inputs]
        runs = 1 if self.oracle is Oracle.NUMPY else runs
        self.inputs = [[np.roll(sample, 7 * run) for sample in samples] for run in range(runs)]

    @cached_property
    def expected(self):
        """The oracle's outputs for each run."""
        if self.oracle is Oracle.NUMPY:
            return [[tensor.quantisation.store(tensor.sample) for _, tensor in self.outputs]]
        with Reference(self.path, self.oracle.value, child=self._child) as reference:
            return [reference.run(inputs) for inputs in self.inputs]

    def compile(self, npu, *flags, **options):
        program = npusim.load(self.path, npu, vela_flags=flags, **options)
        assert [node.operator for node in program.nodes if isinstance(node, CpuOperator)] == []
        return program

    def left_to_the_cpu(self, npu):
        """The cases that do not run wholly on the NPU."""
        nodes = [node for node in npusim.load(self.path, npu).nodes if isinstance(node, CpuOperator)]
        tensors = (tensor for node in nodes for tensor in (*node.inputs, *node.outputs))
        names = {tensor.name.removesuffix("_int8") for tensor in tensors}  # as Vela renames booleans
        return {case for name, case in self._owners.items() if name in names}

    def faults(self, run, npu, count=None):
        """What is wrong with each case, given `run(inputs) -> outputs`, in the first `count` runs."""
        found = {}
        for inputs, expected in zip(self.inputs[:count], self.expected, strict=False):
            for (case, _), actual, wanted in zip(self.outputs, run(inputs), expected, strict=True):
                if fault := dullness(wanted) or difference(as_in_source(actual, wanted, npu), wanted):
                    found.setdefault(str(case), fault)
        return found

    def verify(self, npu, *flags, **options):
        """Compile, and compare both whole runs and runs of one hardware block at a time."""
        simulator = npusim.Simulator(self.compile(npu, *flags, **options))

        def step_through(inputs):
            for _ in simulator.steps(inputs):
                pass
            return simulator.outputs()

        for run, count in (simulator.run, len(self.inputs)), (step_through, 1):
            faults = "".join(f"\n{case}: {fault}" for case, fault in self.faults(run, npu, count).items())
            assert not faults, f"in {run.__name__}:{faults}"
            simulator.reset()
        return simulator.program


def dullness(values):
    """Why an output would hide a fault, if it would. A ReLU may fill much of it with one value."""
    values = values.ravel()[:10_000]
    _, counts = np.unique(values, return_counts=True)
    if counts.max() > (0.999 if values.dtype == bool else 0.95) * values.size:
        return "the oracle's output is all but constant"
    if values.dtype != bool and len(counts) < 4:
        return "the oracle's output is saturated"
    return None
