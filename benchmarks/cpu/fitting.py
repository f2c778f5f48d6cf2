"""Fitting rates that are not negative to counts, by relative error."""

import numpy as np

FOLDS = 5
SLACK = 0.002  # of the root-mean-square error that a term must save to be kept
LEAST = 20  # instructions that any call takes


def fit(rows, counts):
    """A rate for each term that is of use. Terms are added, dropped or swapped while that helps."""
    terms, counts = list(rows[0]), np.array(counts)
    matrix = np.array([[row[term] for term in terms] for row in rows], float) / counts[:, None]
    wanted = 1 - LEAST / counts

    def solve(columns):
        rates = np.linalg.lstsq(matrix[:, columns], wanted)[0]
        error = np.sqrt(np.mean((matrix[:, columns] @ rates - wanted) ** 2))
        return error + SLACK * len(columns) if (rates > 0).all() else np.inf, columns, rates.tolist()

    best, better = (np.inf,), solve([terms.index("calls")])
    while better[0] < best[0] - 1e-9:
        best, kept = better, better[1]
        bases = [kept, *([n for n in kept if n != dropped] for dropped in kept)]
        larger = ([*base, n] for base in bases for n in range(len(terms)) if n not in kept)
        better = min(map(solve, filter(None, (*bases, *larger))))
    rates = {"calls": 0} | {terms[n]: rate for n, rate in sorted(zip(*best[1:], strict=True))}
    return rates | {"calls": rates["calls"] + LEAST}


def left_out_errors(rows, counts):
    """The relative error of each count, under the rates that fit the folds which it is not in."""
    errors = []
    for fold in range(min(FOLDS, len(rows))):
        others = [n for n in range(len(rows)) if n % FOLDS != fold]
        rates = fit([rows[n] for n in others], [counts[n] for n in others])
        for row, count in zip(rows[fold::FOLDS], counts[fold::FOLDS], strict=True):
            errors.append(abs(sum(rate * row[term] for term, rate in rates.items()) / count - 1))
    return errors
