"""From a decoded operation to a job for the kernels."""

import numpy as np

from npusim.core import sampling
from npusim.core.address_space import AddressSpace, accumulators
from npusim.core.convolution import Convolutions
from npusim.core.copies import is_copy, lower_copy, lower_dma
from npusim.core.jobs import Bytes, Ints, Job
from npusim.core.operands import Operands
from npusim.core.output_stage import lower_output
from npusim.core.reach import reach_without_weights
from npusim.core.rounding import nudges, reciprocal
from npusim.core.staging import Staged, lay_out
from npusim.core.tables import Tables
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.operations import Dma, Function, Kernel, OutputStage, Ranges, Scaler, Start
from npusim.program import Stream
from npusim.weights.scales import decode_scales


class Lowering:
    """Makes jobs for one stream, whose accesses are known to be in bounds, and gathers their tables."""

    def __init__(self, space: AddressSpace, stream: Stream, memory: Bytes) -> None:
        self.tables = Tables()
        self.work_bytes = 0
        self._space, self._stream, self._memory = space, stream, memory
        self._convolutions = Convolutions(stream.npu, self.tables)

    def dma(self, dma: Dma) -> Job:
        return lower_dma(dma, self._space, self._stream, self.tables)

    def kernel(self, kernel: Kernel, box: Box, in_place: bool) -> Job:
        tables, operands = self.tables, Operands(self._space, self._stream, kernel, box)
        stage = kernel.output or OutputStage(accumulators(kernel))
        ofm, ifm = operands.ofm(stage), operands.ifm()
        if ifm and not in_place and is_copy(kernel) and (copy := lower_copy(ifm.source, ofm, tables)):
            return copy

        reach: float
        if ifm and kernel.weights:
            streams = tuple(self._read(ranges).tobytes() for ranges in kernel.weights.streams)
            job, ifm, correction, reach = self._convolutions.lower(kernel, box, ifm, streams)
        else:
            job, correction = self._without_weights(kernel, box, ifm), None
            reach = reach_without_weights(kernel)
        if kernel.start is not Start.ZERO:
            reach += 2.0**kernel.accumulator_bits

        inputs = ifm, operands.ifm2(), operands.start()
        if any(staged and staged.dtype.itemsize == 8 and staged.width < 8 for staged in inputs):
            raise StreamError(f"no rule is known for {kernel.function.name} of 64-bit values", kernel.offset)
        bands, (first, second, start), work_bytes = lay_out(inputs, len(ofm.pixels), tables, at_once=in_place)
        self.work_bytes = max(self.work_bytes, work_bytes)

        bits = 64 if kernel.function.is_elementwise or kernel.resize else kernel.accumulator_bits
        records = self._records(kernel, box)
        output = lower_output(stage, ofm.lowered(tables), correction, records, reach, bits, tables)
        if stage.table and isinstance(stage.table.entries, Ranges):
            output = output._replace(entries=self._space.hull(self._stream, stage.table.entries).start)
        return job._replace(bands=bands, ifm=first, ifm2=second, start=start, output=output)

    def _without_weights(self, kernel: Kernel, box: Box, ifm: Staged | None) -> Job:
        """A job with only its taps, and the factors that stand in for weights."""
        if ifm is None:
            return Job(kernel.function.value)
        taps, weights = ifm.sampling.taps * ifm.pitch, 0
        if kernel.function is Function.AVERAGE_POOL:
            weights = self._reciprocals(sampling.counted_taps(ifm.sampling), kernel)
        elif kernel.function is Function.RESIZE_BILINEAR:
            weights = self.tables.add(sampling.bilinear_weights(kernel, box))
        return Job(kernel.function.value, taps=self.tables.add(taps), tap_count=taps.size, weights=weights)

    def _reciprocals(self, counts: Ints, kernel: Kernel) -> int:
        """A table that gives each pixel the place of its multiplier, both nudges and shift."""
        like = kernel.output.scaler if kernel.output else Scaler()
        distinct, which = np.unique(counts, return_inverse=True)
        scalers = (reciprocal(count, like) for count in distinct.tolist())
        rows = np.array([(s.multiplier, *nudges(s, s.shift), s.shift) for s in scalers], np.int64)
        return self.tables.add(self.tables.add(rows, np.int64) + which * rows.strides[0])

    def _records(self, kernel: Kernel, box: Box) -> Ints | None:
        if not (kernel.output and (records := kernel.output.records)):
            return None
        streams = [self._read(ranges) for ranges in records.streams]
        return np.stack(decode_scales(records, kernel.shape.c, streams, kernel.offset))[:, slice(*box.c)]

    def _read(self, ranges: Ranges) -> Bytes:
        return self._memory[self._space.hull(self._stream, ranges)]
