"""One program on a device, with the CPU beside it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.core.launch import Bytes
from npusim.device import AddressMap, Device, Job, Segment
from npusim.errors import HostError, NpusimError, UsageError
from npusim.geometry import Box, round_up
from npusim.hardware.npu import ALIGNMENT
from npusim.hardware.system import System
from npusim.host.cpu import CpuRuntime
from npusim.host.worker import LITERT
from npusim.operations import REGIONS, ChainBuffer, Dma, FeatureMap, Kernel
from npusim.program import (
    Arrays,
    Buffer,
    CpuOperator,
    Jump,
    Layer,
    Node,
    Program,
    Purpose,
    Route,
    Stream,
    Tensor,
    jump_of,
)
from npusim.program.tensors import from_memory

MAX_JUMPS = 1 << 16  # in one run


@dataclass(frozen=True)
class Step:
    """What has just run: a box of a kernel, a DMA or a CPU operator. It reads memory as it is now."""

    node: Node
    operation: Kernel | Dma | None
    box: Box | None
    _runtime: "Runtime" = field(repr=False)

    @property
    def layer(self) -> Layer | None:
        return self._stream.layers.get(self.operation.offset) if self.operation else None

    def read(self, place: FeatureMap | ChainBuffer | Tensor) -> NDArray[Any]:
        """A copy of a tensor, or of one of this stream's feature maps as NHWC."""
        if isinstance(place, Tensor):
            return self._runtime.view(place).copy()
        return self._runtime.device.feature_map(self._runtime.jobs[self._stream], place)

    def region(self, number: int) -> Bytes:
        """A copy of one of this stream's regions."""
        sizes = self._stream.region_sizes
        if number not in sizes:
            raise UsageError(f"the stream has no region {number}; it has {sorted(sizes)}")
        return self._runtime.device.region(self._runtime.jobs[self._stream], number, sizes[number])

    @property
    def _stream(self) -> Stream:
        if not isinstance(self.node, Stream):
            raise UsageError(f"{self.node.operator} runs on the CPU, which has no regions; read its tensors")
        return self.node


