"""Data sets that are made a sample at a time."""

import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import HostError, UsageError


def stacked(samples: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """Equal arrays behind one more axis. They are kept in a temporary file, as they may not fit in memory."""
    sample = None
    try:
        with tempfile.TemporaryFile() as file:
            for sample in samples:
                file.write(sample.tobytes())
            if sample is None or not sample.size:
                raise UsageError("the data set is empty")
            file.flush()
            return np.memmap(file, sample.dtype, "r").reshape(-1, *sample.shape)
    except OSError as error:
        raise HostError(f"cannot keep the data set: {error}; free some space, or set TMPDIR") from error
