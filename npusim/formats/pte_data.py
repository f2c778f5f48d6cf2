"""A .pte file's bulk data: constants, .ptd files, and each delegate's blob of Vela's raw output."""

import struct
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable, cut
from npusim.formats.limits import parsing, read_file
from npusim.formats.payload import read_payload
from npusim.formats.regions import TensorAddress, lone_stream, region_buffer
from npusim.geometry import round_up
from npusim.hardware.npu import ALIGNMENT, Npu
from npusim.program import ARENA, CONSTANTS, Stream, Tensor

_CONSTANTS, _DELEGATES, _SEGMENTS, _CONSTANT_SEGMENT, _MUTABLE_SEGMENTS, _NAMED_DATA = range(
    2, 8
)  # of the root

PERSISTENT = 5  # the region that holds state

_BLOCK_HEADER = struct.Struct("<16sIB11x")
_PTD_FIX = "put the .ptd of the same export beside it, or name that with --ptd"


class NamedData(NamedTuple):
    """An entry of a .ptd file."""

    path: Path
    content: bytes
    layout: FlatTable | None  # if it is a tensor


class BulkData:
    """What the file lacks is looked for in `data_files`, which are read only then."""

    def __init__(self, root: FlatTable, data_files: Sequence[Path]) -> None:
        if absent := next((path for path in data_files if not path.exists()), None):
            raise FormatError(f"there is no file {absent}; {_PTD_FIX}")
        self.root, self.data_files = root, data_files
        self.used: dict[Path, int] = {}  # the data files that something came from, and their sizes

    def delegate(self, reference: FlatTable) -> bytes:
        in_segment, index = reference.scalar(0, "b"), reference.scalar(1, "I")
        return self._segment(index) if in_segment else self.root.tables(_DELEGATES)[index].blob(0)

    def constant(self, index: int, size: int) -> bytes:
        if inline := self.root.tables(_CONSTANTS):
            return cut(inline[index].blob(0), 0, size)
        return self._subsegment(self.root.table(_CONSTANT_SEGMENT), index, size)

    def initial_state(self, segment: int, index: int, size: int) -> bytes:
        return self._subsegment(self.root.tables(_MUTABLE_SEGMENTS)[segment], index, size)

    def named(self, key: str) -> bytes:
        for entry in self.root.tables(_NAMED_DATA):
            if entry.text(0) == key:
                return self._segment(entry.scalar(1, "I"))
        return self._external(key).content

    def external_tensor(self, key: str, scalar_type: int, sizes: tuple[int, ...], size: int) -> bytes:
        path, content, layout = self._external(key)
        # A view of a constant has its key and other sizes.
        if len(content) != size or (layout and layout.scalar(0, "b") != scalar_type):
            raise FormatError(f"{key!r} in {path} is not the {list(sizes)} tensor that it needs; {_PTD_FIX}")
        return content

    def _external(self, key: str) -> NamedData:
        found = [entries[key] for entries in self._entries if key in entries]
        if not found:
            tried = f", and {' or '.join(map(str, self.data_files))} does not hold them" * bool(
                self.data_files
            )
            raise FormatError(f"its weights are in a separate .ptd file{tried}; {_PTD_FIX}")
        if other := next((each for each in found if each.content != found[0].content), None):
            raise FormatError(f"{found[0].path} and {other.path} hold different data as {key!r}; {_PTD_FIX}")
        self.used[found[0].path] = found[0].path.stat().st_size
        return found[0]

    @cached_property
    def _entries(self) -> list[dict[str, NamedData]]:
        return list(map(_read_ptd, self.data_files))

    def _subsegment(self, offsets: FlatTable, index: int, size: int) -> bytes:
        return cut(self._segment(offsets.scalar(0, "I")), offsets.numbers(1, "Q")[index], size)

    def _segment(self, index: int) -> bytes:
        magic, base = struct.unpack_from("<4s12xQ", self.root.data, 8)
        if magic != b"eh00":
            raise ValueError("it has segments but no extended header")
        return _segment_at(self.root.tables(_SEGMENTS)[index], base)


def _segment_at(segment: FlatTable, base: int) -> bytes:
    return cut(segment.data, base + segment.scalar(0, "Q"), segment.scalar(1, "Q"))


def _read_ptd(path: Path) -> dict[str, NamedData]:
    """Field numbers are those of ExecuTorch's flat_tensor.fbs."""
    data = read_file(path)
    if data[4:12] != b"FT01FH01":
        raise FormatError(f"{path} is not a .ptd file; {_PTD_FIX}")
    with parsing(str(path)):
        root, (base,) = FlatTable.root(data), struct.unpack_from("<Q", data, 32)
        segments = cache(lambda index: _segment_at(root.tables(1)[index], base))
        return {
            entry.text(0): NamedData(
                path, segments(entry.scalar(1, "I")), entry.table(2) if entry.has(2) else None
            )
            for entry in root.tables(2)
        }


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
        placements.append(
            TensorAddress(region, offset, t.shape, dtype, t.name, t.scale, t.zero_point, t.dim_order)
        )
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
