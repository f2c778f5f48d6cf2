"""The hardware's rules: bounds, alignment, blocks, and the order of reads and writes."""

import itertools
from collections.abc import Iterable, Iterator

from npusim.analysis.block_order import first_overrun, writes_apart
from npusim.analysis.dataflow import Touch, Touches
from npusim.analysis.footprint import Use, footprints
from npusim.analysis.ordering import Need, needs_of
from npusim.analysis.overlap import overlaps_itself
from npusim.checks.finding import ByteSpan, Finding, Kind, clash, site
from npusim.checks.vela_races import vela_overlooks
from npusim.hardware.npu import ALIGNMENT, Family, Npu
from npusim.isa.buffers import block_fault
from npusim.operations import BRICK, INTERNAL, Dma, FeatureMap, Kernel, Operation, Start
from npusim.performance import replace
from npusim.program import OUT_OF_BOUNDS_FIX, CpuOperator, Program, Stream

SET_REGISTERS = "set every register that it uses"

Multiple = tuple[str, int, int]  # a quantity's name, its value, and what it must be a multiple of


def illegal_accesses(touches: Iterable[Touch]) -> Iterator[Finding]:
    """Accesses that leave their region, or write to constants."""
    for touch in touches:
        use, stream = touch.subject, touch.node
        if isinstance(use, Use) and isinstance(stream, Stream):
            span = use.region, use.low - use.origin, use.high - use.origin
            if fault := stream.access_fault(*span, use.writes):
                kind = Kind.OUT_OF_BOUNDS if stream.access_fault(*span, False) else Kind.READ_ONLY
                touched = ByteSpan(*span, sum(ranges.size for ranges in use.parts))
                yield Finding(kind, f"{site(touch)} {fault}", OUT_OF_BOUNDS_FIX, (site(touch),), touched)


def broken_rules(program: Program, touches: list[Touch]) -> Iterator[Finding]:
    """What one operation shows alone: alignment, registers never set, and whether its block fits."""
    npu = program.npu
    templates = (template for stream in program.all_streams for template in stream.decoded.templates)
    all_fit = not any(_misfit(template, npu) for template in templates)  # whatever their addresses
    reported: set[str] = set()  # a register that is unset for one operation is so for many
    for touch in touches:
        if not isinstance(use := touch.subject, Use):
            continue
        if misaligned := _misalignment(touch, use, npu):
            yield misaligned
        if touch is not touch.siblings[0]:
            continue
        operation = use.operation
        if names := [name for name in operation.unset if name not in reported]:
            reported.update(names)
            where = replace(site(touch), role=None)
            message = f"{where} takes {', '.join(names)} from whatever ran before"
            yield Finding(Kind.REGISTER_UNSET, message, SET_REGISTERS, (where,))
        elif not all_fit and (fault := _misfit(operation, npu)):
            where = replace(site(touch), role=None)
            fix = "choose a block and a division of the buffer that suit this NPU"
            yield Finding(Kind.BLOCK_FIT, f"in {where}, {fault}", fix, (where,))


def _misfit(operation: Operation, npu: Npu) -> str | None:
    return block_fault(operation, npu) if isinstance(operation, Kernel) and not operation.unset else None


def lost_accumulators(touches: list[Touch]) -> Iterator[Finding]:
    """A kernel can carry on only from the sums that the one just before it left, in the same shape."""
    kernels = [touch for touch in touches if touch.kernel and touch is touch.siblings[0]]
    for earlier, later in itertools.pairwise(kernels):
        left, keeper = earlier.kernel, later.kernel
        if left and keeper and keeper.start is Start.KEEP and keeper.shape != left.shape:
            sites = replace(site(earlier), role=None), replace(site(later), role=None)
            message = f"{sites[1]} keeps accumulators of {keeper.shape}, but {sites[0]} left {left.shape}"
            yield Finding(Kind.NEVER_WRITTEN, message, "give both operations one OFM shape", sites)


