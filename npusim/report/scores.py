"""A classifier's results on the terminal."""

from collections.abc import Iterator, Sequence

import numpy as np
from rich.console import RenderableType

from npusim.dataset.scores import Accuracy, Classification, ClassRanking, TopClass
from npusim.report.terminal import facts, table
from npusim.report.text import clipped, counted, short_name

SHOWN = 8  # samples


def ranking_parts(ranking: ClassRanking, files: Sequence[object]) -> Iterator[RenderableType]:
    task, scores, best, accuracy = ranking
    labels = task.labels
    if len(scores) == 1:
        rows = ([str(n + 1), _name(task, c), f"{scores[0, c]:.4g}"] for n, c in enumerate(best[0]))
        yield table([">rank", "class", ">score"], rows)
    else:
        listed = np.arange(len(scores)) if labels is None else np.flatnonzero(best[:, 0] != labels)
        rows = (
            [
                _sample(number, files),
                *([] if labels is None else [_name(task, labels[number])]),
                ", ".join(f"{_name(task, c)} {scores[number, c]:.3g}" for c in best[number]),
            ]
            for number in listed[:SHOWN]
        )
        kind = "sample" if labels is None else "wrong sample"
        name = f"{kind} (first {SHOWN} of {len(listed):,})" if len(listed) > SHOWN else kind
        if len(listed):
            yield table(
                [name, *([] if labels is None else ["true class"]), "best classes, with scores"], rows
            )
    if accuracy:
        yield facts(_accuracy_rows(accuracy, scores.shape[1]))


def _accuracy_rows(accuracy: Accuracy, classes: int) -> dict[str, str]:
    counts = {1: (accuracy.top_1, accuracy.ties)}
    if 1 < accuracy.k < classes:
        counts[accuracy.k] = accuracy.top_k, accuracy.top_k_ties
    return {
        f"top-{k} accuracy": _rate(hits, accuracy.samples)
        + f"; in {counted(ties, 'sample')} scores tie, and the lowest class number decided" * bool(ties)
        for k, (hits, ties) in counts.items()
    }


def top_class_rows(found: TopClass, files: Sequence[object] = ()) -> dict[str, str]:
    differing = found.differing
    text = f"the same as the source's on all {counted(found.samples, 'sample')}"
    if differing:
        some = ", ".join(_sample(number, files) for number in differing[:SHOWN])
        text = f"differs from the source's on {_rate(len(differing), found.samples)}: {some}"
    rows = {"top class": text + ", ..." * (len(differing) > SHOWN)}
    if found.compiled and found.source:
        ours, theirs = (_rate(each.top_1, each.samples) for each in (found.compiled, found.source))
        rows["top-1 accuracy"] = f"{ours}; the source has {theirs}"
    return rows


def _rate(part: int, whole: int) -> str:
    return f"{part / whole:.2%} ({part:,} of {whole:,})"


def _sample(number: int, files: Sequence[object]) -> str:
    return short_name(str(files[number]), 32) if files else str(number)


def _name(task: Classification, number: int) -> str:
    return clipped(task.names[number], 24) if task.names else f"#{number}"
