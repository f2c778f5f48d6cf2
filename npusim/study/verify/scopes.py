"""What one comparison spans: a whole model, or one call of a delegate."""

import numpy as np

from npusim.program import Arrays, CpuOperator, Program, Stream, Tensor
from npusim.runtime.inputs import random_inputs
from npusim.study.verify.comparison import LayerComparison
from npusim.study.verify.faults import Execution, Visit
from npusim.study.verify.matching import Observation, ObservationIndex
from npusim.study.verify.oracle import Oracle, Values
from npusim.study.verify.rounding import ErrorHistogram
from npusim.study.verify.tosa import TosaOracle

_TOSA_BITS = 12  # of a random int32, so that sums and products stay within what TOSA defines
_INDEXING = ("GATHER", "SCATTER")


class WholeModel:
    """A source that takes and gives what its build does."""

    def __init__(self, oracle: Oracle, compiled: Program, exact: bool) -> None:
        self.model, self._oracle, self._compiled = oracle.source, oracle, compiled
        self._histograms: dict[Tensor, ErrorHistogram] | None = None if exact else {}
        self._state = _initial_state(oracle)

    def random_inputs(self, seed: int) -> Arrays:
        arrays = random_inputs(self.model, seed)
        if not isinstance(self._oracle, TosaOracle):
            return arrays
        has_indices = any(isinstance(n, CpuOperator) and n.operator in _INDEXING for n in self.model.nodes)
        return [
            np.asarray(x & 1 if has_indices else x >> 8 * x.itemsize - _TOSA_BITS)
            if x.dtype.kind == "i" and x.itemsize >= 4
            else x
            for x in arrays
        ]

    def compare(self, execution: Execution, arrays: Arrays) -> list[LayerComparison]:
        model, compiled = self.model, self._compiled
        visits, outputs = execution.run([_as(t, x) for t, x in zip(compiled.inputs, arrays, strict=True)])
        writers = {tensor: node for node in compiled.nodes for tensor in node.outputs}
        observed = {
            ours: Observation(_as(ours, array), ours.name, writers.get(theirs), theirs)
            for ours, theirs, array in zip(model.outputs, compiled.outputs, outputs or (), strict=False)
        }
        comparison = LayerComparison(
            self._oracle,
            ObservationIndex(each for visit in visits for each in (*visit.written, *visit.outputs)),
            self._state | dict(zip(model.inputs, arrays, strict=True)),
            observed,
            self._histograms,
        )
        comparison.follow(model.nodes)
        self._state = {t: comparison.values[t].array for t in self._state if t in comparison.values}
        return [comparison]


class Delegates:
    """A .pte. Each call of a delegate is compared with its graph, on the inputs that the run gave it."""

    def __init__(self, oracle: Oracle, compiled: Program) -> None:
        assert isinstance(oracle, TosaOracle)
        self.model, self._oracle = compiled, oracle

    def random_inputs(self, seed: int) -> Arrays:
        return random_inputs(self.model, seed)

    def compare(self, execution: Execution, arrays: Arrays) -> list[LayerComparison]:
        visits, _ = execution.run(arrays)
        comparisons, idle = [], dict(self._oracle.graphs)
        for visit in visits:
            if isinstance(visit.node, Stream) and visit.node.source:
                comparisons.append(self._compare(self._oracle.graphs[visit.node.source], visit))
                idle.pop(visit.node.source, None)
        for graph in () if execution.stop else idle.values():
            comparisons.append(skipped := LayerComparison(self._oracle, ObservationIndex(()), {}, {}))
            nodes = (node for node in graph.nodes if isinstance(node, CpuOperator))
            skipped.unchecked |= dict.fromkeys(nodes, "the input did not lead to its delegate")
        return comparisons

    def _compare(self, graph: Program, visit: Visit) -> LayerComparison:
        """A graph has the axes in memory order. A delegate's state follows its arguments."""
        given = {
            ours: _as(ours, theirs.to_memory(array))
            for ours, theirs, array in zip(graph.inputs, visit.node.inputs, visit.inputs, strict=False)
        }
        outputs = {
            ours: Observation(_as(ours, theirs.to_memory(seen.values)), ours.name, seen.node, theirs)
            for ours, theirs, seen in zip(graph.outputs, visit.node.outputs, visit.outputs, strict=False)
        }
        observations = ObservationIndex((*visit.written, *outputs.values()))
        comparison = LayerComparison(self._oracle, observations, given, outputs)
        comparison.follow(graph.nodes)
        return comparison


def _as(tensor: Tensor, array: Values) -> Values:
    return array.ravel().view(tensor.dtype).reshape(tensor.shape)


def _initial_state(oracle: Oracle) -> dict[Tensor, Values]:
    """What memory holds after a reset: constants that are operands, and variables."""
    model, values = oracle.source, {}
    operands = (t for node in model.all_nodes for t in node.inputs if t.buffer.content)
    for tensor in (*model.variables, *operands):
        content = np.frombuffer(tensor.buffer.content.ljust(tensor.nbytes, b"\0"), np.uint8, tensor.nbytes)
        values[tensor] = _as(tensor, content)
    setup = LayerComparison(oracle, ObservationIndex(()), values, {})
    setup.follow(model.setup)
    return {tensor: value.array for tensor, value in setup.values.items()}
