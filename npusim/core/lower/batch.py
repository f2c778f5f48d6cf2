"""From a run of operations to a batch of launches, which compiled code executes in one call."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import chain
from operator import sub
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.overlap import any_overlap
from npusim.core.binding import Binding, accumulators
from npusim.core.launch import (
    CALL,
    LAUNCH,
    PASS,
    PASS_BYTES,
    REDUCE_MAX,
    Bytes,
    Call,
    Input,
    Ints,
    Launch,
    Output,
)
from npusim.core.lower import sampling, scaling
from npusim.core.lower.addresses import Addresses, Tables, lower_map
from npusim.core.lower.convolution import ConvolutionLowering
from npusim.core.lower.operands import Operands, Staged, lay_out
from npusim.core.lower.output_stage import lower_output, reach_without_weights
from npusim.core.lower.shortcuts import (
    across_depth,
    folded,
    is_copy,
    lower_copy,
    lower_indexed_dma,
    lower_plain_dma,
    passes_bytes,
)
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.operations import (
    BRICK,
    ChainBuffer,
    Dma,
    FeatureMap,
    Function,
    Kernel,
    OutputStage,
    Ranges,
    Scaler,
    ScaleRecords,
    Start,
    Weights,
)
from npusim.weights.scales import decode_scales

Reader = Callable[[Ranges], Bytes]  # gives the bytes of weights or scales

MAX_WORKING_BYTES = 2**30  # of tables, and of staged inputs; offsets into both are int32


class _Parameters(NamedTuple):
    """The bytes of each of a kernel's streams."""

    weights: tuple[bytes, ...]
    scales: tuple[bytes, ...]


