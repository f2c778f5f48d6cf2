"""Operations that destroy their own input in place."""

from collections.abc import Iterator

from npusim.memory.block_order import first_overrun
from npusim.memory.evidence import clash, site
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use, footprints
from npusim.memory.overlap import overlaps_itself
from npusim.memory.touch import Touches
from npusim.operations import Dma, Kernel
from npusim.program import Stream


def overruns(stream: Stream, touches: Touches) -> Iterator[Finding]:
    """A chain goes block by block as one, so its last OFM can overrun the input of any member."""
    chain: list[Kernel] = []
    reads: list[Use] = []
    for operation, uses in zip(stream.operations, footprints(stream), strict=True):
        if isinstance(operation, Dma):
            yield from _copy_overrun(uses, touches)
        elif isinstance(operation, Kernel):
            chain.append(operation)
            reads += (use for use in uses if not use.writes)
            if not operation.continues_chain:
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
