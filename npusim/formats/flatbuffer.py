"""Reading a flatbuffer by field number, for schemas that have no light package of their own."""

import struct
from typing import Any, NamedTuple

from npusim.formats.limits import MAX_ENTRIES, require_within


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

    def _find(self, field: int) -> int:
        vtable, entry = self.position - _read(self.data, self.position, "i"), 4 + 2 * field
        offset = _read(self.data, vtable + entry, "H") if entry < _read(self.data, vtable, "H") else 0
        return self.position + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        if not (at := self._find(field)):
            return 0, 0
        start = _follow(self.data, at)
        return start + 4, _read(self.data, start, "I")


def cut(data: bytes, start: int, length: int) -> bytes:
    if start + length > len(data):
        raise ValueError(f"{length} bytes at {start} run past its end")
    return data[start : start + length]


def _read(data: bytes, at: int, code: str) -> Any:
    return struct.unpack_from("<" + code, data, at)[0]


def _follow(data: bytes, at: int) -> int:
    return at + int(_read(data, at, "I"))
