"""Waits and BLOCKDEPs that are weaker than an operation needs."""

from collections.abc import Iterator
from dataclasses import replace

from npusim.memory.evidence import clash
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import footprints
from npusim.memory.ordering import Need, Scoreboard
from npusim.memory.precedent import vela_overlooks
from npusim.memory.touch import Touches
from npusim.operations import Kernel, Wait
from npusim.program import Program, Stream


def races(program: Program, stream: Stream, touches: Touches) -> Iterator[Finding]:
    board = Scoreboard(stream.npu)
    for operation, uses in zip(stream.operations, footprints(stream), strict=True):
        if isinstance(operation, Wait):
            board.wait(operation.queue, operation.outstanding)
            continue
        blockdep = operation.blockdep if isinstance(operation, Kernel) else 0
        for need in board.issue(operation, uses, blockdep):
            yield replace(_race(need, touches), tolerated=vela_overlooks(need, program, stream))


def _race(need: Need, touches: Touches) -> Finding:
    earlier, later, offset = need.earlier, need.later, need.later.operation.offset
    if not later.writes:
        kind, message = Kind.READ_AFTER_WRITE, "{1} may be read before {0} is written"
    elif not earlier.writes:
        kind, message = Kind.WRITE_AFTER_READ, "{1} may be written before {0} is read"
    else:
        kind, message = Kind.WRITE_AFTER_WRITE, "{1} may be written before {0}, which it should replace"
    if need.queue:
        fix = f"put {need.queue.name}_WAIT {need.limit} before {offset:#x}"
    else:
        assert isinstance(later.operation, Kernel)
        fix = f"lower BLOCKDEP from {later.operation.blockdep} to {need.limit} at {offset:#x}"
    return clash(kind, touches[earlier], touches[later], message, fix, need.boxes)
