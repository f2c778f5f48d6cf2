"""Tensors, weights and tables that the stream itself replaces too soon, however it is timed."""

from collections.abc import Iterator

from npusim.memory.evidence import clash
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import WORKSPACE
from npusim.memory.touch import PARAMETERS, Touch
from npusim.program import Stream, Tensor

TOO_SOON = "{0} replaces bytes that {1} still needs"


def overwrites(touches: list[Touch]) -> Iterator[Finding]:
    homes: dict[Tensor, Touch] = {}  # the host's write of each tensor
    idle: list[Touch] = []  # copies that nothing will read
    for touch in touches:
        if isinstance(touch.subject, Tensor):
            if touch.writes:
                homes[touch.subject] = touch
            elif (home := homes.get(touch.subject)) and (intruder := _intruder(home, touch)):
                yield clash(Kind.OVERWRITTEN, intruder, touch, TOO_SOON, "move one of them in the arena")
        elif touch.role == "destination" and not touch.links and touch.siblings[-2].is_constant:
            idle = [*idle[-7:], touch]
        elif touch.role in PARAMETERS and (intruder := _spoiler(touch, idle)):
            fix = f"load the {touch.role} again, or into another place"
            yield clash(Kind.OVERWRITTEN, intruder, touch, TOO_SOON, fix)


def _intruder(home: Touch, read: Touch) -> Touch | None:
    """An operation that wrote over a tensor between the host's write and its read, and was not meant to."""
    return next(
        (
            writer
            for writer in read.links
            if writer.time > home.time
            and isinstance(writer.node, Stream)
            and read.subject not in (*writer.node.inputs, *writer.node.outputs)
        ),
        None,
    )


def _spoiler(read: Touch, idle: list[Touch]) -> Touch | None:
    """What replaced some or all of the weights, scales or table that a DMA had loaded for this read."""
    if not read.links:
        return None
    oldest, newest = read.links[0], read.links[-1]
    if newest.role == WORKSPACE:
        return newest
    for load in (oldest, *idle):
        covers = load.space == read.space and load.low <= read.low and read.high <= load.high
        if covers and load.role == "destination" and load.node is read.node and load.time < newest.time:
            if load is not oldest:
                idle.remove(load)
            return newest
    return None
