"""A Corstone's memories: where they are, and reaching their contents in QEMU."""

from collections.abc import Iterator, Mapping

from npusim.device import AddressMap, Segment
from npusim.errors import UsageError
from npusim.firmware.cpu import Cpu
from npusim.firmware.qemu import MORE_RAM, ROM, STOCK_RAM
from npusim.hardware.board import Board

SECURE = 0x1000_0000  # what an address has more than its non-secure alias

_ALIASED = 0x6000_0000  # all addresses below this
_QEMU_NPU = 0x4810_2000, 0x2000  # its stand-in for a Corstone-300's NPU and timing adapters reads as zeros
_PAGE = 1 << 14


def aliases(address: int) -> tuple[int, ...]:
    return (address & ~SECURE, address | SECURE) if address < _ALIASED else (address,)


def address_map(board: Board) -> AddressMap:
    return AddressMap(
        Segment(name, alias, memory.size, memory.writable)
        for name, memory in board.address_map.items()
        for alias in aliases(memory.address)
    )


def outside(board: Board, address: int, size: int) -> str | None:
    """Why a board's memories do not hold these bytes, for a sentence."""
    memories = address_map(board)
    if memories.find(address, size):
        return None
    if segment := memories.find(address, 1):
        return f"{address + size - segment.end:,} bytes past the end of {board}'s {segment.memory}"
    return f"where {board} has no memory"


def qemu_ram(board: Board) -> Mapping[int, int]:
    """The least of QEMU's layouts that has all of a board's memories."""
    for layout in (STOCK_RAM, MORE_RAM):
        ram = AddressMap(Segment("ram", *part) for part in layout.items())
        if all(ram.find(memory.address, memory.size) for memory in board.address_map.values()):
            return layout
    raise UsageError(f"{board} has memory where QEMU has none, so its firmware cannot be booted")


def surplus(board: Board) -> Iterator[tuple[int, int]]:
    """The address and size of each range at which QEMU answers, and the board does not."""
    assert board.devices
    if board.devices.npu != _QEMU_NPU[0]:
        yield _QEMU_NPU
    for start, size in qemu_ram(board).items():
        end = start + size
        inside = sorted((m.address, m.end) for m in board.address_map.values() if start <= m.address < end)
        for low, high in [*inside, (end, end)]:
            if start < low:
                yield start, low - start
            start = high


class BoardBus:
    """Once firmware has divided memory between the security states, only the CPU's view has all of it."""

    def __init__(self, board: Board, cpu: Cpu) -> None:
        self.address_map, self._cpu = address_map(board), cpu
        self.is_divided = False

    def read(self, address: int, size: int) -> bytes:
        content = self._cpu.peek(address, size) if self._is_non_secure(address) else None
        return self._cpu.read(address, size) if content is None else content

    def write(self, address: int, data: bytes) -> None:
        is_rom = aliases(address)[0] - ROM in range(STOCK_RAM[ROM])
        if not ((is_rom or self._is_non_secure(address)) and self._cpu.poke(address, data)):
            self._cpu.write(address, data)

    def load(self, address: int, data: bytes, *, is_blank: bool) -> None:
        """Images have megabytes of zeros, which memory that is blank holds already."""
        start, zeros = 0, bytes(_PAGE)
        for at in range(0, len(data), _PAGE) if is_blank else ():
            if data.startswith(zeros, at):
                self.write(address + start, data[start:at])
                start = at + _PAGE
        self.write(address + start, data[start:])

    def _is_non_secure(self, address: int) -> bool:
        return self.is_divided and not address & SECURE
