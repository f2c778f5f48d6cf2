"""An NPU with the contents of its memories."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim import isa
from npusim.core.binding import HELD, Binding, held_bytes
from npusim.core.executor import LARGEST, Executor
from npusim.core.launch import LINE, Bytes
from npusim.core.lower.batch import Batch
from npusim.core.lower.plan import Late, merged_blocks, plan
from npusim.device.address_map import AddressMap, Job, Segment
from npusim.errors import UsageError
from npusim.geometry import Box, round_up
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.system import System
from npusim.operations import INTERNAL, ChainBuffer, CommandStream, Dma, FeatureMap, Kernel, Signal, origins
from npusim.performance import replace
from npusim.timing import StreamTiming, time_stream


class Device:
    """Runs jobs in the order of their commands. Memory starts as zeros, and lasts from job to job."""

    def __init__(self, npu: Npu | str, address_map: AddressMap) -> None:
        self.npu, self.address_map = find_npu(npu), address_map
        # One flat array holds the segments, then the NPU's own memory, then its chain buffers.
        self._starts: dict[Segment, int] = {}
        self._internal = 0
        for segment in address_map.segments:
            self._starts[segment] = self._internal
            self._internal += round_up(segment.size, LINE)
        self._held = self._internal + self.npu.internal_bytes
        self._executor = _executor(self._held)
        self._bindings: dict[Job, Binding] = {}
        self._plans: dict[Binding, list[Batch | Late]] = {}
        self._calls: dict[Binding, list[Callable[[], None]]] = {}
        self._flag = 0
        self._paths: dict[Job, tuple[int, ...]] = {}

    def twin(self) -> "Device":
        """A device with a copy of the memory, which need not lower again the jobs that this one has."""
        twin = Device(self.npu, self.address_map)
        twin._executor = _executor(self._executor.size)
        twin._executor.memory[: self._held] = self._executor.memory[: self._held]
        twin._bindings, twin._plans = dict(self._bindings), dict(self._plans)
        twin._flag = self._flag
        return twin

    def view(self, address: int, size: int) -> Bytes:
        """The bytes themselves, until a job is first loaded. Only `write` may change a read-only segment."""
        segment = self._segment(address, size)
        return self._executor.memory[self._starts[segment] + address - segment.address :][:size]

    def read(self, address: int, size: int) -> bytes:
        return self.view(address, size).tobytes()

    def write(self, address: int, data: bytes) -> None:
        """As the host does, which can fill a read-only segment too."""
        content = np.frombuffer(data, np.uint8)
        self.view(address, content.size)[...] = content
        if not self._segment(address, content.size).writable:  # plans hold weights that were decoded from it
            self._plans.clear()
            self._calls.clear()

    def reset(self) -> None:
        """Clear the NPU's own memory."""
        self._executor.memory[self._internal :] = 0
        self._flag = 0

    def load(self, job: Job) -> Binding:
        """Decode a job, check its accesses and make room for it. Running a job loads it."""
        if job not in self._bindings:
            stream, homes = self.address_map.locate(job, self.npu)
            if (size := self._held + held_bytes(stream)) > self._executor.size:
                before, self._executor = self._executor, _executor(size)
                self._executor.memory[: before.size] = before.memory[: before.size]
                self._calls.clear()
            bases = {region: self._starts[segment] + offset for region, (segment, offset) in homes.items()}
            bases |= {INTERNAL: self._internal, HELD: self._held}
            read_only = frozenset(region for region, (segment, _) in homes.items() if not segment.writable)
            self._bindings[job] = Binding(stream, bases, origins(homes), read_only)
        return self._bindings[job]

    def run(self, job: Job) -> tuple[Signal, ...]:
        """Gives the job's IRQ, PMU and STOP commands, in order."""
        for call in self.calls(job):
            call()
        return self.taken(job).signals

    def calls(self, job: Job) -> list[Callable[[], None]]:
        """What `run` calls. Blocks and operations are merged wherever that gives the same bytes."""
        binding = self.load(job)
        return [partial(self._run_branches, job)] if binding.stream.basic_blocks else self._prepared(binding)

    def path(self, job: Job) -> tuple[int, ...]:
        """The basic blocks of a job's latest run. One that has yet to run does so on a copy of the memory."""
        if job not in self._paths and isa.command_stream(job.commands, self.npu).basic_blocks:
            twin = self.twin()
            twin.run(job)
            return twin.path(job)
        return self._paths.get(job, ())

    def taken(self, job: Job) -> CommandStream:
        """A job's operations and signals, along its `path` if it has branches."""
        stream = isa.command_stream(job.commands, self.npu)
        return isa.along(stream, self.path(job)).whole() if stream.basic_blocks else stream

    def _prepared(self, binding: Binding) -> list[Callable[[], None]]:
        if binding not in self._calls:
            if binding not in self._plans:
                self._plans[binding] = plan(binding, self._executor.memory)
            self._calls[binding] = [self._executor.prepare(part) for part in self._plans[binding]]
        return self._calls[binding]

    def _run_branches(self, job: Job) -> None:
        for stretch in self._stretches(job):
            for call in self._prepared(stretch):
                call()

    def _stretches(self, job: Job) -> Iterator[Binding]:
        """Parts of a job that have no branch. Each must have run before the next is asked for."""
        binding = self.load(job)
        if not (blocks := binding.stream.basic_blocks):
            yield binding
            return
        path = [0]
        while True:
            first, flag, rest = binding.memo(_split_at_flag, path[-1])
            yield first
            if flag:
                self._flag = int(self._executor.read(binding, flag).item()) & 1
            yield rest
            if not (exits := blocks[path[-1]].exits):
                break
            isa.require_short_path(binding.stream, path)
            path.append(exits[self._flag % len(exits)])
        self._paths[job] = tuple(path)

    def steps(self, job: Job, *, blocks: bool = True) -> Iterator[tuple[Kernel | Dma, Box | None]]:
        """Run a job, pausing after each DMA and each hardware block, or else after each whole kernel."""
        for stretch in self._stretches(job):
            yield from self._steps(job, stretch, blocks)

    def _steps(self, job: Job, binding: Binding, blocks: bool) -> Iterator[tuple[Kernel | Dma, Box | None]]:
        for operation, uses in zip(binding.stream.operations, binding.footprints, strict=True):
            if isinstance(operation, Dma):
                self.execute(job, operation)
                yield operation, None
            elif isinstance(operation, Kernel) and blocks:
                for box in operation.blocks():
                    self.execute(job, operation, box)
                    yield operation, box
            elif isinstance(operation, Kernel):
                for box in merged_blocks(operation, uses):
                    self.execute(job, operation, box)
                yield operation, operation.box

    def execute(self, job: Job, operation: Kernel | Dma, box: Box | None = None) -> None:
        """Execute one of a job's own operations, or one box of it, on memory as it is now."""
        binding = self.load(job)
        self._executor.execute(binding, operation, box)

    def feature_map(self, job: Job, place: FeatureMap | ChainBuffer) -> NDArray[Any]:
        """A copy of one of a job's feature maps, as NHWC."""
        binding = self.load(job)
        return self._executor.read(binding, place)

    def region(self, job: Job, number: int, size: int) -> Bytes:
        """A copy of the first bytes of one of a job's regions, or of the NPU's internal memory."""
        start = self.load(job).bases[number]
        return self._executor.memory[start : start + size].copy()

    def time(self, job: Job, system: System) -> StreamTiming:
        """Each region is timed as the memory of the system that its address lies in. See also `path`."""
        (_, homes), stream = self.address_map.locate(job, self.npu), self.taken(job)
        memories = {region: system.memory(segment.memory) for region, (segment, _) in homes.items()}
        for region, memory in memories.items():
            if (
                region in stream.reach
                and stream.reach[region].is_written
                and (fault := memory.write_fault(self.npu))
            ):
                raise UsageError(f"the job writes to region {region}, but {fault}")
        if job.address is None:
            return time_stream(stream, memories, memories.get(0, system.sram))
        return time_stream(stream, memories, system.memory(self._segment(job.address, 0).memory))

    def _segment(self, address: int, size: int) -> Segment:
        if size >= 0 and (segment := self.address_map.find(address, size)):
            return segment
        raise UsageError(f"no memory holds the {size:,} bytes at {address:#x}")


def _split_at_flag(binding: Binding, block: int) -> tuple[Binding, FeatureMap | ChainBuffer | None, Binding]:
    """A basic block up to its last operation that sets the flag, that one's OFM, and the rest."""
    stream = binding.stream
    rows, flag, count = stream.basic_blocks[block].rows, None, 0
    for number, operation in enumerate(stream.part(rows).operations, 1):
        if isinstance(operation, Kernel) and operation.output and operation.sets_flag:
            flag, count = operation.output.ofm, number
    first, rest = (replace(binding, stream=stream.part(part)) for part in (rows[:count], rows[count:]))
    return first, flag, rest


def _executor(size: int) -> Executor:
    if size > LARGEST:
        raise UsageError(f"the device needs {size:,} bytes of memory, and npusim's limit is {LARGEST:,}")
    return Executor(size)
