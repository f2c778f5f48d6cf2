"""What an operation needs of the waits and BLOCKDEP before it, whichever way the hardware is timed.

Kernels and DMAs form two queues, which run freely against each other. Within a queue, reads start in order
and writes land in order, each after its own reads; so there, only a read can overtake a write.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice, product
from math import prod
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


class _Queue(NamedTuple):
    name: Queue
    depth: int
    entries: deque[list[Use]]  # the uses of each, oldest first

    def drain(self, outstanding: int) -> None:
        while len(self.entries) > outstanding:
            self.entries.popleft()

    def wait_for(self, uses: list[Use], may_race: Callable[[Use, Use], bool]) -> list[Need]:
        for newer, entry in enumerate(reversed(self.entries)):
            for earlier, later in product(entry, uses):
                if earlier.space == later.space and may_race(earlier, later) and earlier.meets(later):
                    self.drain(newer)
                    return [Need(self.name, newer, earlier, later)]
        return []


class Scoreboard:
    """The operations that may be unfinished, as the command parser moves along a stream."""

    def __init__(self, npu: Npu) -> None:
        self._kernels = _Queue(Queue.KERNEL, npu.outstanding_kernels, deque())
        self._dmas = _Queue(Queue.DMA, npu.outstanding_dmas, deque())

    def wait(self, queue: Queue, outstanding: int) -> None:
        (self._dmas if queue is Queue.DMA else self._kernels).drain(outstanding)

    def issue(
        self, operation: Kernel | Dma, uses: list[Use], blockdep: int, entry: list[Use] | None
    ) -> list[Need]:
        """Add an operation. Give the waits that it lacks, which then count as made.

        After them come the lower BLOCKDEPs that its inputs need, the lowest last.
        `entry` has the uses of all that takes a place in the queue with it; it is None inside a chain.
        """
        is_dma = isinstance(operation, Dma)
        own, other = (self._dmas, self._kernels) if is_dma else (self._kernels, self._dmas)
        own.drain(own.depth - 1)
        needs = other.wait_for(uses, _either_writes)
        if is_dma:
            needs += own.wait_for(uses, _reads_a_write)
        elif blockdep and own.entries:
            needs += sorted(_blockdeps(own.entries[-1], uses, blockdep), key=lambda need: -need.limit)
        if entry is not None:
            own.entries.append(entry)
        return needs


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
            elif _ends_meet(earlier, later, below) and (
                need := closest_jobs(earlier, later, input_jobs(later.operation, later.role), below)
            ):
                yield need


def _ends_meet(earlier: Use, later: Use, count: int) -> bool:
    """Whether boxes around so many of one kernel's last blocks, and of the next one's first jobs, meet."""
    producer, ofm, kernel, source = earlier.operation, earlier.feature_map, later.operation, later.feature_map
    assert isinstance(producer, Kernel) and producer.output and ofm and isinstance(kernel, Kernel) and source
    written, read = _block_count(producer), min(ceil_div(count, len(_slices(kernel))), _block_count(kernel))
    last = _blocks_box(producer.shape, producer.block, max(written - count, 0), written - 1)
    first = _blocks_box(kernel.shape, kernel.block, 0, read - 1)
    tail, head = producer.output.ofm_box(last), kernel.input_box(later.role, first)
    return any_overlap(ofm.ranges(tail), source.ranges(head), later.origins)


def _block_count(kernel: Kernel) -> int:
    return prod(map(ceil_div, kernel.shape, kernel.block))


@lru_cache(maxsize=1024)
def _blocks_box(shape: Shape4D, block: Shape4D, first: int, last: int) -> Box:
    """The least box that holds a run of blocks, which are numbered in the order of their computing."""
    (_, height, width, depth), (_, rows, columns, channels) = shape, block
    across, deep = ceil_div(width, columns), ceil_div(depth, channels)
    (first, first_c), (last, last_c) = divmod(first, deep), divmod(last, deep)
    (first_y, first_x), (last_y, last_x) = divmod(first, across), divmod(last, across)
    return Box.spanning(
        (first_y * rows, min((last_y + 1) * rows, height)),
        (first_x * columns, min((last_x + 1) * columns, width)) if first_y == last_y else (0, width),
        (first_c * channels, min((last_c + 1) * channels, depth)) if first == last else (0, depth),
    )


def closest_jobs(earlier: Use, later: Use, jobs: Iterable[Box], below: int) -> Need | None:
    """With BLOCKDEP k, job n may read while the last k - n blocks of the previous kernel are unwritten."""
    producer, ofm, source = earlier.operation, earlier.feature_map, later.feature_map
    assert isinstance(producer, Kernel) and producer.output and ofm and source
    numbers = range(_block_count(producer))[::-1][:below]
    tail = [producer.output.ofm_box(_blocks_box(producer.shape, producer.block, n, n)) for n in numbers]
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


def _slices(kernel: Kernel) -> range:
    """Where each slice of the IFM's depth starts. A block that reduces depth has a job for each."""
    depth = kernel.ifm.source.shape.c if kernel.ifm and kernel.function.reduces_depth else 1
    return range(0, depth, kernel.ifm_block_depth or depth)


def input_jobs(kernel: Kernel, role: str) -> Iterator[Box]:
    """What each job reads of an input."""
    slices = _slices(kernel)
    sliced = len(slices) > 1 and (
        role == "IFM" or (kernel.function is Function.MATMUL and kernel.start is not Start.IFM2)
    )
    y, x = kernel.window.y, kernel.window.x
    if y.extent > _FIRST_ROWS or x.extent > _FIRST_COLUMNS:
        kernel = replace(kernel, window=Window(_shortened(y, _FIRST_ROWS), _shortened(x, _FIRST_COLUMNS)))
    for number in range(_block_count(kernel)):
        box = kernel.input_box(role, _blocks_box(kernel.shape, kernel.block, number, number))
        for first in slices:
            yield (
                Box.spanning(box.h, box.w, (first, min(first + slices.step, slices.stop))) if sliced else box
            )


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