class _Launcher:
    """Makes launches for one stream, and gathers their tables."""

    def __init__(self, binding: Binding) -> None:
        self.tables = Tables()
        self.launches: list[Launch] = []
        self.work_bytes = 0
        self._binding = binding
        self._copies: dict[Hashable, int] = {}
        self._convolutions = ConvolutionLowering(binding.stream.npu, self.tables)

    def dma(self, dma: Dma) -> Call:
        """Plain copies of one shape share a launch."""
        if dma.indices:
            return self._call(lower_indexed_dma(dma, self._binding, self.tables))
        source, destination, bases = dma.source, dma.destination, self._binding.bases
        shape = source.length, source.repeats, destination.repeats
        origins = bases[source.region] + source.address, 0, bases[destination.region] + destination.address
        if shape not in self._copies:
            self._copies[shape] = self._call(lower_plain_dma(*shape, self.tables)).launch
        return Call(self._copies[shape], *origins)

    def kernel(self, kernel: Kernel, box: Box, in_place: bool, parameters: _Parameters) -> Call:
        reduction = across_depth(kernel)
        kernel, tables = reduction or kernel, self.tables
        operands = Operands(self._binding, tables, kernel, box)
        stage = kernel.output or OutputStage(accumulators(kernel))
        (ofm, ofm_origin), ifm = operands.ofm(stage), operands.ifm()
        copies = not in_place and is_copy(kernel)
        if ifm and copies and not stage.table and (copy := tables.memo(lower_copy, ifm.source, ofm)):
            return self._call(copy, ifm.origin, 0, ofm_origin)

        reach: float
        if ifm and kernel.weights:
            launch, taps, ifm, correction, reach = self._convolutions.lower(
                kernel, box, ifm, parameters.weights
            )
        else:
            launch, taps, correction = self._without_weights(kernel, box, ifm), _taps(kernel, ifm), None
            reach = reach_without_weights(kernel)

        inputs = operands.beside(ifm, in_place)
        if any(staged and staged.width == 8 for staged in inputs):
            reach = math.inf
        output, narrow = self._output(operands, stage, ofm, parameters, correction, reach)
        if ifm and copies and passes_bytes(kernel, ifm.source, output):
            launch, inputs = launch._replace(function=PASS_BYTES), (ifm.unstaged(), None, None)
        elif narrow and kernel.function is Function.SUM_POOL and kernel.window.is_unit:
            launch = launch._replace(function=PASS)
        elif reduction:
            launch = launch._replace(function=REDUCE_MAX)

        bands, (first, second, start), work_bytes = lay_out(inputs, len(ofm.pixels), tables, at_once=in_place)
        self.work_bytes = max(self.work_bytes, work_bytes)
        if ifm and not kernel.function.is_elementwise:
            launch = launch._replace(taps=tables.add(_offsets(taps, ifm, first)), tap_count=taps.shape[1])
        launch = launch._replace(
            narrow=narrow, bands=bands, ifm=first, ifm2=second, start=start, output=output
        )
        ifm_origin, ifm2_origin, start_origin = (staged.origin if staged else 0 for staged in inputs)
        return self._call(launch, ifm_origin, ifm2_origin, ofm_origin, start_origin)

    def _call(self, launch: Launch, *origins: int) -> Call:
        self.launches.append(launch)
        return Call(len(self.launches) - 1, *origins)

    def _output(
        self,
        operands: Operands,
        stage: OutputStage,
        ofm: Addresses,
        parameters: _Parameters,
        correction: Ints | None,
        reach: float,
    ) -> tuple[Output, bool]:
        kernel, tables = operands.kernel, self.tables
        bits = 64 if kernel.function.is_elementwise or kernel.resize else kernel.accumulator_bits
        records = _records(kernel, operands.box, parameters.scales)
        output, narrow = lower_output(
            stage, tables.memo(lower_map, ofm), correction, records, reach, bits, tables
        )
        if stage.table and isinstance(stage.table.entries, Ranges):
            output = output._replace(entries=self._binding.hull(stage.table.entries).start)
        return output, narrow

    def _without_weights(self, kernel: Kernel, box: Box, ifm: Staged | None) -> Launch:
        """A launch with only the factors that stand in for weights."""
        weights = 0
        if ifm and kernel.function is Function.AVERAGE_POOL:
            weights = self._reciprocals(sampling.counted_taps(ifm.sampling), kernel)
        elif kernel.function is Function.RESIZE_BILINEAR:
            weights = self.tables.add(sampling.bilinear_weights(kernel, box))
        return Launch(kernel.function.value, weights=weights)

    def _reciprocals(self, counts: Ints, kernel: Kernel) -> int:
        """A table that gives each pixel the place of its multiplier, both nudges and shift."""
        like = kernel.output.scaler if kernel.output else Scaler()
        distinct, which = np.unique(counts, return_inverse=True)
        rows = np.array([scaling.wide(scaling.reciprocal(n, like)) for n in distinct.tolist()], np.int64)
        return self.tables.add(self.tables.add(rows, np.int64) + which * rows.strides[0])


def _records(kernel: Kernel, box: Box, scales: tuple[bytes, ...]) -> Ints | None:
    if not (kernel.output and (records := kernel.output.records)):
        return None
    streams = [np.frombuffer(stream, np.uint8) for stream in scales]
    return np.array(decode_scales(records, kernel.shape.c, streams, kernel.offset))[:, slice(*box.c)]


def _taps(kernel: Kernel, ifm: Staged | None) -> Ints:
    """The row and column of the window, and the channel, of all that a kernel without weights reads."""
    if ifm is None or kernel.function.is_elementwise:
        return np.zeros((3, 0), np.int64)
    depth = len(ifm.source.channels) if kernel.function is Function.MATMUL else 1
    return np.indices((len(ifm.sampling.y.taps), len(ifm.sampling.x.taps), depth)).reshape(3, -1)


def _offsets(taps: Ints, ifm: Staged, placed: Input) -> Ints:
    """Staged bytes from an origin to each tap."""
    (rows, columns, channels), (y, x, _, _) = taps, ifm.sampling
    planes, lanes = np.divmod(channels, BRICK)
    pixels = y.taps[rows] * len(x.sources) + x.taps[columns]
    offsets: Ints = pixels * placed.pitch + planes * placed.plane + lanes * placed.width
    return offsets


