"""The NPU as a CPU sees it: a window of 32-bit registers, and an interrupt line."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum, IntFlag
from functools import lru_cache

from msgspec import structs

from npusim import isa
from npusim.device.address_map import Job
from npusim.device.mirror import Bus, Mirror
from npusim.device.pmu import Events, Pmu, PmuRegister
from npusim.errors import BranchError, ParameterError, StreamError, UsageError
from npusim.hardware.npu import ALIGNMENT, PORTS, Family, Npu, PortName, find_npu
from npusim.hardware.system import Memory
from npusim.isa.encoding import WORD
from npusim.operations import INTERNAL, REGIONS, CommandStream, Control, Signal
from npusim.performance import replace
from npusim.timing import time_stream

Memories = Callable[[str, PortName], Memory]  # the timing of a segment's memory, through this port

FAULT_CYCLES = 100  # from a start to the interrupt of a job that cannot begin; not measured
MOST_SIGNALS = 1000  # in a stream. Each is timed by itself
_LONGEST_STREAM = 1 << 24  # bytes
_KEPT_JOBS = 64


class Register(IntEnum):
    ID = 0x00
    STATUS = 0x04
    CMD = 0x08
    RESET = 0x0C
    QBASE = 0x10  # 64 bits
    QREAD = 0x18
    QCONFIG = 0x1C
    QSIZE = 0x20
    PROT = 0x24
    CONFIG = 0x28
    POWER_CTRL = 0x38  # U85
    REGIONCFG = 0x3C
    AXI_LIMIT = 0x40  # four of them. On a U85, these are MEM_ATTR
    AXI_SRAM = 0x50  # U85
    AXI_EXT = 0x54  # U85
    BASEP = 0x80  # 64 bits for each region


class Status(IntFlag):
    """The upper half is the history of interrupts: the masks of the IRQ and STOP commands so far."""

    RUNNING = 1
    IRQ_RAISED = 1 << 1
    BUS_FAULT = 1 << 2
    PARSE_ERROR = 1 << 4
    END_REACHED = 1 << 5
    PMU_IRQ_RAISED = 1 << 6
    WEIGHT_FAULT = 1 << 7  # U55 and U65
    BRANCH_FAULT = 1 << 9  # U85


class Cmd(IntFlag):
    """The upper half clears bits of the history."""

    START = 1
    CLEAR_IRQ = 1 << 1
    CLOCK_GATING = 1 << 2
    POWER_GATING = 1 << 3


_FAULTS = Status.BUS_FAULT | Status.PARSE_ERROR | Status.WEIGHT_FAULT | Status.BRANCH_FAULT
_INTERRUPTS = Status.IRQ_RAISED | Status.PMU_IRQ_RAISED
_HISTORY = 16  # its first bit
_NON_SECURE = 2  # in RESET and PROT
_LIMITS = "max_reads", "max_writes", "burst_bytes"  # of a Memory


@dataclass(frozen=True)
class Wiring:
    """A job with the memory behind each region and behind the commands, which decides its cycles."""

    job: Job
    regions: tuple[tuple[int, Memory], ...]
    commands: Memory
    path: tuple[int, ...] = ()  # through its basic blocks, if it has branches


@dataclass(eq=False)
class JobRun:
    """What became of one start."""

    start: int  # the cycle, counted from when the register file was made
    address: int  # of the commands
    wiring: Wiring | None = None  # None if it could not begin
    cycles: int = 0  # so far
    counters: Events = field(default_factory=dict)
    is_finished: bool = False  # it reached its stop
    fault: Status | None = None
    reason: str | None = None  # for the fault
    contested: int | None = None  # the address of a byte that it used, and that changed while it ran


class _BusError(Exception):
    """An access that no memory would answer."""


@dataclass
class _Stage:
    """A job from one signal to the next. Its events are spread evenly over its cycles."""

    cycles: int
    events: Events
    elapsed: int = 0

    def events_within(self, cycles: int) -> Events:
        before, after, whole = self.elapsed, self.elapsed + cycles, self.cycles
        return {name: n * after // whole - n * before // whole for name, n in self.events.items()}


class RegisterFile:
    """An emulator forwards accesses to `read` and `write`, and tells `advance` how much time has passed.

    `canonical` gives the one address that stands for a byte, on a bus where memories have aliases.
    """

    def __init__(
        self, npu: Npu | str, bus: Bus, memories: Memories, canonical: Callable[[int], int] = int
    ) -> None:
        self.npu, self._bus, self._memories, self._canonical = find_npu(npu), bus, memories, canonical
        self._pmu_base = 0x1000 if self.npu.is_u85 else 0
        self.size = self._pmu_base + 0x1000  # bytes of the window
        self.cycle = 0
        self.runs: list[JobRun] = []
        self.resets = 0
        self.unknown_events: set[int] = set()  # that the PMU was asked to count during a job, and gave 0 for
        self._mirror = lru_cache(_KEPT_JOBS)(self._mirror_of)
        self._timed = lru_cache(_KEPT_JOBS + MOST_SIGNALS)(self._time)
        self._reset(protection=0)

    @property
    def interrupt(self) -> bool:
        """The level of the interrupt line."""
        return bool(self._status & _INTERRUPTS)

    @property
    def is_running(self) -> bool:
        return self._stage is not None

    @property
    def is_secure(self) -> bool:
        """Whether its accesses to memory are."""
        return not self._words[Register.RESET] & _NON_SECURE

    @property
    def next_event(self) -> int | None:
        """The cycles until memory, the status or the interrupt may change with no access, if ever."""
        horizon = self._stage.cycles - self._stage.elapsed if self._stage else 1 << 48
        if self._pmu.can_interrupt:
            overflow = bisect_left(range(horizon + 1), True, key=self._overflows_within)
            if overflow <= horizon:
                return overflow
        return horizon if self._stage else None

    def advance(self, cycles: int) -> None:
        while cycles:
            stage = self._stage
            step = min(cycles, stage.cycles - stage.elapsed) if stage else cycles
            if self._overflows_within(step):
                self._status |= Status.PMU_IRQ_RAISED
            self._pmu.count(self._events_within(step))
            self.cycle, cycles = self.cycle + step, cycles - step
            if stage:
                self.unknown_events |= self._pmu.unknown_events
                stage.elapsed += step
                self.runs[-1].cycles += step
                self._finish_stages()

    def read(self, offset: int) -> int:
        self._require_register(offset)
        if offset >= self._pmu_base + PmuRegister.PMCR:
            return self._pmu.read(offset - self._pmu_base)
        computed: dict[int, int] = {
            Register.ID: self.npu.id_word,
            Register.STATUS: int(self._status) | self._history << _HISTORY,
            Register.QREAD: self._position,
            Register.PROT: self._words[Register.RESET],
            Register.CONFIG: self.npu.config_word,
        }
        return computed.get(offset, self._words[offset])

    def write(self, offset: int, value: int) -> None:
        self._require_register(offset)
        value &= 0xFFFF_FFFF
        if offset >= self._pmu_base + PmuRegister.PMCR:
            self._pmu.write(offset - self._pmu_base, value)
        elif offset == Register.RESET:
            self.resets += 1
            self._reset(protection=value & 3)
        else:
            self._words[offset] = value
        if offset == Register.CMD:
            self._command(value)
        elif offset in (Register.QBASE, Register.QSIZE) and not self._stage:
            self._status &= ~Status.END_REACHED
            if offset == Register.QBASE:
                self._position = 0

    def _require_register(self, offset: int) -> None:
        if offset not in range(0, self.size, WORD):
            raise UsageError(
                f"{self.npu} has no register at {offset:#x}; they are words below {self.size:#x}"
            )

    def _reset(self, protection: int) -> None:
        """A job that is running is abandoned, and writes nothing more."""
        self._words: Counter[int] = Counter()
        self._words[Register.RESET] = protection
        self._words[Register.CMD] = int(Cmd.CLOCK_GATING | Cmd.POWER_GATING)
        self._status, self._history, self._position = Status(0), 0, 0
        self._pmu: Pmu = Pmu(self.npu)
        self._stages: Iterator[_Stage] = iter(())
        self._stage: _Stage | None = None

    def _command(self, value: int) -> None:
        self._history &= ~(value >> _HISTORY)
        if value & Cmd.CLEAR_IRQ:
            self._status &= ~_INTERRUPTS
        if value & Cmd.START and not self._status & (Status.RUNNING | _FAULTS):  # only a reset clears a fault
            self._status |= Status.RUNNING
            self.runs.append(run := JobRun(self.cycle, self._address(Register.QBASE) + self._position))
            self._stages = self._job(run)
            self._stage = next(self._stages)
            self._finish_stages()

    # Time

    def _events_within(self, cycles: int) -> Events:
        if not (self._stage and cycles):
            return {"CYCLE": cycles, "NPU_IDLE": cycles}
        return {**self._stage.events_within(cycles), "CYCLE": cycles, "NPU_ACTIVE": cycles}

    def _overflows_within(self, cycles: int) -> bool:
        return self._pmu.would_interrupt(self._events_within(cycles))

    def _finish_stages(self) -> None:
        while self._stage and self._stage.elapsed == self._stage.cycles:
            self._stage = next(self._stages, None)

    # Jobs

    def _job(self, run: JobRun) -> Iterator[_Stage]:
        """Gives each stage, and carries on once that has passed."""
        try:
            stream, run.wiring = self._wire(run.address)
            path, steps = self._mirror(run.wiring.job).start()
            run.wiring = replace(run.wiring, path=path)
            first, size = self._position, len(stream.commands)
            # The signals of a stream with branches all come at its stop.
            for signals in [stream.along(path).signals] if path else zip(stream.signals):
                signal = signals[-1]
                counters = self._timed(run.wiring, signal.offset)
                events = {name: max(n - run.counters.get(name, 0), 0) for name, n in counters.items()}
                yield _Stage(max(events["NPU_ACTIVE"], signal.control is Control.STOP), events)
                run.contested, run.counters = next(steps), counters
                self._position = first + signal.offset + WORD
                for signal in signals:
                    self._signal(signal)
            run.is_finished = True
            self._status |= Status.END_REACHED if self._position == first + size else 0
        except (_BusError, StreamError) as error:
            if not run.cycles:
                yield _Stage(FAULT_CYCLES, {})
            run.fault, run.reason = self._fault(error), str(error)
            self._status |= run.fault | Status.IRQ_RAISED
        self._status &= ~Status.RUNNING

    def _signal(self, signal: Signal) -> None:
        if signal.control is Control.PMU_MASK:
            self._pmu.is_unmasked = bool(signal.mask)
        else:
            self._history |= signal.mask
            self._status |= Status.IRQ_RAISED

    def _fault(self, error: Exception) -> Status:
        if isinstance(error, _BusError):
            return Status.BUS_FAULT
        if isinstance(error, BranchError):
            return Status.BRANCH_FAULT
        has_bit = isinstance(error, ParameterError) and not self.npu.is_u85
        return Status.WEIGHT_FAULT if has_bit else Status.PARSE_ERROR

    def _wire(self, address: int) -> tuple[CommandStream, Wiring]:
        """The job that the registers describe."""
        size = min(max(self._words[Register.QSIZE] - self._position, 0), _LONGEST_STREAM)
        if address % ALIGNMENT and not self._position:
            raise _BusError(f"the commands start at {address:#x}, which is not a multiple of {ALIGNMENT}")
        if not (home := self._bus.address_map.find(address, size)):
            raise _BusError(f"the {size:,} bytes of commands at {address:#x} are not in any memory")
        stream = isa.command_stream(self._bus.read(address, size), self.npu).whole()
        if len(stream.signals) > MOST_SIGNALS:
            limit = f"npusim's limit is {MOST_SIGNALS:,} IRQ and PMU commands in a stream"
            raise StreamError(limit, stream.signals[MOST_SIGNALS].offset)
        used = sorted({*stream.reach} - {INTERNAL})
        bases = tuple(self._address(Register.BASEP + 8 * n) if n in used else None for n in range(REGIONS))
        job = Job(stream.commands, bases, address)
        for region, base in enumerate(bases):
            if base and base % ALIGNMENT:
                raise _BusError(
                    f"region {region} starts at {base:#x}, which is not a multiple of {ALIGNMENT}"
                )
        try:
            _, homes = self._bus.address_map.locate(job, self.npu)
        except StreamError as error:
            raise _BusError(error) from None
        choices = {region: self._words[Register.REGIONCFG] >> 2 * region & 3 for region in used}
        for region, choice in choices.items():
            if stream.reach[region].is_written and self._port(choice) == "ext" and not self.npu.writes_ext:
                raise _BusError(f"region {region} is written, and REGIONCFG sends it to the read-only AXI1")
        everything = [queue := self._words[Register.QCONFIG] & 3, *choices.values()]
        regions = tuple((n, self._memory(homes[n][0].memory, choices[n], everything)) for n in used)
        return stream, Wiring(job, regions, self._memory(home.memory, queue, everything))

    def _address(self, register: int) -> int:
        """A U55 has 32 address lines, and the others 40."""
        high = 0 if self.npu.family is Family.U55 else self._words[register + WORD] & 0xFF
        return self._canonical(high << 32 | self._words[register])

    def _port(self, choice: int) -> PortName:
        """`choice` is a field of REGIONCFG or QCONFIG. It picks an AXI_LIMIT, or a U85's MEM_ATTR."""
        if self.npu.is_u85:
            return PORTS[self._words[Register.AXI_LIMIT + WORD * choice] >> 2 & 1]
        return PORTS[choice >> 1]

    def _limits(self, choice: int) -> tuple[int, int, int]:
        """The most reads and writes outstanding, and the boundary that no burst crosses."""
        if self.npu.is_u85:
            word = self._words[Register.AXI_SRAM if self._port(choice) == "sram" else Register.AXI_EXT]
            reads, writes, burst = word & 0x3F, word >> 8 & 0x1F, word >> 16 & 3
        else:
            word, bits = self._words[Register.AXI_LIMIT + WORD * choice], 5 + (self.npu.family is Family.U65)
            reads, writes, burst = (word >> 16) % (1 << bits), (word >> 24) % (1 << bits - 1), word & 3
        return reads + 1, writes + 1, 64 << min(burst, 2)

    def _memory(self, name: str, choice: int, choices: list[int]) -> Memory:
        """The cycle model has one set of limits for a port, so it gets the loosest of those in use there."""
        port, own = self._port(choice), self.npu.timing
        in_use = [self._limits(other) for other in choices if self._port(other) == port]
        memory, changes = self._memories(name, port), {}
        usual = own.port(port).max_reads, own.port(port).max_writes, own.burst_bytes
        for key, limits, most in zip(_LIMITS, zip(*in_use, strict=True), usual, strict=True):
            if (limit := max(limits)) < min(getattr(memory, key) or most, most):
                changes[key] = limit
        return structs.replace(memory, port=port, **changes)

    def _mirror_of(self, job: Job) -> Mirror:
        return Mirror(isa.command_stream(job.commands, self.npu), job, self._bus)

    def _time(self, wiring: Wiring, offset: int) -> Mapping[str, int]:
        """The job's counters up to a signal, as if it stopped there."""
        stream = isa.command_stream(wiring.job.commands, self.npu)
        if wiring.path:
            stream = isa.along(stream, wiring.path).whole()
        elif offset != stream.signals[-1].offset:
            stop = isa.command_set(self.npu)["OP_STOP"].encode()
            stream = isa.command_stream(stream.commands[:offset] + stop, self.npu)
        return time_stream(stream, dict(wiring.regions), wiring.commands).counters
