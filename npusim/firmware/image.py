"""A firmware image: what its ELF file loads where, and its functions."""

import io
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from elftools.common.exceptions import ELFError
from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile
from numpy.typing import NDArray

from npusim.errors import FormatError
from npusim.firmware.thumb import is_wide
from npusim.formats.limits import parsing, read_file, require_within
from npusim.storage import StrPath

MOST_LOADS = 256
MOST_SECTIONS = 4096

# pyelftools takes a second for the symbols of one of Arm's images.
_SYMBOL = np.dtype([("name", "<u4"), ("value", "<u4"), ("size", "<u4"), ("info", "u1"), ("rest", "V3")])
_NO_TYPE, _FUNCTION, _FILE = 0, 2, 4  # in the lower half of `info`
_LOCAL, _WEAK = 0, 2  # in its upper half


class Load(NamedTuple):
    """Bytes that are in memory before the CPU starts."""

    address: int
    content: bytes
    origin: str  # for messages


@dataclass(frozen=True)
class Symbol:
    """A function."""

    address: int
    size: int
    linker_name: str
    file: str | None = None  # its source, which the image gives only for a function that is local to that

    @cached_property
    def name(self) -> str:
        """With its namespaces, but without any parameters, return type or clone's suffix."""
        name = self.linker_name.partition(".")[0] or self.linker_name
        if not name.startswith("_Z"):
            return name
        import cxxfilt

        try:
            name = cxxfilt.demangle(name).replace("(anonymous namespace)::", "")
        except (cxxfilt.Error, ValueError):
            return name
        while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)( const)?", "", name)) != name:
            name = shorter
        return re.sub(r"^.*? (?=\S+$)", "", name) if "operator" not in name else name

    def __str__(self) -> str:
        return f"{self.name} ({self.file})" if self.file else self.name


UNKNOWN = Symbol(0, 0, "(no symbol)")


