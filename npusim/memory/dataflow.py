"""Who wrote the bytes that each read finds, when a program runs in order."""

from collections.abc import Hashable
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from npusim.memory.bounds import require_in_bounds
from npusim.memory.footprint import Use
from npusim.memory.touch import Touch, all_touches
from npusim.operations import INTERNAL
from npusim.program import Program, Purpose

_TRACES: WeakKeyDictionary[Program, list[Touch]] = WeakKeyDictionary()


def trace(program: Program) -> list[Touch]:
    """Every read and write in order, linked. Raises StreamError for an access that is out of bounds."""
    if program not in _TRACES:
        for stream in program.all_streams:
            require_in_bounds(stream)
        touches = list(all_touches(program))
        _link(program, touches)
        _TRACES[program] = touches
    return _TRACES[program]


def _link(program: Program, touches: list[Touch]) -> None:
    """Tell each read its writers, and each write its readers."""
    writers: list[Touch | None] = [None, *touches]  # a cell holds 1 more than the time of its last write
    cell = np.min_scalar_type(len(writers))
    shadows: dict[Hashable, NDArray[Any]] = {
        buffer: np.zeros(buffer.size, cell)
        for buffer in program.buffers
        if buffer.purpose is not Purpose.CONSTANTS
    }
    node = None
    for time, touch in enumerate(touches):
        touch.time = time
        if touch.node is not node:  # the NPU may be reset between jobs
            node, shadows[INTERNAL] = touch.node, np.zeros(program.npu.internal_bytes, cell)
        if (shadow := shadows.get(touch.space)) is None:
            continue
        if touch.writes:
            for view in touch.views(shadow):
                view[...] = time + 1
            continue
        for number in sorted({number for view in touch.views(shadow) for number in _distinct(view)}):
            if writer := writers[number]:
                touch.links.append(writer)
                writer.links.append(touch)
            else:
                touch.unwritten = True
        if len(touch.links) > 1:
            touch.rows = [writers[number] for number in _row_starts(touch, shadow)]


def _row_starts(read: Touch, shadow: NDArray[Any]) -> list[int]:
    """The cell of each row's first byte, if the read is of an image that was written row by row."""
    use, source = read.subject, read.feature_map
    pitches = {ofm.stride_y for writer in read.links if (ofm := writer.feature_map)}
    if not (isinstance(use, Use) and source and source.stride_y in pitches):
        return []
    corners = source.pixel_address(np.arange(source.shape.h), np.zeros(1, np.int64)) + use.origin
    cells: list[int] = shadow.take(corners, mode="clip").tolist()
    return cells


def _distinct(view: NDArray[Any]) -> list[int]:
    cells = view.ravel()
    changes = cells[1:][cells[1:] != cells[:-1]]
    numbers: list[int] = cells[:1].tolist() + (changes if len(changes) < 256 else np.unique(changes)).tolist()
    return numbers
