"""Jobs that only move bytes: DMAs, and kernels that change no value."""

import numpy as np

from npusim.core.address_space import AddressSpace
from npusim.core.addresses import Addresses
from npusim.core.jobs import COPY, Copy, Ints, Job
from npusim.core.rounding import scaled
from npusim.core.tables import Tables
from npusim.operations import Dma, Function, Kernel, Ranges, Scalar, Start
from npusim.program import Stream

_MOST_LISTED = 2**24  # elements that are worth an address each


def lower_dma(dma: Dma, space: AddressSpace, stream: Stream, tables: Tables) -> Job:
    def starts(ranges: Ranges) -> Ints:
        return space.base(stream, ranges.region) + ranges.starts()

    source, destination, source_step, destination_step = dma.source, dma.destination, 0, 0
    if dma.indices and dma.indices.scatter:
        destination, destination_step = _indexed(destination)
    elif dma.indices:
        source, source_step = _indexed(source)
    copy = _copy(starts(source), starts(destination), source.length, tables)
    if dma.indices:
        copy = copy._replace(
            indices=tables.add(starts(dma.indices.ranges)),
            limit=dma.indices.limit,
            source_step=source_step,
            destination_step=destination_step,
        )
    return Job(COPY, copy=copy)


def _indexed(ranges: Ranges) -> tuple[Ranges, int]:
    """The ranges that index 0 selects, and the bytes that each unit of an index moves them by."""
    (count, step), *outer = ranges.repeats
    return ranges._replace(repeats=((count, 0), *outer)), step


def is_copy(kernel: Kernel) -> bool:
    """Whether a kernel only moves elements. Compilers transpose, slice and concatenate so."""
    ifm, output = kernel.ifm, kernel.output
    if not (kernel.function is Function.SUM_POOL and kernel.window.is_unit and kernel.start is Start.ZERO):
        return False
    if not (ifm and output) or output.table or output.records or isinstance(ifm.source, Scalar):
        return False
    limits = np.iinfo(ifm.source.dtype)
    low, high = output.clamp or (limits.min, limits.max)
    # The scaler's error grows steadily away from zero, so it is largest at the ends of the range.
    ends = limits.min - ifm.zero_point, limits.max - ifm.zero_point
    return (
        (ifm.source.dtype, ifm.zero_point) == (output.ofm.dtype, output.zero_point)
        and low <= limits.min <= ifm.zero_point <= limits.max <= high
        and all(scaled(value, output.scaler) == value for value in (*ends, -1, 0))
    )


def lower_copy(ifm: Addresses, ofm: Addresses, tables: Tables) -> Job | None:
    """A copy by pixels or by elements, unless the kernels' own copy by bricks is quicker."""
    if ifm.dense and ofm.dense:
        return Job(COPY, copy=_copy(ifm.pixels, ofm.pixels, len(ofm.channels) * ofm.size, tables))
    if (ifm.contiguous and ofm.contiguous) or ofm.pixels.size * ofm.channels.size > _MOST_LISTED:
        return None
    sources, destinations = (np.add.outer(side.pixels, side.channels) for side in (ifm, ofm))
    return Job(COPY, copy=_copy(sources, destinations, ofm.size, tables))


def _copy(sources: Ints, destinations: Ints, length: int, tables: Tables) -> Copy:
    return Copy(tables.add(sources), tables.add(destinations), sources.size, length)
