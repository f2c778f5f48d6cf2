"""Commands and their bit fields. One declaration decodes, encodes and checks ranges.

A command is a word that holds a 16-bit code and a 16-bit parameter. A long command is followed by a
32-bit payload. Fields are cut from the 48-bit operand `parameter << 32 | payload`, so that a 40-bit
address, whose top byte is in the parameter, is a field like any other.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from npusim.errors import StreamError, UsageError

LONG = 0x4000  # in a code: a payload word follows
WORD = 4  # bytes


@dataclass(frozen=True, slots=True)
class Field:
    """Some bits of an operand. With `modes`, its values are their names."""

    name: str
    low: int
    width: int
    modes: Mapping[int, str] | None = None
    signed: bool = False
    is_flag: bool = False

    def number(self, operand: int) -> int:
        bits = operand >> self.low & (1 << self.width) - 1
        return sign_extend(bits, self.width) if self.signed else bits

    def encode(self, value: int | str) -> int:
        if self.modes:
            numbers = {name: number for number, name in self.modes.items()}
            if value not in numbers:
                raise UsageError(f"{self.name} is {value!r}, and must be one of {', '.join(numbers)}")
            return numbers[str(value)] << self.low
        lowest = -(1 << self.width - 1) if self.signed else 0
        highest = lowest + (1 << self.width) - 1
        if not lowest <= int(value) <= highest:
            raise UsageError(f"{self.name} is {value}, and must be from {lowest} to {highest}")
        return (int(value) & (1 << self.width) - 1) << self.low


def sign_extend(bits: int, width: int) -> int:
    return bits - (bits >> width - 1 << width)


def parameter(
    name: str, high: int, low: int, modes: Mapping[int, str] | None = None, *, signed: bool = False
) -> Field:
    """Bits `high` to `low` of the parameter."""
    return Field(name, 32 + low, high - low + 1, modes, signed)


def flag(name: str, bit: int) -> Field:
    return Field(name, 32 + bit, 1, is_flag=True)


def payload(name: str, high: int, low: int, *, signed: bool = False) -> Field:
    """Bits `high` to `low` of the payload. Those from 32 up continue into the parameter."""
    return Field(name, low, high - low + 1, None, signed)


def numbered(*names: str) -> dict[int, str]:
    return dict(enumerate(names))


@dataclass(frozen=True, slots=True)
class Command:
    """An action such as OP_CONV, or a write to the register that it is named after."""

    code: int
    name: str
    fields: tuple[Field, ...]
    is_action: bool

    @property
    def mnemonic(self) -> str:
        return f"NPU_{self.name}" if self.is_action else f"NPU_SET_{self.name}"

    def decode(self, operand: int, offset: int) -> Any:
        """The value of its only field, or else a namespace of its fields."""
        if len(self.fields) == 1:
            return self._value(self.fields[0], operand, offset)
        return SimpleNamespace(**{field.name: self._value(field, operand, offset) for field in self.fields})

    def _value(self, field: Field, operand: int, offset: int) -> int | str:
        number = field.number(operand)
        if not field.modes:
            return number
        if number not in field.modes:
            raise StreamError(f"{self.mnemonic} has the reserved {field.name} {number}", offset)
        return field.modes[number]

    def encode(self, *values: int | str, **named: int | str) -> bytes:
        """Fields are given in order or by name. Those left out are 0."""
        fields = {field.name: field for field in self.fields}
        given = dict(zip(list(fields)[: len(values)], values, strict=True), **named)
        try:
            operand = sum(fields[name].encode(value) for name, value in given.items())
        except UsageError as error:
            raise UsageError(f"{self.mnemonic}: {error}") from None
        words = struct.pack("<HHI", self.code, operand >> 32, operand & 0xFFFF_FFFF)
        return words if self.code & LONG else words[:WORD]


def short(opcode: int, name: str, *fields: Field) -> Command:
    return Command(opcode, name, fields, is_action=name.startswith("OP_") and name != "OP_SCALAR")


def long(opcode: int, name: str, *fields: Field) -> Command:
    return short(LONG | opcode, name, *fields)


class CommandSet:
    """The commands of one family."""

    def __init__(self, title: str, commands: Iterable[Command]) -> None:
        self.title = title
        self.by_code = {command.code: command for command in commands}
        self.by_name = {command.name: command for command in self.by_code.values()}

    def __getitem__(self, name: str) -> Command:
        return self.by_name[name]

    def parse(self, stream: bytes) -> Iterator[tuple[int, Command, int]]:
        """Each command with its offset and operand, up to and including the stop."""
        for offset, bits in self.split(stream):
            yield offset, *self.identify(bits, offset)

    def split(self, stream: bytes) -> Iterator[tuple[int, int]]:
        """Each command's offset, and its words as one little-endian integer, up to and including the stop."""
        words = iter(struct.unpack_from(f"<{len(stream) // WORD}I", stream))
        stop, offset = self["OP_STOP"].code, 0
        for word in words:
            if word & LONG:
                if (payload := next(words, None)) is None:
                    command, _ = self.identify(word, offset)
                    raise StreamError(f"the stream is cut in the middle of {command.mnemonic}", offset)
                yield offset, payload << 32 | word
                offset += 2 * WORD
            else:
                yield offset, word
                if word & 0xFFFF == stop:
                    return
                offset += WORD
        raise StreamError("the stream ends without NPU_OP_STOP; it may have been cut", offset)

    def identify(self, bits: int, offset: int) -> tuple[Command, int]:
        """The command that has these bits, and its operand."""
        if (command := self.by_code.get(bits & 0xFFFF)) is None:
            raise StreamError(
                f"unknown opcode {bits & 0xFFFF:#06x}; the stream is damaged or not for an {self.title}",
                offset,
            )
        return command, (bits & 0xFFFF_0000) << 16 | bits >> 32
