"""A job that firmware started, as a Program, so that it can be checked and explained as any model is."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from msgspec import structs

from npusim import isa
from npusim.checks.finding import Finding, Kind
from npusim.checks.hazards import hazards
from npusim.device.mirror import Bus, RegionGroup, region_groups
from npusim.device.registers import JobRun, Status, Wiring
from npusim.errors import NpusimError
from npusim.firmware.memory import address_map
from npusim.formats.payload import read_payload
from npusim.hardware.board import Board
from npusim.hardware.memory_system import Placement
from npusim.hardware.npu import PORTS, Npu, PortName
from npusim.hardware.system import PRESETS, Memory, MemoryMode, System
from npusim.program import (
    ARENA,
    CONSTANTS,
    Buffer,
    Compilation,
    DriverHeader,
    Extent,
    Program,
    Purpose,
    Stream,
    Tensor,
)
from npusim.timing import Timing, simulate

_FAULTS = {
    Status.BUS_FAULT: (
        Kind.OUT_OF_BOUNDS,
        "check where the linker put the model and its arena, and their sizes",
    ),
    **dict.fromkeys(
        (Status.PARSE_ERROR, Status.BRANCH_FAULT),
        (Kind.NPU_FAULT, "check that the model is whole, and that nothing overwrites it"),
    ),
    Status.WEIGHT_FAULT: (Kind.NPU_FAULT, "check that the model is whole, and the address of region 0"),
}


@dataclass(frozen=True, eq=False)
class Workload:
    """Commands on a system. Jobs share one if they differ only in where their regions lie."""

    program: Program
    system: System
    cycles: int

    @cached_property
    def hazards(self) -> list[Finding]:
        return hazards(self.program)

    @cached_property
    def timing(self) -> Timing | None:
        """By layer and cause. None if no System can place the regions and commands as the firmware did."""
        if any(self.system.write_faults(self.program.npu)):
            return None
        timing = simulate(self.program, self.system)
        return timing if timing.cycles == self.cycles else None


def workloads(runs: Sequence[JobRun], npu: Npu, name: str, bus: Bus | None) -> list[Workload | None]:
    """One for each run; None for one that did not reach its stop. Without a `bus`, memory is lost."""
    known: dict[Hashable, Workload] = {}
    by_wiring: dict[Wiring, Workload] = {}
    for run in runs:
        if run.is_finished and (wiring := run.wiring) and wiring not in by_wiring:
            groups = region_groups(isa.command_stream(wiring.job.commands, npu), wiring.job)
            layout = tuple(tuple(_offsets(wiring, group).items()) for group in groups)
            key = wiring.job.commands, layout, wiring.regions, wiring.commands, wiring.path
            if key not in known:
                title = f"stream {len(known)} of {name}"
                known[key] = Workload(
                    _program(title, npu, wiring, groups, _header(run, npu, bus)),
                    _system(npu, wiring, groups),
                    run.cycles,
                )
            by_wiring[wiring] = known[key]
    return [by_wiring[run.wiring] if run.is_finished and run.wiring else None for run in runs]


def job_findings(run: JobRun, workload: Workload | None, board: Board) -> Iterator[Finding]:
    if run.fault:
        kind, fix = _FAULTS[run.fault]
        yield Finding(
            kind, f"the NPU raised a {(run.fault.name or '').lower().replace('_', ' ')}: {run.reason}", fix
        )
    if run.contested is not None:
        message = f"the CPU changed the byte at {run.contested:#x} while the NPU was using it"
        yield Finding(Kind.WRITE_AFTER_READ, message, "wait for the job's interrupt first")
    if run.wiring:
        memories = address_map(board)
        homes = (
            memories.find(address) for address in (run.address, *run.wiring.job.bases) if address is not None
        )
        for name in dict.fromkeys(
            home.memory for home in homes if home and board.address_map[home.memory].is_private
        ):
            message = f"it uses {name}, which the NPU may have no path to"
            yield Finding(
                Kind.OUT_OF_BOUNDS, message, "link the model and its arena elsewhere", tolerated=True
            )
    yield from workload.hazards if workload else ()


def _header(run: JobRun, npu: Npu, bus: Bus | None) -> DriverHeader:
    """The payload's, if that lies before the commands. It tells which of Vela's known races they may have."""
    start, size = run.address - DriverHeader().size, DriverHeader().size
    if bus and run.wiring and bus.address_map.find(start, size):
        with suppress(NpusimError):
            return read_payload(bus.read(start, size) + run.wiring.job.commands, npu).header
    return DriverHeader(format=None)


def _offsets(wiring: Wiring, group: RegionGroup) -> dict[int, int]:
    return {region: (wiring.job.bases[region] or 0) - group.address for region in group.regions}


def _ports(wiring: Wiring, groups: Sequence[RegionGroup]) -> tuple[PortName, PortName]:
    """Those of the constants and the arena."""
    ports = {region: memory.port for region, memory in wiring.regions}
    written = [region for group in groups if group.is_written for region in group.regions]
    return wiring.commands.port, ports[min(written, key=lambda n: abs(n - ARENA))] if written else "sram"


def _purpose(wiring: Wiring, groups: Sequence[RegionGroup], group: RegionGroup) -> Purpose:
    """One whose area lies behind the group's port."""
    (constants, arena), port = _ports(wiring, groups), dict(wiring.regions)[group.regions[0]].port
    if not group.is_written and port == constants and (CONSTANTS in group.regions or port != arena):
        return Purpose.CONSTANTS
    return Purpose.ARENA if port == arena else Purpose.FAST_SCRATCH


def _program(
    name: str, npu: Npu, wiring: Wiring, groups: Sequence[RegionGroup], header: DriverHeader
) -> Program:
    """Nothing says where the tensors are, so all that the CPU could have written is both input and output."""
    regions: dict[int, Extent] = {}
    tensors = []
    for group in groups:
        buffer = Buffer(_purpose(wiring, groups, group), group.size)
        regions |= {n: Extent(buffer, at, group.size - at) for n, at in _offsets(wiring, group).items()}
        if buffer.purpose is not Purpose.CONSTANTS:
            tensors.append(Tensor(f"region {group.regions[0]}", (group.size,), np.dtype(np.uint8), buffer))
    stream = Stream(
        npu, wiring.job.commands, regions, tuple(tensors), tuple(tensors), header=header, path=wiring.path
    )
    return Program(
        name, npu, (stream,), stream.inputs, stream.outputs, container="firmware", compilation=Compilation()
    )


def _system(npu: Npu, wiring: Wiring, groups: Sequence[RegionGroup]) -> System:
    """The timing adapters stand for the evaluation kit's memories, so the clock is the kit's."""
    used = {memory.port: memory for memory in (wiring.commands, *dict(wiring.regions).values())}
    constants, arena = _ports(wiring, groups)
    has_cache = any(_purpose(wiring, groups, group) is Purpose.FAST_SCRATCH for group in groups)
    place = Placement(constants, arena, PORTS[arena == "sram"] if has_cache else None)
    mode = MemoryMode.DEDICATED_SRAM if arena == "ext" else MemoryMode.SHARED_SRAM
    mode = MemoryMode.SRAM_ONLY if constants == arena == "sram" else mode
    moved = {
        area: home for area, home in structs.asdict(place).items() if home != getattr(mode.placement, area)
    }
    return System(
        name="firmware",
        clock_mhz=PRESETS[npu.kit_system].clock_mhz,
        memory_mode=mode,
        place=Placement(**moved),
        memories=tuple(used.get(port, Memory(port, port)) for port in PORTS),
    )
