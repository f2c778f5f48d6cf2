"""How far rounding alone could move a value, in its own layer or in those fused before it."""

from collections.abc import Iterator, Sequence

import numpy as np

from npusim.study.verify.oracle import Oracle
from npusim.study.verify.sightings import Array
from npusim.study.verify.values import Call, Value

Bounds = tuple[Array, Array]  # the lowest and highest of each element; one array twice if there is no leeway


class Leeway:
    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self._known: dict[Value, Bounds] = {}

    def allows(self, value: Value, actual: Array) -> bool:
        low, high = self._bounds(value)
        return bool(np.all((low <= actual) & (actual <= high)))

    def _bounds(self, value: Value) -> Bounds:
        if value.is_seen or value.call is None:
            return value.array, value.array
        if value not in self._known:
            low, high = self._inherited(value, value.call)
            if self._oracle.may_round_apart(value.call.node):
                limits = np.iinfo(value.array.dtype)
                low, high = np.asarray(low - (low > limits.min)), np.asarray(high + (high < limits.max))
            self._known[value] = low, high
        return self._known[value]

    def _inherited(self, value: Value, call: Call) -> Bounds:
        """What the leeway of its operands makes of a value."""
        operands = [self._bounds(operand) for operand in call.inputs]
        if all(low is high for low, high in operands):
            return value.array, value.array
        attempts = (self._oracle.attempt(call.node, corner) for corner in _corners(operands))
        results = [value.array, *(outputs[call.outputs.index(value)] for outputs in attempts if outputs)]
        return np.min(results, axis=0), np.max(results, axis=0)


def _corners(operands: Sequence[Bounds]) -> Iterator[list[Array]]:
    """Operands at their extremes: all together, and the first against the rest, as a subtraction needs."""
    first, *rest = operands
    for extreme in first:
        for side in (0, 1) if rest else (0,):
            yield [extreme, *(bounds[side] for bounds in rest)]