def coinciding_outputs(touches: list[Touch]) -> Iterator[Finding]:
    """Outputs of one CPU operator that were planned on top of each other."""
    writes = (touch for touch in touches if touch.writes and isinstance(touch.node, CpuOperator))
    for _, own in itertools.groupby(writes, lambda touch: touch.node):
        for a, b in itertools.combinations(own, 2):
            if a.space is b.space and max(a.low, b.low) < min(a.high, b.high):
                fix = "give the outputs their shapes in the source model, or use Vela 5.0 or later"
                yield clash(Kind.OVERRUN, a, b, "two outputs of {0.operation} share bytes", fix)
                break


def _misalignment(touch: Touch, use: Use, npu: Npu) -> Finding | None:
    for name, value, unit in _multiples(use, npu):
        if value % unit:
            message, fix = f"the {name} of {site(touch)} is {value:#x}", f"make it a multiple of {unit}"
            return Finding(Kind.MISALIGNED, message, fix, (site(touch),))
    return None


def _multiples(use: Use, npu: Npu) -> list[Multiple]:
    if use.feature_map:
        return _feature_map_multiples(use.feature_map)
    address, length = ("address", use.parts[0].address, ALIGNMENT), ("length", use.parts[0].length, ALIGNMENT)
    match use.role:
        case "weights" | "scales":
            return [address, length]
        case "indices":
            return [("address", use.parts[0].address, 4)]
        case "source" | "destination" if use.region == INTERNAL:
            return [address, length]
        case "source" | "destination" if npu.family is Family.U55:
            return [address]  # any length will do: Arm ships a stream that copies single bytes
    return []


def _feature_map_multiples(source: FeatureMap) -> list[Multiple]:
    """A stride that is never taken may hold anything."""
    unit = ALIGNMENT if source.is_bricked else source.dtype.itemsize
    if unit == 1:
        return []
    strides = (
        ("row stride", source.stride_y, source.shape.h > 1),
        ("column stride", source.stride_x, source.shape.w > 1),
        ("brick stride", source.stride_c, source.shape.c > BRICK),
    )
    bases = [("address", tile.base, unit) for tile in source.tiles]
    return bases + [(name, stride, unit) for name, stride, taken in strides if taken]


def races(program: Program, stream: Stream, touches: Touches) -> Iterator[Finding]:
    """Waits and BLOCKDEPs that are weaker than an operation needs."""
    uses = footprints(stream.decoded, stream.origins)
    for need in itertools.chain.from_iterable(needs_of(stream.operations, uses, stream.npu)):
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


def overruns(stream: Stream, touches: Touches) -> Iterator[Finding]:
    """Operations that destroy their own input. A chain goes block by block as one, so its OFM can overrun
    the input of any member.
    """
    operations, uses = stream.operations, footprints(stream.decoded, stream.origins)
    for number, (operation, own) in enumerate(zip(operations, uses, strict=True)):
        if isinstance(operation, Dma):
            yield from _copy_overrun(own, touches)
        elif links := stream.decoded.chains.get(number):
            chained = [use for link in links for use in uses[link]]
            if not writes_apart(chained):
                chain = [kernel for link in links if isinstance(kernel := operations[link], Kernel)]
                yield from _kernel_overrun(chain, chained, touches)


def _kernel_overrun(chain: list[Kernel], uses: list[Use], touches: Touches) -> Iterator[Finding]:
    ofm = next(use for use in uses if use.role == "OFM")
    if overlaps_itself(ofm.parts):
        where = site(touches[ofm])
        fix = "give it strides and tiles that keep its elements apart"
        yield Finding(Kind.OVERRUN, f"elements of {where} share bytes", fix, (where,))
        return
    shared = [use for use in uses if not use.writes and use.meets(ofm)]
    message = "{0} is written while {1} has yet to be read"
    for read in shared:
        if not read.feature_map:
            yield clash(Kind.OVERRUN, touches[ofm], touches[read], message, "move the OFM")
            return
    if shared and (overrun := first_overrun(chain, ofm.origins)):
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
