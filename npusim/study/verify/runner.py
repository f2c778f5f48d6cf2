"""Running a compiled model and its source on the same inputs, and summing up what the comparisons find."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from npusim.checks.finding import Finding
from npusim.checks.hazards import hazards
from npusim.errors import HostError, UsageError
from npusim.formats.container import Container, is_source, model_bytes
from npusim.program import Arrays, CpuOperator, Program, Tensor
from npusim.runtime.inputs import Inputs, checked, random_inputs
from npusim.storage import StrPath
from npusim.study.top_class import top_class
from npusim.study.verify.comparison import Deviation, InterpreterSplit, LayerComparison
from npusim.study.verify.faults import Execution, FaultNamer, FaultSite
from npusim.study.verify.matching import Observation, ObservationIndex
from npusim.study.verify.oracle import Oracle, Values
from npusim.study.verify.result import BuildFault, Difference, Disagreement, Unchecked, Verification
from npusim.study.verify.rounding import ErrorHistogram
from npusim.study.verify.tflite import TfliteOracle

SAMPLES = 4


def verify(
    source: StrPath,
    compiled: Program,
    inputs: Inputs | None = None,
    *,
    samples: int = SAMPLES,
    seed: int = 0,
    exact: bool = False,
    check: bool = True,
    progress: Callable[[], object] | None = None,
    labels: ArrayLike | None = None,
    scores: int | None = None,
) -> Verification:
    """Run both on the same inputs, one after another, up to the first mismatch.

    `inputs` have a leading axis of samples; without them there are `samples` seeded random ones.
    With `exact`, a rounding difference is a mismatch too. Without `check`, hazards are not looked for.
    `labels` are the samples' true classes, and `scores` is the output to rank if several could be.
    """
    with closing(_oracle(source, compiled)) as oracle:
        model, execution = oracle.source, Execution(compiled)
        summary = _Summary(oracle, compiled, execution, hazards(compiled) if check else [])
        histograms: dict[Tensor, ErrorHistogram] | None = None if exact else {}
        state = _initial_state(oracle)
        for arrays in _samples(model, inputs, samples, seed):
            fed = [_as(tensor, array) for tensor, array in zip(compiled.inputs, arrays, strict=True)]
            observations, outputs = execution.run(fed)
            comparison = LayerComparison(
                oracle,
                ObservationIndex(observations),
                state | dict(zip(model.inputs, arrays, strict=True)),
                {} if outputs is None else _observed_outputs(model, compiled, outputs),
                histograms,
            )
            comparison.follow(model.nodes)
            state = {t: comparison.values[t].array for t in state if t in comparison.values}
            summary.add(comparison)
            if progress:
                progress()
            if summary.mismatch or execution.stop:
                break
        result = summary.result(Path(source).name, seed if inputs is None else None)
        if inputs is None or execution.stop or result.unchecked:
            return result
        is_exact = not (result.first_mismatch or result.rounding or result.disagreements)
        return replace(
            result, top_class=top_class(model, compiled, inputs, labels, scores, is_exact=is_exact)
        )


def read_source(path: StrPath, compiled: Program) -> Program:
    """A source model as a program of CPU operators, which must take and give what the compiled one does."""
    with closing(_oracle(path, compiled)) as oracle:
        return oracle.source


def _oracle(path: StrPath, compiled: Program) -> Oracle:
    data = model_bytes(path)
    if not is_source(data):
        raise UsageError(f"{path} is compiled; give its source model, and this file as --compiled")
    if Container.of(data) is not Container.TFLITE:
        raise UsageError(f"{path} is not a .tflite model, which is all that the reference interpreters run")
    oracle = TfliteOracle(data, Path(path).stem, compiled.npu)
    for side, wanted, found in (
        ("inputs", oracle.source.inputs, compiled.inputs),
        ("outputs", oracle.source.outputs, compiled.outputs),
    ):
        if list(map(_storage, wanted)) != list(map(_storage, found)):
            raise UsageError(
                f"{compiled.name} was not compiled from {path}, or its container drops or reorders tensors:"
                f" its {side} are {_listed(found)}, not {_listed(wanted)}"
            )
    return oracle


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in tensors) or "none"


def _storage(tensor: Tensor) -> tuple[int, int, bool]:
    """Raw containers keep neither rank nor signedness."""
    return tensor.nbytes, tensor.dtype.itemsize, tensor.dtype.kind == "f"


def _as(tensor: Tensor, array: Values) -> Values:
    return array.view(tensor.dtype).reshape(tensor.shape)


def _samples(model: Program, inputs: Inputs | None, count: int, seed: int) -> Iterator[Arrays]:
    stacks = None if inputs is None else checked(model, inputs, stacked=True)
    if stacks:
        count = len(stacks[0])
    if count < 1:
        raise UsageError(f"there are {count} samples; give 1 or more")
    for i in range(count):
        if stacks is None:
            yield random_inputs(model, seed + i)
        else:
            yield [
                np.array(stack[i], t.dtype, order="C") for stack, t in zip(stacks, model.inputs, strict=True)
            ]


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


def _observed_outputs(model: Program, compiled: Program, outputs: Arrays) -> dict[Tensor, Observation]:
    writers = {tensor: node for node in compiled.nodes for tensor in node.outputs}
    return {
        ours: Observation(_as(ours, array), ours.name, writers.get(theirs), theirs)
        for ours, theirs, array in zip(model.outputs, compiled.outputs, outputs, strict=True)
    }


class _Summary:
    """What the comparisons on several inputs come to. It keeps none of their tensors."""

    def __init__(self, oracle: Oracle, compiled: Program, execution: Execution, found: list[Finding]) -> None:
        self.mismatch: Difference | None = None
        self._oracle, self._compiled, self._execution, self._hazards = oracle, compiled, execution, found
        self._samples = 0
        self._faults: tuple[BuildFault, ...] = ()
        self._warnings: tuple[BuildFault, ...] = ()
        self._rounding: dict[Tensor, Difference] = {}
        self._disagreements: dict[Tensor, Disagreement] = {}
        self._reasons: dict[CpuOperator, str] = {}
        self._skipped: Counter[CpuOperator] = Counter()
        self._seen: set[Tensor] = set()
        self._results: dict[Tensor, set[int]] = {tensor: set() for tensor in oracle.source.outputs}  # hashes

    def add(self, comparison: LayerComparison) -> None:
        self._seen |= {value.tensor for value in comparison.matches}
        self._reasons |= comparison.unchecked
        self._skipped.update(comparison.unchecked.keys())
        for tensor, output in comparison.outputs.items():
            self._results[tensor].add(hash(output.values.tobytes()))
        # Past a wrong layer the two sides have different inputs, so their differences say nothing.
        wrong = comparison.first_mismatch()
        end = wrong.value.position if wrong else len(comparison.computed)
        for deviation in (each for each in comparison.rounding if each.value.position < end):
            self._rounding.setdefault(deviation.value.tensor, self._difference(deviation))
        for split in (each for each in comparison.splits if each.value.position < end):
            self._disagreements.setdefault(split.value.tensor, self._disagreement(split))
        if wrong:
            self.mismatch = self._difference(wrong)
            self._rounding.pop(wrong.value.tensor, None)
        if self._execution.stop or (self._hazards and not self._samples):
            self._name_faults(FaultNamer(self._compiled, comparison))
        self._samples += 1

    def result(self, name: str, seed: int | None) -> Verification:
        wrong, source = self.mismatch or next(iter(self._faults), None), self._oracle.source
        if self._reasons and not (self._seen or wrong):
            raise HostError(f"nothing could be compared: {next(iter(self._reasons.values()))}")
        interpreters = {self._oracle.interpreter(n) for n in source.all_nodes if isinstance(n, CpuOperator)}
        interpreters |= {disagreement.agrees for disagreement in self._disagreements.values()}
        return Verification(
            source=name,
            npu=self._compiled.npu.name,
            uses_npu=bool(self._compiled.streams),
            samples=self._samples,
            seed=seed,
            interpreters=tuple(sorted(filter(None, interpreters), reverse=True)),
            tensors=len({tensor for node in source.nodes for tensor in node.outputs}),
            compared=len(self._seen),
            first_mismatch=wrong,
            faults=self._faults,
            warnings=self._warnings,
            rounding=tuple(self._rounding.values()),
            disagreements=tuple(self._disagreements.values()),
            unchecked=tuple(
                Unchecked(node.name, node.operator, reason, self._skipped[node])
                for node, reason in self._reasons.items()
            ),
            constant_outputs=tuple(
                t.name for t, results in self._results.items() if len(results) == 1 < self._samples
            ),
        )

    def _name_faults(self, namer: FaultNamer) -> None:
        sites = [FaultSite.of(hazard) for hazard in self._hazards if not hazard.tolerated]
        if (stop := self._execution.stop) and stop[:2] not in (site[:2] for site in sites):
            sites.insert(0, stop)
        self._faults = tuple(map(namer.fault, sites))
        self._warnings = tuple(namer.fault(FaultSite.of(race)) for race in self._hazards if race.tolerated)

    def _difference(self, deviation: Deviation) -> Difference:
        value, expected, match, alternative, cause = deviation
        assert value.node
        errors = _errors(match.values, expected)
        element = int(errors.argmax())
        node, offset = match.origin(element)
        return Difference(
            layer=value.tensor.name,
            operator=value.node.operator,
            interpreter=self._oracle.interpreter(value.node, alternative=alternative is value),
            sample=self._samples,
            element=tuple(map(int, np.unravel_index(element, expected.shape))),
            expected=expected.flat[element].item(),
            actual=match.values.flat[element].item(),
            differing=int(np.count_nonzero(errors)),
            elements=expected.size,
            stream=next((i for i, each in enumerate(self._execution.program.streams) if each is node), None),
            stream_offset=offset,
            includes=tuple(earlier.tensor.name for earlier in value.unseen_before(aliases=True)),
            cause=cause,
        )

    def _disagreement(self, split: InterpreterSplit) -> Disagreement:
        node, errors = split.value.node, _errors(split.preferred, split.alternative)
        assert node
        return Disagreement(
            layer=split.value.tensor.name,
            operator=node.operator,
            agrees=str(self._oracle.interpreter(node, alternative=True)),
            differs=str(self._oracle.interpreter(node)),
            differing=int(np.count_nonzero(errors)),
            elements=errors.size,
            largest=float(errors.max()),
        )


def _errors(one: Values, other: Values) -> Values:
    return np.asarray(np.abs(np.nan_to_num(one).astype(np.float64) - np.nan_to_num(other)))
