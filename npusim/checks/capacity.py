"""Whether a program fits a system's memories, and what would make it fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

from npusim.checks.finding import Finding, Kind
from npusim.errors import HostError, UsageError
from npusim.hardware.npu import Npu
from npusim.hardware.system import Memory, MemoryMode, System
from npusim.program import FAST_SCRATCH, Buffer, Framework, Program, Purpose, Reservation
from npusim.units import KIB

Rebuild = Callable[[Sequence[str]], Program]  # the same model, compiled with more flags

_MOST_BUILDS = 2  # that are advised
_SIZE = ("--optimise", "Size")


@dataclass(frozen=True)
class MemoryUse:
    program: Program = field(repr=False, compare=False)
    buffers: tuple[Buffer, ...]
    needed: int  # what firmware must reserve
    size: int | None  # what the system has, if it says
    parts: Mapping[str, int]  # of what is needed, largest first
    is_sram: bool
    constant: int  # of what is needed, the part that never changes

    @cached_property
    def peak(self) -> int:
        """The most that is live at once. Unlike the rest, it takes following every operation's bytes."""
        from npusim.analysis.lifetimes import memory_map

        changing = [buffer for buffer in self.buffers if buffer.purpose is not Purpose.CONSTANTS]
        return min(self.constant + memory_map(self.program).peak(changing), self.needed)


def memory_use(program: Program, system: System) -> dict[str, MemoryUse]:
    """By the memory's name."""
    use = {}
    for memory in system.memories:
        buffers = tuple(buffer for buffer in program.buffers if system.home(buffer.purpose.area) == memory)
        shares = program.reservations_in(system, memory)
        constant = sum(share.size for share in shares if share.purpose is Purpose.CONSTANTS)
        parts = _by_name(shares)
        needed = sum(parts.values())
        use[memory.name] = MemoryUse(program, buffers, needed, memory.size, parts, memory.is_sram, constant)
    return use


def shortages(program: Program, system: System, npu: Npu, rebuild: Rebuild | None) -> Iterator[Finding]:
    """With `rebuild`, each other way to compile is tried before it is advised."""
    for memory in map(system.memory, program.overflow(system)):
        shares = program.reservations_in(system, memory)
        parts = ", ".join(f"{name} {size:,}" for name, size in _by_name(shares).items())
        message = f"the model needs {_total(shares):,} bytes of {memory.name} ({parts})"
        message += f", and the system has {memory.size:,}"
        if _only_cache(shares) and program.deployment.framework is Framework.TFLITE_MICRO:
            message += ', so the driver says "Fast memory area too small"'
        fixes = [*_placements(program, system, memory)]
        fixes += (
            _rebuilds(program, system, npu, rebuild) if rebuild else _untried_builds(program, system, memory)
        )
        if not fixes or _lower_bound(program, shares, memory.size or 0):
            fixes.insert(0, _what_is_too_big(program, shares, memory.size or 0))
        yield Finding(Kind.TOO_BIG, message, ", or ".join([*fixes, f"raise {memory.name}.size"]))


def _by_name(shares: list[Reservation]) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for name, _, size in shares:
        sizes[name] += size
    return dict(sizes.most_common())


def _total(shares: list[Reservation]) -> int:
    return sum(share.size for share in shares)


def _only_cache(shares: list[Reservation]) -> bool:
    return all(share.purpose is Purpose.FAST_SCRATCH for share in shares)


def _placements(program: Program, system: System, full: Memory) -> Iterator[str]:
    """The driver can read the constants from anywhere, so moving them needs no new build."""
    if system.home("constants") == full and (system.is_board or system.home("arena") == full):
        for memory in system.memories:
            if not program.overflow(system.replace({"place.constants": memory.name})):
                yield f"give --place constants={memory.name}"
                return


def _rebuilds(program: Program, system: System, npu: Npu, rebuild: Rebuild) -> Iterator[str]:
    """For each memory mode, the system's own first, the first flags that give a build which fits."""
    found, usual = 0, (MemoryMode.SHARED_SRAM, MemoryMode.DEDICATED_SRAM, MemoryMode.SRAM_ONLY)
    for mode in dict.fromkeys([system.memory_mode, *usual]):
        other = system.replace({"memory_mode": mode})
        is_hopeless = max(program.whole_tensors.values()) > (other.home("arena").size or inf)
        if found == _MOST_BUILDS or is_hopeless or any(other.write_faults(npu)):
            continue
        for flags in _flags_to_try(program, other):
            with suppress(HostError, UsageError):  # which Vela or its configuration rules out
                if not rebuild(flags).overflow(other):
                    found += 1
                    yield f"compile with {' '.join(flags)}"
                    break


def _flags_to_try(program: Program, system: System) -> Iterator[tuple[str, ...]]:
    """Those that cost the least speed come first."""
    mode = () if system.memory_mode == program.memory_mode else ("--memory-mode", str(system.memory_mode))
    if not system.has_cache:
        yield from [mode, (*mode, *_SIZE)] if mode else [_SIZE]
        return
    cache, arena = system.home("cache"), system.home("arena")
    used = max((stream.region_sizes.get(FAST_SCRATCH, 0) for stream in program.all_streams), default=0)
    size = used if cache.size is None else cache.size
    yield from [(*mode, "--arena-cache-size", str(size))] if size != used or mode else ()
    if arena.size is not None:  # TFLite Micro plans the cache in the arena too
        for smaller in (min(size, used) * share // 4 // KIB * KIB for share in (3, 2, 1)):
            yield from [(*mode, "--arena-cache-size", str(smaller))] if smaller else ()


def _untried_builds(program: Program, system: System, full: Memory) -> Iterator[str]:
    """For a compiled file, what is certain to help, and what may."""
    shares, size = program.reservations_in(system, full), full.size or 0
    if _only_cache(shares):
        mode = "" if program.memory_mode == MemoryMode.DEDICATED_SRAM else "--memory-mode Dedicated_Sram "
        yield f"compile with {mode}--arena-cache-size {size}"
    elif not (_lower_bound(program, shares, size) or system.has_cache or "Size" in program.compilation.flags):
        yield from ["if it was not compiled with --optimise Size, try that"] if program.streams else ()


def _lower_bound(program: Program, shares: list[Reservation], size: int) -> str | None:
    """Why no schedule can fit, if that is plain."""
    if sum(share.size for share in shares if share.purpose is Purpose.CONSTANTS) > size:
        return "the weights alone do not fit: prune or shrink the model"
    for what, least in program.whole_tensors.items():
        if least > size:
            return f"the {what} alone would take {least:,} bytes, which no schedule can cut: shrink the model"
    return None


def _what_is_too_big(program: Program, shares: list[Reservation], size: int) -> str:
    largest = max(shares, key=lambda share: share.size)
    if bound := _lower_bound(program, shares, size):
        return bound
    if largest.purpose is Purpose.CONSTANTS:
        return "prune or shrink the model"
    if largest.name == "interpreter":
        return "leave fewer operators to the CPU, whose kernels keep their data in the arena"
    return "shrink the model's largest feature maps"
