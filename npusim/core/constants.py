"""Follows constants through DMAs: which bytes are the same on every run, and what they hold."""

import numpy as np

from npusim.core.address_space import AddressSpace
from npusim.memory.footprint import Use
from npusim.operations import Dma, Kernel
from npusim.program import Purpose, Stream


class Constants:
    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.memory = space.initial()
        self._known = np.zeros(space.size, np.bool_)
        for buffer, start in space.buffers.items():
            if buffer.purpose is Purpose.CONSTANTS:
                self._known[start : start + buffer.size] = True

    def hold_parameters(self, stream: Stream, uses: list[Use]) -> bool:
        """Tables are read as a job runs, so only weights and scales must be known."""
        needed = (ranges for use in uses if use.role in ("weights", "scales") for ranges in use.parts)
        return all(self._known[self._space.hull(stream, ranges)].all() for ranges in needed)

    def follow(self, stream: Stream, operation: Kernel | Dma, uses: list[Use]) -> None:
        if isinstance(operation, Dma) and not operation.source.repeats:
            source = self._space.hull(stream, operation.source)
            destination = self._space.hull(stream, operation.destination)
            self.memory[destination], self._known[destination] = self.memory[source], self._known[source]
            return
        for ranges in (ranges for use in uses if use.writes for ranges in use.parts):
            self.forget(self._space.hull(stream, ranges))

    def forget(self, span: slice) -> None:
        self._known[span] = False
