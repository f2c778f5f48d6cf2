"""Where a .pte file keeps its bulk data: inside the flatbuffer, or in segments after it."""

import struct
from typing import NamedTuple

from npusim.errors import FormatError
from npusim.formats.flatbuffer import Table, cut

_CONSTANTS, _DELEGATES, _SEGMENTS, _CONSTANT_SEGMENT, _NAMED_DATA = 2, 3, 4, 5, 7  # fields of the root


class BulkData(NamedTuple):
    root: Table

    def delegate(self, reference: Table) -> bytes:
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
