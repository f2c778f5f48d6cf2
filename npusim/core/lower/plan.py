"""Merges blocks and operations into as few calls to compiled code as give the same bytes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import islice
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from npusim.analysis.block_order import block_order_matters, writes_apart
from npusim.analysis.footprint import Use
from npusim.core.binding import Binding
from npusim.core.launch import Bytes
from npusim.core.lower.batch import Batch, BatchBuilder
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.operations import Dma, Kernel, Ranges, Wait
from npusim.performance import collector_paused

MAX_LONE_BLOCKS = 2**14  # in a stream. Only hazards need them, and each is lowered by itself


class Late(NamedTuple):
    """A kernel whose weights or scales depend on the input, so that it can be lowered only as it runs."""

    binding: Binding
    kernel: Kernel
    box: Box


@collector_paused()
def plan(binding: Binding, memory: Bytes) -> list[Batch | Late]:
    """It holds for as long as the read-only regions keep their bytes."""
    parts = _parts(binding, _Constants(binding, memory))
    return [part for part in parts if isinstance(part, Late) or part.operations]


def merged_blocks(kernel: Kernel, uses: list[Use]) -> Iterable[Box]:
    """The whole result, unless the hardware's blocks would give other bytes."""
    return kernel.blocks() if block_order_matters(kernel, uses) else [kernel.box]


def _parts(binding: Binding, constants: "_Constants") -> Iterator[Batch | Late]:
    stream, builder, lone_blocks = binding.stream, BatchBuilder(binding, constants.read), 0
    for operation, template, uses in zip(
        stream.operations, stream.template_of, binding.footprints, strict=True
    ):
        if isinstance(operation, Wait):
            continue
        constants.follow(operation, uses)  # first, since a kernel may overwrite its own parameters
        if isinstance(operation, Dma):
            builder.add(operation)
            continue
        apart = writes_apart(uses)
        boxes = (
            [operation.box] if apart else list(islice(merged_blocks(operation, uses), MAX_LONE_BLOCKS + 1))
        )
        lone_blocks += len(boxes) if len(boxes) > 1 else 0
        if lone_blocks > MAX_LONE_BLOCKS:
            raise StreamError(
                f"more than {MAX_LONE_BLOCKS:,} blocks belong to operations that overwrite their own data"
                ", which is npusim's limit",
                operation.offset,
            )
        if constants.hold_parameters(uses):
            for box in boxes:
                builder.add(operation, box, template, apart)
        else:
            yield builder.finish()
            yield from (Late(binding, operation, box) for box in boxes)
            builder = BatchBuilder(binding, constants.read)
    yield builder.finish()


class _Copied(NamedTuple):
    start: int  # in memory
    end: int
    content: Bytes


_NOTHING = np.empty(0, np.uint8)
_START, _END = attrgetter("start"), attrgetter("end")


class _Constants:
    """Follows constants through DMAs, so that weights are decoded once wherever they are staged."""

    def __init__(self, binding: Binding, memory: Bytes) -> None:
        self._binding, self._memory = binding, memory
        self._copies: list[_Copied] = []  # in order of address, and apart

    def hold_parameters(self, uses: list[Use]) -> bool:
        """Tables are read as a launch runs, so only weights and scales must be known."""
        needed = [use.parts[0] for use in uses if use.role in ("weights", "scales")]
        return not needed or all(self.read(ranges).size == ranges.length for ranges in needed)

    def read(self, ranges: Ranges) -> Bytes:
        """Those of a range's bytes that are the same on every run."""
        span = self._binding.hull(ranges)
        if ranges.region in self._binding.read_only:
            return self._memory[span]
        pieces = [
            c.content[max(span.start - c.start, 0) : span.stop - c.start]
            for c in self._copies[self._under(span)]
        ]
        return pieces[0] if len(pieces) == 1 else np.concatenate([_NOTHING, *pieces])

    def follow(self, operation: Kernel | Dma, uses: list[Use]) -> None:
        is_plain_copy = isinstance(operation, Dma) and not operation.source.repeats
        content = self.read(uses[0].parts[0]) if is_plain_copy else _NOTHING
        for use in uses:
            for ranges in use.parts if use.writes else ():
                self._overwrite(self._binding.hull(ranges), content)

    def _overwrite(self, span: slice, content: Bytes) -> None:
        """With known bytes, if `content` has them all."""
        under, kept = self._under(span), []
        copies = self._copies[under]
        if copies and (first := copies[0]).start < span.start:
            kept.append(_Copied(first.start, span.start, first.content[: span.start - first.start]))
        if content.size == span.stop - span.start:
            kept.append(_Copied(span.start, span.stop, content))
        if copies and (last := copies[-1]).end > span.stop:
            kept.append(_Copied(span.stop, last.end, last.content[span.stop - last.start :]))
        self._copies[under] = kept

    def _under(self, span: slice) -> slice:
        """The copies that share a byte with a span of memory."""
        first = bisect_right(self._copies, span.start, key=_END)
        return slice(first, bisect_left(self._copies, span.stop, first, key=_START))
