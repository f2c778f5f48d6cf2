"""Other builds and other hardware, each tried by changing one thing and simulating again."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from npusim.checks.capacity import memory_use
from npusim.errors import HostError, UsageError
from npusim.hardware.npu import NPUS, Npu
from npusim.hardware.system import MemoryMode, System
from npusim.loading import load
from npusim.simulator import straightened
from npusim.storage import StrPath
from npusim.study.advice.loss import Loss
from npusim.study.advice.model import losses
from npusim.study.conditions import memory_title
from npusim.timing import simulate
from npusim.timing.accuracy import tie_margin
from npusim.timing.result import Timing

LEAST_FREED = 0.1  # of the SRAM, for a slower build to be worth naming

_WEIGHTS_IN_SRAM = "the weights in SRAM too"
_MORE_SRAM = {
    MemoryMode.DEDICATED_SRAM: ("all activations in SRAM", MemoryMode.SHARED_SRAM),
    MemoryMode.SHARED_SRAM: (_WEIGHTS_IN_SRAM, MemoryMode.SRAM_ONLY),
}


class Trial(NamedTuple):
    change: str  # in words
    options: tuple[str, ...]  # what to add to the command to see it again
    cycles: int
    saving: float  # as a share of the latency before
    extra_sram: int  # bytes
    recompiled: bool
    needs_hardware: bool = False  # than the system has
    is_needed: bool = False  # it fits the system's memories, and the build that was timed does not


@dataclass(frozen=True)
class Advice:
    trials: tuple[Trial, ...]  # the largest saving first
    ideal: Trial  # memories with no latency and no limits: about the most that faster ones could save
    tie: float  # a smaller saving is within the cycle model's error
    losses: tuple[Loss, ...]
    leanest: Trial | None  # a build that saves SRAM, and no time
    timing: Timing = field(repr=False)

    @property
    def worthwhile(self) -> tuple[Trial, ...]:
        return tuple(trial for trial in self.trials if trial.saving >= self.tie)

    @property
    def pointless(self) -> tuple[Trial, ...]:
        return self.trials[len(self.worthwhile) :]


def advise(timing: Timing, source: StrPath | None = None, vela_flags: Sequence[str] = ()) -> Advice:
    """Try better memories on the same binary and, given the source model and its flags, other builds."""
    tie, sram, overflow = tie_margin(timing.npu), _sram(timing), _overflow(timing)

    def trial(change: str, after: Timing, *options: str, hardware: bool = False) -> list[Trial]:
        """Empty for a change that the system has no room for, or that only moves work to the CPU."""
        over = _overflow(after)
        if any(over[name] > overflow.get(name, 0) for name in over) or len(after.untimed) > len(
            timing.untimed
        ):
            return []
        saving = 1 - after.latency_ms / timing.latency_ms if timing.latency_ms else 0.0
        recompiled, fits = after.program is not timing.program, bool(overflow) and not (over or hardware)
        return [Trial(change, options, after.cycles, saving, _sram(after) - sram, recompiled, hardware, fits)]

    def retimed(change: str, settings: dict[str, Any]) -> list[Trial]:
        options = (f"--set {key}={value}".removesuffix(".0") for key, value in settings.items())
        return trial(
            change, simulate(timing.program, timing.system.replace(settings)), *options, hardware=True
        )

    trials = [each for change in _faster_memories(timing) for each in retimed(*change)]
    trials = [whole for whole in trials if not any(_does_as_well(part, whole, tie) for part in trials)]
    if source:
        vela = timing.program.compilation.executable
        for change, options, npu, system, flags in _rebuilds(timing, vela_flags, sram):
            with suppress(HostError, UsageError):  # a build that Vela or the user's flags rule out
                program = load(
                    source, npu, memory_mode=system.memory_mode, vela_flags=flags, vela_executable=vela
                )
                after = simulate(straightened(program), system)
                trials += trial(change, after, options, hardware=npu != timing.npu)
    elif (arena := timing.system.home("arena")).is_sram and not timing.system.home("constants").is_sram:
        # The driver alone can move the constants. A source model's mode is held, or it would be rebuilt.
        held = [f"--memory-mode {timing.system.memory_mode}"] * bool(timing.program.compilation.source)
        after = simulate(timing.program, timing.system.replace({"place.constants": arena.name}))
        trials += trial(_WEIGHTS_IN_SRAM, after, *held, f"--place constants={arena.name}")
    lean = [t for t in trials if t.saving < tie and (t.is_needed or t.extra_sram < -LEAST_FREED * sram)]
    return Advice(
        trials=tuple(sorted(trials, key=lambda trial: -trial.saving)),
        ideal=trial("memories with no latency or limits", simulate(timing.program, timing.system.ideal()))[0],
        tie=tie,
        losses=losses(timing),
        leanest=max(
            (t for t in lean if not t.needs_hardware), key=lambda t: (t.is_needed, t.saving), default=None
        ),
        timing=timing,
    )


def _sram(timing: Timing) -> int:
    return sum(use.needed for use in memory_use(timing.program, timing.system).values() if use.is_sram)


def _overflow(timing: Timing) -> dict[str, int]:
    """The bytes that each memory lacks, if any."""
    uses = memory_use(timing.program, timing.system).items()
    return {
        name: use.needed - use.size for name, use in uses if use.size is not None and use.needed > use.size
    }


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
