"""Where a model goes on a board: the fastest placement that fits, and for a source model the build for it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product
from math import inf
from typing import Any, NamedTuple

from msgspec import structs

from npusim.errors import NpusimError, UsageError
from npusim.hardware.board import Board, find_board
from npusim.hardware.memory_system import AREAS, Area, Memory, MemoryMode, Placement, System
from npusim.hardware.npu import Npu
from npusim.hardware.system import choose_system
from npusim.hardware.vela_ini import system_config_name, to_vela_ini
from npusim.program import Program, Purpose
from npusim.storage import StrPath
from npusim.timing import simulate
from npusim.units import KIB

_BURST = 64  # bytes, by which memories are ranked


class VelaSettings(NamedTuple):
    config: str  # the text of a vela.ini
    system_config: str
    memory_mode: MemoryMode
    flags: tuple[str, ...]


Compile = Callable[[VelaSettings], Program]


def system_for(
    program: Program,
    chosen: System | StrPath | None = None,
    memory_mode: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    npu: Npu | None = None,
    board: Board | StrPath | None = None,
) -> System:
    """As `Program.system`, but on a board, whatever the user has not placed goes where it is fastest."""
    npu = npu or program.npu
    if board is not None:
        if chosen is not None:
            raise UsageError(
                "a board has its own system; give either --board or --system, and --set to change it"
            )
        chosen = _board_system(program, find_board(board), npu)
    system = choose_system(npu, program.built_for if chosen is None else chosen, memory_mode, overrides)
    if system.is_board and not (system.place.constants and system.place.arena):
        system = program.memo(_fastest, system, npu)
    return program.system(system, npu=npu)


def _board_system(program: Program, board: Board, npu: Npu) -> System:
    """A program that was loaded for this board keeps the places that it was given."""
    system, loaded = board.system(board.npu(npu)), program.built_for
    if loaded and loaded.name == system.name and not board.changes:
        return structs.replace(system, place=loaded.place, memory_mode=loaded.memory_mode)
    return system


def _fastest(program: Program, board: System, npu: Npu) -> System:
    uses_cache = any(buffer.purpose is Purpose.FAST_SCRATCH for buffer in program.buffers)
    systems = [program.system(each, npu=npu) for each in _placements(board, npu, uses_cache)]
    if not (fitting := [system for system in systems if not program.overflow(system)]):
        nearest = min(systems, key=lambda system: sum(program.overflow(system).values()))
        return nearest.assuming(f"{nearest.arrangement}, the nearest to fitting, as no placement fits")
    best, *others = rivals = [system for system in fitting if system.home("arena").is_sram] or fitting
    with suppress(NpusimError):  # a program that cannot be timed can still be checked
        best = min(rivals, key=lambda system: simulate(program, system).cycles) if others else best
    areas = (area for area in AREAS[: 2 + best.has_cache] if not getattr(board.place, area))
    placed = " and ".join(f"{area} in {best.home(area).name}" for area in areas)
    return best.assuming(
        f"{placed}, the fastest placement that fits if firmware takes no room; choose with --place"
    )


def _placements(board: System, npu: Npu, with_cache: bool | None) -> Iterator[System]:
    """All that the user's choices leave open: by the arena's memory and then the constants', fastest first.

    Unless `with_cache` settles it, an arena outside SRAM has a cache where the NPU can use one.
    """
    for arena, constants in product(_homes(board, npu, "arena"), _homes(board, npu, "constants")):
        is_cached = npu.writes_ext and not arena.is_sram if with_cache is None else with_cache
        caches = _homes(board, npu, "cache") if is_cached or board.has_cache else []
        cache = next((memory.name for memory in sorted(caches, key=arena.__eq__)), None)
        yield structs.replace(board, place=Placement(constants.name, arena.name, cache))


def _homes(board: System, npu: Npu, area: Area) -> list[Memory]:
    if chosen := getattr(board.place, area):
        return [board.memory(chosen)]
    homes = sorted(board.memories, key=lambda memory: (not memory.is_sram, _burst_cycles(memory, npu)))
    able = [memory for memory in homes if area == "constants" or not memory.write_fault(npu)]
    kind = "sram" if area == "cache" else board.memory_mode and getattr(board.memory_mode.placement, area)
    return [memory for memory in able if not kind or memory.is_sram == (kind == "sram")] or able or homes


def _burst_cycles(memory: Memory, npu: Npu) -> float:
    """For each of many, read in a row."""
    waiting = memory.read_latency / (memory.max_reads or npu.timing.port(memory.port).max_reads)
    return waiting + _BURST / min(memory.bandwidth or inf, npu.timing.bus_bytes) / memory.wired_ports(npu)


def build_for(board: Board, npu: Npu, source_bytes: int, compile_with: Compile) -> Program:
    """The fastest build that fits; or if none does, the one that comes nearest."""
    return _BuildSearch(board, npu, source_bytes, compile_with).best()


def vela_settings(board: Board, placed: System, npu: Npu, flags: Sequence[str] = ()) -> VelaSettings:
    """Vela is told of the memories as the board's maker states them, so it builds what their tools do."""
    stated = board.stated_system(npu)
    own = {memory.name: memory for memory in stated.memories}
    memories = (own.get(memory.name, memory) for memory in placed.memories)
    config = to_vela_ini(structs.replace(stated, memories=tuple(memories), place=placed.place), npu)
    mode = placed.memory_mode or board.vela.memory_mode or _mode_for(placed)
    return VelaSettings(config, system_config_name(npu), mode, tuple(flags))


