"""What a worker does: it times one build on some systems."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from npusim.errors import NpusimError
from npusim.hardware.system import System
from npusim.memory.lifetimes import MemoryMap, memory_map
from npusim.memory.preflight import memory_use, preflight
from npusim.program import Program
from npusim.study.result import PortRecords, Record
from npusim.study.sweep.builds import Binary, Build
from npusim.timing import Timing, simulate


class Figures(Record):
    """What was measured at one point, and every setting that it was measured with."""

    cycles: int
    latency_ms: float
    utilisation: float
    npu_macs: int
    sram_bytes: int  # what firmware must reserve
    ext_bytes: int
    causes: dict[str, int]  # the costliest first
    ports: PortRecords
    untimed: int  # CPU operators
    misfit: str | None  # why the system could not hold or run this build
    system: str
    settings: dict[str, Any]
    assumed: tuple[str, ...]
    vela_version: str | None
    vela_flags: tuple[str, ...]


class Batch(NamedTuple):
    outcomes: list[Figures | str]  # for each system, its figures or why there are none
    binary: Binary | None  # so that other workers need not compile it again


def measure(build: Build, systems: Sequence[System], share: bool) -> Batch:
    try:
        program, memory = _opened(build)
    except NpusimError as error:
        return Batch([str(error)] * len(systems), None)
    outcomes = [_outcome(program, memory, system) for system in systems]
    return Batch(outcomes, Binary.of(program) if share else None)


@lru_cache(maxsize=2)
def _opened(build: Build) -> tuple[Program, MemoryMap]:
    program = build.open()
    return program, memory_map(program)


def _outcome(program: Program, memory: MemoryMap, system: System) -> Figures | str:
    try:
        timing = simulate(program, system)
    except NpusimError as error:
        return str(error)
    use = memory_use(program, timing.system, memory)
    return Figures(
        cycles=timing.cycles,
        latency_ms=timing.latency_ms,
        utilisation=timing.utilisation,
        npu_macs=program.npu.macs,
        sram_bytes=use["sram"].needed,
        ext_bytes=use["ext"].needed,
        causes={cause.value: cycles for cause, cycles in timing.causes.items()},
        ports=PortRecords.model_validate(timing.ports, from_attributes=True),
        untimed=len(timing.untimed),
        misfit=_misfit(timing),
        system=timing.system.name,
        settings=timing.system.settings(),
        assumed=timing.system.assumed,
        vela_version=program.compilation.version,
        vela_flags=program.compilation.flags,
    )


def _misfit(timing: Timing) -> str | None:
    if not timing.program.streams:  # or its latency of 0 would meet any goal
        return "Vela left every operator to the CPU, so there is nothing to time"
    return next((finding.message for finding in preflight(timing.program, timing.system)), None)
