"""Counting the CPU's instructions by function, from QEMU's log of the blocks of code that it runs."""

import re
from collections import Counter
from typing import NamedTuple

from npusim.errors import HostError
from npusim.firmware.image import UNKNOWN, Image, Symbol
from npusim.firmware.thumb import is_wide

# When QEMU translates a block it lists the code, and each time that it enters one it writes a `Trace` line.
_TRANSLATION = re.compile(rb"IN: [^\n]*\n((?:[^\n]+\n)*)\nTrace [^[\n]*\[([^]\n]*)\]")
_CODE_LINE = re.compile(rb"^0x([0-9a-f]+):  ([0-9a-f]{4}) ([0-9a-f]{4} )?", re.MULTILINE)
# It leaves a block at its start for an interrupt, or at an access to a device, and then enters another.
_ABANDONED = re.compile(rb"\]( [^\n]*)?\n(?:Stopped execution|cpu_io_recompile: [^\n]* to ([0-9a-f]+))")


class _Block(NamedTuple):
    symbol: Symbol
    addresses: tuple[int, ...]  # of its instructions


class Profiler:
    """`counts` is exact whenever the CPU is stopped."""

    def __init__(self, image: Image) -> None:
        self._image = image
        self._blocks: dict[bytes, _Block] = {}  # by what a trace line says in brackets
        self._unread = b""
        self._last = UNKNOWN  # the function that ran last
        self._unsettled = 0  # instructions that were counted since the CPU last stopped
        self.counts: Counter[Symbol] = Counter()
        self.is_paused = False

    def feed(self, log: bytes) -> None:
        """The last two blocks wait for more of the log, which may say that one was abandoned."""
        log = self._unread + log
        last = max(log.rfind(b"\nTrace "), 0)
        cut = max(log.rfind(b"\nTrace ", 0, last), 0)
        if log[cut - 1 : cut] == b"\n":  # an empty line ends a listing
            cut = max(log.rfind(b"IN: ", 0, cut), 0)
        self._count(log[:cut])
        self._unread = log[cut:]

    def settle(self, executed: int) -> None:
        """The CPU has stopped, perhaps inside a block, having executed this many since it last did."""
        self._count(self._unread)
        self._add(self._last, executed - self._unsettled)
        self._unread, self._unsettled = b"", 0

    def charge(self, address: int) -> None:
        """Count an instruction that QEMU did not execute."""
        self.counts[self._image.symbol_at(address)] += 1

    def _count(self, log: bytes) -> None:
        for listing, key in _TRANSLATION.findall(log) if b"IN: " in log else ():
            addresses = _addresses(listing)
            self._blocks[key] = _Block(self._image.symbol_at(addresses[0]), addresses)
        for line, times in Counter(log.split(b"\n")).items():
            if line.startswith(b"Trace "):
                block = self._block(line, 0)
                self._add(block.symbol, times * len(block.addresses))
        for abandoned in _ABANDONED.finditer(log) if b"\nStopped" in log or b"\ncpu_io" in log else ():
            block, first = (
                self._block(log, log.rfind(b"[", 0, abandoned.start())),
                int(abandoned[2] or b"0", 16),
            )
            self._add(block.symbol, -sum(address >= first for address in block.addresses))
        if (last := log.rfind(b"Trace ")) >= 0:
            self._last = self._block(log, last).symbol

    def _block(self, log: bytes, start: int) -> _Block:
        opening = log.find(b"[", start)
        if block := self._blocks.get(log[opening + 1 : log.find(b"]", opening)]):
            return block
        raise HostError("this QEMU's log of the code that it runs is not in the form that npusim reads")

    def _add(self, symbol: Symbol, instructions: int) -> None:
        if not self.is_paused:
            self.counts[symbol] += instructions
        self._unsettled += instructions


def _addresses(listing: bytes) -> tuple[int, ...]:
    """QEMU's disassembler loses step at instructions that it does not know, so this counts halfwords."""
    lines = _CODE_LINE.findall(listing)
    if not lines:
        raise HostError("counting instructions by function needs a QEMU that was built with Capstone")
    halfwords = [int(half, 16) for _, *halves in lines for half in halves if half]
    start, index, addresses = int(lines[0][0], 16), 0, []
    while index < len(halfwords):
        addresses.append(start + 2 * index)
        index += 1 + is_wide(halfwords[index])
    return tuple(addresses)
