"""A decoded command stream: a few templates, and the base addresses at which each operation uses one."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.errors import StreamError
from npusim.hardware.npu import Npu
from npusim.operations.operation import Kernel, Operation
from npusim.operations.ranges import INTERNAL, slot_of
from npusim.performance import Memoised, collector_paused, replace

REGIONS = 8


class Origin(NamedTuple):
    """Where a region starts, in the memory that it shares with others."""

    space: int  # the lowest region that lies in that memory
    offset: int


Origins = tuple[Origin, ...]  # by region, the internal one included


def origins(regions: Mapping[int, tuple[Hashable, int]]) -> Origins:
    """From the memory that each region lies in, and its offset there."""
    spaces = {memory: region for region, (memory, _) in sorted(regions.items(), reverse=True)}
    found = {region: Origin(spaces[memory], offset) for region, (memory, offset) in regions.items()}
    return tuple(found.get(region, Origin(region, 0)) for region in range(INTERNAL + 1))


APART = origins({})


class Control(Enum):
    STOP = auto()
    IRQ = auto()
    PMU_MASK = auto()


class Signal(NamedTuple):
    """A command that moves no data, and that only the driver sees."""

    offset: int
    control: Control
    mask: int


class BasicBlock(NamedTuple):
    """Commands up to a branch or the stop, in one state of the registers."""

    span: range  # of their bytes
    rows: range  # their operations, in the CommandStream
    signals: tuple[Signal, ...]
    exits: tuple[int, ...] = ()  # the block that follows; if there are two, by the value of the flag

    @property
    def branch_offset(self) -> int:
        return self.span.stop - 8


class Reach(NamedTuple):
    """The hull of all that a stream touches in one region."""

    low: int
    high: int
    is_written: bool


@dataclass(frozen=True, eq=False)
class CommandStream(Memoised):
    """All that is known of some commands, wherever their regions lie. Equal commands share one.

    Operations that differ only in their addresses have one template, whose addresses are relative to slots
    (see `slot_of`). Operation n is template `template_of[n]` at `offsets[n]`, with `bases[n]` in the slots.
    With branches, these are the operations of all basic blocks, which no run does in this order.
    """

    npu: Npu
    commands: bytes = field(repr=False)
    templates: tuple[Operation, ...] = field(repr=False)
    template_of: Sequence[int] = field(repr=False)
    offsets: Sequence[int] = field(repr=False)
    bases: NDArray[np.int64] = field(repr=False)
    signals: tuple[Signal, ...] = ()
    fault: StreamError | None = None  # what ended the decoding, if not the stop
    basic_blocks: tuple[BasicBlock, ...] = field(default=(), repr=False)  # none unless it has branches
    parsed: Sequence[int] = field(
        default=(), repr=False
    )  # on a path, bytes read up to each operation and in all

    def whole(self) -> "CommandStream":
        """Itself, if it was decoded to its stop."""
        if self.fault:
            raise copy(self.fault)  # so that no traceback is kept here
        return self

    def along(self, path: Sequence[int]) -> "CommandStream":
        """The operations of these basic blocks, in turn."""
        rows, parsed, signals, total = list[int](), list[int](), list[Signal](), 0
        for block in (self.basic_blocks[number] for number in path):
            rows += block.rows
            parsed += (total + self.offsets[row] - block.span.start for row in block.rows)
            signals += block.signals
            total += len(block.span)
        return replace(self.part(rows), signals=tuple(signals), parsed=[*parsed, total])

    def part(self, rows: Sequence[int]) -> "CommandStream":
        """Some of its operations. All templates stay, and so each chain buffer keeps its place."""
        template_of, offsets = ([column[row] for row in rows] for column in (self.template_of, self.offsets))
        return CommandStream(
            self.npu, self.commands, self.templates, template_of, offsets, self.bases[list(rows)]
        )

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        with collector_paused():
            rows = zip(self.template_of, self.offsets, self.bases.tolist(), strict=True)
            return tuple([self.templates[template].at(offset, bases) for template, offset, bases in rows])

    @cached_property
    def chains(self) -> Mapping[int, tuple[int, ...]]:
        return chains(self.templates[template] for template in self.template_of)

    @cached_property
    def reach(self) -> Mapping[int, Reach]:
        """By region. It takes work for each template, not for each operation."""
        if not self.offsets:
            return {}
        template_of = np.asarray(self.template_of)
        counts, bases = np.bincount(template_of), self.bases[template_of.argsort(kind="stable")]
        (used,) = counts.nonzero()
        starts = (counts.cumsum() - counts)[used]
        least, most = (extreme.reduceat(bases, starts).item for extreme in (np.minimum, np.maximum))
        found: defaultdict[int, list[tuple[int, int, bool]]] = defaultdict(list)
        for row, template in enumerate(used.tolist()):
            for region, writes, (address, low, high) in _hulls(self.templates[template]):
                slot, origin = slot_of(address)
                found[region].append(
                    (low - origin + least(row, slot), high - origin + most(row, slot), writes)
                )
        return {region: _spanning(hulls) for region, hulls in found.items()}

    def require_legal(self, fault: Callable[[int, int, int, bool], str | None], fix: str) -> None:
        """Raise StreamError at the first access for which `fault(region, low, high, writes)` finds one."""
        if any(fault(region, *reach) for region, reach in self.reach.items()):
            for operation in self.operations:
                for role, ranges, writes in operation.accesses():
                    if what := fault(ranges.region, *ranges.hull, writes):
                        raise StreamError(f"the {role} access {what}; {fix}", operation.offset)


def _hulls(operation: Operation) -> Iterator[tuple[int, bool, tuple[int, int, int]]]:
    """Of all its accesses, each with its region and whether it writes."""
    if isinstance(operation, Kernel):
        accesses, maps = operation.parameters(), operation.maps()
    else:
        accesses, maps = operation.accesses(), iter(())
    for _, ranges, writes in accesses:
        yield ranges.region, writes, (ranges.address, *ranges.hull)
    for role, feature_map, box in maps:
        for hull in feature_map.hulls(box):
            yield feature_map.region, role == "OFM", hull


def _spanning(hulls: list[tuple[int, int, bool]]) -> Reach:
    lows, highs, writes = zip(*hulls, strict=True)
    return Reach(min(lows), max(highs), any(writes))


def chains(operations: Iterable[Operation]) -> dict[int, tuple[int, ...]]:
    """Each lone kernel or U85 chain, which takes one place in the queue, by the number of its last link."""
    found: dict[int, tuple[int, ...]] = {}
    links: tuple[int, ...] = ()
    for number, operation in enumerate(operations):
        if isinstance(operation, Kernel):
            links += (number,)
            if not operation.continues_chain:
                found[number], links = links, ()
    return found | {links[-1]: links} if links else found
