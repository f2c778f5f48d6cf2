"""From decoded operations to jobs for the kernels."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from npusim.core import sampling
from npusim.core.address_space import LARGEST, AddressSpace, Bytes, accumulators
from npusim.core.jobs import COPY, JOB, PADDING, Copy, Job, Map
from npusim.core.output_stage import lower_output, magnitude
from npusim.core.packing import Packed, pack
from npusim.core.sampling import Ints, Sampling
from npusim.core.staging import Staged, lay_out
from npusim.core.tables import Tables
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.hardware.npu import Npu
from npusim.memory.overlap import any_overlap
from npusim.operations import (
    BRICK,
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
_NEVER_WINS = {Function.MAX_POOL: _INT32.min, Function.MIN_POOL: _INT32.max}
_NEVER_WINS |= {Function.ARGMAX_X: _INT32.min, Function.ARGMAX_Y: _INT32.min}


@dataclass(frozen=True)
class Batch:
    """Jobs for one call into compiled code. It holds no state, so machines can share it."""

    jobs: NDArray[np.void]
    operations: tuple[Kernel | Dma, ...]  # that each job came from
    tables: Bytes
    work_bytes: int


class Lowering:
    """Collects the jobs of one stream, whose accesses are known to be in bounds.

    Weights and scales are taken from `memory` as it is when their operation is added.
    """

    def __init__(self, space: AddressSpace, stream: Stream, memory: Bytes) -> None:
        self._space, self._stream, self._memory = space, stream, memory
        self._tables = Tables()
        self._jobs: list[Job] = []
        self._operations: list[Kernel | Dma] = []
        self._work_bytes = 0
        self._packed: dict[Hashable, tuple[Packed, int]] = {}  # the stripes of a layer share their weights

    def add(self, operation: Kernel | Dma, box: Box | None = None) -> None:
        """Add a DMA, or a box of a kernel's result: its inputs are read before its output overwrites them."""
        job = (
            self._dma(operation)
            if isinstance(operation, Dma)
            else self._kernel(operation, box or operation.box)
        )
        self._jobs.append(job)
        self._operations.append(operation)

    def finish(self) -> Batch:
        return Batch(
            np.array(self._jobs, JOB), tuple(self._operations), self._tables.joined(), self._work_bytes
        )

    def _dma(self, dma: Dma) -> Job:
        sides, steps = [dma.source, dma.destination], [0, 0]
        indices, limit = 0, -1
        if dma.indices:
            side = dma.indices.scatter
            (count, steps[side]), *outer = sides[side].repeats
            sides[side] = sides[side]._replace(repeats=((count, 0), *outer))
            indices, limit = self._tables.add(self._starts(dma.indices.ranges)), dma.indices.limit
        sources, destinations = map(self._starts, sides)
        tables = self._tables.add(sources), self._tables.add(destinations)
        return Job(COPY, copy=Copy(*tables, len(sources), dma.source.length, indices, limit, *steps))

    def _starts(self, ranges: Ranges) -> Ints:
        return self._space.base(self._stream, ranges.region) + ranges.starts()

    def _kernel(self, kernel: Kernel, box: Box) -> Job:
        output = kernel.output or OutputStage(accumulators(kernel))
        job, ifm, reach = Job(kernel.function.value), None, magnitude(kernel)
        bias: Ints | int = 0
        if kernel.weights:
            job, ifm, bias, reach = self._convolution(kernel, box)
        elif kernel.ifm:
            how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, box)
            ifm = self._operand(kernel, kernel.ifm, how, fill=_NEVER_WINS.get(kernel.function, 0))
            job = job._replace(taps=self._tables.add(how.taps * ifm.pitch), tap_count=how.taps.size)
            if kernel.function is Function.AVERAGE_POOL:
                job = job._replace(weights=self._tables.add(sampling.counted_taps(how)))
            elif kernel.function is Function.RESIZE_BILINEAR:
                job = job._replace(weights=self._tables.add(sampling.bilinear_weights(kernel, box)))

        ifm2 = self._second_operand(kernel, box)
        bands = lay_out((ifm, ifm2), box.shape.h * box.shape.w, self._tables, at_once=self._in_place(kernel))
        if bands.work_bytes > LARGEST:
            raise StreamError(
                f"the operation's inputs need {bands.work_bytes:,} bytes at once", kernel.offset
            )
        self._work_bytes = max(self._work_bytes, bands.work_bytes)

        records = None
        if output.records:
            streams = [self._read(ranges) for ranges in output.records.streams]
            columns = decode_scales(output.records, kernel.shape.c, streams, kernel.offset)
            records = np.stack(columns)[:, slice(*box.c)]
        if kernel.start is not Start.ZERO:
            reach = 2.0**kernel.accumulator_bits
        lowered = lower_output(output, self._ofm(kernel, output, box), bias, records, reach, self._tables)
        if output.table and isinstance(output.table.entries, Ranges):
            lowered = lowered._replace(entries=self._space.hull(self._stream, output.table.entries).start)
        return job._replace(
            bands=bands.table,
            band_count=bands.count,
            ifm=bands.inputs[0],
            ifm2=bands.inputs[1],
            adds_ifm2=kernel.start is not Start.ZERO,
            output=lowered,
        )

    def _convolution(self, kernel: Kernel, box: Box) -> tuple[Job, Staged, Ints, float]:
        """The job, its IFM, what to add to the bias, and how large a sum can be."""
        assert kernel.weights and kernel.ifm
        npu, streams = (
            self._stream.npu,
            tuple(self._read(ranges).tobytes() for ranges in kernel.weights.streams),
        )
        key = weight_order(kernel, npu), streams, box.c, kernel.window.x.dilation
        if key not in self._packed:
            packed = pack(kernel, _decoded(kernel, npu, streams)[slice(*box.c)])
            self._packed[key] = packed, self._tables.add(packed.lanes, packed.lanes.dtype)
        packed, weights = self._packed[key]

        # The dot product takes unsigned bytes or signed words, so move the IFM's range onto that.
        limits = np.iinfo(kernel.ifm.source.dtype)
        offset = -limits.min - (2**15 if limits.bits == 16 else 0)
        zero = kernel.ifm.zero_point + offset
        how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, box)
        ifm = replace(self._operand(kernel, kernel.ifm, how), width=packed.width, offset=offset, fill=zero)
        if not limits.min <= kernel.ifm.zero_point <= limits.max or limits.bits > 16:
            raise StreamError(
                f"no rule is known for {limits.dtype} with zero point {zero - offset}", kernel.offset
            )

        rows, columns, skips = packed.taps
        per_tap = 4 // packed.width * packed.largest * (limits.max + offset + 1)
        job = Job(
            kernel.function.value,
            taps=self._tables.add(how.taps[rows, columns] * ifm.pitch + skips),
            tap_count=len(skips),
            taps_per_sum=_INT32.max // per_tap,
            weights=weights,
        )
        return job, ifm, -zero * packed.sums, per_tap * len(skips)

    def _second_operand(self, kernel: Kernel, box: Box) -> Staged | None:
        if kernel.start is not Start.ZERO:
            if kernel.function.is_elementwise or (kernel.function is Function.MATMUL and kernel.ifm2):
                raise StreamError("no rule is known for a second operand and a starting value", kernel.offset)
            start = kernel.ifm2 if kernel.start is Start.IFM2 else Operand(accumulators(kernel))
            assert start
            return replace(
                self._operand(kernel, start, sampling.sample_pointwise(start.source.shape, box)), width=8
            )
        if kernel.function is Function.MATMUL:
            assert kernel.ifm2
            how = sampling.sample_matrices(kernel.ifm2.source.shape, box)
            return self._operand(kernel, kernel.ifm2, how, axes=(0, 2, 1))
        if kernel.function.is_elementwise:
            operand = kernel.ifm2 or Operand(Scalar(0, np.dtype(np.int32)))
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
        if isinstance(operand.source, Scalar):  # one pixel of padding
            source = Map(self._tables.add([PADDING]), 0, len(how.channels))
            fill = operand.source.value - operand.zero_point
        else:
            source = self._map(kernel, operand.source, (how.y.sources, how.x.sources, how.channels), axes)
        return Staged(how, source, operand.source.dtype, 4, -operand.zero_point, fill, operand.scaler)

    def _ofm(self, kernel: Kernel, output: OutputStage, box: Box) -> Map:
        coordinates = [np.arange(*span) for span in (box.h, box.w, box.c)]
        if output.reverse is not None:
            axis = output.axes[output.reverse]
            coordinates[axis] = output.ofm.shape[1 + output.reverse] - 1 - coordinates[axis]
        return self._map(kernel, output.ofm, tuple(coordinates), output.axes)

    def _map(
        self,
        kernel: Kernel,
        place: FeatureMap | ChainBuffer,
        coordinates: tuple[Ints, ...],
        axes: tuple[int, ...],
    ) -> Map:
        """Tables for these rows, columns and channels. `axes` says which lies along each axis of the map."""
        feature_map = self._space.mapped(place)
        if any(
            coordinates[axis].max() >= size for axis, size in zip(axes, feature_map.shape[1:], strict=True)
        ):
            raise StreamError(
                f"the operation reaches past a feature map of shape {place.shape}", kernel.offset
            )
        y, x, c = coordinates

        def address(*at: Ints) -> Ints:
            return feature_map.address(*(at[axis] for axis in axes))

        pixels = address(y[:, None], x, c[:1])
        channels = address(y[:1], x[:1], c) - pixels[0, 0]
        # Tiles that cut across the channels would need an address for each element.
        crosswise = axes[2] != 2 and len(feature_map.tiles) > 1
        if crosswise and (address(y[:, None, None], x[:, None], c) != pixels[..., None] + channels).any():
            raise StreamError(
                "no rule is known for transposing into tiles that split both axes", kernel.offset
            )
        pixels += self._space.base(self._stream, feature_map.region)
        pixels[y == PADDING] = pixels[:, x == PADDING] = PADDING

        size = feature_map.dtype.itemsize
        lanes = np.arange(len(c))
        contiguous = (channels - channels[lanes & -BRICK] == lanes % BRICK * size).all()
        return Map(self._tables.add(pixels), self._tables.add(channels), len(c), size, contiguous)

    def _in_place(self, kernel: Kernel) -> bool:
        """Whether an early band's output could land on a later band's input."""
        if not kernel.output:
            return False
        ofm, operands = kernel.output.ofm, (kernel.ifm, kernel.ifm2)
        sources = [operand.source for operand in operands if operand]
        if isinstance(ofm, ChainBuffer):
            return any(isinstance(source, ChainBuffer) and source.index == ofm.index for source in sources)
        pointwise = kernel.function.is_elementwise and (kernel.output.axes, kernel.output.reverse) == (
            (0, 1, 2),
            None,
        )
        others = (s for s in sources if isinstance(s, FeatureMap) and not (pointwise and s == ofm))
        return any_overlap(
            ofm.ranges(), (r for source in others for r in source.ranges()), self._stream.regions
        )

    def _read(self, ranges: Ranges) -> Bytes:
        return self._memory[self._space.hull(self._stream, ranges)]


@lru_cache(maxsize=1)  # the blocks of an operation come one after another
def _decoded(kernel: Kernel, npu: Npu, streams: tuple[bytes, ...]) -> NDArray[np.int16]:
    return decode_weights(kernel, npu, [np.frombuffer(stream, np.uint8) for stream in streams])
