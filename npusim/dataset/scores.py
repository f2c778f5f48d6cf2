"""What a classifier's scores come to: its best classes, and how often they are right."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.dataset.quantisation import dequantised
from npusim.errors import UsageError
from npusim.program import Arrays, Tensor

TOP = 5


class Classification(NamedTuple):
    """What is known of a classifier's task."""

    output: int  # the one that has the scores
    names: Sequence[str] = ()  # of the classes
    labels: NDArray[np.int64] | None = None  # each sample's true class


def class_count(tensor: Tensor) -> int:
    """How many classes an output scores. 0 unless it is one vector of several scores."""
    count = math.prod(tensor.shape)
    return count if count > 1 and count in tensor.shape else 0


def scoring_output(outputs: Sequence[Tensor], chosen: int | None = None) -> int:
    """The number of the output that holds the classes' scores."""
    found = [number for number, tensor in enumerate(outputs) if class_count(tensor)]
    if chosen in found or (chosen is None and len(found) == 1):
        return found[0] if chosen is None else chosen
    shapes = ", ".join(f"{number}: {tensor.shape}" for number, tensor in enumerate(outputs))
    fix = f"choose among {found} with --scores" if found else "none is a vector with a score for each class"
    raise UsageError(f"the model's outputs are {shapes or 'unknown'}; {fix}")


def ranked(scores: NDArray[Any], top: int) -> NDArray[np.intp]:
    """Each sample's best classes. Among equal scores the lowest class is first, as with numpy's argmax."""
    rows = scores.reshape(len(scores), -1)
    descending = -rows if rows.dtype.kind == "f" else ~rows  # negating would overflow an integer
    return np.argsort(descending, axis=1, kind="stable")[:, :top]


@dataclass(frozen=True)
class Accuracy:
    samples: int
    top_1: int  # the samples whose best class is the true one
    k: int
    top_k: int  # those whose true class is among the best `k`
    ties: int  # those whose true class shares the best score with another, so that only its number decided
    top_k_ties: int = 0  # those whose true class is among the best `k`, or is not, only by its number

    @classmethod
    def of(cls, scores: NDArray[Any], labels: ArrayLike, k: int = TOP) -> Self:
        """`scores` has a leading axis of samples, and `labels` a class for each."""
        rows, labels = scores.reshape(len(scores), -1), np.asarray(labels)
        if labels.shape != (len(rows),) or not np.isin(labels, range(rows.shape[1])).all():
            raise UsageError(f"give {len(rows):,} labels, each a class from 0 to {rows.shape[1] - 1}")
        hits = ranked(rows, k) == labels[:, None]
        own, k = np.take_along_axis(rows, labels.astype(np.intp)[:, None], 1), hits.shape[1]
        better, as_good = (rows > own).sum(1), (rows >= own).sum(1)
        ties, top_k_ties = (int(np.sum((better < places) & (places < as_good))) for places in (1, k))
        return cls(len(rows), int(hits[:, 0].sum()), k, int(hits.sum()), ties, top_k_ties)


class ClassRanking(NamedTuple):
    task: Classification
    scores: NDArray[Any]  # real values, with a row for each sample
    best: NDArray[np.intp]  # classes
    accuracy: Accuracy | None

    @classmethod
    def of(cls, outputs: Arrays, tensors: Sequence[Tensor], task: Classification, top: int) -> Self:
        tensor = tensors[task.output]
        scores = dequantised(outputs[task.output], tensor).reshape(-1, class_count(tensor))
        accuracy = None if task.labels is None else Accuracy.of(scores, task.labels, top)
        return cls(task, scores, ranked(scores, top), accuracy)


@dataclass(frozen=True)
class TopClass:
    """How a build's best classes compare with those of its source model, which ran by itself."""

    samples: int
    differing: tuple[int, ...]  # the numbers of the samples on which they differ
    compiled: Accuracy | None = None  # if there were labels
    source: Accuracy | None = None

    @classmethod
    def of(cls, compiled: NDArray[Any], source: NDArray[Any], labels: ArrayLike | None = None) -> Self:
        differing = np.flatnonzero(ranked(compiled, 1) != ranked(source, 1))
        accuracies = [] if labels is None else [Accuracy.of(scores, labels) for scores in (compiled, source)]
        return cls(len(compiled), tuple(differing.tolist()), *accuracies)
