"""A run of operations that compiled code executes in one call."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from npusim.core.address_space import AddressSpace
from npusim.core.folding import folded
from npusim.core.jobs import CALL, JOB, Bytes, Call, Job
from npusim.core.likeness import likeness
from npusim.core.lowering import Lowering
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.memory.overlap import any_overlap
from npusim.operations import ChainBuffer, Dma, FeatureMap, Kernel, Start
from npusim.program import Stream

MAX_WORKING_BYTES = 2**30  # of tables, and of staged inputs; offsets into both are int32


@dataclass(frozen=True)
class Batch:
    """It holds no state, so machines can share it."""

    calls: NDArray[np.void]
    operations: tuple[Kernel | Dma, ...]  # that each call came from
    jobs: NDArray[np.void]
    tables: Bytes
    work_bytes: int


class BatchBuilder:
    """Collects operations of one stream. Weights and scales are taken from `memory` as each is added."""

    def __init__(self, space: AddressSpace, stream: Stream, memory: Bytes) -> None:
        self._space, self._stream = space, stream
        self._lowering = Lowering(space, stream, memory)
        self._jobs: list[Job] = []
        self._calls: list[Call] = []
        self._operations: list[Kernel | Dma] = []
        self._alike: dict[Hashable, tuple[int, list[int]]] = {}  # a job, and where its maps start

    def add(self, operation: Kernel | Dma, box: Box | None = None) -> None:
        """Add a DMA, or a box of a kernel's result, whose inputs are read before it overwrites them."""
        if isinstance(operation, Dma):
            call = Call(self._job(self._lowering.dma(operation)))
        else:
            call = self._kernel(operation, box or operation.box)
        if max(self._lowering.tables.size, self._lowering.work_bytes) > MAX_WORKING_BYTES:
            raise StreamError(
                f"computing it takes more than {MAX_WORKING_BYTES:,} bytes; the stream is probably damaged",
                operation.offset,
            )
        self._calls.append(call)
        self._operations.append(operation)

    def finish(self) -> Batch:
        calls, jobs = np.array(self._calls, CALL), np.array(self._jobs, JOB)
        lowering = self._lowering
        return Batch(calls, tuple(self._operations), jobs, lowering.tables.joined(), lowering.work_bytes)

    def _job(self, job: Job) -> int:
        self._jobs.append(job)
        return len(self._jobs) - 1

    def _kernel(self, kernel: Kernel, box: Box) -> Call:
        in_place, like = self._in_place(kernel), likeness(kernel)
        starts = [
            self._space.base(self._stream, place.region) + place.tiles[0].base
            if isinstance(place, FeatureMap)
            else 0
            for place in kernel.places
        ]
        key = like, box, in_place
        if like is None or (known := self._alike.get(key)) is None:
            if box == kernel.box:
                kernel = folded(kernel)
                box = kernel.box
            known = self._alike[key] = self._job(self._lowering.kernel(kernel, box, in_place)), starts
        job, first_starts = known
        ifm, ifm2, ofm = (start - first for start, first in zip(starts, first_starts, strict=True))
        return Call(job, ifm, ifm2, ofm, start=ifm2 if kernel.start is Start.IFM2 else 0)

    def _in_place(self, kernel: Kernel) -> bool:
        """Whether some of the output could land on input that is read later."""
        *sources, ofm = kernel.places
        if isinstance(ofm, ChainBuffer):
            return any(isinstance(source, ChainBuffer) and source.index == ofm.index for source in sources)
        if not isinstance(ofm, FeatureMap):
            return False
        others = (s for s in sources if isinstance(s, FeatureMap) and not (s == ofm and kernel.is_pointwise))
        return any_overlap(
            ofm.ranges(), (r for source in others for r in source.ranges()), self._stream.regions
        )
