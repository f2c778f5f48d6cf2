"""One flat array that holds all of a program's memory."""

import math

import numpy as np

from npusim.core.jobs import SLACK, Bytes
from npusim.errors import FormatError
from npusim.geometry import Shape4D, round_up
from npusim.memory.bounds import require_in_bounds
from npusim.operations import BRICK, INTERNAL, ChainBuffer, FeatureMap, Kernel, Layout, Ranges, Start, Tile
from npusim.program import Program, Stream, Tensor

LINE = 64  # bytes in a cache line
LARGEST = 2**31 - 1  # the kernels' tables are int32
HELD = INTERNAL + 1  # the pseudo-region of chain buffers and accumulators
ACCUMULATORS = -1  # their index among the chain buffers


def aligned_zeros(size: int) -> Bytes:
    """At least `size` bytes, starting on a cache line, with the slack that the kernels rely on."""
    raw = np.zeros(size + SLACK + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :]


def accumulators(kernel: Kernel) -> ChainBuffer:
    """Accumulators that outlive an operation behave as one more chain buffer."""
    return ChainBuffer(ACCUMULATORS, kernel.shape, np.dtype(np.int64))


class AddressSpace:
    """Where each buffer lies in the flat array, and after them the NPU's own memories."""

    def __init__(self, program: Program) -> None:
        streams = program.all_streams
        for stream in streams:
            require_in_bounds(stream)  # the kernels check no address
        self.size = 0
        self.buffers = {buffer: self._reserve(buffer.size) for buffer in program.buffers}
        self._internal = self._reserve(program.npu.internal_bytes)
        self._held = {index: self._reserve(size) for index, size in _held_sizes(streams).items()}
        if self.size > LARGEST:
            raise FormatError(f"the program needs {self.size:,} bytes of memory; the limit is {LARGEST:,}")

    def _reserve(self, size: int) -> int:
        start, self.size = self.size, self.size + round_up(size, LINE)
        return start

    def initial(self) -> Bytes:
        memory = aligned_zeros(self.size)
        for buffer, start in self.buffers.items():
            memory[start : start + len(buffer.content)] = np.frombuffer(buffer.content, np.uint8)
        return memory

    def base(self, stream: Stream, region: int) -> int:
        if region == HELD:
            return 0
        if region == INTERNAL:
            return self._internal
        extent = stream.regions[region]
        return self.buffers[extent.buffer] + extent.offset

    def hull(self, stream: Stream, ranges: Ranges) -> slice:
        base, (low, high) = self.base(stream, ranges.region), ranges.hull
        return slice(base + low, base + high)

    def tensor(self, tensor: Tensor) -> slice:
        start = self.buffers[tensor.buffer] + tensor.offset
        return slice(start, start + tensor.nbytes)

    def mapped(self, source: FeatureMap | ChainBuffer) -> FeatureMap:
        """A chain buffer as the dense feature map that stands in for it."""
        if isinstance(source, FeatureMap):
            return source
        (_, height, width, depth), size = source.shape, source.dtype.itemsize
        tile = Tile((0, height), (0, width), self._held[source.index])
        strides = width * depth * size, depth * size, BRICK * size
        return FeatureMap(
            HELD, Shape4D(1, height, width, depth), source.dtype, Layout.NHWC, (tile,), *strides
        )


def _held_sizes(streams: tuple[Stream, ...]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for kernel in (op for stream in streams for op in stream.operations if isinstance(op, Kernel)):
        lasting = kernel.start is Start.KEEP or not kernel.output
        for place in *kernel.places, accumulators(kernel) if lasting else None:
            if isinstance(place, ChainBuffer):
                sizes[place.index] = max(
                    sizes.get(place.index, 0), math.prod(place.shape) * place.dtype.itemsize
                )
    return sizes
