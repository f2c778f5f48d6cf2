"""An NPU and the CPU beside it, running one program."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

from numpy.typing import NDArray

from npusim.core.batch import Batch
from npusim.core.jobs import Bytes
from npusim.core.machine import Machine
from npusim.core.plan import Late, Plan, merged_blocks, plan
from npusim.errors import UsageError
from npusim.geometry import Box
from npusim.host.cpu import CpuRuntime
from npusim.host.worker import LITERT
from npusim.memory.footprint import footprints
from npusim.operations import ChainBuffer, Dma, FeatureMap, Kernel
from npusim.program import Arrays, CpuOperator, Layer, Node, Program, Stream, Tensor


@dataclass(frozen=True)
class Step:
    """What has just run: a box of a kernel, a DMA or a CPU operator. It reads memory as it is now."""

    node: Node
    operation: Kernel | Dma | None
    box: Box | None
    _machine: Machine = field(repr=False)

    @property
    def layer(self) -> Layer | None:
        return self._stream.layers.get(self.operation.offset) if self.operation else None

    def read(self, place: FeatureMap | ChainBuffer | Tensor) -> NDArray[Any]:
        """A copy of a tensor, or of one of this stream's feature maps as NHWC."""
        if isinstance(place, Tensor):
            return self._machine.view(place).copy()
        return self._machine.read(self._stream, place)

    def region(self, number: int) -> Bytes:
        """A copy of one of this stream's regions."""
        sizes = self._stream.region_sizes
        if number not in sizes:
            raise UsageError(f"the stream has no region {number}; it has {sorted(sizes)}")
        return self._machine.memory[self._machine.space.base(self._stream, number) :][: sizes[number]].copy()

    @property
    def _stream(self) -> Stream:
        if not isinstance(self.node, Stream):
            raise UsageError(f"{self.node.operator} runs on the CPU, which has no regions; read its tensors")
        return self.node


class Device:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._machine = Machine(program)
        self._cpu = CpuRuntime(program)
        self._inputs = [self._machine.view(tensor) for tensor in program.inputs]
        self._outputs = [self._machine.view(tensor) for tensor in program.outputs]
        self._starts = 0  # runs and resets so far, by which paused steps know that their memory is intact
        self._set_up()

    def __reduce__(self) -> tuple[type["Device"], tuple[Program], Bytes]:
        """Views and compiled calls point into this device's memory, so a copy takes only its bytes."""
        return Device, (self._program,), self._machine.memory[: self._machine.space.size]

    def __setstate__(self, memory: Bytes) -> None:
        self._machine.memory[: memory.size] = memory

    def twin(self) -> "Device":
        """A device with memory of its own, which need not lower the program again."""
        twin = Device(self._program)
        twin._plan = self._plan
        return twin

    @cached_property
    def _plan(self) -> Plan:
        return plan(self._machine.space, self._program.nodes)

    @cached_property
    def _runs(self) -> list[Callable[[], None]]:
        return [self._prepare(part) for part in self._plan]

    @property
    def ran_on_litert(self) -> list[CpuOperator]:
        return [node for node, interpreter in self._cpu.ran_on.items() if interpreter == LITERT]

    def reset(self) -> None:
        self._starts += 1
        self._machine.reset()
        self._set_up()

    def _set_up(self) -> None:
        if self._program.setup:
            for part in plan(self._machine.space, self._program.setup):
                self._prepare(part)()

    def outputs(self) -> Arrays:
        return [view.copy() for view in self._outputs]

    def run(self, inputs: Arrays) -> Arrays:
        """Returns views of the outputs, which the next run overwrites."""
        self._feed(inputs)
        for run in self._runs:
            run()
        return self._outputs

    def steps(self, inputs: Arrays, blocks: bool) -> Iterator[Step]:
        self._feed(inputs)
        starts = self._starts
        for node in self._program.nodes:
            for step in self._steps_of(node, blocks):
                yield step
                if self._starts != starts:
                    raise UsageError(
                        "the Simulator was run or reset between two steps, which overwrote their memory"
                        "; use a second Simulator for that"
                    )

    def _steps_of(self, node: Node, blocks: bool) -> Iterator[Step]:
        machine = self._machine
        if isinstance(node, CpuOperator):
            self._prepare(node)()
            yield Step(node, None, None, machine)
            return
        for operation, uses in zip(node.operations, footprints(node), strict=True):
            if isinstance(operation, Dma):
                machine.execute(node, operation)
                yield Step(node, operation, None, machine)
            elif isinstance(operation, Kernel) and blocks:
                for box in operation.blocks():
                    machine.execute(node, operation, box)
                    yield Step(node, operation, box, machine)
            elif isinstance(operation, Kernel):
                for box in merged_blocks(operation, uses):
                    machine.execute(node, operation, box)
                yield Step(node, operation, operation.box, machine)

    def _feed(self, inputs: Arrays) -> None:
        self._starts += 1
        for view, array in zip(self._inputs, inputs, strict=True):
            view[...] = array

    def _prepare(self, part: Batch | Late | CpuOperator) -> Callable[[], None]:
        if isinstance(part, Batch):
            return self._machine.prepare(part)
        if isinstance(part, Late):
            return partial(self._machine.execute, *part)
        inputs, outputs = (
            [self._machine.view(tensor) for tensor in side] for side in (part.inputs, part.outputs)
        )
        cpu = self._cpu

        def run() -> None:
            for view, result in zip(outputs, cpu.run(part, inputs), strict=True):
                view[...] = result

        return run
