"""Waits and BLOCKDEPs that are weaker than an operation needs, and OFMs that overrun an input in place."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from npusim.memory.dataflow import Touch
from npusim.memory.evidence import clash, site
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use, footprints
from npusim.memory.ordering import Need, Scoreboard, continues_chain
from npusim.memory.overlap import first_overrun, overlaps_itself
from npusim.memory.precedent import vela_overlooks
from npusim.operations import Kernel, Wait
from npusim.program import Stream, Tensor

Touches = Mapping[Use | Tensor, Touch]


def races(stream: Stream, touches: Touches) -> Iterator[Finding]:
    board = Scoreboard(stream.npu)
    for operation, uses in zip(stream.operations, footprints(stream), strict=True):
        if isinstance(operation, Wait):
            board.wait(operation.queue, operation.outstanding)
            continue
        blockdep = operation.blockdep if isinstance(operation, Kernel) else 0
        for need in board.issue(operation, uses, blockdep):
            yield replace(_race(need, touches), tolerated=vela_overlooks(need, stream.npu))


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


def overruns(stream: Stream, touches: Touches) -> Iterator[Finding]:
    """A chain goes block by block as one, so its last OFM can overrun the input of any member."""
    chain: list[Kernel] = []
    reads: list[Use] = []
    for operation, uses in zip(stream.operations, footprints(stream), strict=True):
        if not isinstance(operation, Wait):
            if not isinstance(operation, Kernel):
                yield from _copy_overrun(uses, touches)
                continue
            chain.append(operation)
            reads += (use for use in uses if not use.writes)
            if not continues_chain(operation):
                if ofm := next((use for use in uses if use.role == "OFM"), None):
                    yield from _kernel_overrun(chain, reads, ofm, touches)
                chain, reads = [], []


def _kernel_overrun(chain: list[Kernel], reads: list[Use], ofm: Use, touches: Touches) -> Iterator[Finding]:
    if overlaps_itself(ofm.parts):
        where = site(touches[ofm])
        fix = "give it strides and tiles that keep its elements apart"
        yield Finding(Kind.OVERRUN, f"elements of {where} share bytes", fix, (where,))
        return
    shared = [read for read in reads if read.meets(ofm)]
    message = "{0} is written while {1} has yet to be read"
    for read in shared:
        if not read.feature_map:
            yield clash(Kind.OVERRUN, touches[ofm], touches[read], message, "move the OFM")
            return
    if shared and (overrun := first_overrun(chain, ofm.regions)):
        read = next(use for use in shared if use.operation is overrun.reader and use.role == overrun.role)
        fix = f"move the OFM further below the {read.role}, or clear of it"
        yield clash(Kind.OVERRUN, touches[ofm], touches[read], message, fix, (overrun.written, overrun.read))


def _copy_overrun(uses: list[Use], touches: Touches) -> Iterator[Finding]:
    """A DMA reads ahead of its writes by an unknown amount, so it may only copy downwards over itself."""
    *reads, destination = uses
    for read in reads:
        if read.meets(destination) and not _trails(destination, read):
            message = "{0} may be written before {1} is read"
            yield clash(Kind.OVERRUN, touches[destination], touches[read], message, "move the destination")


def _trails(destination: Use, source: Use) -> bool:
    written, read = (use.parts[0].merged() for use in (destination, source))
    rising = all(stride > 0 for _, stride in read.repeats)
    return (
        source.role == "source"
        and rising
        and written.repeats == read.repeats
        and destination.low <= source.low
    )
