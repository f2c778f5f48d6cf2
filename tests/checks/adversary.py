"""Executes a stream in the worst orders that the hardware allows. It shares no logic with the checks."""

from collections import deque
from itertools import islice

import numpy as np

from npusim import random_inputs
from npusim.errors import StreamError
from npusim.hardware.system import System
from npusim.operations import INTERNAL, ChainBuffer, Dma, FeatureMap, Kernel, Queue, Wait
from npusim.runtime.interpreter import Runtime

BEHIND, AHEAD = 8, 24  # how many operations around a mutation run out of order


class Adversary:
    """Keeps memory as it is at each step of an orderly run, and looks for an order that departs from it."""

    def __init__(self, program):
        (self.stream,) = program.streams
        runtime = Runtime(program, System())
        self.executor, self.binding = runtime.device._executor, runtime.device.load(runtime.jobs[self.stream])
        self.memory = self.executor.memory[: self.executor.size]
        self.random = np.random.default_rng(0)
        for tensor, values in zip(program.inputs, random_inputs(program), strict=True):
            runtime.view(tensor)[...] = values
        self.states = [self.memory.copy()]
        self.results = {}
        for operation in self.stream.operations:
            if not isinstance(operation, Wait):
                self.execute(operation)
                self.results[operation.offset] = self.memory[self.written(operation)]
            self.states.append(self.memory.copy())

    def execute(self, operation, box=None):
        npu = self.stream.npu
        if isinstance(operation, Kernel) and npu.lends_table_memory and not _has_table(operation):
            self.memory[self.binding.bases[INTERNAL] :][: npu.internal_bytes] = 0x5A
        self.executor.execute(self.binding, operation, box)

    def addresses(self, place):
        """Of each byte of a feature map, as (height, width, depth, byte)."""
        source = self.binding.mapped(place)
        elements = source.address(*np.indices(source.shape[1:], sparse=True))
        return (elements + self.binding.bases[source.region])[..., None] + np.arange(place.dtype.itemsize)

    def written(self, operation):
        if isinstance(operation, Dma):
            ranges = list(operation.accesses())[-1].ranges
            return np.add.outer(
                ranges.starts() + self.binding.bases[ranges.region],
                np.arange(ranges.length),
            )
        return self.addresses(operation.output.ofm) if operation.output else []

    def breaks_waits(self, operations, index):
        """Whether some result changes when one queue lags as far as these operations' waits let it."""
        start, end = max(index - BEHIND, 0), min(index + AHEAD, len(operations))
        orders = (Queue.KERNEL, False), (Queue.DMA, False), (Queue.DMA, True)
        try:
            return any(self._departs(operations, start, end, *order) for order in orders)
        except StreamError:  # what it took for weights does not decode
            return True

    def _departs(self, operations, start, end, lazy, early_reads):
        self.memory[:] = self.states[start]
        npu, wrong, pending = self.stream.npu, [], deque()
        depth = npu.outstanding_kernels if lazy is Queue.KERNEL else npu.outstanding_dmas

        def finish(operation, values=None):
            if values is None:
                self.execute(operation)
            else:
                self.memory[self.written(operation)] = values
            wrong.append((self.memory[self.written(operation)] != self.results[operation.offset]).any())

        def retire(leaving):
            while len(pending) > leaving:
                for member in pending.popleft():
                    finish(*member)

        for operation in operations[start:end]:
            if isinstance(operation, Wait):
                retire(operation.outstanding if operation.queue is lazy else depth)
            elif isinstance(operation, Dma) != (lazy is Queue.DMA):
                finish(operation)
            elif pending and _is_chained(pending[-1][-1][0]):
                pending[-1].append((operation, None))
            else:
                retire(depth - 1)
                pending.append([(operation, self._preview(operation) if early_reads else None)])
            if any(wrong):
                return True
        retire(0)
        return any(wrong) or (self.memory != self.states[end]).any()

    def _preview(self, dma):
        place = self.written(dma)
        before = self.memory[place]
        self.execute(dma)
        values, self.memory[place] = self.memory[place], before
        return values

    def breaks_blockdep(self, operations, index):
        """Whether a kernel's first blocks change if job n runs ahead of the previous kernel's last k - n."""
        kernel, previous = operations[index], _previous_kernel(operations, index)
        if previous is None or not operations[previous].output:
            return False
        producer = operations[previous]
        if self.stream.npu.lends_table_memory and _has_table(producer) and not _has_table(kernel):
            return True  # its accumulators would take the table's place
        late = list(producer.blocks())[::-1][: kernel.blockdep]
        ofm = self.addresses(producer.output.ofm)
        unwritten = [ofm[producer.output.ofm_box(block).slices[1:]].ravel() for block in late]
        jobs = _depth_slices(kernel)
        for number, block in enumerate(islice(kernel.blocks(), kernel.blockdep)):
            stale = [np.empty(0, int)]
            for job, channels in enumerate(jobs, number * len(jobs)):
                missing = np.concatenate([stale[0], *unwritten[: max(kernel.blockdep - job, 0)]])
                for operand in (kernel.ifm, kernel.ifm2):
                    if operand and isinstance(operand.source, FeatureMap):
                        stale.append(np.intersect1d(self.addresses(operand.source)[:, :, channels], missing))
            if self._block(kernel, block, index, np.concatenate(stale)) != self._block(
                kernel, block, index, []
            ):
                return True
        return False

    def _block(self, kernel, block, index, stale):
        self.memory[:] = self.states[index]
        self.memory[stale] = self.random.integers(0, 256, len(stale))
        self.execute(kernel, block)
        return self.memory[self.written(kernel)[kernel.output.ofm_box(block).slices[1:]]].tobytes()


def _has_table(kernel):
    return any(access.role == "table" for access in kernel.parameters())


def _is_chained(operation):
    return (
        isinstance(operation, Kernel) and operation.output and isinstance(operation.output.ofm, ChainBuffer)
    )


def _previous_kernel(operations, index):
    """The last kernel before this one's chain, unless a wait has seen it finish."""
    for earlier in reversed(range(index)):
        operation = operations[earlier]
        if isinstance(operation, Wait) and (operation.queue, operation.outstanding) == (Queue.KERNEL, 0):
            return None
        if isinstance(operation, Kernel) and not _is_chained(operation):
            return earlier
    return None


def _depth_slices(kernel):
    if not kernel.function.reduces_depth:
        return [slice(None)]
    step = kernel.ifm_block_depth
    return [slice(first, first + step) for first in range(0, kernel.ifm.source.shape.c, step)]
