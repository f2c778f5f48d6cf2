"""Bit-exact comparison of tensors, with a failure that is short enough to read."""

import numpy as np


def difference(actual, expected):
    """How `actual` departs from `expected`, or None if it does not."""
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {actual.shape}, not {expected.dtype} {expected.shape}"
    wrong = actual != expected
    if not wrong.any():
        return None
    first = tuple(np.argwhere(wrong)[0].tolist())
    worst = np.abs(actual[wrong].astype(float) - expected[wrong]).max()
    return (
        f"{wrong.sum()} of {wrong.size} differ, by up to {worst:g}; "
        f"at {first}, {actual[first]} is not {expected[first]}"
    )
