"""The changes that are worth trying: to the memories, to what lies in them, and to Vela's settings."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from npusim.hardware.npu import NPUS, Npu
from npusim.hardware.system import MemoryMode, System
from npusim.program import Program, Purpose
from npusim.study.conditions import memory_title
from npusim.timing.result import Timing
from npusim.units import KIB

_MOVES = {"constants": "the weights in {} too", "arena": "all activations in {}"}
_MORE_SRAM = {
    MemoryMode.DEDICATED_SRAM: ("arena", MemoryMode.SHARED_SRAM),
    MemoryMode.SHARED_SRAM: ("constants", MemoryMode.SRAM_ONLY),
}
_LIMIT = "--arena-cache-size"


class Change(NamedTuple):
    """What to choose differently. Each field but the first is an option of the command line."""

    text: str
    npu: Npu | None = None
    system: str | None = None
    memory_mode: MemoryMode | None = None
    places: Mapping[str, str] = {}
    flags: str = ""
    settings: Mapping[str, Any] = {}

    @property
    def options(self) -> tuple[str, ...]:
        named = {"--npu": self.npu, "--system": self.system, "--memory-mode": self.memory_mode}
        return (
            *(f"{option} {value}" for option, value in named.items() if value),
            *(f"--place {area}={memory}" for area, memory in self.places.items()),
            *[f"--vela='{self.flags}'"] * bool(self.flags),
            *(f"--set {key}={value}".removesuffix(".0") for key, value in self.settings.items()),
        )

    @property
    def needs_hardware(self) -> bool:
        return bool(self.npu or self.settings)

    def applied_to(self, system: System) -> System:
        mode = {"memory_mode": self.memory_mode} if self.memory_mode else {}
        places = {f"place.{area}": memory for area, memory in self.places.items()}
        return system.replace({**self.settings, **mode, **places})


def faster_memories(timing: Timing) -> Iterator[Change]:
    used = {timing.system.home(buffer.purpose.area) for buffer in timing.program.buffers if buffer.size}
    for memory in (memory for memory in timing.system.memories if memory in used):
        name = memory_title(memory.name)
        options: dict[str, dict[str, Any]] = {
            f"twice the {name} bandwidth": {"bandwidth": memory.bandwidth * 2},
            f"half the {name} latency": {
                "read_latency": memory.read_latency // 2,
                "write_latency": memory.write_latency // 2,
            },
            f"twice the outstanding requests to {name}": {
                "max_reads": min(memory.max_reads * 2, 1024),
                "max_writes": min(memory.max_writes * 2, 1024),
            },
        }
        # Lifting one limit often does no more than uncover the next.
        bandwidth, latency, _ = options.values()
        options[f"twice the {name} bandwidth and half its latency"] = bandwidth | latency
        tried: list[dict[str, Any]] = [{}]
        for change, values in options.items():
            settings = {
                f"{memory.name}.{key}": value
                for key, value in values.items()
                if value != getattr(memory, key)
            }
            if settings not in tried:
                tried.append(settings)
                yield Change(change, settings=settings)


def moves(timing: Timing) -> Iterator[Change]:
    """Into each SRAM that might have room. The driver alone can do that, so they need no new build."""
    program, system = timing.program, timing.system
    # Off a board, a source model's mode would follow the placement, unless it is held.
    held = system.memory_mode if program.compilation.source and not system.is_board else None
    constants = sum(share.size for share in program.reservations if share.purpose is Purpose.CONSTANTS)
    is_arena_in_sram = system.home("arena").is_sram
    if not (is_arena_in_sram and system.home("constants").is_sram):
        area, least = ("constants", constants) if is_arena_in_sram else ("arena", 0)
        for memory in system.memories:
            if memory.is_sram and (memory.size is None or memory.size > least):
                text = _MOVES[area].format(memory_title(memory.name))
                yield Change(text, memory_mode=held, places={area: memory.name})


def builds(timing: Timing) -> Iterator[Change]:
    """Of a source model."""
    program, system, npu = timing.program, timing.system, timing.npu
    for larger in NPUS.values():
        if (larger.family, larger.macs) == (npu.family, npu.macs * 2):
            brings_its_own = npu.kit_system == system.name != larger.kit_system
            yield Change(f"the next larger NPU, {larger}", larger, system.name if brings_its_own else None)
    if system.memory_mode in _MORE_SRAM and not (
        system.is_board or system.place.constants or system.place.arena
    ):
        area, mode = _MORE_SRAM[system.memory_mode]
        yield Change(_MOVES[area].format("SRAM"), memory_mode=mode)
    else:
        yield from moves(timing)
        # Where the placement is given, the mode still decides whether Vela stages weights in the SRAM.
        for mode in MemoryMode:
            if mode != program.memory_mode and mode.suits(npu):
                yield Change(f"compiling in the memory mode {mode}", memory_mode=mode)

    flags = " ".join(program.compilation.flags)
    if re.findall(r"--optimise[= ](\w+)", flags)[-1:] == ["Size"]:  # the last one counts
        yield Change("compiling for speed, not size", flags="--optimise Performance")
        return
    yield Change("compiling for size, not speed", flags="--optimise Size")
    used, room = _scratch(program, system), _room(program, system)
    is_limited = system.has_cache or _LIMIT in flags
    if room is None and is_limited and used:
        yield Change(
            f"twice the SRAM {'cache' if system.has_cache else 'arena'}", flags=f"{_LIMIT} {2 * used}"
        )
    elif room is not None and room > 0 and (room < used or (is_limited and room > 1.1 * used)):
        yield Change("a schedule for the room that there is", flags=f"{_LIMIT} {room}")


def squeezed(change: Change, program: Program, system: System) -> Change | None:
    """The same with a limit for Vela, if its build overflows. On a board, loading has tried that."""
    room = _room(program, system)
    if system.is_board or room is None or not 0 < room < _scratch(program, system) or "Size" in change.flags:
        return None
    return change._replace(flags=f"{change.flags.partition(_LIMIT)[0].strip()} {_LIMIT} {room}".strip())


def _scratch(program: Program, system: System) -> int:
    """The bytes that Vela's limit applies to."""
    purpose = Purpose.FAST_SCRATCH if system.has_cache else Purpose.ARENA
    return sum(buffer.size for buffer in program.buffers if buffer.purpose is purpose)


def _room(program: Program, system: System) -> int | None:
    """What those could be, beside all else in their memory. None if its size is unknown."""
    memory = system.home("cache")  # or the arena's, if there is no cache
    if memory.size is None:
        return None
    others = sum(share.size for share in program.reservations_in(system, memory)) - _scratch(program, system)
    return (memory.size - others) // KIB * KIB
