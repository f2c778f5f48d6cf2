"""What the containers without a graph have in common: one stream, and tensors at addresses in its regions."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import FormatError
from npusim.formats.limits import require_shape
from npusim.formats.payload import Payload
from npusim.operations import REGIONS, Dma, DType, FeatureMap, Kernel
from npusim.performance import replace
from npusim.program import (
    ARENA,
    CONSTANTS,
    COPY,
    FAST_SCRATCH,
    Arrays,
    Buffer,
    CpuOperator,
    Extent,
    Purpose,
    Stream,
    Tensor,
)

_PURPOSES = {CONSTANTS: Purpose.CONSTANTS, ARENA: Purpose.ARENA, FAST_SCRATCH: Purpose.FAST_SCRATCH}


class TensorAddress(NamedTuple):
    """Where an input or output lies."""

    region: int
    offset: int
    shape: tuple[int, ...]
    dtype: DType
    name: str = ""
    scale: float | None = None
    zero_point: int = 0
    dim_order: tuple[int, ...] = ()

    @property
    def end(self) -> int:
        return self.offset + math.prod(self.shape) * self.dtype.itemsize

    def in_regions(self, regions: Mapping[int, Extent], name: str) -> Tensor:
        name = self.name or name
        if self.region not in regions:
            raise FormatError(f"{name} is in region {self.region}, which the program does not have")
        buffer = regions[self.region].buffer
        return Tensor(
            name, self.shape, self.dtype, buffer, self.offset, self.scale, self.zero_point, self.dim_order
        )


def region_buffer(region: int, size: int, content: bytes = b"") -> Buffer:
    is_missing = region == CONSTANTS and size > 0 and not content
    return Buffer(_PURPOSES.get(region, Purpose.TENSOR), size, content, is_missing)


def lone_stream(
    payload: Payload,
    given: Mapping[int, Buffer],
    inputs: Sequence[TensorAddress],
    outputs: Sequence[TensorAddress],
) -> Stream:
    """A region that is not given is made as large as the stream and the tensors need."""
    for placement in (*inputs, *outputs):
        require_shape(placement.name or "an input or output", placement.shape)
    buffers = dict(given)
    for region in range(REGIONS):
        if region not in buffers:
            ends = [placement.end for placement in (*inputs, *outputs) if placement.region == region]
            if size := max([payload.reach.get(region, 0), *ends]):
                buffers[region] = region_buffer(region, size)
    regions = {region: Extent(buffer, 0, buffer.size) for region, buffer in sorted(buffers.items())}
    return Stream(
        payload.npu,
        payload.commands,
        regions,
        tuple(placement.in_regions(regions, f"input_{i}") for i, placement in enumerate(inputs)),
        tuple(placement.in_regions(regions, f"output_{i}") for i, placement in enumerate(outputs)),
        header=payload.header,
    )


def with_signedness(payload: Payload, placement: TensorAddress, is_output: bool) -> TensorAddress:
    """Take the type from the first kernel that reads an input, or from the last that writes an output."""
    fm = _nearest_map(payload, placement, is_output)
    fits = fm and fm.dtype.itemsize == placement.dtype.itemsize
    return placement._replace(dtype=np.dtype(fm.dtype)) if fm and fits else placement


def as_the_stream_sees(payload: Payload, place: TensorAddress, is_output: bool) -> TensorAddress:
    """Give a tensor of plain bytes the type of its feature map, and the shape that the strides imply."""
    fm, size = _nearest_map(payload, place, is_output), place.end - place.offset
    if fm is None or size % fm.dtype.itemsize:
        return place
    element, (_, _, width, depth) = fm.dtype.itemsize, fm.shape
    pixel = fm.stride_x if width > 1 else depth * element
    row = fm.stride_y if fm.shape.h > 1 else width * pixel
    is_image = not fm.is_bricked and 0 < pixel <= row and not (size % row or row % pixel or pixel % element)
    shape = (1, size // row, row // pixel, pixel // element) if is_image else (size // element,)
    return place._replace(shape=shape, dtype=np.dtype(fm.dtype))


def _nearest_map(payload: Payload, placement: TensorAddress, is_output: bool) -> FeatureMap | None:
    """The first IFM that takes from an input, or the last OFM that gives to an output, through any DMA."""
    operations = payload.decoded.operations[:: -1 if is_output else 1]
    spans = [(placement.region, placement.offset, placement.end)]

    def is_inside(region: int, address: int) -> bool:
        return any(region == r and start <= address < end for r, start, end in spans)

    for operation in operations:
        if isinstance(operation, Kernel):
            for role, fm, _ in operation.maps():
                if (role == "OFM") == is_output and is_inside(fm.region, fm.tiles[0].base):
                    return fm
        elif isinstance(operation, Dma):
            near, far = (operation.source, operation.destination)[:: -1 if is_output else 1]
            if is_inside(near.region, near.address):
                spans.append((far.region, *far.hull))
    return None


def with_state(stream: Stream, state: tuple[Tensor, ...]) -> Stream:
    """A stream both reads and writes its variables."""
    return replace(stream, inputs=stream.inputs + state, outputs=stream.outputs + state)


def pass_on(inputs: Arrays) -> Arrays:
    """The kernel of a CPU operator that only copies."""
    return inputs


def copies(pairs: Iterable[tuple[Tensor, Tensor]]) -> list[CpuOperator]:
    """What a runtime does to bring each tensor from where it is to where a stream expects it."""
    return [CpuOperator(COPY, to.name, (source,), (to,), pass_on) for source, to in pairs if source is not to]
