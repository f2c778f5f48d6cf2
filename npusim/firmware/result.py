"""What became of a boot: the one object behind the terminal, JSON, the page and the trace."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from npusim.checks.finding import Finding
from npusim.device.registers import JobRun
from npusim.firmware.image import Symbol
from npusim.firmware.jobs import Workload
from npusim.hardware.board import Board
from npusim.hardware.npu import Npu
from npusim.hardware.system import PRESETS


class Ending(StrEnum):
    EXIT = "exit"
    STUCK = "stuck"  # it waits for what can never come
    FAULT = "fault"
    RESET = "reset"
    CYCLE_LIMIT = "cycle limit"
    TIME_LIMIT = "time limit"
    UNSUPPORTED = "unsupported"  # it uses what npusim does not model


@dataclass(frozen=True)
class Interval:
    """What the CPU did from one cycle to another. While it is awake, an instruction takes a cycle."""

    start: int
    end: int
    instructions: int
    functions: Mapping[Symbol, int] = field(
        repr=False
    )  # instructions in each, most first; empty unless profiled

    @property
    def cycles(self) -> int:
        return self.end - self.start


@dataclass(frozen=True)
class MarkedCall(Interval):
    """From a marked function's first instruction to its return, with its callees and any interrupts."""

    symbol: Symbol
    depth: int  # how many marked calls were under way as it began


@dataclass(frozen=True)
class BootJob:
    run: JobRun
    started_in: Symbol
    workload: Workload | None  # None if it did not reach its stop


@dataclass(frozen=True)
class Boot:
    firmware: str
    board: Board
    npu: Npu
    assumed: tuple[str, ...]
    ending: Ending
    explanation: str  # of the ending
    exit_status: int | None  # the firmware's own, if it gave one
    output: bytes = field(repr=False)  # all that it printed
    dumps: tuple[bytes, ...] | None = field(repr=False)  # None if memory was lost, as the CPU locked up
    findings: tuple[Finding, ...]
    warnings: tuple[Finding, ...]
    notes: tuple[str, ...]  # what the firmware asked for and did not get
    jobs: tuple[BootJob, ...] = field(repr=False)
    phases: tuple[Interval, ...] = field(repr=False)  # the whole run, cut at the start of each job
    calls: tuple[MarkedCall, ...] = field(repr=False)  # in order of beginning
    waits: tuple[tuple[int, int], ...] = field(repr=False)  # the cycles in which the CPU slept or was stalled

    @property
    def clock_mhz(self) -> float:
        """That of the memories which the timing adapters stand for. Only reports use it."""
        return PRESETS[self.npu.kit_system].clock_mhz

    @property
    def cycles(self) -> int:
        return self.phases[-1].end

    @property
    def instructions(self) -> int:
        return sum(phase.instructions for phase in self.phases)

    @property
    def npu_cycles(self) -> int:
        return sum(job.run.cycles for job in self.jobs)

    @cached_property
    def functions(self) -> dict[Symbol, int]:
        """The instructions in each, most first. Empty unless it was profiled."""
        total: Counter[Symbol] = Counter()
        for phase in self.phases:
            total.update(phase.functions)
        return dict(total.most_common())

    @cached_property
    def workloads(self) -> dict[Workload, int]:
        """How often each ran, in order of first running."""
        return dict(Counter(job.workload for job in self.jobs if job.workload))

    @property
    def status(self) -> int:
        """That of `npusim boot`: the firmware's own if that is not 0, and else 0 only if all went well."""
        if self.exit_status:
            return self.exit_status % 256 or 1
        if self.ending is Ending.UNSUPPORTED:
            return 2
        return int(bool(self.findings) or self.ending not in (Ending.EXIT, Ending.CYCLE_LIMIT))
