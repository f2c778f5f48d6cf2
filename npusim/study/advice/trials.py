"""Other builds and other hardware, each tried by changing one thing and simulating again."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from npusim.checks.capacity import memory_use
from npusim.errors import HostError, UsageError
from npusim.hardware.system import System
from npusim.loading import load, recompiled
from npusim.program import Program
from npusim.simulator import straightened
from npusim.storage import StrPath
from npusim.study.advice.changes import Change, builds, faster_memories, moves, squeezed
from npusim.study.advice.loss import Loss
from npusim.study.advice.model import losses
from npusim.timing import simulate
from npusim.timing.accuracy import tie_margin
from npusim.timing.result import Timing

LEAST_FREED = 0.1  # of the SRAM, for a slower build to be worth naming

Reopen = Callable[[Change], tuple[Program, System]]  # the model and its system, with one choice changed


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


def advise(
    timing: Timing,
    source: StrPath | None = None,
    vela_flags: Sequence[str] = (),
    *,
    reopen: Reopen | None = None,
) -> Advice:
    """Try other memories on the same binary and, given the source model and its flags, other builds.

    Whoever knows all the choices that led to the `timing` can give `reopen`, and builds then follow those.
    """
    tie, sram = tie_margin(timing.npu), _sram(timing)
    trials = [_retimed(timing, change) for change in faster_memories(timing)]
    trials = [whole for whole in trials if not any(_does_as_well(part, whole, tie) for part in trials)]
    if source:
        reopen = reopen or partial(_rebuilt, timing, source, vela_flags)
        distinct: dict[tuple[int, int], Trial] = {}  # two changes may lead to one build
        for trial in filter(None, (_reopened(timing, change, reopen) for change in builds(timing))):
            distinct.setdefault((trial.cycles, trial.extra_sram), trial)
        trials += distinct.values()
    else:
        movable = (
            change
            for change in moves(timing)
            if _fits(timing, timing.program, change.applied_to(timing.system))
        )
        trials += (_retimed(timing, change) for change in movable)

    on_board = (trial for trial in trials if trial.saving < tie and not trial.needs_hardware)
    lean = (trial for trial in on_board if trial.is_needed or trial.extra_sram < -LEAST_FREED * sram)
    ideal = simulate(timing.program, timing.system.ideal())
    return Advice(
        trials=tuple(sorted(trials, key=lambda trial: -trial.saving)),
        ideal=_trial(timing, Change("memories with no latency or limits"), ideal),
        tie=tie,
        losses=losses(timing),
        leanest=max(lean, key=lambda trial: (trial.is_needed, trial.saving), default=None),
        timing=timing,
    )


def _trial(before: Timing, change: Change, after: Timing) -> Trial:
    overflows = [bool(timing.program.overflow(timing.system)) for timing in (before, after)]
    return Trial(
        change.text,
        change.options,
        after.cycles,
        saving=1 - after.latency_ms / before.latency_ms if before.latency_ms else 0.0,
        extra_sram=_sram(after) - _sram(before),
        recompiled=after.program is not before.program,
        needs_hardware=change.needs_hardware,
        is_needed=overflows == [True, False] and not change.needs_hardware,
    )


def _retimed(timing: Timing, change: Change) -> Trial:
    return _trial(timing, change, simulate(timing.program, change.applied_to(timing.system)))


def _reopened(timing: Timing, change: Change, reopen: Reopen) -> Trial | None:
    """None for a build that does not fit, changes nothing, or moves work to where it is not timed."""
    with suppress(HostError, UsageError):  # a build that Vela, the board or the user's flags rule out
        program, system = reopen(change)
        if program.overflow(system) and (smaller := squeezed(change, program, system)):
            change, (program, system) = smaller, reopen(smaller)
        if _fits(timing, program, system):
            after = simulate(straightened(program), system)
            trial = _trial(timing, change, after)
            if (trial.saving or trial.extra_sram) and len(after.untimed) <= len(timing.untimed):
                return trial
    return None


def _rebuilt(timing: Timing, source: StrPath, flags: Sequence[str], change: Change) -> tuple[Program, System]:
    program, system = timing.program, change.applied_to(timing.system)
    if not system.is_board:
        flags, vela = (*flags, *change.flags.split()), program.compilation.executable
        npu, mode = change.npu or timing.npu, system.memory_mode
        return load(source, npu, memory_mode=mode, vela_flags=flags, vela_executable=vela), system
    if change.npu:
        raise UsageError("a board's NPU is fixed")
    more = [*(("--memory-mode", change.memory_mode) if change.memory_mode else ()), *change.flags.split()]
    return recompiled(program, more) if more else program, system


def _fits(before: Timing, program: Program, system: System) -> bool:
    """Or at least, whether no memory overflows further than it did."""
    lacking = before.program.overflow(before.system)
    return all(size <= lacking.get(name, 0) for name, size in program.overflow(system).items())


def _sram(timing: Timing) -> int:
    return sum(use.needed for use in memory_use(timing.program, timing.system).values() if use.is_sram)


def _does_as_well(part: Trial, whole: Trial, tie: float) -> bool:
    """Whether some of a trial's changes save about as much as all of them."""
    return set(part.options) < set(whole.options) and whole.saving < part.saving + tie
