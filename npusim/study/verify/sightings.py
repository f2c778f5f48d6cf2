"""Finding a source model's tensors in a run of its compiled form.

A stream has no tensors, only OFMs: whole layers, stripes and depth slices of them, and the scratch results of
operators that Vela took apart. So a tensor is looked for by its name where there is a debug database, and by
its expected values in any case. What is found is a guess, for `judge` to weigh.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.device import Step
from npusim.operations import Kernel, Operation, Wait
from npusim.program import Node, Stream, Tensor

Array = NDArray[Any]

EQUAL = np.inf  # the resemblance of equal values
ALIKE = 0.5  # a resemblance below this is put down to chance
_SAMPLE = 8192  # elements enough to judge a resemblance by
_STARTS = 16  # how many free pieces of each kind could begin a tensor
_LOOKAHEAD = 4  # layers that look the same, and whose stripes interleave in a cascade


@dataclass(frozen=True, eq=False)
class Piece:
    """What a kernel wrote, or a tensor that a node handed back to the host."""

    values: Array
    name: str | None
    node: Node | None
    place: Kernel | Tensor

    @property
    def kind(self) -> Hashable:
        """What the pieces of one layer share."""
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


class Sighting(NamedTuple):
    """Pieces that together could be a tensor."""

    values: Array
    parts: dict[Piece, tuple[slice, ...]]  # where each lies in the tensor, seen as rows, columns and channels
    resemblance: float
    is_named: bool = False

    @property
    def is_likely(self) -> bool:
        return self.is_named or self.resemblance >= ALIKE

    def origin(self, element: int) -> tuple[Node | None, int | None]:
        """The node and the stream offset that wrote an element."""
        owners = _as_rows(np.zeros(self.values.shape, int))
        for number, where in enumerate(self.parts.values()):
            owners[where] = number
        piece = list(self.parts)[owners.flat[element]]
        return piece.node, piece.offset(element)


def observe(steps: Iterable[Step]) -> Iterator[Piece]:
    for step in steps:
        node, operation = step.node, step.operation
        if isinstance(operation, Kernel) and operation.output:
            name = step.layer.name if step.layer else None
            yield Piece(step.read(operation.output.ofm)[0], name, node, operation)
        if operation is _last_work(node):
            yield from (Piece(step.read(tensor), tensor.name, node, tensor) for tensor in node.outputs)


def _last_work(node: Node) -> Operation | None:
    """The operation of a node's last step. A CPU operator's only step has none."""
    operations = node.operations if isinstance(node, Stream) else ()
    return next((last for last in reversed(operations) if not isinstance(last, Wait)), None)


def whole(piece: Piece, expected: Array) -> Sighting:
    values = piece.values.reshape(expected.shape)
    return Sighting(values, {piece: ()}, resemblance(values, expected))


def resemblance(actual: Array, expected: Array) -> float:
    """The correlation, which a changed bias or scale leaves high, or else the share of equal elements."""
    if np.array_equal(actual, expected, equal_nan=actual.dtype.kind == "f"):
        return EQUAL
    step = actual.size // _SAMPLE * 2 + 1  # odd, so as to meet every channel of most tensors
    a, b = (x.ravel()[::step].astype(np.float64) for x in (actual, expected))
    equal = np.mean(a == b)
    with np.errstate(all="ignore"):
        a, b = a - a.mean(), b - b.mean()
        return float(np.fmax(np.sum(a * b) / np.sqrt(np.sum(a * a) * np.sum(b * b)), equal))


class Pieces:
    """All that one run wrote, and how strongly each piece has been taken for some tensor."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.claims: dict[Piece, float] = defaultdict(float)
        self._order: dict[Piece, int] = {}
        self._by_size: dict[Hashable, list[Piece]] = defaultdict(list)
        self._by_width: dict[Hashable, dict[Hashable, list[Piece]]] = defaultdict(dict)  # and then by kind
        for piece in pieces:
            self._order[piece] = len(self._order)
            self._by_size[piece.values.dtype, piece.values.size].append(piece)
            if isinstance(piece.place, Kernel):
                kinds = self._by_width[piece.values.dtype, piece.values.shape[1]]
                kinds.setdefault(piece.kind, []).append(piece)

    def claim(self, sighting: Sighting, strength: float) -> None:
        for piece in sighting.parts:
            self.claims[piece] = max(self.claims[piece], strength)

    def named(self, tensor: Tensor) -> Array | None:
        """The last whole piece with a tensor's name."""
        pieces = reversed(self._by_size[tensor.dtype, tensor.nbytes // tensor.dtype.itemsize])
        return next(
            (piece.values.reshape(tensor.shape) for piece in pieces if piece.name == tensor.name), None
        )

    def find(self, name: str, expected: Array) -> Sighting | None:
        """The best guess at a tensor: by name, by resemblance, or else the earliest free piece."""
        rows = _as_rows(expected)
        firsts = {*self._by_size[rows.dtype, rows.size]}
        for siblings in self._by_width[rows.dtype, rows.shape[1]].values():
            firsts.update(islice((p for p in siblings if self._is_free(p) and _fits(p, rows, 0, 0)), _STARTS))
        for is_named in (True, False):
            starts = sorted((p for p in firsts if (p.name == name) == is_named), key=self._order.__getitem__)
            ranks = {piece: rank for piece in starts if (rank := self._rank(piece, rows, 0, 0)) >= 0}
            guesses: list[Sighting] = []
            for first in sorted(ranks, key=ranks.__getitem__, reverse=True)[:_LOOKAHEAD]:
                # Stripes of different layers can be equal, so an equal first piece settles nothing.
                if guesses and (ranks[first] < EQUAL or guesses[-1].resemblance == EQUAL):
                    break
                if guess := self._assemble(first, expected, _LOOKAHEAD if ranks[first] else 1):
                    guesses.append(guess._replace(is_named=is_named))
            if guesses:
                return max(guesses, key=lambda guess: guess.resemblance)
        return None

    def _is_free(self, piece: Piece) -> bool:
        return self.claims[piece] < EQUAL

    def _rank(self, piece: Piece, rows: Array, row: int, channel: int) -> float:
        """Negative for a piece that differs and is known to be another tensor."""
        box = rows if piece.values.size == rows.size else rows[_where(piece, row, channel)]
        values = piece.values.reshape(box.shape)
        if not self._is_free(piece):
            return EQUAL if np.array_equal(values, box) else -1
        return score if (score := resemblance(values, box)) >= ALIKE else 0

    def _assemble(self, first: Piece, expected: Array, lookahead: int) -> Sighting | None:
        """Follow a first piece with the rest of its layer: in depth, then in height."""
        if first.values.size == expected.size:
            return whole(first, expected)
        rows = _as_rows(expected)
        siblings = self._by_width[rows.dtype, rows.shape[1]][first.kind]
        values, parts = np.empty_like(rows), {}
        position, row, channel = siblings.index(first), 0, 0
        while True:
            piece = siblings[position]
            parts[piece] = where = _where(piece, row, channel)
            values[where] = piece.values
            row, channel = (row, where[2].stop) if where[2].stop < rows.shape[2] else (where[0].stop, 0)
            if row == len(rows):
                return Sighting(values.reshape(expected.shape), parts, resemblance(values, rows))
            later = (i for i in range(position + 1, len(siblings)) if _fits(siblings[i], rows, row, channel))
            level = (i for i in later if not channel or len(siblings[i].values) == len(piece.values))
            ranks = {}
            for i in islice(level, lookahead):
                ranks[i] = self._rank(siblings[i], rows, row, channel) if lookahead > 1 else 0
                if ranks[i] == EQUAL:
                    break
            if not ranks:
                return None
            position = max(ranks, key=ranks.__getitem__)


def _as_rows(tensor: Array) -> Array:
    return tensor.reshape(-1, *(1, 1, *tensor.shape)[-2:])


def _where(piece: Piece, row: int, channel: int) -> tuple[slice, ...]:
    height, _, depth = piece.values.shape
    return slice(row, row + height), slice(None), slice(channel, channel + depth)


def _fits(piece: Piece, rows: Array, row: int, channel: int) -> bool:
    height, _, depth = piece.values.shape
    return bool(row + height <= rows.shape[0] and channel + depth <= rows.shape[2])
