"""Reading and writing a flatbuffer by field number, for schemas that have no light package of their own."""

import struct
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from npusim.formats.limits import MAX_ENTRIES, require_within

_WIDEST_ALIGNMENT = 16


class FlatTable(NamedTuple):
    """Fields are numbered in the schema's order; a union takes two numbers, for its type and its table."""

    data: bytes
    position: int

    @staticmethod
    def root(data: bytes) -> "FlatTable":
        return FlatTable(data, _follow(data, 0))

    def scalar(self, field: int, code: str) -> Any:
        """The field as this `struct` code, or zero."""
        at = self._find(field)
        return _read(self.data, at, code) if at else 0

    def table(self, field: int) -> "FlatTable":
        if not (at := self._find(field)):
            raise KeyError(f"field {field} is missing")
        return FlatTable(self.data, _follow(self.data, at))

    def has(self, field: int) -> bool:
        return bool(self._find(field))

    def tables(self, field: int) -> list["FlatTable"]:
        start, count = self._vector(field)
        require_within("the length of a list", count, MAX_ENTRIES)
        return [FlatTable(self.data, _follow(self.data, start + 4 * i)) for i in range(count)]

    def numbers(self, field: int, code: str) -> tuple[int, ...]:
        start, count = self._vector(field)
        return struct.unpack_from(f"<{count}{code}", self.data, start)

    def blob(self, field: int) -> bytes:
        return cut(self.data, *self._vector(field))

    def text(self, field: int) -> str:
        return self.blob(field).decode(errors="replace")

    def texts(self, field: int) -> list[str]:
        strings = (each.position for each in self.tables(field))  # which are reached as tables are
        return [cut(self.data, at + 4, _read(self.data, at, "I")).decode(errors="replace") for at in strings]

    def _find(self, field: int) -> int:
        vtable, entry = self.position - _read(self.data, self.position, "i"), 4 + 2 * field
        offset = _read(self.data, vtable + entry, "H") if entry < _read(self.data, vtable, "H") else 0
        return self.position + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._find(field)):
            return 0, 0
        start = _follow(self.data, at)
        return start + 4, _read(self.data, start, "I")


def flatbuffer(root: Mapping[int, Any], identifier: bytes) -> bytes:
    """A table is {field number: value}. A value is a table, text, a list of those, or from numpy.

    It may also be a FlatTable, which is not copied: the result is then whole once that one's data follows it.
    """
    from flatbuffers import Builder

    builder = Builder()

    def pack(value: Any) -> Any:
        if isinstance(value, FlatTable):
            return -value.position  # a builder counts back from the end of what it makes
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            items = list(map(pack, value))
            builder.StartVector(4, len(items), 4)
            for item in reversed(items):
                builder.PrependUOffsetTRelative(item)
            return builder.EndVector()
        children = {field: pack(item) for field, item in value.items() if not isinstance(item, np.generic)}
        builder.StartObject(max(value, default=0) + 1)
        for field, item in value.items():
            if field in children:
                builder.PrependUOffsetTRelativeSlot(field, children[field], 0)
            else:
                getattr(builder, f"Prepend{item.dtype.name.capitalize()}Slot")(field, item.item(), None)
        return builder.EndObject()

    builder.Prep(_WIDEST_ALIGNMENT, 0)
    builder.Finish(pack(root), identifier)
    return bytes(builder.Output())


def cut(data: bytes, start: int, length: int) -> bytes:
    if start + length > len(data):
        raise ValueError(f"{length} bytes at {start} run past its end")
    return data[start : start + length]


def _read(data: bytes, at: int, code: str) -> Any:
    return struct.unpack_from("<" + code, data, at)[0]


def _follow(data: bytes, at: int) -> int:
    return at + int(_read(data, at, "I"))
