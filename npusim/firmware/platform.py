"""Which board and NPU an image is for, and where it starts."""

import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

import numpy as np

from npusim.errors import FormatError, NpusimError, UsageError
from npusim.firmware.image import Image, Load
from npusim.firmware.memory import SECURE, address_map, aliases, outside
from npusim.formats.payload import read_payload
from npusim.hardware.board import BOARDS, Board, Devices, find_board
from npusim.hardware.npu import Npu, find_npu

# A driver payload up to its length: that of COP1's commands in words, or that of COP2's entries in bytes.
_PAYLOAD = re.compile(rb"COP(?:1\x01.{11}(?:\x05\0\0\0){0,8}\x02(.)(..)|2\x01\0..(.{8}))", re.DOTALL)
_MOST_PAYLOADS = 16  # that are looked at in one file
_VECTOR_ALIGNMENT = 128


class Platform(NamedTuple):
    board: Board
    devices: Devices
    npu: Npu
    vector_table: int
    assumed: tuple[str, ...]  # what nobody chose, in sentences for reports


def choose_platform(
    image: Image, data: Sequence[Load], board: Board | str | None, npu: Npu | str | None
) -> Platform:
    """`data` is what is loaded besides the image. A model there has the last word on the NPU."""
    assumed = []
    chosen, models = find_npu(npu) if npu else None, list(_models([*reversed(data), *image.loads]))
    if board:
        board = find_board(board)
    else:
        board, reason = _likeliest_board(image, chosen, [npu for npu, _ in models])
        assumed.append(f"{board}, {reason}")
    if not board.devices:
        raise UsageError(f"npusim cannot boot firmware for {board}; it can for {_bootable_names()}")
    if chosen and not board.has(chosen):
        raise UsageError(f"{board} cannot have {chosen}; it has one of {', '.join(board.npus)}")
    if not chosen:
        found = (
            (npu, f"for which the model in {origin} was compiled") for npu, origin in models if board.has(npu)
        )
        chosen, reason = next(
            found, (find_npu(board.npus[0]), "the usual one, as no model for this board was found")
        )
        assumed.append(f"{chosen}, {reason}")
    if fault := _misfit(image, board):
        raise FormatError(f"{fault}; check --board, and the linker script")
    for load in data:
        if where := outside(board, load.address, len(load.content)):
            raise UsageError(f"{load.origin} at {load.address:#x} would reach {where}")
    table = _vector_table(image, data, board)
    if table is None:
        raise FormatError(
            f"{image.name} has no vector table, at {board.devices.vector_table:#x} where {board} starts or"
            " elsewhere; it may not be firmware for a Cortex-M"
        )
    if table != board.devices.vector_table:
        assumed.append(f"the vector table at {table:#x}, as there is none at {board.devices.vector_table:#x}")
    return Platform(board, board.devices, chosen, table, tuple(assumed))


def device_at(address: int) -> str | None:
    """What answers there on some board, for a sentence."""
    for name, board in BOARDS.items():
        devices = {"NPU": board.devices.npu, "UART": board.devices.uart} if board.devices else {}
        for device, start in devices.items():
            if address & ~SECURE in range(start, start + 0x1000):
                return f"where {name} has its {device}"
    return None


def _bootable_names() -> str:
    return ", ".join(name for name, board in BOARDS.items() if board.devices)


def _models(loads: Sequence[Load]) -> Iterator[tuple[Npu, str]]:
    for load in loads:
        for found in islice(_PAYLOAD.finditer(load.content), _MOST_PAYLOADS):
            high, low, length = (int.from_bytes(group or b"", "little") for group in found.groups())
            with suppress(NpusimError):
                payload = load.content[found.start() : found.end() + 4 * (high << 16 | low) + length]
                yield read_payload(payload, None).npu, load.origin


def _misfit(image: Image, board: Board) -> str | None:
    for address, size in image.footprint:
        if where := outside(board, address, size):
            return f"{image.name} has {size:,} bytes at {address:#x}, which reach {where}"
    return None


def _likeliest_board(image: Image, npu: Npu | None, models: Sequence[Npu]) -> tuple[Board, str]:
    """The one with the most signs. The reason names those that the next lacks."""

    def signs(board: Board) -> list[str]:
        assert board.devices
        found = {
            "has the address of its NPU": _mentions(image, board.devices.npu),
            "has the address of its UART": _mentions(image, board.devices.uart),
            "starts where it starts": _starts(image.loads, board.devices.vector_table, board),
            "fits its memories": not _misfit(image, board),
            "has a model for its NPU": any(map(board.has, models)),
            f"was compiled for its {board.cpu}": image.cpu == board.cpu,
        }
        return [sign for sign, holds in found.items() if holds]

    boards = [board for board in BOARDS.values() if board.devices and (npu is None or board.has(npu))]
    if not boards:
        raise UsageError(f"none of {_bootable_names()} can have {npu}")
    if len(boards) == 1:
        return boards[0], f"the only one that can have {npu}"
    (best, board), (second, _), *_ = sorted(((signs(b), b) for b in boards), key=lambda each: -len(each[0]))
    if len(best) == len(second):
        return board, "a guess, as the image could also be for another"
    return board, f"as the image {' and '.join([sign for sign in best if sign not in second][:2])}"


def _mentions(image: Image, address: int) -> bool:
    """As a constant among its instructions."""
    words = (np.frombuffer(part.content, "<u4", len(part.content) // 4) for part in image.code)
    return any((each == alias).any() for each in words for alias in aliases(address))


def _starts(loads: Sequence[Load], address: int, board: Board) -> bool:
    """Whether a stack pointer and a reset handler are loaded at this address."""
    memories = address_map(board)
    for load in reversed(loads):
        for alias in aliases(address):
            if 0 <= (offset := alias - load.address) <= len(load.content) - 8:
                stack, handler = struct.unpack_from("<II", load.content, offset)
                return bool(handler & 1 and memories.find(handler, 1) and stack)
    return False


def _vector_table(image: Image, data: Sequence[Load], board: Board) -> int | None:
    """Where the board looks for it, or else where the entry point stands as a reset handler."""
    assert board.devices
    if _starts([*image.loads, *data], board.devices.vector_table, board):
        return board.devices.vector_table
    entry = struct.pack("<I", image.entry | 1)
    for load in image.loads:
        for offset in range(-load.address % _VECTOR_ALIGNMENT, len(load.content), _VECTOR_ALIGNMENT):
            if load.content.startswith(entry, offset + 4) and _starts([load], load.address + offset, board):
                return load.address + offset
    return None
