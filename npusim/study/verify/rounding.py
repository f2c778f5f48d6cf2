"""Whether rounding explains a difference: by its size, by how often it occurs, and by its direction."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from npusim.program import Tensor
from npusim.study.verify.oracle import Oracle, RoundingLimit, TensorValue, Values

CHANCE = 1e-8  # a limit counts as exceeded if a layer that keeps to it would seem to no more often than this
_BINS = 256  # on each side of the zero point: one for every 8-bit value
_CHANNELS = 2048  # more than these share their bins

ValueRange = tuple[Values, Values]  # the lowest and highest of each element; one array twice if it is exact


def combined_limit(oracle: Oracle, layers: Sequence[TensorValue]) -> RoundingLimit | None:
    """For the first of these layers, given that the others come before it and were not seen."""
    own, *earlier = (oracle.rounding_limit(layer.node) if layer.node else None for layer in layers)
    if not any(earlier):
        return own
    share = sum(limit.share for limit in (own, *earlier) if limit)
    return RoundingLimit(share, share)  # the zero point may have moved on the way


def is_within_rounding(
    oracle: Oracle, layers: Sequence[TensorValue], expected: Mapping[TensorValue, Values], actual: Values
) -> bool:
    """Whether one step in each layer that may round could give this. `expected` replaces their own arrays."""
    ranges: dict[TensorValue, ValueRange] = {}
    for layer in reversed(layers):
        low = high = expected.get(layer, layer.array)
        operands = [ranges.get(operand, (operand.array, operand.array)) for operand in layer.operands]
        if any(least is not most for least, most in operands):
            results = [low, *(layer.recomputed(oracle, corner) for corner in _corners(operands))]
            low, high = np.min(results, axis=0), np.max(results, axis=0)
        if layer.node and oracle.rounding_limit(layer.node):
            limits = np.iinfo(layer.array.dtype)
            low, high = np.asarray(low - (low > limits.min)), np.asarray(high + (high < limits.max))
        ranges[layer] = low, high
    low, high = ranges[layers[0]]
    return bool(np.all((low <= actual) & (actual <= high)))


def _corners(operands: Sequence[ValueRange]) -> Iterator[list[Values]]:
    """Operands at their extremes: all together, and the first against the rest, as a subtraction needs."""
    first, *rest = operands
    for extreme in first:
        for side in (0, 1) if rest else (0,):
            yield [extreme, *(bounds[side] for bounds in rest)]


@dataclass(frozen=True)
class ErrorHistogram:
    """How often a tensor came out lower than, equal to and higher than each expected value, by channel.

    Its tests weigh every value alike, however often it occurred. So a flat background that happens to lie
    on a tie counts once, and the zeros behind a ReLU do not drown the other values.
    """

    counts: NDArray[np.uint32]  # by outcome, channel, side of the zero point and value

    @classmethod
    def of(cls, tensor: Tensor, expected: Values, actual: Values) -> Self:
        depth = (1, *expected.shape)[-1]
        wanted, found = (array.reshape(-1, depth).astype(np.int64) for array in (expected, actual))
        shape = 3, min(depth, _CHANNELS), 2, _BINS
        outcomes, channels = np.sign(found - wanted) + 1, np.arange(depth) % _CHANNELS
        bins = np.ravel_multi_index((outcomes, channels, wanted > tensor.zero_point, wanted % _BINS), shape)
        return cls(np.bincount(bins.ravel(), minlength=math.prod(shape)).astype(np.uint32).reshape(shape))

    def __add__(self, other: "ErrorHistogram | None") -> "ErrorHistogram":
        return ErrorHistogram(self.counts + other.counts) if other else self

    def excess(self, limit: RoundingLimit) -> str | None:
        """How the whole tensor, or else a channel, is beyond the limit, if one is."""
        differing = np.flatnonzero(self.counts[::2].any(axis=(0, 2, 3)))
        groups = np.concatenate([self.counts.sum(1, keepdims=True), self.counts[:, differing]], axis=1)
        totals = groups.sum(0)
        values = np.count_nonzero(totals, axis=-1)  # by group and side
        lower, _, higher = (groups / np.maximum(totals, 1)).sum(-1)
        too_often = _exceeds((lower + higher).sum(-1), values.sum(-1), limit.share)
        one_way = np.any([_exceeds(off, values, limit.one_way).all(-1) for off in (lower, higher)], axis=0)
        if not (failed := too_often | one_way).any():
            return None
        group = int(failed.argmax())
        low, high = (off[group].sum() / values[group].sum() for off in (lower, higher))
        owner = f"channel {differing[group - 1]}'s" if group else "its"
        allowed = f"{limit.share:.1%}" if too_often[group] else f"{limit.one_way:.1%} in one direction"
        return (
            f"{low:.0%} of {owner} distinct values are too low and {high:.0%} too high,"
            f" where rounding explains {allowed}"
        )


def _exceeds(count: Values, trials: Values, share: float) -> NDArray[np.bool_]:
    """Chernoff's bound on a binomial tail, which holds for fractional counts too."""
    if share >= 1:
        return np.zeros(count.shape, bool)
    found = np.clip(count / np.maximum(trials, 1), share, 1 - 1e-12)
    divergence = found * np.log(found / share) + (1 - found) * np.log((1 - found) / (1 - share))
    return np.asarray(trials * divergence > -math.log(CHANCE))
