"""What the cycle model found: the one object behind the terminal, JSON, plots and traces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.geometry import Box
from npusim.hardware.npu import Npu, PortName
from npusim.hardware.system import System
from npusim.notebook import Displayable
from npusim.program import CpuOperator, Program
from npusim.timing.energy import EnergyTerm, energy_terms
from npusim.timing.latency import CpuTiming, Latency, Phase, latency, phases, time_cpu

T = TypeVar("T")


class Cause(StrEnum):
    """What a cycle was spent on, or what held it up. Every cycle has exactly one."""

    MAC = "MAC"
    OUTPUT = "output stage"
    WEIGHT_DECODE = "weight decode"
    SRAM_BANDWIDTH = "SRAM bandwidth"
    SRAM_LATENCY = "SRAM latency"
    EXT_BANDWIDTH = "external bandwidth"
    EXT_LATENCY = "external latency"
    DMA_WAIT = "DMA wait"
    DEPENDENCY = "dependency"
    COMMAND_ISSUE = "command issue"


class Channel(StrEnum):
    """Who uses a port."""

    IFM = "IFM"
    OFM = "OFM"
    WEIGHTS = "weights"
    SCALES = "scales"
    DMA = "DMA"
    COMMANDS = "commands"


class Unit(StrEnum):
    DMA = "DMA"
    WEIGHT_DECODER = "weight decoder"
    MAC = "MAC array"
    OUTPUT = "output stage"


@dataclass(frozen=True)
class Ports(Generic[T]):
    """Something for each memory. `sram` is AXI0 and `ext` is AXI1 on U55 and U65."""

    sram: T
    ext: T

    def __getitem__(self, port: PortName) -> T:
        return self.sram if port == "sram" else self.ext

    def items(self) -> tuple[tuple[PortName, T], ...]:
        return ("sram", self.sram), ("ext", self.ext)


@dataclass(frozen=True)
class Traffic:
    """Bus beats to and from one memory, by channel. A channel that moved nothing is left out."""

    beat_bytes: int
    reads: Mapping[Channel, int]
    writes: Mapping[Channel, int]

    @property
    def read_beats(self) -> int:
        return sum(self.reads.values())

    @property
    def write_beats(self) -> int:
        return sum(self.writes.values())

    @property
    def read_bytes(self) -> int:
        return self.read_beats * self.beat_bytes

    @property
    def write_bytes(self) -> int:
        return self.write_beats * self.beat_bytes


@dataclass(frozen=True)
class PortTiming(Traffic):
    """A whole run's traffic, with the bytes per cycle that all the memory's AXI ports together can move."""

    limit: float  # for reads and writes together, with what a timing adapter lets them overdraw


@dataclass(frozen=True)  # which pandas takes as a row
class LayerTiming:
    """Operations overlap, so a layer is given the cycles from the end of the work before it to its own."""

    name: str
    operator: str
    start: int  # its first cycle; a layer in a cascade takes turns with others from there on
    cycles: int
    causes: Mapping[Cause, int]  # they sum to `cycles`; those that took none are left out
    macs: int  # useful multiply-accumulates
    padding_macs: int  # those that the array spent on filling out microblocks, channels and kernels
    utilisation: float  # `macs` as a share of the NPU's peak over `cycles`
    ports: Ports[Traffic]
    operations: tuple[tuple[int, int], ...]  # (index in Program.streams, stream offset) of each
    source: str | None = None  # FILE:LINE, where an export recorded it


class Activity(NamedTuple):
    """A unit at work on one block, on some weights or on one DMA."""

    unit: Unit
    start: int
    end: int
    layer: int  # index in Timing.layers
    box: Box | None  # the block of the operation's result
    busy: int  # the cycles in which it was not stalled


class Transfer(NamedTuple):
    """Beats that crossed a port, spread over a span of cycles."""

    port: PortName
    channel: Channel
    writes: bool
    start: int
    end: int
    beats: int
    layer: int


class OperationSpan(NamedTuple):
    """When a kernel operation or DMA was under way."""

    stream: int  # index in Program.streams
    offset: int
    start: int
    end: int
    layer: int


class Trace(NamedTuple):
    """Each list is in order of starting."""

    activities: list[Activity]
    transfers: list[Transfer]
    operations: list[OperationSpan]


# Cycles that one layer spends on one cause, which is an index into `list(Cause)`.
STRETCH = np.dtype([(name, np.int64) for name in ("start", "end", "layer", "cause")])


class Details(Protocol):
    def layers(self) -> tuple[LayerTiming, ...]: ...
    def macs(self) -> int: ...
    def causes(self) -> dict[Cause, int]: ...
    def trace(self) -> Trace: ...
    def stretches(self) -> NDArray[np.void]: ...
    def operation_ends(self) -> list[NDArray[np.int64]]: ...


@dataclass(frozen=True)
class Timing(Displayable):
    program: Program = field(repr=False, compare=False)
    npu: Npu
    system: System
    cycles: int  # NPU_ACTIVE: the sum of the layers' cycles
    ports: Ports[PortTiming] = field(repr=False)
    memories: Mapping[str, PortTiming] = field(repr=False)  # the same traffic, by the memory's name
    counters: Mapping[str, int] = field(repr=False)  # under the names of the NPU's PMU events
    job_cycles: tuple[int, ...] = field(repr=False)  # of each stream
    details: Details = field(repr=False, compare=False)

    @cached_property
    def layers(self) -> tuple[LayerTiming, ...]:
        return self.details.layers()

    @cached_property
    def trace(self) -> Trace:
        return self.details.trace()

    @cached_property
    def stretches(self) -> NDArray[np.void]:
        """The whole run in order, as `STRETCH` records."""
        return self.details.stretches()

    @cached_property
    def cpu_operators(self) -> tuple[CpuTiming, ...]:
        return time_cpu(self.program, self.system)

    @property
    def untimed(self) -> tuple[CpuOperator, ...]:
        """The CPU operators that have no cost. With any, the latency is only a lower bound."""
        nodes = (self.program.nodes[each.node] for each in self.cpu_operators if each.cycles is None)
        return tuple(node for node in nodes if isinstance(node, CpuOperator))

    @cached_property
    def latency(self) -> Latency:
        return latency(self.system, self.job_cycles, self.cpu_operators)

    @property
    def latency_ms(self) -> float:
        """Of the whole inference."""
        return sum(self.latency)

    @property
    def seconds(self) -> float:
        return self.latency_ms / 1e3

    @cached_property
    def phases(self) -> tuple[Phase, ...]:
        return tuple(phases(self.program, self.system, self.job_cycles, self.cpu_operators))

    @cached_property
    def energy_terms(self) -> dict[str, EnergyTerm]:
        moved = {name: (each.read_bytes, each.write_bytes) for name, each in self.memories.items()}
        return energy_terms(self.system, self.macs, moved, self.latency)

    @property
    def activity(self) -> dict[str, float]:
        """What energy is counted from."""
        return {name: term.amount for name, term in self.energy_terms.items()}

    @property
    def missing_coefficients(self) -> tuple[str, ...]:
        """The keys of the activity that `energy_uj` leaves out."""
        terms = self.energy_terms.values() if self.system.has_coefficients else ()
        return tuple(term.key for term in terms if term.amount and term.microjoules is None)

    @property
    def energy_uj(self) -> float | None:
        """Of the activity that the system has coefficients for; None if it has none."""
        if not self.system.has_coefficients:
            return None
        return sum((term.microjoules or 0 for term in self.energy_terms.values()), 0.0)

    @property
    def macs(self) -> int:
        return self.details.macs()

    @property
    def padding_macs(self) -> int:
        return sum(layer.padding_macs for layer in self.layers)

    @property
    def utilisation(self) -> float:
        return utilisation(self.macs, self.cycles, self.npu)

    @property
    def causes(self) -> dict[Cause, int]:
        """The layers' causes added up, costliest first."""
        return self.details.causes()


def utilisation(macs: int, cycles: int, npu: Npu) -> float:
    """Above 1 only where the U85 skips the zeros of 2:4 sparse weights."""
    return macs / (cycles * npu.peak_macs) if cycles else 0.0
