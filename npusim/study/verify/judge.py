"""One input through the source model, layer by layer, beside what the simulation wrote.

Each layer is given the simulation's own inputs, so a rounding difference is never passed on to later layers.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from npusim.errors import HostError
from npusim.program import CpuOperator, Node, Tensor
from npusim.study.verify.leeway import Leeway
from npusim.study.verify.oracle import Oracle
from npusim.study.verify.sightings import ALIKE, EQUAL, Array, Piece, Pieces, Sighting, whole
from npusim.study.verify.values import Call, Value

_REACH = 6  # how many layers in a row a compiler could fuse, or fold into addressing


class Deviation(NamedTuple):
    value: Value
    expected: Array
    sighting: Sighting
    is_output: bool


class Judge:
    """Starts from the `given` inputs and state. With `exact`, no difference is put down to rounding."""

    def __init__(
        self,
        oracle: Oracle,
        pieces: Pieces,
        given: Mapping[Tensor, Array],
        outputs: Mapping[Tensor, Piece],
        exact: bool = False,
    ) -> None:
        self.oracle, self.pieces, self.outputs, self.exact = oracle, pieces, outputs, exact
        self.values = {tensor: Value(tensor, array) for tensor, array in given.items()}
        self.rounding: list[Deviation] = []
        self.unchecked: dict[CpuOperator, str] = {}
        self._suspects: list[Deviation] = []
        self._leeway = Leeway(oracle)

    def follow(self, nodes: Iterable[Node]) -> None:
        """Compute each operator, and look for its outputs in the simulation."""
        for node in nodes:
            assert isinstance(node, CpuOperator)
            self._follow(node)

    def _follow(self, node: CpuOperator) -> None:
        try:
            if any(tensor not in self.values for tensor in node.inputs):
                raise HostError("it follows a layer that could not be checked")
            call = Call(node, [self.values[tensor] for tensor in node.inputs])
            results = self.oracle.run(node, [value.array for value in call.inputs])
        except HostError as error:
            self._skip(node, str(error))
            return
        for value in call.inputs:
            value.readers.append(call)
        call.outputs = [
            Value(t, array, call, is_seen=False) for t, array in zip(node.outputs, results, strict=True)
        ]
        for value in call.outputs:
            self.values[value.tensor] = value
            if value.array.size:
                self._compare(value, call)

    def first_mismatch(self) -> Deviation | None:
        """The first suspect that the rest of the run bears out. A wrong guess at a tensor is no mismatch."""
        doubtful = None
        for suspect in self._suspects:
            value, expected, sighting, is_output = suspect
            if is_output:
                return doubtful or suspect
            if any(self.pieces.claims[piece] > max(sighting.resemblance, ALIKE) for piece in sighting.parts):
                continue  # it is some other tensor
            as_seen = set(self._explained(value, sighting.values, sighting))
            as_expected = set(self._explained(value, expected, sighting))
            if as_expected - as_seen:
                continue  # the simulation went on from the right values
            shuffled = np.array_equal(np.sort(sighting.values, None), np.sort(expected, None))
            plausible = sighting.is_likely and not shuffled
            if as_seen and (plausible or not as_expected):
                return doubtful or suspect
            if plausible:  # the next layer is wrong too, or is not to be seen
                doubtful = doubtful or suspect
        return None

    def _skip(self, node: CpuOperator, reason: str) -> None:
        """With no oracle for a layer, go on from what the simulation made of it, if that has its name."""
        self.unchecked[node] = reason
        for tensor in node.outputs:
            self.values.pop(tensor, None)
            if (array := self.pieces.named(tensor)) is not None:
                self.values[tensor] = Value(tensor, array)

    def _compare(self, value: Value, call: Call) -> None:
        sighting = self._find(value.tensor, value.array)
        if sighting is None:
            return
        is_output = value.tensor in self.outputs
        is_likely = is_output or sighting.is_likely
        if is_likely and sighting.resemblance < EQUAL:
            inputs, output = [operand.array for operand in call.inputs], call.outputs.index(value)
            value.array = self.oracle.reconsider(call.node, inputs, output, value.array, sighting.values)
        if not np.array_equal(sighting.values, value.array, equal_nan=True):
            deviation = Deviation(value, value.array, sighting, is_output)
            if self.exact or not (is_likely and self._leeway.allows(value, sighting.values)):
                self._suspects.append(deviation)
                self.pieces.claim(sighting, sighting.resemblance)
                return
            self.rounding.append(deviation)
        value.array, value.is_seen = sighting.values, True
        self.pieces.claim(sighting, EQUAL)

    def _find(self, tensor: Tensor, expected: Array) -> Sighting | None:
        if tensor in self.outputs:
            return whole(self.outputs[tensor], expected)
        return self.pieces.find(tensor.name, expected)

    def _explained(self, value: Value, array: Array, own: Sighting, reach: int = _REACH) -> Iterator[Value]:
        """Later results in the simulation that these values would give, up to the next known good ones."""
        for call in value.readers if reach else ():
            results = self.oracle.attempt(call.node, [array if v is value else v.array for v in call.inputs])
            for output, result in zip(call.outputs, results, strict=False):
                found = self._find(output.tensor, result) if result.size else None
                if found and found.resemblance == EQUAL and not found.parts.keys() & own.parts:
                    yield output
                if not output.is_seen:
                    yield from self._explained(output, result, own, reach - 1)
