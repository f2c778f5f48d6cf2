"""What a worker does. All that it needs comes in its arguments, so it need share no disk with the caller."""

import hashlib
import os
import pickle
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from npusim.errors import NpusimError
from npusim.hardware.system import System, resolve_system
from npusim.loading import load
from npusim.memory.lifetimes import MemoryMap, memory_map
from npusim.memory.preflight import memory_use, preflight
from npusim.program import CpuOperator, Program
from npusim.storage import scratch_folder
from npusim.study.result import PortRecords, Record
from npusim.timing import simulate
from npusim.timing.result import Timing


@dataclass(frozen=True)
class Source:
    """A model to compile, and how."""

    name: str
    model: bytes = field(repr=False)
    npu: str
    memory_mode: str | None
    flags: tuple[str, ...]
    configs: tuple[bytes, ...]  # the content of each vela.ini

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.model + repr(self).encode()).hexdigest()

    def open(self) -> Program:
        with scratch_folder() as folder:
            flags = list(self.flags)
            (folder / "model").write_bytes(self.model)
            for index, config in enumerate(self.configs):
                (folder / f"system{index}.ini").write_bytes(config)
                flags += ["--config", str(folder / f"system{index}.ini")]
            program = load(folder / "model", self.npu, memory_mode=self.memory_mode, vela_flags=flags)
        used = tuple(flag.removeprefix(f"{folder}{os.sep}") for flag in program.compilation.flags)
        return replace(program, name=self.name, compilation=replace(program.compilation, flags=used))


@dataclass(frozen=True)
class Binary:
    """A compiled model. It travels as bytes, by which a worker knows one that it has already opened."""

    pickled: bytes = field(repr=False)

    @staticmethod
    def of(program: Program) -> "Binary":
        # CPU kernels are not timed, and each copy leaves behind what its original had cached.
        nodes = (replace(n, kernel=None) if isinstance(n, CpuOperator) else replace(n) for n in program.nodes)
        return Binary(pickle.dumps(replace(program, nodes=tuple(nodes), setup=())))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.pickled).hexdigest()

    def open(self) -> Program:
        program: Program = pickle.loads(self.pickled)
        return program


Build = Source | Binary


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


def measure(build: Build, systems: Sequence[System], *, share: bool = False) -> Batch:
    try:
        program, memory = _opened(build)
    except NpusimError as error:
        return Batch([str(error)] * len(systems), None)
    return Batch(
        [_outcome(program, memory, system) for system in systems], Binary.of(program) if share else None
    )


def timed(program: Program, system: System) -> Timing:
    return simulate(program, resolve_system(program.npu, system, compiled_for=program.memory_mode))


@lru_cache(maxsize=2)
def _opened(build: Build) -> tuple[Program, MemoryMap]:
    program = build.open()
    return program, memory_map(program)


def _outcome(program: Program, memory: MemoryMap, system: System) -> Figures | str:
    try:
        timing = timed(program, system)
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
        misfit=next((finding.message for finding in preflight(program, timing.system)), None),
        system=timing.system.name,
        settings=timing.system.settings(),
        assumed=timing.system.assumed,
        vela_version=program.compilation.version,
        vela_flags=program.compilation.flags,
    )