@dataclass(frozen=True, eq=False)
class Image:
    name: str
    entry: int
    loads: tuple[Load, ...]
    footprint: tuple[tuple[int, int], ...]  # the address and size of all that it loads or reserves
    code: tuple[Load, ...]  # at the addresses where it runs
    symbols: tuple[Symbol, ...]  # in order of address
    mapping: tuple[tuple[int, bool], ...]  # each address at which instructions, or else data, begin
    cpu: str | None  # that it was compiled for

    @cached_property
    def _starts(self) -> list[int]:
        return [symbol.address for symbol in self.symbols]

    def symbol_at(self, address: int) -> Symbol:
        """One without a size, as assemblers leave them, reaches to the next."""
        if not (index := bisect_right(self._starts, address)):
            return UNKNOWN
        symbol = self.symbols[index - 1]
        end = symbol.address + symbol.size if symbol.size else self._code_end(symbol.address)
        return symbol if address < end else UNKNOWN

    def where(self, address: int) -> str:
        """For a sentence."""
        symbol = self.symbol_at(address)
        return f"{address:#x}" if symbol is UNKNOWN else f"{symbol} at {address:#x}"

    def named(self, *linker_names: str) -> list[Symbol]:
        return [symbol for symbol in self.symbols if symbol.linker_name in linker_names]

    def matching(self, pattern: str) -> list[Symbol]:
        """The pattern is a shell's, for `NAME` or `FILE:NAME`."""
        return [
            symbol
            for symbol in self.symbols
            if fnmatchcase(symbol.name, pattern)
            or (re.match(r"[^:]+:[^:]", pattern) and fnmatchcase(f"{symbol.file}:{symbol.name}", pattern))
        ]

    def instructions(self, encoding: int) -> Iterator[int]:
        """Where this 16-bit instruction is. Without symbols, some of the places may hold something else."""
        for part in self.code:
            halfwords = np.frombuffer(part.content, "<u2", len(part.content) // 2)
            for index in np.flatnonzero(halfwords == encoding).tolist():
                if self._is_instruction(part.address, halfwords, index):
                    yield part.address + 2 * index

    def _is_instruction(self, origin: int, halfwords: NDArray[np.uint16], index: int) -> bool:
        if not (before := bisect_right(self.mapping, (origin + 2 * index, True))):
            return True
        start, is_code = self.mapping[before - 1]
        first = index  # of the halfwords just before it that could each begin a wide instruction
        while is_code and first > max((start - origin) // 2, 0) and is_wide(int(halfwords[first - 1])):
            first -= 1
        return is_code and (index - first) % 2 == 0

    def _code_end(self, address: int) -> int:
        ends = ((part.address, part.address + len(part.content)) for part in self.code)
        return next((end for start, end in ends if start <= address < end), 0)


def read_image(path: StrPath) -> Image:
    path = Path(path)
    data = read_file(path)
    if not data.startswith(b"\x7fELF"):
        raise FormatError(
            f"{path} is not an ELF file; give the .axf or .elf that the firmware's linker wrote"
        )
    with parsing(str(path), ELFError, AssertionError, AttributeError):
        elf: Any = ELFFile(io.BytesIO(data))
        if (elf["e_machine"], elf.elfclass, elf.little_endian) != ("EM_ARM", 32, True):
            kind = f"{elf.elfclass}-bit {'' if elf.little_endian else 'big-endian '}{elf.get_machine_arch()}"
            raise FormatError(f"{path} is for {kind}, not for an Arm Cortex-M")
        if elf["e_type"] != "ET_EXEC":
            raise FormatError(f"{path} is not a linked program; give the .axf or .elf that the linker wrote")
        return _image(path.stem, elf, data)


def _image(name: str, elf: Any, data: bytes) -> Image:
    def content(offset: int, size: int) -> bytes:
        if offset + size > len(data):
            raise ValueError(f"{size:,} bytes at {offset:#x} run past its end")
        return data[offset : offset + size]

    require_within(f"the number of segments in {name}", elf.num_segments(), MOST_LOADS)
    require_within(f"the number of sections in {name}", elf.num_sections(), MOST_SECTIONS)
    segments = list(elf.iter_segments("PT_LOAD"))
    if any(segment["p_type"] == "PT_INTERP" for segment in elf.iter_segments()):
        raise FormatError(f"{name} is a program for Linux, not firmware for a Cortex-M")
    loads = tuple(
        Load(s["p_paddr"], content(s["p_offset"], s["p_filesz"]), name) for s in segments if s["p_filesz"]
    )
    if not loads:
        raise FormatError(f"{name} has nothing to load; it may hold only debug information")
    reserved = ((s["p_vaddr"], s["p_memsz"]) for s in segments if s["p_memsz"])
    footprint = dict.fromkeys([*((load.address, len(load.content)) for load in loads), *reserved])

    sections = list(elf.iter_sections())
    runnable = [
        (s["sh_addr"], s["sh_offset"], s["sh_size"])
        for s in sections
        if s["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and s["sh_type"] == "SHT_PROGBITS"
    ] or [(s["p_vaddr"], s["p_offset"], s["p_filesz"]) for s in segments if s["p_flags"] & P_FLAGS.PF_X]
    code = tuple(Load(address, content(offset, size), name) for address, offset, size in runnable)
    table = next((s for s in sections if s["sh_type"] == "SHT_SYMTAB"), None)
    parts = (table, table.stringtable) if table else ()
    symbols, mapping = _symbols(*(content(s["sh_offset"], s["sh_size"]) for s in parts))
    cpus = (
        re.search(rb"cortex-m\d+", s.data()[:256].lower()) for s in sections if s.name == ".ARM.attributes"
    )
    cpu = next((found[0].decode() for found in cpus if found), None)
    return Image(name, elf["e_entry"], loads, tuple(footprint), code, symbols, mapping, cpu)


def _symbols(
    table: bytes = b"", names: bytes = b""
) -> tuple[tuple[Symbol, ...], tuple[tuple[int, bool], ...]]:
    def text(start: int) -> str:
        return names[start : names.find(b"\0", start, start + 4096)][:4096].decode(errors="replace")

    rows = np.frombuffer(table, _SYMBOL, len(table) // _SYMBOL.itemsize)
    ranked, mapping, file = [], [], None
    for start, value, size, info, _ in rows.tolist():
        binding, kind = divmod(info, 16)
        if kind == _FILE:
            file = text(start).rpartition("/")[2] or None
        elif kind == _FUNCTION and value:
            symbol = Symbol(value & ~1, size, text(start), file if binding == _LOCAL else None)
            ranked.append(((symbol.address, size, binding != _WEAK), symbol))
        elif kind == _NO_TYPE and names.startswith((b"$t", b"$d"), start):
            mapping.append((value, names.startswith(b"$t", start)))
    ranked.sort(key=itemgetter(0))  # of several names for one function, the last is the one that is shown
    return tuple(symbol for _, symbol in ranked), tuple(sorted(mapping))
