"""What a worker is sent and what it does: it opens one build, and times it on some systems.

A build carries all that it needs, so a worker need share no disk with the caller.
"""

import hashlib
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from npusim.checks.capacity import memory_use
from npusim.checks.preflight import preflight
from npusim.errors import HostError, NpusimError
from npusim.hardware.board import Board
from npusim.hardware.system import System
from npusim.host.vela import Vela
from npusim.loading import load
from npusim.performance import replace
from npusim.placement import system_for
from npusim.program import CpuOperator, Program, Purpose, Stream
from npusim.simulator import straightened
from npusim.storage import scratch_folder
from npusim.study.conditions import board_check_text, cpu_guesses, idle_settings
from npusim.study.result import PortRecords, Record, needed
from npusim.timing import Timing, simulate


@dataclass(frozen=True)
class SourceBuild:
    """A model to compile, and how."""

    name: str
    model: bytes = field(repr=False)
    npu: str
    memory_mode: str | None
    flags: tuple[str, ...]
    configs: tuple[bytes, ...]  # the content of each vela.ini
    vela: Vela  # the caller's, so that its figures are not recalled for another
    board: Board | None = field(default=None, hash=False)  # which then chooses how

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model + repr(self).encode()).hexdigest()

    @property
    def _executable(self) -> str | None:
        """None for the Vela that is installed beside npusim, wherever that is on a worker."""
        return self.vela.command[0] if len(self.vela.command) == 1 else None

    def open(self) -> Program:
        with scratch_folder() as folder:
            flags = list(self.flags)
            (folder / "model").write_bytes(self.model)
            for index, config in enumerate(self.configs):
                (folder / f"system{index}.ini").write_bytes(config)
                flags += ["--config", str(folder / f"system{index}.ini")]
            program = load(
                folder / "model",
                self.npu,
                board=self.board,
                memory_mode=self.memory_mode,
                vela_flags=flags,
                vela_executable=self._executable,
            )
        if (version := program.compilation.version) != self.vela.version:
            raise HostError(f"a worker has Vela {version}; install {self.vela.version} there")
        used = tuple(flag.removeprefix(f"{folder}{os.sep}") for flag in program.compilation.flags)
        return replace(program, name=self.name, compilation=replace(program.compilation, flags=used))


@dataclass(frozen=True)
class CompiledBuild:
    """A compiled model. It travels as bytes, by which a worker knows one that it has already opened."""

    pickled: bytes = field(repr=False)

    @staticmethod
    def of(program: Program) -> "CompiledBuild":
        program = straightened(program)
        # Only a run needs a CPU operator's kernel, which may hold the whole model file.
        nodes = (replace(n, kernel=None) if isinstance(n, CpuOperator) else n for n in program.nodes)
        setup = (node for node in program.setup if isinstance(node, Stream))
        compilation = replace(program.compilation, source=None)
        bare = replace(program, nodes=tuple(nodes), setup=tuple(setup), compilation=compilation)
        return CompiledBuild(pickle.dumps(bare))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.pickled).hexdigest()

    def open(self) -> Program:
        program: Program = pickle.loads(self.pickled)
        return program


SweepBuild = SourceBuild | CompiledBuild


class Figures(Record, frozen=True):
    """What was measured at one point, and every setting that it was measured with."""

    cycles: int
    latency_ms: float  # the sum of the next three; a lower bound if any operator is untimed
    npu_ms: float
    cpu_ms: float
    driver_ms: float
    energy_uj: float | None
    missing_coefficients: tuple[str, ...]
    utilisation: float
    npu_macs: int
    sram_bytes: int  # what firmware must reserve
    vela_sram_bytes: int  # the part of that which Vela's --arena-cache-size limits
    ext_bytes: int
    causes: dict[str, int]  # the costliest first
    ports: PortRecords
    cpu_operators: int
    untimed: int  # those of them that have no cost
    misfit: str | None  # why the system could not hold or run this build
    system: str
    settings: dict[str, Any]
    assumed: tuple[str, ...]
    board_check: str | None
    idle_settings: tuple[str, ...]
    vela_version: str | None
    vela_flags: tuple[str, ...]


class BatchOutcome(NamedTuple):
    outcomes: list[Figures | str]  # for each system, its figures or why there are none
    binary: CompiledBuild | None  # so that other workers need not compile it again


def measure(build: SweepBuild, systems: Sequence[System], share: bool) -> BatchOutcome:
    try:
        program = _opened(build)
    except NpusimError as error:
        return BatchOutcome([str(error)] * len(systems), None)
    outcomes = [_outcome(program, system) for system in systems]
    return BatchOutcome(outcomes, CompiledBuild.of(program) if share else None)


@lru_cache(maxsize=2)
def _opened(build: SweepBuild) -> Program:
    return build.open()


def _outcome(program: Program, system: System) -> Figures | str:
    try:
        program = straightened(program)
        timing = simulate(program, system_for(program, system))
    except NpusimError as error:
        return str(error)
    use = memory_use(program, timing.system)
    return Figures(
        cycles=timing.cycles,
        latency_ms=timing.latency_ms,
        **timing.latency._asdict(),
        energy_uj=timing.energy_uj,
        missing_coefficients=timing.missing_coefficients,
        utilisation=timing.utilisation,
        npu_macs=round(timing.npu.peak_macs),
        sram_bytes=needed(use, "sram"),
        vela_sram_bytes=sum(
            b.size
            for each in use.values()
            for b in each.buffers
            if each.is_sram and b.purpose in (Purpose.ARENA, Purpose.FAST_SCRATCH)
        ),
        ext_bytes=needed(use, "ext"),
        causes={cause.value: cycles for cause, cycles in timing.causes.items()},
        ports=PortRecords.like(timing.ports),
        cpu_operators=len(timing.cpu_operators),
        untimed=len(timing.untimed),
        misfit=_misfit(timing),
        system=timing.system.name,
        settings=timing.system.settings(),
        assumed=(*timing.system.assumed, *cpu_guesses(timing)),
        board_check=board_check_text(timing.system),
        idle_settings=tuple(idle_settings(timing.system, program.npu)),
        vela_version=program.compilation.version,
        vela_flags=program.compilation.flags,
    )


def _misfit(timing: Timing) -> str | None:
    if not timing.latency_ms:
        return "Vela left every operator to the CPU, and none has a cost, so there is nothing to time"
    return next((finding.message for finding in preflight(timing.program, timing.system)), None)
