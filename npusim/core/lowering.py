"""From a decoded operation to a job for the kernels."""

from collections.abc import Hashable
from dataclasses import replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from npusim.core import sampling
from npusim.core.address_space import AddressSpace, Bytes, accumulators
from npusim.core.addresses import Addresses, addresses
from npusim.core.jobs import COPY, PADDING, Copy, Job
from npusim.core.output_stage import lower_output, magnitude
from npusim.core.packing import Packed, pack
from npusim.core.sampling import Ints, Sampling
from npusim.core.shortcuts import is_copy
from npusim.core.staging import Staged, lay_out
from npusim.core.tables import Tables
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.hardware.npu import Npu
from npusim.operations import (
    ChainBuffer,
    Dma,
    FeatureMap,
    Function,
    Kernel,
    Operand,
    OutputStage,
    Ranges,
    Scalar,
    Start,
)
from npusim.program import Stream
from npusim.weights.decode import decode_weights
from npusim.weights.order import weight_order
from npusim.weights.scales import decode_scales

_INT32 = np.iinfo(np.int32)
_NEUTRAL = {  # padding never wins
    Function.MAX_POOL: _INT32.min,
    Function.MIN_POOL: _INT32.max,
    Function.ARGMAX_X: _INT32.min,
    Function.ARGMAX_Y: _INT32.min,
}
_MOST_LISTED = 2**24  # elements that are worth an address each
_UNUSED = Operand(Scalar(0, np.dtype(np.int32)))


