"""What an operation needs of the waits and BLOCKDEP before it, whichever way the hardware is timed.

Kernels and DMAs form two queues, which run freely against each other. Within a queue, reads start in order
and writes land in order, each after its own reads; so there, only a read can overtake a write.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product
from typing import NamedTuple

from npusim.analysis.footprint import WORKSPACE, Use, footprint
from npusim.analysis.overlap import any_overlap
from npusim.geometry import Box, Shape4D, Slide, Window, ceil_div
from npusim.hardware.npu import Npu
from npusim.operations import Dma, Function, Kernel, Operation, Queue, Start, Wait, chains
from npusim.performance import replace

# A larger kernel is cut into so many sub-kernels that the rest of its window is read in good time.
_FIRST_ROWS, _FIRST_COLUMNS = 32, 64


class Need(NamedTuple):
    """The highest setting that keeps `later` behind `earlier`, with which it shares bytes."""

    queue: Queue | None  # the queue to wait for; None means BLOCKDEP
    limit: int
    earlier: Use
    later: Use
    boxes: tuple[Box, Box] | None = None  # the parts of their feature maps that come too close


class Scoreboard:
    """The operations that may be unfinished, as the command parser moves along a stream."""

    def __init__(self, npu: Npu) -> None:
        self._depth = {Queue.KERNEL: npu.outstanding_kernels, Queue.DMA: npu.outstanding_dmas}
        self._queues: dict[Queue, deque[list[Use]]] = {queue: deque() for queue in Queue}

    def wait(self, queue: Queue, outstanding: int) -> None:
        while len(self._queues[queue]) > outstanding:
            self._queues[queue].popleft()

    def issue(
        self, operation: Kernel | Dma, uses: list[Use], blockdep: int, entry: list[Use] | None
    ) -> list[Need]:
        """Add an operation. Give the waits that it lacks, which then count as made.

        After them come the lower BLOCKDEPs that its inputs need, the lowest last.
        `entry` has the uses of all that takes a place in the queue with it; it is None inside a chain.
        """
        own, other = (Queue.DMA, Queue.KERNEL) if isinstance(operation, Dma) else (Queue.KERNEL, Queue.DMA)
        self.wait(own, self._depth[own] - 1)
        needs = self._wait_for(other, uses, _either_writes)
        if isinstance(operation, Dma):
            needs += self._wait_for(own, uses, _reads_a_write)
        else:
            if blockdep and self._queues[own]:
                lower = _blockdeps(self._queues[own][-1], uses, blockdep)
                needs += sorted(lower, key=lambda need: -need.limit)
        if entry is not None:
            self._queues[own].append(entry)
        return needs

    def _wait_for(self, queue: Queue, uses: list[Use], may_race: Callable[[Use, Use], bool]) -> list[Need]:
        for newer, entry in enumerate(reversed(self._queues[queue])):
            for earlier, later in product(entry, uses):
                if may_race(earlier, later) and earlier.meets(later):
                    self.wait(queue, newer)
                    return [Need(queue, newer, earlier, later)]
        return []


def needs_of(
    operations: Sequence[Operation], uses: Sequence[list[Use]], npu: Npu, blockdep: int | None = None
) -> Iterator[list[Need]]:
    """What each operation lacks. Kernels are taken to have this `blockdep`, or else their own."""
    board, links = Scoreboard(npu), chains(operations)
    for number, (operation, own) in enumerate(zip(operations, uses, strict=True)):
        if isinstance(operation, Wait):
            board.wait(operation.queue, operation.outstanding)
            yield []
        elif isinstance(operation, Dma):
            yield board.issue(operation, own, 0, own)
        else:
            entry = [use for link in links[number] for use in uses[link]] if number in links else None
            yield board.issue(operation, own, operation.blockdep if blockdep is None else blockdep, entry)


def _either_writes(earlier: Use, later: Use) -> bool:
    return earlier.writes or later.writes


def _reads_a_write(earlier: Use, later: Use) -> bool:
    return earlier.writes and not later.writes


def _blockdeps(previous: list[Use], uses: list[Use], below: int) -> Iterator[Need]:
    for earlier in previous:
        if earlier.role == "table" and uses and uses[-1].role == WORKSPACE and earlier.meets(uses[-1]):
            yield Need(None, 0, earlier, uses[-1])
        for later in uses if earlier.role == "OFM" else ():
            if later.writes or not earlier.meets(later):
                continue
            assert isinstance(later.operation, Kernel)
            if not later.feature_map:  # weights and scales are fetched ahead of the jobs
                yield Need(None, 0, earlier, later)
            elif need := closest_jobs(earlier, later, input_jobs(later.operation, later.role), below):
                yield need


def closest_jobs(earlier: Use, later: Use, jobs: Iterable[Box], below: int) -> Need | None:
    """With BLOCKDEP k, job n may read while the last k - n blocks of the previous kernel are unwritten."""
    producer, ofm, source = earlier.operation, earlier.feature_map, later.feature_map
    assert isinstance(producer, Kernel) and producer.output and ofm and source
    tail = [producer.output.ofm_box(block) for block in islice(_backwards(producer), below)]
    written = [ofm.ranges(box) for box in tail]
    need = None
    for number, job in enumerate(islice(jobs, below)):
        read = source.ranges(job) if number < below else []
        for behind, parts in enumerate(written[: max(below - number, 0)]):
            if any_overlap(parts, read, later.origins):
                below = number + behind
                need = Need(None, below, earlier, later, (tail[behind], job))
                break
    return need


def _backwards(kernel: Kernel) -> Iterator[Box]:
    axes = (range(0, size, step)[::-1] for size, step in zip(kernel.shape, kernel.block, strict=True))
    for start in product(*axes):
        yield Box(Shape4D(*start), Shape4D(*map(sum, zip(start, kernel.block, strict=True)))) & kernel.box


def input_jobs(kernel: Kernel, role: str) -> Iterator[Box]:
    """What each job reads of an input. A block that reduces depth has a job for each slice of the IFM's."""
    depth = kernel.ifm.source.shape.c if kernel.ifm and kernel.function.reduces_depth else 1
    step = kernel.ifm_block_depth or depth
    sliced = depth > step and (
        role == "IFM" or (kernel.function is Function.MATMUL and kernel.start is not Start.IFM2)
    )
    y, x = kernel.window.y, kernel.window.x
    if y.extent > _FIRST_ROWS or x.extent > _FIRST_COLUMNS:
        kernel = replace(kernel, window=Window(_shortened(y, _FIRST_ROWS), _shortened(x, _FIRST_COLUMNS)))
    for block in kernel.blocks():
        box = kernel.input_box(role, block)
        for first in range(0, depth, step):
            yield Box.spanning(box.h, box.w, (first, min(first + step, depth))) if sliced else box


def _shortened(slide: Slide, extent: int) -> Slide:
    return replace(slide, taps=min(slide.taps, ceil_div(extent, slide.dilation)))


def synchronise(operations: Iterable[Kernel | Dma], npu: Npu) -> list[Operation]:
    """Put the weakest safe waits between operations, and give each kernel its highest safe BLOCKDEP."""
    operations, ordered = list(operations), list[Operation]()
    uses = [footprint(operation, npu) for operation in operations]
    for operation, needs in zip(operations, needs_of(operations, uses, npu, npu.max_blockdep), strict=True):
        limits = {need.queue: need.limit for need in needs}
        if isinstance(operation, Kernel):
            operation = replace(operation, blockdep=limits.get(None, npu.max_blockdep))
        ordered += (Wait(operation.offset, queue, limit) for queue, limit in limits.items() if queue)
        ordered.append(operation)
    return ordered