@dataclass(frozen=True)
class Batch:
    """It holds no state, so devices can share it."""

    calls: NDArray[np.void]
    operations: tuple[Kernel | Dma, ...]  # that each call came from
    launches: NDArray[np.void]
    tables: Bytes
    work_bytes: int


class BatchBuilder:
    """Collects operations of one stream. Weights and scales are read as each is added."""

    def __init__(self, binding: Binding, read: Reader) -> None:
        self._binding, self._read = binding, read
        self._lowering = _Launcher(binding)
        self._calls: list[Call] = []
        self._operations: list[Kernel | Dma] = []
        self._alike: dict[Hashable, tuple[Call, list[int]]] = {}  # the first call, and where its maps start

    def add(
        self,
        operation: Kernel | Dma,
        box: Box | None = None,
        template: int | None = None,
        apart: bool = False,
    ) -> None:
        """Add a DMA, or a box of a kernel's result, whose inputs are read before it overwrites them.

        Kernels of one `template` and equal weights share a launch: a compiler may spell a layer as many
        stripes, and a transposition as thousands of kernels. If `apart`, the OFM is known to meet no input.
        """
        if isinstance(operation, Dma):
            call = self._lowering.dma(operation)
        else:
            call = self._kernel(operation, box or operation.box, template, apart)
        if max(self._lowering.tables.size, self._lowering.work_bytes) > MAX_WORKING_BYTES:
            raise StreamError(
                f"computing it takes more than npusim's limit of {MAX_WORKING_BYTES:,} bytes of tables",
                operation.offset,
            )
        self._calls.append(call)
        self._operations.append(operation)

    def finish(self) -> Batch:
        lowering = self._lowering
        calls = np.fromiter(chain.from_iterable(self._calls), np.int64).view(CALL)
        launches = np.array(lowering.launches, LAUNCH)
        return Batch(calls, tuple(self._operations), launches, lowering.tables.joined(), lowering.work_bytes)

    def _kernel(self, kernel: Kernel, box: Box, template: int | None, apart: bool) -> Call:
        in_place, starts, tiles = self._in_place(kernel, apart), [0, 0, 0], list[int]()
        for number, place in enumerate(kernel.places):
            if isinstance(place, FeatureMap):
                starts[number] = base = place.tiles[0].base
                tiles += [tile.base - base for tile in place.tiles[1:]]
        records = kernel.output.records if kernel.output else None
        parameters = _Parameters(self._bytes(kernel.weights), self._bytes(records))
        key = template, box, in_place, parameters, *tiles
        if template is None or (known := self._alike.get(key)) is None:
            if box == kernel.box:
                kernel = folded(kernel)
                box = kernel.box
            call = self._lowering.kernel(kernel, box, in_place, parameters)
            self._alike[key] = call, starts
            return call
        first, first_starts = known
        ifm, ifm2, ofm = map(sub, starts, first_starts)
        start = ifm2 if kernel.start is Start.IFM2 else 0
        return Call(first.launch, first.ifm + ifm, first.ifm2 + ifm2, first.ofm + ofm, first.start + start)

    def _bytes(self, source: Weights | ScaleRecords | None) -> tuple[bytes, ...]:
        return tuple([self._read(ranges).tobytes() for ranges in source.streams]) if source else ()

    def _in_place(self, kernel: Kernel, apart: bool) -> bool:
        """Whether some of the output could land on input that is read later."""
        *sources, ofm = kernel.places
        if isinstance(ofm, ChainBuffer):
            return any(isinstance(source, ChainBuffer) and source.index == ofm.index for source in sources)
        if apart or not isinstance(ofm, FeatureMap):
            return False
        others = (s for s in sources if isinstance(s, FeatureMap) and not (s == ofm and kernel.is_pointwise))
        return any(any_overlap(ofm.ranges(), source.ranges(), self._binding.origins) for source in others)
