"""Merges blocks and operations into as few calls to compiled code as give the same bytes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from npusim.core.address_space import AddressSpace
from npusim.core.batch import Batch, BatchBuilder
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.memory.block_order import block_order_matters
from npusim.memory.footprint import Use, footprints
from npusim.operations import Dma, Kernel, Wait
from npusim.program import CpuOperator, Node, Purpose, Stream

MAX_LONE_BLOCKS = 2**14  # in a stream. Only hazards need them, and each is lowered by itself


class Late(NamedTuple):
    """A kernel whose weights or scales depend on the input, so that it can be lowered only as it runs."""

    stream: Stream
    kernel: Kernel
    box: Box


Plan = list[Batch | Late | CpuOperator]


def plan(space: AddressSpace, nodes: Sequence[Node]) -> Plan:
    constants = Constants(space)
    parts: Plan = []
    for node in nodes:
        if isinstance(node, Stream):
            parts += _plan_stream(space, node, constants)
        else:
            parts.append(node)
            for tensor in node.outputs:
                constants.forget(space.tensor(tensor))
    return [part for part in parts if not isinstance(part, Batch) or part.operations]


def merged_blocks(kernel: Kernel, uses: list[Use]) -> Iterable[Box]:
    """The whole result, unless the hardware's blocks would give other bytes."""
    return kernel.blocks() if block_order_matters(kernel, uses) else [kernel.box]


class Constants:
    """Follows constants through DMAs: which bytes are the same on every run, and what they hold."""

    def __init__(self, space: AddressSpace) -> None:
        self._space = space
        self.memory = space.initial()
        self._known = np.zeros(space.size, np.bool_)
        for buffer, start in space.buffers.items():
            if buffer.purpose is Purpose.CONSTANTS:
                self._known[start : start + buffer.size] = True

    def hold_parameters(self, stream: Stream, kernel: Kernel) -> bool:
        """Tables are read as a job runs, so only weights and scales must be known."""
        needed = (access.ranges for access in kernel.parameters() if access.role != "table")
        return all(self._known[self._space.hull(stream, ranges)].all() for ranges in needed)

    def follow(self, stream: Stream, operation: Kernel | Dma) -> None:
        if isinstance(operation, Dma) and not operation.source.repeats:
            source = self._space.hull(stream, operation.source)
            destination = self._space.hull(stream, operation.destination)
            self.memory[destination], self._known[destination] = self.memory[source], self._known[source]
            return
        for access in operation.accesses():
            if access.writes:
                self.forget(self._space.hull(stream, access.ranges))

    def forget(self, span: slice) -> None:
        self._known[span] = False


def _plan_stream(space: AddressSpace, stream: Stream, constants: Constants) -> Iterator[Batch | Late]:
    builder, boxes = BatchBuilder(space, stream, constants.memory), _boxes(stream)
    for operation in stream.operations:
        if isinstance(operation, Wait):
            continue
        if isinstance(operation, Dma):
            builder.add(operation)
        elif constants.hold_parameters(stream, operation):
            for box in next(boxes):
                builder.add(operation, box)
        else:
            yield builder.finish()
            yield from (Late(stream, operation, box) for box in next(boxes))
            builder = BatchBuilder(space, stream, constants.memory)
        constants.follow(stream, operation)
    yield builder.finish()


def _boxes(stream: Stream) -> Iterator[list[Box]]:
    """Those of each kernel in turn."""
    left = MAX_LONE_BLOCKS
    for kernel, uses in zip(stream.operations, footprints(stream), strict=True):
        if not isinstance(kernel, Kernel):
            continue
        boxes = list(islice(merged_blocks(kernel, uses), left + 2))
        if (left := left - len(boxes[1:])) < 0:
            raise StreamError(
                f"more than {MAX_LONE_BLOCKS:,} blocks belong to operations that overwrite their own data"
                "; the stream is probably damaged",
                kernel.offset,
            )
        yield boxes