class Runtime:
    """Gives each of a program's buffers an address, and each of its streams a job."""

    def __init__(self, program: Program, system: System) -> None:
        for stream in program.all_streams:
            stream.require_in_bounds()  # of its regions, which is stricter than the bus
        self._program, self._system = program, system
        self._segments = _placed(program.buffers, system)
        self.jobs = {stream: self._job(stream) for stream in program.all_streams}
        device = Device(program.npu, AddressMap(self._segments.values()))
        for job in self.jobs.values():
            device.load(job)
        for buffer, segment in self._segments.items():
            device.write(segment.address, buffer.content)
        self._attach(device)
        self._set_up()

    def _attach(self, device: Device) -> None:
        self.device = device
        self._cpu = CpuRuntime(self._program, in_process=True)
        self._views: dict[Tensor, NDArray[Any]] = {}  # that of a dynamic tensor changes as it is written
        self.route: Route | None = None  # of the latest run, if the program has branches
        self._starts = 0  # runs and resets so far, by which paused steps know that their memory is intact

    def __reduce__(self) -> tuple[type["Runtime"], tuple[Program, System], list[bytes]]:
        """Views and compiled calls point into this one's memory, so a copy takes only its bytes."""
        contents = [self.device.read(segment.address, segment.size) for segment in self._writable().values()]
        return Runtime, (self._program, self._system), contents

    def __setstate__(self, contents: list[bytes]) -> None:
        for segment, content in zip(self._writable().values(), contents, strict=True):
            self.device.write(segment.address, content)

    def twin(self) -> "Runtime":
        """One with memory of its own, which need not lower the program again."""
        for stream in self._program.streams:
            self.device.calls(self.jobs[stream])
        twin = Runtime.__new__(Runtime)
        twin._program, twin._system, twin._segments, twin.jobs = (
            self._program,
            self._system,
            self._segments,
            self.jobs,
        )
        twin._attach(self.device.twin())
        return twin

    @property
    def ran_on_litert(self) -> list[CpuOperator]:
        return [node for node, interpreter in self._cpu.ran_on.items() if interpreter == LITERT]

    def view(self, tensor: Tensor) -> NDArray[Any]:
        if (view := self._views.get(tensor)) is None:
            view = self._views[tensor] = tensor.from_memory(self._bytes(tensor))
        return view

    def outputs(self) -> Arrays:
        return [self.view(tensor).copy() for tensor in self._program.outputs]

    def reset(self) -> None:
        self._starts += 1
        self.device.reset()
        self._views.clear()
        for buffer, segment in self._writable().items():
            self.device.write(segment.address, buffer.content.ljust(segment.size, b"\0"))
        self._set_up()

    def run(self, inputs: Arrays) -> Arrays:
        """Returns views of the outputs, which the next run overwrites."""
        self._feed(inputs)
        calls = self._inference
        for number in self._walk():
            for call in calls[number]:
                call()
        return [self.view(tensor) for tensor in self._program.outputs]

    def steps(self, inputs: Arrays, blocks: bool) -> Iterator[Step]:
        for _, steps in self.nodes(inputs, blocks):
            starts = self._starts
            for step in steps:
                yield step
                if self._starts != starts:
                    raise UsageError(
                        "the Simulator was run or reset between two steps, which overwrote their memory"
                        "; use a second Simulator for that"
                    )

    def nodes(self, inputs: Arrays, blocks: bool) -> Iterator[tuple[Node, Iterator[Step]]]:
        """Each node as the run comes to it, and its steps, which must be taken before the next node."""
        self._feed(inputs)
        for number in self._walk():
            node = self._program.nodes[number]
            yield node, self._steps_of(node, blocks)

    def _walk(self) -> Iterable[int]:
        """The number of each node to run. A jump is decided only once the nodes before it have run."""
        return self._branching() if self._program.has_branches else range(len(self._program.nodes))

    def _branching(self) -> Iterator[int]:
        nodes, number, jumps, route = self._program.nodes, 0, 0, []
        while number < len(nodes):
            yield number
            node = nodes[number]
            route.append((number, self.device.path(self.jobs[node]) if isinstance(node, Stream) else ()))
            number += 1
            if jump := jump_of(node):
                if (jumps := jumps + 1) > MAX_JUMPS:
                    raise UsageError(
                        f"{self._program.name} did not end within {MAX_JUMPS:,} jumps, npusim's limit"
                    )
                if not (node.inputs and self.view(node.inputs[0]).all()):
                    number = jump.target
        self.route = route

    def _steps_of(self, node: Node, blocks: bool) -> Iterator[Step]:
        if isinstance(node, CpuOperator):
            self._run_on_cpu(node)
            yield Step(node, None, None, self)
        else:
            for operation, box in self.device.steps(self.jobs[node], blocks=blocks):
                yield Step(node, operation, box, self)

    def _job(self, stream: Stream) -> Job:
        bases = {
            n: self._segments[extent.buffer].address + extent.offset for n, extent in stream.regions.items()
        }
        return Job(stream.commands, tuple(map(bases.get, range(REGIONS))))

    def _writable(self) -> dict[Buffer, Segment]:
        return {buffer: segment for buffer, segment in self._segments.items() if segment.writable}

    def _set_up(self) -> None:
        for node in self._program.setup:
            for call in self._calls(node):
                call()

    def _feed(self, inputs: Arrays) -> None:
        self._starts += 1
        for tensor, array in zip(self._program.inputs, inputs, strict=True):
            self._write(tensor, array)

    def _bytes(self, tensor: Tensor) -> Bytes:
        return self.device.view(self._segments[tensor.buffer].address + tensor.offset, tensor.nbytes)

    def _write(self, tensor: Tensor, array: NDArray[Any]) -> None:
        if tensor.is_dynamic:
            dtype = tensor.dtype if tensor.shape else array.dtype
            self._views[tensor] = from_memory(self._bytes(tensor), dtype, array.shape, tensor.dim_order)
        view = self.view(tensor)
        np.copyto(view, array.reshape(view.shape), "same_kind" if array.dtype.kind == "f" else "unsafe")

    @cached_property
    def _inference(self) -> list[list[Callable[[], None]]]:
        return list(map(self._calls, self._program.nodes))

    def _calls(self, node: Node) -> list[Callable[[], None]]:
        return (
            self.device.calls(self.jobs[node])
            if isinstance(node, Stream)
            else [partial(self._run_on_cpu, node)]
        )

    def _run_on_cpu(self, node: CpuOperator) -> None:
        if isinstance(node.kernel, Jump):
            return
        inputs = [self.view(tensor) for tensor in node.inputs]
        try:
            for tensor, result in zip(node.outputs, self._cpu.run(node, inputs), strict=True):
                self._write(tensor, result)
        except NpusimError:
            raise
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise HostError(
                f"{node.operator} cannot give {node.name} ({error}); a dynamic shape does not suit it,"
                " or the file is damaged"
            ) from error


def _placed(buffers: Sequence[Buffer], system: System) -> dict[Buffer, Segment]:
    """One after another, each in the memory that the system has for its purpose."""
    segments, address = {}, 0
    for buffer in buffers:
        memory = system.home(buffer.purpose.area)
        segments[buffer] = Segment(memory.name, address, buffer.size, buffer.purpose is not Purpose.CONSTANTS)
        address += round_up(buffer.size + 1, ALIGNMENT)  # so that even an empty one has an address of its own
    return segments
