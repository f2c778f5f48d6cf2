"""A board, as a file like those in configs/boards/ describes it: a system, its NPU, and its checks."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field, structs

from npusim.errors import UsageError
from npusim.hardware.memory_system import BoardCheck, Megahertz, MemoryMode, System
from npusim.hardware.npu import Npu, PortName, find_npu
from npusim.hardware.settings import Settings, Shipped, flattened, read_settings, require_version, validated
from npusim.hardware.system import system_from
from npusim.storage import StrPath

VERSION = 1  # of the file format
KIT = "kit"  # as a `base`, the preset that Arm's evaluation kit gives the NPU

_SHAPES_BUILD = re.compile(r"^\s*place\.|memory_mode|\.(size|port|writable|either_port)\s*$", re.IGNORECASE)

BusAddress = Annotated[int, Meta(ge=0, lt=1 << 32)]


class AddressRange(Settings, frozen=True):
    address: BusAddress
    size: Annotated[int, Meta(ge=1, le=1 << 32)]

    @property
    def end(self) -> int:
        return self.address + self.size


class BoardMemory(AddressRange, frozen=True):
    writable: bool = True
    is_private: bool = False  # to the CPU


class InertRegisters(AddressRange, frozen=True):
    """A device that does nothing. Its registers start as these words, and keep what is written."""

    words: tuple[int, ...] = ()


class Devices(Settings, frozen=True):
    """What firmware finds on the board, besides memory."""

    cpu_id: int
    cpu_mhz: Megahertz  # as firmware takes it to be
    vector_table: BusAddress  # where the CPU looks after a reset
    npu: BusAddress
    npu_irq: Annotated[int, Meta(ge=0, lt=480)]
    uart: BusAddress
    fpgaio: BusAddress
    timing_adapters: dict[PortName, BusAddress] = field(default_factory=dict)
    inert: dict[str, InertRegisters] = field(default_factory=dict)


class VendorBuild(Settings, frozen=True):
    """What the vendor's tools tell Vela, besides the board's memories."""

    memory_mode: MemoryMode | None = None  # whatever the placement


class Board(Settings, frozen=True):
    name: str
    npus: Annotated[tuple[str, ...], Meta(min_length=1)]  # that it can have, the usual one first
    title: str = ""
    vela: VendorBuild = VendorBuild()
    checked: tuple[BoardCheck, ...] = ()
    address_map: dict[str, BoardMemory] = field(default_factory=dict)
    devices: Devices | None = None  # None if its firmware cannot be booted
    # Three layers of a system's keys. Vela is told only of the first, as the vendor's tools would tell it.
    stated: dict[str, Any] = field(default_factory=dict)
    fitted: dict[str, Any] = field(default_factory=dict)
    changes: dict[str, Any] = field(default_factory=dict)  # the user's

    def has(self, npu: Npu) -> bool:
        return npu.name in self.npus

    def npu(self, chosen: Npu | str | None = None) -> Npu:
        """Its usual one, or another that it can have."""
        npu = find_npu(chosen or self.npus[0])
        if not self.has(npu):
            raise UsageError(f"{self} cannot have {npu}; it has {' or '.join(self.npus)}")
        return npu

    @property
    def cpu(self) -> str:
        return self.stated_system(self.npu()).cpu.beside(self.npu())

    def stated_system(self, npu: Npu) -> System:
        base = {"base": npu.kit_system} if self.stated.get("base") == KIT else {}
        system = system_from(self.stated | base, self.name)
        if "base" in self.stated:
            return system
        named = {name.lower() for name in self.stated}
        if not (memories := tuple(memory for memory in system.memories if memory.name in named)):
            raise UsageError('a board needs its memories, such as [sram] with size = "1MB"')
        system = structs.replace(system, memories=memories)
        return (
            system
            if "clock_mhz" in named
            else system.assuming(f"{system.clock_mhz:g} MHz, as the board gives no clock_mhz")
        )

    def system(self, npu: Npu) -> System:
        """Its data is not placed yet, unless the board leaves no choice."""
        system = self.stated_system(npu).replace(self.fitted)
        return structs.replace(system, board_checks=self.checked).replace(self.changes)

    def npu_for(self, compiled_for: Npu) -> Npu:
        """The one that a model would meet on it."""
        return compiled_for if self.has(compiled_for) else self.npu()

    def for_build(self, changes: Mapping[str, Any]) -> "Board":
        """With those changes that bear on what to compile. Others only re-time a build, as off a board."""
        return self.changed({key: value for key, value in changes.items() if _SHAPES_BUILD.search(key)})

    def changed(self, changes: Mapping[str, Any]) -> "Board":
        return structs.replace(self, changes=self.changes | dict(changes))

    def __str__(self) -> str:
        return self.name


_OWN_KEYS = ("npus", "title", "vela", "checked", "address_map", "devices", "fitted")


def _from_toml(table: dict[str, Any], name: str) -> Board:
    require_version("board", table.pop("version", VERSION), VERSION)
    own = {key: table.pop(key) for key in _OWN_KEYS if key in table}
    if "npus" not in own:
        raise UsageError(
            'a board needs its NPU, as in npus = ["ethos-u55-128"]; a system is given with --system'
        )
    board = validated(Board, own | {"name": name, "stated": table})
    board = structs.replace(
        board, npus=tuple(find_npu(npu).name for npu in board.npus), fitted=flattened(board.fitted)
    )
    board.system(board.npu())  # so that a mistake shows now
    return board


BOARDS = Shipped("boards", _from_toml)


def board_name(text: str) -> str:
    """`Corstone_300` and `SSE-300` are `corstone-300` too."""
    return "-".join(text.lower().replace("_", " ").replace("-", " ").split()).replace("sse-", "corstone-")


def find_board(name: Board | StrPath) -> Board:
    """By its name, or from the user's own file."""
    if isinstance(name, Board):
        return name
    if (spelling := board_name(str(name))) in BOARDS:
        return BOARDS[spelling]
    unknown = f"unknown board {str(name)!r}; give a readable text file, or one of {', '.join(BOARDS)}"
    path = Path(name)
    return read_settings(path, lambda text: _from_toml(tomllib.loads(text), path.stem), unknown)
