"""Commands and their bit fields. One declaration decodes, encodes and checks ranges.

A command is a word that holds a 16-bit code and a 16-bit parameter. A long command is followed by a
32-bit payload. Fields are cut from the 48-bit operand `parameter << 32 | payload`, so that a 40-bit
address, whose top byte is in the parameter, is a field like any other.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from msgspec import Struct

from npusim.errors import StreamError, UsageError

LONG = 0x4000  # in a code: a payload word follows
WORD = 4  # bytes


class Field(Struct, frozen=True):
    """Some bits of an operand. With `modes`, its values are their names."""

    name: str
    low: int
    mask: int  # of the bits, once they are shifted down
    modes: Mapping[int, str] | None = None
    sign: int = 0  # the top one of them, if it is signed
    is_flag: bool = False

    @property
    def width(self) -> int:
        return self.mask.bit_length()

    @property
    def signed(self) -> bool:
        return bool(self.sign)

    def number(self, operand: int) -> int:
        return (operand >> self.low & self.mask ^ self.sign) - self.sign

    def encode(self, value: int | str) -> int:
        if self.modes:
            numbers = {name: number for number, name in self.modes.items()}
            if value not in numbers:
                raise UsageError(f"{self.name} is {value!r}, and must be one of {', '.join(numbers)}")
            return numbers[str(value)] << self.low
        lowest, highest = -self.sign, self.mask - self.sign
        if not lowest <= int(value) <= highest:
            raise UsageError(f"{self.name} is {value}, and must be from {lowest} to {highest}")
        return (int(value) & self.mask) << self.low


def parameter(
    name: str, high: int, low: int, modes: Mapping[int, str] | None = None, *, signed: bool = False
) -> Field:
    """Bits `high` to `low` of the parameter."""
    return _field(name, 32 + high, 32 + low, modes, signed)


def flag(name: str, bit: int) -> Field:
    return Field(name, 32 + bit, 1, is_flag=True)


def payload(name: str, high: int, low: int, *, signed: bool = False) -> Field:
    """Bits `high` to `low` of the payload. Those from 32 up continue into the parameter."""
    return _field(name, high, low, None, signed)


def _field(name: str, high: int, low: int, modes: Mapping[int, str] | None, signed: bool) -> Field:
    return Field(name, low, (2 << high - low) - 1, modes, signed << high - low)


def numbered(*names: str) -> dict[int, str]:
    return dict(enumerate(names))


class Command(Struct, frozen=True):
    """An action such as OP_CONV, or a write to the register that it is named after."""

    code: int
    name: str
    fields: tuple[Field, ...]
    is_action: bool
    is_address: bool  # it writes a base address
    is_for_dma: bool

    @property
    def mnemonic(self) -> str:
        return f"NPU_{self.name}" if self.is_action else f"NPU_SET_{self.name}"

    def decode(self, operand: int, offset: int) -> Any:
        """The value of its only field, or else a namespace of its fields."""
        if len(self.fields) == 1 and not self.fields[0].modes:  # as most are
            return self.fields[0].number(operand)
        values: dict[str, int | str] = {}
        for field in self.fields:
            number, modes = field.number(operand), field.modes
            if modes and number not in modes:
                raise StreamError(f"{self.mnemonic} has the reserved {field.name} {number}", offset)
            values[field.name] = modes[number] if modes else number
        return values.popitem()[1] if len(values) == 1 else SimpleNamespace(**values)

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
    is_action = name.startswith("OP_") and name != "OP_SCALAR"
    is_address = [field.name for field in fields] == ["address"]
    return Command(opcode, name, fields, is_action, is_address, "DMA" in name)


def long(opcode: int, name: str, *fields: Field) -> Command:
    return short(LONG | opcode, name, *fields)


class CommandSet:
    """The commands of one family."""

    def __init__(self, title: str, commands: Iterable[Command]) -> None:
        self.title = title
        self.by_code = {command.code: command for command in commands}
        self.by_name = {command.name: command for command in self.by_code.values()}
        bases = (command for command in self.by_code.values() if command.is_address)
        self.slots = {command.code: slot for slot, command in enumerate(bases, 1)}  # of base addresses

    def __getitem__(self, name: str) -> Command:
        return self.by_name[name]

    def parse(self, stream: bytes, offset: int = 0) -> Iterator[tuple[int, Command, int]]:
        """Each command from an offset on, with its offset and operand, up to and including the stop."""
        words = words_of(stream, offset)
        for word in words:
            payload = next(words, None) if word & LONG else 0
            if payload is None or (command := self.by_code.get(word & 0xFFFF)) is None:
                break
            yield offset, command, word >> 16 << 32 | payload
            if command.name == "OP_STOP":
                return
            offset += 2 * WORD if word & LONG else WORD
        raise self.fault(stream, offset)

    def fault(self, stream: bytes, offset: int) -> StreamError:
        """Why there is no command at this offset."""
        if (word := next(words_of(stream, offset), None)) is None:
            return StreamError("the stream ends without NPU_OP_STOP; it may have been cut", offset)
        if command := self.by_code.get(code := word & 0xFFFF):
            return StreamError(f"the stream is cut in the middle of {command.mnemonic}", offset)
        return StreamError(
            f"unknown opcode {code:#06x}; the stream is damaged or not for an {self.title}", offset
        )


def words_of(stream: bytes, offset: int) -> Iterator[int]:
    words = np.frombuffer(stream, "<u4", len(stream) // WORD)[offset // WORD :]
    return iter(words.astype("=u4", copy=False).data)
