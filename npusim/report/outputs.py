"""A run's outputs on the terminal."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rich.table import Table

from npusim.memory.finding import Finding
from npusim.program import Tensor
from npusim.report.terminal import table
from npusim.report.text import counted, dimensions, short_name

SHOWN = 12  # values


def outputs_table(tensors: Sequence[Tensor], arrays: Sequence[NDArray[Any]]) -> Table:
    rows = (
        [
            f"output_{index}",
            short_name(tensor.name, 24),
            f"{array.dtype} {dimensions(array.shape)}",
            _values(tensor, array),
        ]
        for index, (tensor, array) in enumerate(zip(tensors, arrays, strict=True))
    )
    return table(["output", "name", "type", "values"], rows)


def _values(tensor: Tensor, array: NDArray[Any]) -> str:
    text = " ".join(map(_number, array.flat[:SHOWN])) + (" ..." if array.size > SHOWN else "")
    if array.size > 1:
        text += f"\nfrom {_number(array.min())} to {_number(array.max())}"
        if array.shape == tensor.shape:
            text += f", largest at index {np.argmax(array)}"
    return text


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)


def excused(races: Sequence[Finding]) -> str:
    """A warning about races that did not stop a run."""
    if not races:
        return ""
    return (
        f"the outputs are those of running in order, but Vela left {counted(len(races), 'race')} that"
        f" hardware may lose: {races[0].message}. `npusim check` gives the details"
    )
