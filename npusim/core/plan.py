"""Merges blocks and operations into as few calls to compiled code as give the same bytes."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from npusim.core.address_space import AddressSpace
from npusim.core.batch import Batch, BatchBuilder
from npusim.core.constants import Constants
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.memory.block_order import block_order_matters
from npusim.memory.footprint import Use, footprints
from npusim.operations import Dma, Kernel, Wait
from npusim.program import CpuOperator, Node, Stream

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


def _plan_stream(space: AddressSpace, stream: Stream, constants: Constants) -> Iterator[Batch | Late]:
    builder, lone_blocks = BatchBuilder(space, stream, constants.memory), 0
    for operation, uses in zip(stream.operations, footprints(stream), strict=True):
        if isinstance(operation, Wait):
            continue
        constants.follow(stream, operation, uses)  # first, since a kernel may overwrite its own parameters
        if isinstance(operation, Dma):
            builder.add(operation)
            continue
        boxes = list(islice(merged_blocks(operation, uses), MAX_LONE_BLOCKS + 1))
        lone_blocks += len(boxes) if len(boxes) > 1 else 0
        if lone_blocks > MAX_LONE_BLOCKS:
            raise StreamError(
                f"more than {MAX_LONE_BLOCKS:,} blocks belong to operations that overwrite their own data"
                "; the stream is probably damaged",
                operation.offset,
            )
        if constants.hold_parameters(stream, uses):
            for box in boxes:
                builder.add(operation, box)
        else:
            yield builder.finish()
            yield from (Late(stream, operation, box) for box in boxes)
            builder = BatchBuilder(space, stream, constants.memory)
    yield builder.finish()
