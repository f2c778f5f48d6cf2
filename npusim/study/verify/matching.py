"""Finding a source model's tensors in a run of its compiled form.

A stream has no tensors, only OFMs: whole layers, stripes and depth slices of them, and the scratch results of
operators that Vela took apart. So a tensor is looked for by its name where there is a debug database, and by
its expected values in any case. What is found is a guess, for the comparison to weigh.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from npusim.operations import Kernel
from npusim.program import Node, Stream, Tensor
from npusim.runtime.interpreter import Step
from npusim.study.verify.oracle import Values

EQUAL = np.inf  # the similarity of equal values
SIMILAR = 0.5  # a similarity below this is put down to chance
_SAMPLE = 8192  # elements enough to estimate a similarity from
_STARTS = 16  # how many free observations of each kind could begin a tensor
_LOOKAHEAD = 4  # layers that look the same, and whose stripes interleave in a cascade


@dataclass(frozen=True, eq=False)
class Observation:
    """What a kernel wrote, or a tensor that a node handed back to the host."""

    values: Values
    name: str | None
    node: Node | None
    place: Kernel | Tensor

    @property
    def kind(self) -> Hashable:
        """What the observations of one layer share."""
        kernel = self.place
        if isinstance(kernel, Tensor) or kernel.output is None:
            return self
        return self.node, self.name, kernel.function, kernel.window.taps, kernel.output.zero_point

    def offset(self, element: int) -> int | None:
        """The stream offset of the operation that wrote an element."""
        if isinstance(self.place, Kernel):
            return self.place.offset
        if not isinstance(self.node, Stream):
            return None
        byte = self.place.offset + element * self.place.dtype.itemsize
        for operation in reversed(self.node.operations):
            for _, ranges, writes in operation.accesses():
                extent = self.node.regions.get(ranges.region)
                if writes and extent and extent.buffer is self.place.buffer:
                    distances = byte - extent.offset - ranges.starts()
                    if np.any((distances >= 0) & (distances < ranges.length)):
                        return operation.offset
        return None


class Match(NamedTuple):
    """Observations that together could be a tensor."""

    values: Values
    parts: dict[Observation, tuple[slice, ...]]  # where each lies, in rows, columns and channels
    similarity: float
    is_named: bool = False

    @property
    def is_likely(self) -> bool:
        return self.is_named or self.similarity >= SIMILAR

    def origin(self, element: int) -> tuple[Node | None, int | None]:
        """The node and the stream offset that wrote an element."""
        owners = _as_rows(np.zeros(self.values.shape, int))
        for number, where in enumerate(self.parts.values()):
            owners[where] = number
        observation = list(self.parts)[owners.flat[element]]
        return observation.node, observation.offset(element)


def observe(steps: Iterable[Step]) -> Iterator[Observation]:
    for step in steps:
        if isinstance(operation := step.operation, Kernel) and operation.output:
            name = step.layer.name if step.layer else None
            yield Observation(step.read(operation.output.ofm)[0], name, step.node, operation)


def whole(observation: Observation, expected: Values) -> Match:
    values = observation.values.reshape(expected.shape)
    return Match(values, {observation: ()}, similarity(values, expected))


def similarity(actual: Values, expected: Values) -> float:
    """The correlation, which a changed bias or scale leaves high, or else the share of equal elements.

    Values that are nowhere more than a step apart rank above 1, and so above any rescaled copy.
    """
    if np.array_equal(actual, expected, equal_nan=actual.dtype.kind == "f"):
        return EQUAL
    step = actual.size // _SAMPLE * 2 + 1  # odd, so as to meet every channel of most tensors
    a, b = (x.ravel()[::step].astype(np.float64) for x in (actual, expected))
    with np.errstate(all="ignore"):
        equal, is_close = np.count_nonzero(a == b) / a.size, np.abs(a - b).max() <= 1
        a, b = a - a.sum() / a.size, b - b.sum() / b.size
        score = float(np.fmax(a @ b / np.sqrt((a @ a) * (b @ b)), equal))
    return 1 + equal if is_close and score >= SIMILAR else score


# How well an observation fits the values expected of it. It is negative for one that is ruled out.
Ranking = Callable[[Observation, Values], float]


class ObservationIndex:
    """All that one run wrote, and how strongly each observation has been taken for some tensor."""

    def __init__(self, observations: Iterable[Observation]) -> None:
        self.claims: dict[Observation, float] = defaultdict(float)
        self._order: dict[Observation, int] = {}
        self._by_size: dict[Hashable, list[Observation]] = defaultdict(list)
        self._by_width: dict[Hashable, dict[Hashable, list[Observation]]] = defaultdict(
            dict
        )  # and then by kind
        for observation in observations:
            self._order[observation] = len(self._order)
            self._by_size[observation.values.dtype, observation.values.size].append(observation)
            if isinstance(observation.place, Kernel):
                kinds = self._by_width[observation.values.dtype, observation.values.shape[1]]
                kinds.setdefault(observation.kind, []).append(observation)

    def claim(self, match: Match, strength: float) -> None:
        for observation in match.parts:
            self.claims[observation] = max(self.claims[observation], strength)

    def named(self, tensor: Tensor) -> Values | None:
        """The last whole observation with a tensor's name."""
        observations = reversed(self._by_size[tensor.dtype, tensor.nbytes // tensor.dtype.itemsize])
        return next(
            (
                observation.values.reshape(tensor.shape)
                for observation in observations
                if observation.name == tensor.name
            ),
            None,
        )

    def find(self, name: str, expected: Values, *, equal_only: bool = False) -> Match | None:
        """The best guess at a tensor: by name, by similarity, or else the earliest free observation."""
        rows = _as_rows(expected)
        firsts = {*self._by_size[rows.dtype, rows.size]}
        for siblings in self._by_width[rows.dtype, rows.shape[1]].values():
            firsts.update(islice((s for s in siblings if self.is_free(s) and _fits(s, rows, 0, 0)), _STARTS))
        for is_named in (True, False):
            starts = sorted((s for s in firsts if (s.name == name) == is_named), key=self._order.__getitem__)
            for rank in (
                (_rank_if_equal,) if equal_only else (_rank_if_equal, self._rank)
            ):  # the quick one first
                if match := self._best(starts, expected, rank):
                    return match._replace(is_named=is_named)
        return None

    def is_free(self, observation: Observation) -> bool:
        return self.claims[observation] < EQUAL

    def _best(self, starts: list[Observation], expected: Values, rank: Ranking) -> Match | None:
        rows = _as_rows(expected)
        ranks = {start: score for start in starts if (score := rank(start, _part(start, rows, 0, 0))) >= 0}
        guesses: list[Match] = []
        for first in sorted(ranks, key=ranks.__getitem__, reverse=True)[:_LOOKAHEAD]:
            # Stripes of different layers can be equal, so an equal first one settles nothing.
            if guesses and (ranks[first] < EQUAL or guesses[-1].similarity == EQUAL):
                break
            if guess := self._assemble(first, expected, rank if ranks[first] else None):
                guesses.append(guess)
        return max(guesses, key=lambda guess: guess.similarity, default=None)

    def _rank(self, observation: Observation, expected: Values) -> float:
        if not self.is_free(observation):
            return _rank_if_equal(observation, expected)
        score = similarity(observation.values.reshape(expected.shape), expected)
        return score if score >= SIMILAR else 0

    def _assemble(self, first: Observation, expected: Values, rank: Ranking | None) -> Match | None:
        """Follow a first observation with the rest of its layer: in depth, then in height.

        Without a ranking, each is simply the next that fits.
        """
        if first.values.size == expected.size:
            return whole(first, expected)
        rows = _as_rows(expected)
        siblings = self._by_width[rows.dtype, rows.shape[1]][first.kind]
        values, parts = np.empty_like(rows), {}
        position, row, channel = siblings.index(first), 0, 0
        while True:
            part = siblings[position]
            parts[part] = where = _where(part, row, channel)
            values[where] = part.values
            row, channel = (row, where[2].stop) if where[2].stop < rows.shape[2] else (where[0].stop, 0)
            if row == len(rows):
                return Match(values.reshape(expected.shape), parts, similarity(values, rows))
            later = (i for i in range(position + 1, len(siblings)) if _fits(siblings[i], rows, row, channel))
            level = (i for i in later if not channel or len(siblings[i].values) == len(part.values))
            ranks = {}
            for i in islice(level, _LOOKAHEAD if rank else 1):
                ranks[i] = rank(siblings[i], _part(siblings[i], rows, row, channel)) if rank else 0
                if ranks[i] == EQUAL:
                    break
            if not ranks or (rank is _rank_if_equal and EQUAL not in ranks.values()):
                return None
            position = max(ranks, key=ranks.__getitem__)


def _rank_if_equal(observation: Observation, expected: Values) -> float:
    values = observation.values.reshape(expected.shape)
    return EQUAL if np.array_equal(values, expected, equal_nan=values.dtype.kind == "f") else -1


def _part(observation: Observation, rows: Values, row: int, channel: int) -> Values:
    """Of a tensor, what an observation would be if it began at this row and channel."""
    return rows if observation.values.size == rows.size else rows[_where(observation, row, channel)]


def _as_rows(tensor: Values) -> Values:
    return tensor.reshape(-1, *(1, 1, *tensor.shape)[-2:])


def _where(observation: Observation, row: int, channel: int) -> tuple[slice, ...]:
    height, _, depth = observation.values.shape
    return slice(row, row + height), slice(None), slice(channel, channel + depth)


def _fits(observation: Observation, rows: Values, row: int, channel: int) -> bool:
    height, _, depth = observation.values.shape
    return bool(row + height <= rows.shape[0] and channel + depth <= rows.shape[2])
