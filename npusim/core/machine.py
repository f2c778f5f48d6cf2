"""A program's memory, and the means to execute operations on it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from npusim.core.address_space import AddressSpace, aligned_zeros
from npusim.core.batch import Batch, BatchBuilder
from npusim.core.jobs import CALL, JOB, SLACK
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.jit import Native
from npusim.operations import ChainBuffer, Dma, FeatureMap, Kernel
from npusim.program import Program, Stream, Tensor

_run_calls = Native("npusim.core.kernels.walk", "run_calls", CALL, JOB, np.uint8, np.uint8, np.uint8)


class Machine:
    def __init__(self, program: Program) -> None:
        self.space = AddressSpace(program)
        self.memory = self.space.initial()
        self._work = aligned_zeros(0)

    def reset(self) -> None:
        self.memory[: self.space.size] = self.space.initial()[: self.space.size]

    def view(self, tensor: Tensor) -> NDArray[np.generic]:
        return self.memory[self.space.tensor(tensor)].view(tensor.dtype).reshape(tensor.shape)

    def read(self, stream: Stream, place: FeatureMap | ChainBuffer) -> NDArray[np.generic]:
        """A copy of a feature map, as NHWC."""
        feature_map = self.space.mapped(place)
        addresses = feature_map.address(*np.indices(feature_map.shape[1:], sparse=True))
        addresses += self.space.base(stream, feature_map.region)
        elements = self.memory[addresses[..., None] + np.arange(place.dtype.itemsize)]
        return elements.view(place.dtype).reshape(place.shape)

    def execute(self, stream: Stream, operation: Kernel | Dma, box: Box | None = None) -> None:
        """Execute one of a stream's operations, or one box of it, on memory as it is now."""
        builder = BatchBuilder(self.space, stream, self.memory)
        builder.add(operation, box)
        self.prepare(builder.finish())()

    def prepare(self, batch: Batch) -> Callable[[], None]:
        """A function that runs the batch on this machine."""
        if self._work.size < batch.work_bytes + SLACK:
            self._work = aligned_zeros(batch.work_bytes)
        call = _run_calls.bound(batch.calls, batch.jobs, self.memory, self._work, batch.tables)

        def run() -> None:
            if (done := call()) < len(batch.operations):
                raise StreamError(
                    "a divisor is zero, and the NPU's result for that is unknown; check the input",
                    batch.operations[done].offset,
                )

        return run