class Lowering:
    """Makes jobs for one stream, whose accesses are known to be in bounds, and gathers their tables."""

    def __init__(self, space: AddressSpace, stream: Stream, memory: Bytes) -> None:
        self.tables = Tables()
        self.work_bytes = 0
        self._space, self._stream, self._memory = space, stream, memory
        self._packed: dict[Hashable, tuple[Packed, int]] = {}  # the stripes of a layer share their weights

    def dma(self, dma: Dma) -> Job:
        sides, steps = [dma.source, dma.destination], [0, 0]
        indices, limit = 0, -1
        if dma.indices:
            side = dma.indices.scatter
            (count, steps[side]), *outer = sides[side].repeats
            sides[side] = sides[side]._replace(repeats=((count, 0), *outer))
            indices, limit = self.tables.add(self._starts(dma.indices.ranges)), dma.indices.limit
        sources, destinations = map(self._starts, sides)
        return self._copy(sources, destinations, dma.source.length, indices, limit, *steps)

    def kernel(self, kernel: Kernel, box: Box, in_place: bool) -> Job:
        stage = kernel.output or OutputStage(accumulators(kernel))
        ofm = self._ofm(kernel, stage, box)
        job, ifm, reach = Job(kernel.function.value), None, magnitude(kernel)
        bias: Ints | int = 0
        if kernel.weights:
            job, ifm, bias, reach = self._convolution(kernel, box)
        elif kernel.ifm:
            how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, box)
            ifm = self._operand(kernel, kernel.ifm, how, fill=_NEUTRAL.get(kernel.function, 0))
            if not in_place and is_copy(kernel) and (copy := self._rearrangement(ifm.source, ofm)):
                return copy
            job = job._replace(taps=self.tables.add(how.taps * ifm.pitch), tap_count=how.taps.size)
            if kernel.function is Function.AVERAGE_POOL:
                job = job._replace(weights=self.tables.add(sampling.counted_taps(how)))
            elif kernel.function is Function.RESIZE_BILINEAR:
                job = job._replace(weights=self.tables.add(sampling.bilinear_weights(kernel, box)))

        operands = ifm, self._ifm2(kernel, box), self._start(kernel, box)
        if any(operand and operand.dtype.itemsize == 8 > operand.width for operand in operands):
            raise StreamError(f"no rule is known for {kernel.function.name} of 64-bit values", kernel.offset)
        bands = lay_out(operands, len(ofm.pixels), self.tables, at_once=in_place)
        self.work_bytes = max(self.work_bytes, bands.work_bytes)

        if kernel.start is not Start.ZERO:
            reach += 2.0**kernel.accumulator_bits
        records = self._records(kernel, stage, box)
        output = lower_output(stage, ofm.lowered(self.tables), bias, records, reach, self.tables)
        if stage.table and isinstance(stage.table.entries, Ranges):
            output = output._replace(entries=self._space.hull(self._stream, stage.table.entries).start)
        first, second, start = bands.inputs
        return job._replace(
            bands=bands.table,
            band_count=bands.count,
            ifm=first,
            ifm2=second,
            start=start,
            output=output,
        )

    def _copy(self, sources: Ints, destinations: Ints, length: int, *indexing: int) -> Job:
        tables = self.tables.add(sources), self.tables.add(destinations)
        return Job(COPY, copy=Copy(*tables, sources.size, length, *indexing))

    def _rearrangement(self, ifm: Addresses, ofm: Addresses) -> Job | None:
        """A copy by pixels or by elements, unless the kernels' own copy by bricks is quicker."""
        if ifm.dense and ofm.dense:
            return self._copy(ifm.pixels, ofm.pixels, len(ofm.channels) * ofm.size)
        if (ifm.contiguous and ofm.contiguous) or ofm.pixels.size * ofm.channels.size > _MOST_LISTED:
            return None
        return self._copy(
            np.add.outer(ifm.pixels, ifm.channels), np.add.outer(ofm.pixels, ofm.channels), ofm.size
        )

    def _convolution(self, kernel: Kernel, box: Box) -> tuple[Job, Staged, Ints, float]:
        """The job, its IFM, what to add to the bias, and how large a sum can be."""
        assert kernel.ifm
        limits, zero_point = np.iinfo(kernel.ifm.source.dtype), kernel.ifm.zero_point
        if limits.bits > 16 or not limits.min <= zero_point <= limits.max:
            raise StreamError(
                f"no rule is known for {limits.dtype} with zero point {zero_point}", kernel.offset
            )
        packed, weights = self._weights(kernel, box)

        # The dot product takes unsigned bytes or signed words, so move the IFM's range onto that.
        offset = -limits.min - (2**15 if limits.bits == 16 else 0)
        how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, box)
        ifm = self._operand(kernel, kernel.ifm, how)
        ifm = replace(ifm, width=packed.width, offset=offset, fill=zero_point + offset)

        rows, columns, skips = packed.taps
        per_tap = 4 // packed.width * packed.largest * (limits.max + offset + 1)
        job = Job(
            kernel.function.value,
            taps=self.tables.add(how.taps[rows, columns] * ifm.pitch + skips),
            tap_count=len(skips),
            taps_per_sum=_INT32.max // per_tap,
            weights=weights,
        )
        return job, ifm, -ifm.fill * packed.sums, per_tap * len(skips)

    def _weights(self, kernel: Kernel, box: Box) -> tuple[Packed, int]:
        assert kernel.weights and kernel.ifm
        npu, streams = self._stream.npu, tuple(self._read(r).tobytes() for r in kernel.weights.streams)
        size, adjoining = kernel.ifm.source.dtype.itemsize, kernel.window.x.dilation == 1
        adjoining &= kernel.function is Function.CONV
        key = weight_order(kernel, npu), streams, box.c, size, adjoining
        if key not in self._packed:
            packed = pack(_decoded(kernel, npu, streams)[slice(*box.c)], size, adjoining)
            self._packed[key] = packed, self.tables.add(packed.lanes, packed.lanes.dtype)
        return self._packed[key]

    def _records(self, kernel: Kernel, stage: OutputStage, box: Box) -> Ints | None:
        if stage.records is None:
            return None
        streams = [self._read(ranges) for ranges in stage.records.streams]
        return np.stack(decode_scales(stage.records, kernel.shape.c, streams, kernel.offset))[
            :, slice(*box.c)
        ]

    def _start(self, kernel: Kernel, box: Box) -> Staged | None:
        if kernel.start is Start.ZERO:
            return None
        if kernel.function in (Function.AVERAGE_POOL, Function.ARGMAX_X, Function.ARGMAX_Y):
            raise StreamError(
                f"no rule is known for {kernel.function.name} with a starting value", kernel.offset
            )
        start = kernel.ifm2 if kernel.start is Start.IFM2 and kernel.ifm2 else Operand(accumulators(kernel))
        return replace(
            self._operand(kernel, start, sampling.sample_pointwise(start.source.shape, box)), width=8
        )

    def _ifm2(self, kernel: Kernel, box: Box) -> Staged | None:
        operand = kernel.ifm2 or _UNUSED
        if kernel.function is Function.MATMUL:
            return self._operand(
                kernel, operand, sampling.sample_matrices(operand.source.shape, box), axes=(0, 2, 1)
            )
        if kernel.function.is_elementwise:
            return self._operand(kernel, operand, sampling.sample_pointwise(operand.source.shape, box))
        return None

    def _operand(
        self,
        kernel: Kernel,
        operand: Operand,
        how: Sampling,
        fill: int = 0,
        axes: tuple[int, ...] = (0, 1, 2),
    ) -> Staged:
        """An operand, to be staged as int32 less its zero point."""
        place = operand.source
        if isinstance(place, Scalar):  # it is all padding
            source = Addresses(np.full(len(how.y.sources) * len(how.x.sources), PADDING), how.channels, 1)
            fill = place.value - operand.zero_point
        else:
            source = self._addresses(kernel, place, (how.y.sources, how.x.sources, how.channels), axes)
        return Staged(how, source, place.dtype, 4, -operand.zero_point, fill, operand.scaler)

    def _ofm(self, kernel: Kernel, stage: OutputStage, box: Box) -> Addresses:
        coordinates = [np.arange(*span) for span in (box.h, box.w, box.c)]
        if stage.reverse is not None:
            axis = stage.axes[stage.reverse]
            coordinates[axis] = kernel.shape[1 + axis] - 1 - coordinates[axis]
        return self._addresses(kernel, stage.ofm, tuple(coordinates), stage.axes)

    def _addresses(
        self,
        kernel: Kernel,
        place: FeatureMap | ChainBuffer,
        coordinates: tuple[Ints, ...],
        axes: tuple[int, ...],
    ) -> Addresses:
        feature_map = self._space.mapped(place)
        try:
            return addresses(
                feature_map, self._space.base(self._stream, feature_map.region), coordinates, axes
            )
        except ValueError as error:
            raise StreamError(str(error), kernel.offset) from None

    def _starts(self, ranges: Ranges) -> Ints:
        return self._space.base(self._stream, ranges.region) + ranges.starts()

    def _read(self, ranges: Ranges) -> Bytes:
        return self._memory[self._space.hull(self._stream, ranges)]


@lru_cache(maxsize=1)  # the blocks of an operation come one after another
def _decoded(kernel: Kernel, npu: Npu, streams: tuple[bytes, ...]) -> NDArray[np.int16]:
    return decode_weights(kernel, npu, [np.frombuffer(stream, np.uint8) for stream in streams])