def _mode_for(placed: System) -> MemoryMode:
    """Shared_Sram copies weights into the arena, which only pays if that is in SRAM and they are not."""
    if placed.has_cache:
        return MemoryMode.DEDICATED_SRAM
    is_worth_copying = placed.home("arena").is_sram and not placed.home("constants").is_sram
    return MemoryMode.SHARED_SRAM if is_worth_copying else MemoryMode.SRAM_ONLY


class _BuildSearch:
    """An arena in a faster memory wins, however much Vela must squeeze it. The constants' place is tried."""

    def __init__(self, board: Board, npu: Npu, source_bytes: int, compile_with: Compile) -> None:
        self._board, self._npu, self._source_bytes, self._compile = board, npu, source_bytes, compile_with
        self._system = board.system(npu)
        # What earlier builds have shown, which spares later ones that could not fit.
        self._constant_bytes = self._least_arena = 0
        self._misfits: dict[Program, int] = {}  # by how many bytes

    def best(self) -> Program:
        placements = list(_placements(self._system, self._npu, None))
        placements[0].require_writable(self._npu)
        if self._system.place.cache and not self._npu.writes_ext:
            raise UsageError(
                f"npusim does not compile for a cache on {self._npu}; place only the constants and arena"
            )
        for arena in dict.fromkeys(system.home("arena") for system in placements):
            builds = []
            for in_sram in (False, True):
                kind = (
                    s
                    for s in placements
                    if (s.home("arena"), s.home("constants").is_sram) == (arena, in_sram)
                )
                builds += [build] if (build := self._first_to_fit(list(kind))) else []
            if builds:
                return min(builds, key=self._latency) if len(builds) > 1 else builds[0]
        return min(self._misfits, key=self._misfits.__getitem__)

    def _latency(self, program: Program) -> float:
        with suppress(NpusimError):
            return simulate(program, system_for(program, self._system)).latency_ms
        return inf

    def _first_to_fit(self, placements: list[System]) -> Program | None:
        # Constants that leave the arena's memory to it come first. The source's size is a guess at theirs.
        def is_doubtful(system: System) -> bool:
            home = system.home("constants")
            return home == system.home("arena") or _room(home) < (self._constant_bytes or self._source_bytes)

        possible = (system for system in sorted(placements, key=is_doubtful) if self._may_fit(system))
        return next(filter(None, map(self._squeezed_into, possible)), None)

    def _may_fit(self, system: System) -> bool:
        needs = Counter({system.home("constants"): self._constant_bytes})
        needs[system.home("arena")] += self._least_arena
        return all(need <= _room(memory) for memory, need in needs.items())

    def _squeezed_into(self, system: System) -> Program | None:
        """Vela limits only its own tensors. If the runtime's share takes it over, it gets that much less."""
        limited = system.home("cache")  # or the arena's, if there is no cache
        limit = _room(limited) - self._constant_bytes * (system.home("constants") == limited)
        program, overflow = self._build(system, _limit_flags(limit))
        if overflow.keys() == {limited.name} and self._may_fit(system):
            taken = sum(b.size for b in program.buffers if b.purpose is self._scratch(system))
            if 0 < (lower := taken - overflow[limited.name]) < limit and taken <= limit:
                program, overflow = self._build(system, _limit_flags(lower))
            if overflow and not system.has_cache:
                program, overflow = self._build(system, ("--optimise", "Size"))
                self._least_arena = _bytes_for(program, Purpose.ARENA)
        return None if overflow else program

    @staticmethod
    def _scratch(system: System) -> Purpose:
        return Purpose.FAST_SCRATCH if system.has_cache else Purpose.ARENA

    def _build(self, system: System, flags: Sequence[str]) -> tuple[Program, Mapping[str, int]]:
        program = self._compile(vela_settings(self._board, system, self._npu, flags))
        self._constant_bytes = _bytes_for(program, Purpose.CONSTANTS)
        self._least_arena = max(self._least_arena, *program.whole_tensors.values())
        if overflow := program.overflow(program.system(system)):
            self._misfits[program] = sum(overflow.values())
        return program, overflow


def _bytes_for(program: Program, purpose: Purpose) -> int:
    return sum(share.size for share in program.reservations if share.purpose is purpose)


def _room(memory: Memory) -> float:
    return inf if memory.size is None else memory.size


def _limit_flags(limit: float) -> tuple[str, ...]:
    return () if limit == inf else ("--arena-cache-size", str(max(int(limit) // KIB * KIB, KIB)))
