"""A board, as its file in configs/boards/ describes it."""

from typing import Annotated, Any

from msgspec import Meta, field

from npusim.errors import UsageError
from npusim.hardware.npu import Npu, PortName
from npusim.hardware.settings import Settings, Shipped, require_version, validated

VERSION = 1  # of the file format

Address = Annotated[int, Meta(ge=0, lt=1 << 32)]


class AddressRange(Settings, frozen=True):
    address: Address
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
    vector_table: Address  # where the CPU looks after a reset
    npu: Address
    npu_irq: Annotated[int, Meta(ge=0, lt=480)]
    uart: Address
    fpgaio: Address
    timing_adapters: dict[PortName, Address] = field(default_factory=dict)
    inert: dict[str, InertRegisters] = field(default_factory=dict)


class Board(Settings, frozen=True):
    name: str
    cpu: str
    cpu_mhz: Annotated[float, Meta(gt=0)]
    npus: Annotated[tuple[str, ...], Meta(min_length=1)]  # that it can have, the usual one first
    memories: dict[str, BoardMemory]
    devices: Devices | None = None  # None if its firmware cannot be booted

    def has(self, npu: Npu) -> bool:
        return npu.name in self.npus

    def __str__(self) -> str:
        return self.name


def _from_toml(table: dict[str, Any], name: str) -> Board:
    require_version("board", table.pop("version", VERSION), VERSION)
    return validated(Board, table | {"name": name})


BOARDS = Shipped("boards", _from_toml)


def find_board(name: str | Board) -> Board:
    """`Corstone_300` and `SSE-300` are `corstone-300` too."""
    if isinstance(name, Board):
        return name
    spelling = "-".join(name.lower().replace("_", " ").replace("-", " ").split()).replace("sse-", "corstone-")
    if spelling not in BOARDS:
        raise UsageError(f"unknown board {name!r}; choose one of {', '.join(BOARDS)}")
    return BOARDS[spelling]
