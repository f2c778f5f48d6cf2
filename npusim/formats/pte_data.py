"""A .pte file's bulk data: its constants, and the blob of Vela's raw output that each delegate has."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable, cut
from npusim.formats.payload import read_payload
from npusim.formats.regions import TensorAddress, lone_stream, region_buffer
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT, Npu
from npusim.program import ARENA, CONSTANTS, Stream, Tensor

_CONSTANTS, _DELEGATES, _SEGMENTS, _CONSTANT_SEGMENT, _NAMED_DATA = 2, 3, 4, 5, 7  # fields of the root

PERSISTENT = 5  # the region that holds state

_BLOCK_HEADER = struct.Struct("<16sIB11x")


class BulkData(NamedTuple):
    root: FlatTable

    def delegate(self, reference: FlatTable) -> bytes:
        in_segment, index = reference.scalar(0, "b"), reference.scalar(1, "I")
        return self._segment(index) if in_segment else self.root.tables(_DELEGATES)[index].blob(0)

    def constant(self, index: int, size: int) -> bytes:
        if inline := self.root.tables(_CONSTANTS):
            return cut(inline[index].blob(0), 0, size)
        constants = self.root.table(_CONSTANT_SEGMENT)
        return cut(self._segment(constants.scalar(0, "I")), constants.numbers(1, "Q")[index], size)

    def named(self, key: str) -> bytes:
        for entry in self.root.tables(_NAMED_DATA):
            if entry.text(0) == key:
                return self._segment(entry.scalar(1, "I"))
        raise FormatError("its weights are in a separate .ptd file; export it with them inside")

    def _segment(self, index: int) -> bytes:
        magic, base = struct.unpack_from("<4s12xQ", self.root.data, 8)
        if magic != b"eh00":
            raise ValueError("it has segments but no extended header")
        segment = self.root.tables(_SEGMENTS)[index]
        return cut(self.root.data, base + segment.scalar(0, "Q"), segment.scalar(1, "Q"))


def read_delegate(
    blob: bytes, named_data: Callable[[str], bytes], tensors: Sequence[Tensor], npu: Npu | None
) -> Stream:
    """`tensors` describe the delegate's arguments, inputs first. The stream gets twins of them."""
    blocks = _blocks(blob, named_data)
    weights = blocks["weight_data"]
    # Older exports hold the scratch itself, as zeros.
    scratch = len(blocks["scratch_data"]) if "scratch_data" in blocks else _size(blocks["scratch_size"])
    buffers = {
        CONSTANTS: region_buffer(CONSTANTS, len(weights), weights),
        ARENA: region_buffer(ARENA, scratch),
    }
    if "persistent_size" in blocks:
        size = _size(blocks["persistent_size"])
        buffers[PERSISTENT] = region_buffer(PERSISTENT, size, blocks.get("persistent_init", b"")[:size])
    inputs, outputs = _addresses(blocks["inputs"]), _addresses(blocks["outputs"])
    placements = []
    for (width, offset, region), t in zip((*inputs, *outputs), tensors, strict=True):
        dtype = t.dtype if width == t.dtype.itemsize else np.dtype(f"i{width}")
        placements.append(TensorAddress(region, offset, t.shape, dtype, t.name, t.scale, t.zero_point))
    payload = read_payload(blocks["cmd_data"], npu)
    return lone_stream(payload, buffers, placements[: len(inputs)], placements[len(inputs) :])


def state_of(stream: Stream) -> tuple[Tensor, ...]:
    """The blob does not say what its persistent region holds, so that is one variable of bytes."""
    extent = stream.regions.get(PERSISTENT)
    return (Tensor("state", (extent.size,), np.dtype(np.uint8), extent.buffer),) if extent else ()


def _blocks(blob: bytes, named_data: Callable[[str], bytes]) -> dict[str, bytes]:
    blocks: dict[str, bytes] = {}
    at = 0
    while "vela_end_stream" not in blocks:
        name, length, is_external = _BLOCK_HEADER.unpack_from(blob, at)
        content = cut(blob, at + _BLOCK_HEADER.size, length)
        blocks[name.rstrip(b"\0").decode()] = named_data(content.decode()) if is_external else content
        at += _BLOCK_HEADER.size + round_up(length, ALIGNMENT)
    return blocks


def _size(block: bytes) -> int:
    return int.from_bytes(block[:4], "little")


def _addresses(block: bytes) -> list[tuple[int, ...]]:
    """Each tensor's element size, offset and region. They follow its shape, whose rank varies by version."""
    count = _size(block)
    step = (len(block) - 4) // max(count, 1)
    if count and step < 12:
        raise ValueError(f"{count} tensors in {len(block)} bytes")
    return [struct.unpack_from("<3i", block, 4 + (i + 1) * step - 12) for i in range(count)]
