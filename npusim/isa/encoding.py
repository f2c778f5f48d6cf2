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
    width: int
    modes: Mapping[int, str] | None = None
    signed: bool = False
    is_flag: bool = False

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    def number(self, operand: int) -> int:
        bits = operand >> self.low & self.mask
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
        return (int(value) & self.mask) << self.low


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


class Command(Struct, frozen=True):
    """An action such as OP_CONV, or a write to the register that it is named after."""

    code: int
    name: str
    fields: tuple[Field, ...]
    is_action: bool
    lone_number: Field | None  # its field, if it only writes one number to a register, as most do
    is_for_dma: bool

    @property
    def mnemonic(self) -> str:
        return f"NPU_{self.name}" if self.is_action else f"NPU_SET_{self.name}"

    def decode(self, operand: int, offset: int) -> Any:
        """The value of its only field, or else a namespace of its fields."""
        values: dict[str, int | str] = {}
        for field in self.fields:
            number = field.number(operand)
            if field.modes and number not in field.modes:
                raise StreamError(f"{self.mnemonic} has the reserved {field.name} {number}", offset)
            values[field.name] = field.modes[number] if field.modes else number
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
    is_number = len(fields) == 1 and not (is_action or fields[0].modes)
    return Command(opcode, name, fields, is_action, fields[0] if is_number else None, "DMA" in name)


def long(opcode: int, name: str, *fields: Field) -> Command:
    return short(LONG | opcode, name, *fields)


class CommandSet:
    """The commands of one family."""

    def __init__(self, title: str, commands: Iterable[Command]) -> None:
        self.title = title
        self.by_code = {command.code: command for command in commands}
        self.by_name = {command.name: command for command in self.by_code.values()}
        bases = (c for c in self.by_code.values() if c.lone_number and c.lone_number.name == "address")
        self.slots = {command.code: slot for slot, command in enumerate(bases, 1)}  # of base addresses

    def __getitem__(self, name: str) -> Command:
        return self.by_name[name]

    def parse(self, stream: bytes, offset: int = 0) -> Iterator[tuple[int, Command, int]]:
        """Each command from an offset on, with its offset and operand, up to and including the stop."""
        words = iter(
            np.frombuffer(stream, "<u4", len(stream) // WORD)[offset // WORD :].astype("=u4", copy=False).data
        )
        find, stop = self.by_code.get, self["OP_STOP"]
        for word in words:
            if (command := find(code := word & 0xFFFF)) is None:
                raise StreamError(
                    f"unknown opcode {code:#06x}; the stream is damaged or not for an {self.title}", offset
                )
            if code < LONG:
                yield offset, command, word - code << 16
                if command is stop:
                    return
                offset += WORD
            elif (payload := next(words, None)) is not None:
                yield offset, command, word - code << 16 | payload
                offset += 2 * WORD
            else:
                raise StreamError(f"the stream is cut in the middle of {command.mnemonic}", offset)
        raise StreamError("the stream ends without NPU_OP_STOP; it may have been cut", offset)
