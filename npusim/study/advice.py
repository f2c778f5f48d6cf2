"""What would make a model faster, found by changing one thing at a time and simulating again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from npusim.errors import HostError, UsageError
from npusim.hardware.npu import NPUS, Npu
from npusim.hardware.system import MemoryMode, System
from npusim.loading import load
from npusim.simulator import straightened
from npusim.storage import StrPath
from npusim.study.conditions import Occupancy, memory_title
from npusim.study.result import needed
from npusim.timing import simulate
from npusim.timing.accuracy import tie_margin
from npusim.timing.result import Timing

_MORE_SRAM = {
    MemoryMode.DEDICATED_SRAM: ("all activations in SRAM", MemoryMode.SHARED_SRAM),
    MemoryMode.SHARED_SRAM: ("the weights in SRAM too", MemoryMode.SRAM_ONLY),
}


class Trial(NamedTuple):
    change: str  # in words
    options: tuple[str, ...]  # what to add to the command to see it again
    cycles: int
    saving: float  # as a share of the cycles before
    extra_sram: int  # bytes
    recompiled: bool


@dataclass(frozen=True)
class Advice:
    trials: tuple[Trial, ...]  # the largest saving first
    ideal: Trial  # memories with no latency and no limits: about the most that faster ones could save
    tie: float  # a smaller saving is within the cycle model's error

    @property
    def worthwhile(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.saving >= self.tie)

    @property
    def pointless(self) -> tuple[Trial, ...]:
        return self.trials[len(self.worthwhile) :]


def advise(timing: Timing, source: StrPath | None = None, vela_flags: Sequence[str] = ()) -> Advice:
    """Try better memories on the same binary and, given the source model and its flags, other builds."""
    before, tie = Occupancy(timing).use, tie_margin(timing.npu)

    def trial(change: str, after: Timing, *options: str) -> list[Trial]:
        """Empty for a change that the system has no room for, or that only moves work to the CPU."""
        recompiled = after.program is not timing.program
        moved = recompiled or after.system.memory_mode != timing.system.memory_mode
        use = Occupancy(after).use if moved else before
        overflows = (
            u.size is not None and u.needed > max(u.size, before[port].needed) for port, u in use.items()
        )
        if any(overflows) or len(after.untimed) > len(timing.untimed):
            return []
        saving = 1 - after.cycles / timing.cycles if timing.cycles else 0.0
        return [
            Trial(
                change,
                options,
                after.cycles,
                saving,
                needed(use, "sram") - needed(before, "sram"),
                recompiled,
            )
        ]

    def retimed(change: str, settings: dict[str, Any]) -> list[Trial]:
        options = (f"--set {key}={value}".removesuffix(".0") for key, value in settings.items())
        return trial(change, simulate(timing.program, timing.system.replace(settings)), *options)

    trials = [each for change in _faster_memories(timing) for each in retimed(*change)]
    trials = [whole for whole in trials if not any(_does_as_well(part, whole, tie) for part in trials)]
    if source:
        vela = timing.program.compilation.executable
        for change, options, npu, system, flags in _rebuilds(timing, vela_flags, needed(before, "sram")):
            with suppress(HostError, UsageError):  # a build that Vela or the user's flags rule out
                program = load(
                    source, npu, memory_mode=system.memory_mode, vela_flags=flags, vela_executable=vela
                )
                trials += trial(change, simulate(straightened(program), system), options)
    elif timing.system.memory_mode is MemoryMode.SHARED_SRAM:  # the driver alone can move the constants
        trials += retimed(_MORE_SRAM[MemoryMode.SHARED_SRAM][0], {"memory_mode": MemoryMode.SRAM_ONLY})
    return Advice(
        trials=tuple(sorted(trials, key=lambda trial: trial.cycles)),
        ideal=trial("memories with no latency or limits", simulate(timing.program, timing.system.ideal()))[0],
        tie=tie,
    )


def _does_as_well(part: Trial, whole: Trial, tie: float) -> bool:
    """Whether some of a trial's changes save about as much as all of them."""
    return set(part.options) < set(whole.options) and whole.saving < part.saving + tie


def _faster_memories(timing: Timing) -> Iterator[tuple[str, dict[str, Any]]]:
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
        options[f"{name} twice as fast, in bandwidth and latency"] = bandwidth | latency
        tried: list[dict[str, Any]] = [{}]
        for change, values in options.items():
            settings = {
                f"{memory.name}.{key}": value
                for key, value in values.items()
                if value != getattr(memory, key)
            }
            if settings not in tried:
                tried.append(settings)
                yield change, settings


class _OtherBuild(NamedTuple):
    change: str
    options: str
    npu: Npu
    system: System
    flags: Sequence[str]


def _rebuilds(timing: Timing, flags: Sequence[str], sram: int) -> Iterator[_OtherBuild]:
    npu, system = timing.npu, timing.system
    for larger in NPUS.values():
        if (larger.family, larger.macs) == (npu.family, npu.macs * 2):
            options = f"--npu {larger}{_same_system(timing, larger)}"
            yield _OtherBuild(f"the next larger NPU, {larger}", options, larger, system, flags)
    if system.memory_mode in _MORE_SRAM:
        change, mode = _MORE_SRAM[system.memory_mode]
        yield _OtherBuild(change, f"--memory-mode {mode}", npu, system.replace({"memory_mode": mode}), flags)
    for change, more in _other_flags(timing, flags, sram):
        yield _OtherBuild(change, f"--vela='{more}'", npu, system, (*flags, *more.split()))


def _other_flags(timing: Timing, flags: Sequence[str], sram: int) -> Iterator[tuple[str, str]]:
    if timing.system.memory_mode is MemoryMode.DEDICATED_SRAM and sram:
        yield "twice the SRAM cache", f"--arena-cache-size {2 * sram}"
    if re.findall(r"--optimise[= ](\w+)", " ".join(flags))[-1:] == ["Size"]:  # the last one counts
        yield "compiling for speed, not size", "--optimise Performance"


def _same_system(timing: Timing, npu: Npu) -> str:
    """The option that stops another NPU from bringing its own default system."""
    name = timing.system.name
    return f" --system {name}" if timing.npu.kit_system == name != npu.kit_system else ""
