"""Commands as text."""

from collections.abc import Iterator
from typing import NamedTuple

from npusim.isa.encoding import LONG, WORD, Command, CommandSet, Field

_HEXADECIMAL = ("address", "mask", "target")


class Line(NamedTuple):
    offset: int
    words: str  # in hexadecimal, as a little-endian debugger shows them
    mnemonic: str
    fields: str


def lines(stream: bytes, commands: CommandSet) -> Iterator[Line]:
    """A reserved mode is shown and passed over, but an unknown opcode raises StreamError when reached."""
    seen: dict[tuple[int, int], tuple[str, str, str]] = {}
    start = furthest = 0  # of the branches' targets, which may lie behind a stop
    while start <= furthest < len(stream) or not start:
        for offset, command, operand in commands.parse(stream, start):
            key = command.code, operand
            if key not in seen:
                seen[key] = _words(command, operand), command.mnemonic, _fields(command, operand)
                if command.name == "OP_BRANCH":
                    furthest = max(furthest, command.decode(operand, offset).target)
            yield Line(offset, *seen[key])
        start = offset + WORD


def _words(command: Command, operand: int) -> str:
    first = f"{operand >> 32:04x}{command.code:04x}"
    return f"{first} {operand & 0xFFFF_FFFF:08x}" if command.code & LONG else first


def _fields(command: Command, operand: int) -> str:
    """A lone field needs no name. Among several, a flag is named if it is set."""
    if len(command.fields) == 1 and not command.fields[0].is_flag:
        return _value(command.fields[0], operand)
    return " ".join(
        field.name if field.is_flag else f"{field.name}={_value(field, operand)}"
        for field in command.fields
        if not field.is_flag or field.number(operand)
    )


def _value(field: Field, operand: int) -> str:
    number = field.number(operand)
    if field.modes:
        return field.modes.get(number, f"RESERVED({number})")
    if field.name == "bits" and number >= 0x8000:  # whether it is signed depends on another register
        return f"{number} ({number - 0x10000})"
    return f"{number:#x}" if field.name in _HEXADECIMAL else str(number)
