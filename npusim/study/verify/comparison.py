"""One input through the source model, layer by layer, beside what the simulation wrote.

Each layer is given the simulation's own inputs, so a rounding difference is never passed on to later layers.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from npusim.errors import HostError
from npusim.program import CpuOperator, Node, Tensor
from npusim.study.verify.matching import EQUAL, SIMILAR, Match, Observation, ObservationIndex, whole
from npusim.study.verify.oracle import MAX_FUSED, Oracle, TensorValue, Values, attempt
from npusim.study.verify.rounding import ErrorHistogram, combined_limit, is_within_rounding


class Deviation(NamedTuple):
    """A tensor beside its match in the simulation."""

    value: TensorValue
    expected: Values
    match: Match
    alternative: TensorValue | None = None  # the layer that the second interpreter computed for `expected`
    cause: str | None = None

    @property
    def differing(self) -> int:
        return int(np.count_nonzero(self.match.values != self.expected))


class InterpreterSplit(NamedTuple):
    """A layer's output by each interpreter."""

    value: TensorValue
    preferred: Values
    alternative: Values


class LayerComparison:
    """Starts from the `given` inputs and state.

    It adds to the `histograms` of earlier inputs. Without them, no difference is put down to rounding.
    """

    def __init__(
        self,
        oracle: Oracle,
        observations: ObservationIndex,
        given: Mapping[Tensor, Values],
        outputs: Mapping[Tensor, Observation],
        histograms: dict[Tensor, ErrorHistogram] | None = None,
    ) -> None:
        self.oracle, self.outputs = oracle, outputs
        self.values = {tensor: TensorValue(tensor, array) for tensor, array in given.items()}
        self.computed: list[TensorValue] = []
        self.matches: dict[TensorValue, Match] = {}  # of those that were seen
        self.rounding: list[Deviation] = []
        self.splits: list[InterpreterSplit] = []  # where the build follows the alternative
        self.unchecked: dict[CpuOperator, str] = {}
        self._observations, self._histograms = observations, histograms
        self._suspects: dict[TensorValue, Deviation] = {}
        self._readers: dict[TensorValue, list[list[TensorValue]]] = defaultdict(list)  # the outputs of each
        self._alternatives: dict[TensorValue, Values] = {}

    def follow(self, nodes: Iterable[Node]) -> None:
        """Compute each operator, and look for its outputs in the simulation."""
        for node in nodes:
            assert isinstance(node, CpuOperator)
            try:
                results = self._compute(node)
            except HostError as error:
                self._skip(node, str(error))
                continue
            for value in results:
                self.values[value.tensor] = value
                if value.array.size and (match := self._locate(value)):
                    self._compare(value, match)

    def first_mismatch(self) -> Deviation | None:
        """The first suspect that the rest of the run bears out. A wrong guess at a tensor is no mismatch."""
        doubtful: list[Deviation] = []
        for suspect in self._suspects.values():
            value, expected, match, *_ = suspect
            if value.tensor in self.outputs:
                return _origin(suspect, doubtful)
            if any(self._observations.claims[part] > max(match.similarity, SIMILAR) for part in match.parts):
                continue  # it is some other tensor
            as_seen = dict(self._explained(value, match.values, match))
            as_expected = dict(self._explained(value, expected, match))
            if as_expected.keys() - as_seen:
                continue  # the simulation went on from the right values
            if as_expected and as_seen.keys() == as_expected.keys() and self.oracle.has_lookalikes:
                continue  # nothing that follows tells the two apart
            if all(_same(values, match.values) for values in as_seen.values()) and self._is_fused(suspect):
                continue
            plausible = match.is_likely and not _same(np.sort(match.values, None), np.sort(expected, None))
            if as_seen and (plausible or not as_expected):
                return _origin(suspect, doubtful)
            if plausible:  # the next layer is wrong too, or is not to be seen
                doubtful.append(suspect)
        return None

    def _compute(self, node: CpuOperator) -> list[TensorValue]:
        if any(tensor not in self.values for tensor in node.inputs):
            raise HostError("it follows a layer that could not be checked")
        operands = [self.values[tensor] for tensor in node.inputs]
        arrays = zip(node.outputs, self.oracle.run(node, [value.array for value in operands]), strict=True)
        results = [
            TensorValue(tensor, array, node, operands, position, is_seen=False)
            for position, (tensor, array) in enumerate(arrays, len(self.computed))
        ]
        self.computed += results
        for operand in operands if results else ():
            self._readers[operand].append(results)
        return results

    def _skip(self, node: CpuOperator, reason: str) -> None:
        """With no oracle for a layer, go on from what the simulation made of it, if that has its name."""
        self.unchecked[node] = reason
        for tensor in node.outputs:
            self.values.pop(tensor, None)
            if (array := self._observations.named(tensor)) is not None:
                self.values[tensor] = TensorValue(tensor, array)

    def _find(self, tensor: Tensor, expected: Values, *, equal_only: bool = False) -> Match | None:
        if tensor in self.outputs:
            return whole(self.outputs[tensor], expected)
        return self._observations.find(tensor.name, expected, equal_only=equal_only)

    def _locate(self, value: TensorValue) -> Match | None:
        """By the values of either interpreter. One that leaves its input unchanged would find only that."""
        match = self._find(value.tensor, value.array)
        is_equal = match is not None and match.similarity == EQUAL
        if match and is_equal and all(map(self._observations.is_free, match.parts)):
            return match
        if _same(alternative := self._alternative(value), value.array):
            return match
        matches = (None if is_equal else match, self._find(value.tensor, alternative))
        return max(filter(None, matches), key=lambda each: each.similarity, default=None)

    def _compare(self, value: TensorValue, match: Match) -> None:
        deviation, is_right = Deviation(value, value.array, match), _same(match.values, value.array)
        if not is_right and (match.is_likely or value.tensor in self.outputs):
            deviation, is_right = self._weigh(deviation)
        if not is_right:
            self._suspects[value] = deviation
            self._observations.claim(match, match.similarity)
            return
        self._record(deviation)
        value.is_alias = not any(map(self._observations.is_free, match.parts))
        value.array, value.is_seen, self.matches[value] = match.values, True, match
        self._observations.claim(match, EQUAL)

    def _weigh(self, found: Deviation) -> tuple[Deviation, bool]:
        """The deviation from the nearer interpreter, and whether no more than rounding is left of it."""
        layers = [found.value, *found.value.unseen_before(MAX_FUSED)]
        deviation, arrays = min(self._expectations(found, layers), key=lambda each: each[0].differing)
        if not deviation.differing:
            return deviation, True
        limit = combined_limit(self.oracle, layers)
        if self._histograms is None or limit is None or deviation.expected.dtype.kind not in "iu":
            return deviation, False
        if excess := self._histogram(deviation).excess(limit):
            is_small = np.abs(deviation.match.values - deviation.expected.astype(np.int64)).max() == 1
            return deviation._replace(cause=excess if is_small else None), False
        return deviation, is_within_rounding(self.oracle, layers, arrays, deviation.match.values)

    def _expectations(
        self, found: Deviation, layers: list[TensorValue]
    ) -> Iterator[tuple[Deviation, dict[TensorValue, Values]]]:
        """By the preferred interpreter, and then with the alternative one for each of the layers in turn."""
        value, actual = found.value, found.match.values
        assert value.node
        expected = value.array
        with suppress(HostError):
            undecided = self.oracle.undecided(value.node, [each.array for each in value.operands], actual)
            expected = np.where(undecided, actual, expected)
        yield found._replace(expected=expected), {value: expected}
        for place, layer in enumerate(layers):
            if _same(self._alternative(layer), layer.array):
                continue
            arrays = {layer: self._alternative(layer)}
            for later in reversed(layers[:place]):
                if arrays.keys() & later.operands:
                    arrays[later] = later.recomputed(
                        self.oracle, [arrays.get(x, x.array) for x in later.operands]
                    )
            yield found._replace(expected=arrays[value], alternative=layer), arrays

    def _alternative(self, value: TensorValue) -> Values:
        if value not in self._alternatives:
            operands = [operand.array for operand in value.operands]
            self._alternatives[value] = value.recomputed(self.oracle, operands, alternative=True)
        return self._alternatives[value]

    def _histogram(self, deviation: Deviation) -> ErrorHistogram:
        tensor, earlier = deviation.value.tensor, self._histograms or {}
        return ErrorHistogram.of(tensor, deviation.expected, deviation.match.values) + earlier.get(tensor)

    def _record(self, deviation: Deviation) -> None:
        """A tensor has a histogram from its first rounding difference on."""
        if layer := deviation.alternative:
            self.splits.append(InterpreterSplit(layer, layer.array, self._alternative(layer)))
        is_rounded = not _same(deviation.match.values, deviation.expected)
        if is_rounded:
            self.rounding.append(deviation)
        if self._histograms is not None and (is_rounded or deviation.value.tensor in self._histograms):
            self._histograms[deviation.value.tensor] = self._histogram(deviation)

    def _is_fused(self, suspect: Deviation) -> bool:
        """Whether its match is that of a later layer, such as an activation that was fused behind it."""
        for value in self._following(suspect.value):
            if value.is_seen and _same(value.array, suspect.match.values):
                return True
            later = self._suspects.get(value)
            if (
                later
                and _same(later.match.values, suspect.match.values)
                and not _same(later.expected, suspect.expected)
                and (value.tensor in self.outputs or self._is_read(later))
            ):
                return True
        return False

    def _following(self, value: TensorValue, depth: int = MAX_FUSED) -> Iterator[TensorValue]:
        """What is computed from a value, up to the next ones that were seen."""
        for output in chain.from_iterable(self._readers[value] if depth else ()):
            yield output
            if not output.is_seen:
                yield from self._following(output, depth - 1)

    def _is_read(self, suspect: Deviation) -> bool:
        return any(True for _ in self._explained(suspect.value, suspect.match.values, suspect.match))

    def _explained(
        self, value: TensorValue, array: Values, own: Match, depth: int = MAX_FUSED
    ) -> Iterator[tuple[TensorValue, Values]]:
        """Later results in the simulation that these values would give, up to the next known good ones."""
        for outputs in self._readers[value] if depth else ():
            node, operands = outputs[0].node, outputs[0].operands
            assert node
            results = attempt(self.oracle, node, [array if x is value else x.array for x in operands])
            for output, result in zip(outputs, results, strict=False):
                found = self._find(output.tensor, result, equal_only=True) if result.size else None
                if found and found.similarity == EQUAL and not found.parts.keys() & own.parts:
                    yield output, result
                if not output.is_seen:
                    yield from self._explained(output, result, own, depth - 1)


def _origin(wrong: Deviation, doubtful: list[Deviation]) -> Deviation:
    """The first of the doubtful tensors that a wrong one was computed from, or else that one itself."""
    before = set(wrong.value.unseen_before())
    return next((earlier for earlier in doubtful if earlier.value in before), wrong)


def _same(one: Values, other: Values) -> bool:
    """Whatever their shapes."""
    return np.array_equal(one.ravel(), other.ravel(), equal_nan=one.dtype.kind == "f")
