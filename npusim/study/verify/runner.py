"""Running a compiled model and its source on the same inputs, and summing up what the comparisons find."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from npusim.checks.finding import Finding
from npusim.checks.hazards import hazards
from npusim.errors import HostError, UsageError
from npusim.formats.container import Container, is_source, model_bytes
from npusim.host.intermediates import with_intermediates
from npusim.loading import load
from npusim.performance import replace
from npusim.program import Arrays, CpuOperator, DelegateSource, Program, Tensor
from npusim.runtime.inputs import Inputs, checked
from npusim.storage import StrPath
from npusim.study.top_class import top_class
from npusim.study.verify.comparison import Deviation, InterpreterSplit, LayerComparison
from npusim.study.verify.faults import Execution, FaultNamer, FaultSite
from npusim.study.verify.oracle import Oracle, Values
from npusim.study.verify.result import BuildFault, Difference, Disagreement, Unchecked, Verification
from npusim.study.verify.scopes import Delegates, WholeModel
from npusim.study.verify.tflite import TfliteOracle
from npusim.study.verify.tosa import TosaOracle

SAMPLES = 4


def verify(
    source: StrPath,
    compiled: Program | None = None,
    inputs: Inputs | None = None,
    *,
    intermediates: Sequence[StrPath] | StrPath = (),
    samples: int = SAMPLES,
    seed: int = 0,
    exact: bool = False,
    check: bool = True,
    progress: Callable[[], object] | None = None,
    labels: ArrayLike | None = None,
    scores: int | None = None,
) -> Verification:
    """Run both on the same inputs, one after another, up to the first mismatch.

    `source` is a .tflite or .tosa model, or else a .pte, whose delegates' sources are its `intermediates`.
    `inputs` have a leading axis of samples; without them there are `samples` seeded random ones.
    With `exact`, a rounding difference is a mismatch too. Without `check`, hazards are not looked for.
    `labels` are the samples' true classes, and `scores` is the output to rank if several could be.
    """
    if compiled is None:
        compiled = load(source, intermediates=intermediates)
    elif intermediates:
        compiled = with_intermediates(compiled, intermediates)
    with closing(_oracle(source, compiled)) as oracle:
        execution = Execution(compiled)
        summary = _Summary(oracle, compiled, execution, hazards(compiled) if check else [])
        sides = Delegates(oracle, compiled) if _is_pte(source) else WholeModel(oracle, compiled, exact)
        for arrays in _samples(sides.model, inputs, samples, seed, sides.random_inputs):
            summary.add(sides.compare(execution, arrays))
            if progress:
                progress()
            if summary.mismatch or execution.stop:
                break
        result = summary.result(Path(source).name, seed if inputs is None else None)
        if inputs is None or execution.stop or result.unchecked:
            return result
        is_exact = not (result.first_mismatch or result.rounding or result.disagreements)
        if isinstance(oracle, TosaOracle) and not is_exact:  # it cannot run a source whole
            return result
        return replace(
            result, top_class=top_class(sides.model, compiled, inputs, labels, scores, is_exact=is_exact)
        )


def read_source(path: StrPath, compiled: Program) -> Program:
    """The program whose inputs `verify` takes. It must take and give what the compiled one does."""
    with closing(_oracle(path, compiled)) as oracle:
        return compiled if _is_pte(path) else oracle.source


def _is_pte(path: StrPath) -> bool:
    return Container.of(model_bytes(path)) is Container.PTE


def _oracle(path: StrPath, compiled: Program) -> Oracle:
    data, name = model_bytes(path), Path(path).stem
    if Container.of(data) is Container.PTE:
        return TosaOracle(_delegate_sources(path, compiled), name, compiled.npu)
    if not is_source(data):
        raise UsageError(f"{path} is compiled; give its source model, and this file as --compiled")
    oracle: Oracle = (
        TosaOracle([DelegateSource(name, data)], name, compiled.npu)
        if Container.of(data) is Container.TOSA
        else TfliteOracle(data, name, compiled.npu)
    )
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


def _delegate_sources(path: StrPath, compiled: Program) -> list[DelegateSource]:
    if compiled.container != "pte" or compiled.name != Path(path).stem:
        raise UsageError(f"{path} is compiled, so it is no source of {compiled.name}; leave out --compiled")
    if not compiled.streams:
        raise UsageError(f"nothing of {path} runs on the NPU, so there is nothing to verify")
    if not (sources := [stream.source for stream in compiled.streams if stream.source]):
        raise UsageError(
            f"{path} does not hold the graphs that it was compiled from; export it with"
            " compile_spec.dump_intermediate_artifacts_to(DIR), and give --intermediates DIR"
        )
    return sources


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in tensors) or "none"


def _storage(tensor: Tensor) -> tuple[int, int, bool]:
    """Raw containers keep neither rank nor signedness."""
    return tensor.nbytes, tensor.dtype.itemsize, tensor.dtype.kind == "f"


def _samples(
    model: Program, inputs: Inputs | None, count: int, seed: int, draw: Callable[[int], Arrays]
) -> Iterator[Arrays]:
    stacks = None if inputs is None else checked(model, inputs, stacked=True)
    if stacks:
        count = len(stacks[0])
    if count < 1:
        raise UsageError(f"there are {count} samples; give 1 or more")
    for i in range(count):
        if stacks is None:
            yield draw(seed + i)
        else:
            yield [
                np.array(stack[i], t.dtype, order="C") for stack, t in zip(stacks, model.inputs, strict=True)
            ]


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

    def add(self, comparisons: Sequence[LayerComparison]) -> None:
        """Those of one input."""
        for comparison in comparisons:
            if not self.mismatch:
                self._add(comparison)
        self._skipped.update({node for comparison in comparisons for node in comparison.unchecked})
        if self._execution.stop or (self._hazards and not self._samples):
            self._name_faults(FaultNamer(self._compiled, self._oracle, comparisons))
        self._samples += 1

    def _add(self, comparison: LayerComparison) -> None:
        self._seen |= {value.tensor for value in comparison.matches}
        self._reasons |= comparison.unchecked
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
            unchecked=tuple(self._unchecked(node, reason) for node, reason in self._reasons.items()),
            uncertain_sources=tuple(
                s.source.name for s in self._compiled.streams if s.source and not s.source.is_certain
            ),
            constant_outputs=tuple(
                t.name for t, results in self._results.items() if len(results) == 1 < self._samples
            ),
        )

    def _unchecked(self, node: CpuOperator, reason: str) -> Unchecked:
        name = self._oracle.layer(node, node.outputs[0]).name if node.outputs else node.name
        return Unchecked(name, node.operator, reason, self._skipped[node])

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
        layer = self._oracle.layer(value.node, value.tensor)
        unseen = (self._oracle.layer(x.node, x.tensor) for x in value.unseen_before(aliases=True) if x.node)
        return Difference(
            layer=layer.name,
            operator=layer.operator,
            interpreter=self._oracle.interpreter(value.node, alternative=alternative is value),
            sample=self._samples,
            element=tuple(map(int, np.unravel_index(element, expected.shape))),
            expected=expected.flat[element].item(),
            actual=match.values.flat[element].item(),
            differing=int(np.count_nonzero(errors)),
            elements=expected.size,
            stream=next((i for i, each in enumerate(self._execution.program.streams) if each is node), None),
            stream_offset=offset,
            includes=tuple(dict.fromkeys(earlier.name for earlier in unseen if earlier != layer)),
            cause=cause,
            tensor=None if layer.name == value.tensor.name else value.tensor.name,
            source=layer.source,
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
