"""Executing operations on a flat array of memory."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.binding import Binding
from npusim.core.launch import CALL, LAUNCH, SLACK, Bytes, aligned_zeros
from npusim.core.lower.batch import Batch, BatchBuilder
from npusim.core.lower.plan import Late
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.jit import Native
from npusim.operations import ChainBuffer, Dma, FeatureMap, Kernel

LARGEST = 2**31 - 1  # bytes of memory: the kernels' tables are int32

_run_calls = Native("npusim.core.kernels.walk", "run_calls", CALL, LAUNCH, np.uint8, np.uint8, np.uint8)


class Executor:
    def __init__(self, size: int) -> None:
        self.size, self.memory = size, aligned_zeros(size)
        self._work = aligned_zeros(0)

    def read(self, binding: Binding, place: FeatureMap | ChainBuffer) -> NDArray[Any]:
        """A copy of a feature map, as NHWC."""
        feature_map = binding.mapped(place)
        addresses = feature_map.address(*np.indices(feature_map.shape[1:], sparse=True))
        addresses += binding.bases[feature_map.region]
        elements: Bytes = self.memory[addresses[..., None] + np.arange(place.dtype.itemsize)]
        return elements.view(place.dtype).reshape(place.shape)

    def execute(self, binding: Binding, operation: Kernel | Dma, box: Box | None = None) -> None:
        """Execute an operation, or one box of it, on memory as it is now."""
        builder = BatchBuilder(binding, lambda ranges: self.memory[binding.hull(ranges)])
        builder.add(operation, box)
        self.prepare(builder.finish())()

    def prepare(self, part: Batch | Late) -> Callable[[], None]:
        """A function that runs this part of a plan."""
        if isinstance(part, Late):
            return partial(self.execute, *part)
        if self._work.size < part.work_bytes + SLACK:
            self._work = aligned_zeros(part.work_bytes)
        call = _run_calls.bound(part.calls, part.launches, self.memory, self._work, part.tables)

        def run() -> None:
            if (done := call()) < len(part.operations):
                raise StreamError(
                    "a divisor is zero, and the NPU's result for that is unknown; check the input",
                    part.operations[done].offset,
                )

        return run
