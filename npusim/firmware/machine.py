"""Running firmware: the CPU executes until it touches a device, waits or meets an event."""

import re
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from npusim.checks.finding import Finding, Kind
from npusim.firmware import thumb
from npusim.firmware.calls import CallWatch, Reading
from npusim.firmware.corstone import UNMODELLED, Corstone, Mapped
from npusim.firmware.cpu import FAULTS, LONGEST_RUN, SAU_CTRL, VTOR, Cpu, Halt, Reason, Watchpoint
from npusim.firmware.driver import DriverWatch
from npusim.firmware.faults import describe_fault, exception_name
from npusim.firmware.image import Image, Symbol
from npusim.firmware.memory import aliases, outside, surplus
from npusim.firmware.peripherals import Console
from npusim.firmware.platform import Platform, device_at
from npusim.firmware.profile import Profiler
from npusim.firmware.qemu import QemuDiedError
from npusim.firmware.result import Ending, Interval
from npusim.firmware.semihosting import Debugger

TIGHT_LOOP = 64  # instructions, at most, from one visit to the next
PATIENT_POLLS = 32  # reads of one register in a tight loop that take no longer than any instruction
STALL_SHARE = 16  # each later one takes this fraction of the time that the loop has taken so far
MOST_FAULTS = 10  # that are described

_EXITS = "_exit", "_sys_exit"  # what `exit` ends in, in newlib and in Arm's C library
_NVIC_ISER = 0xE000_E100


class _EndedError(Exception):
    def __init__(self, ending: Ending, explanation: str) -> None:
        self.ending, self.explanation = ending, explanation


class Machine:
    def __init__(
        self,
        image: Image,
        platform: Platform,
        cpu: Cpu,
        corstone: Corstone,
        console: Console,
        debugger: Debugger,
        profiler: Profiler | None,
        marks: dict[int, Symbol],
    ) -> None:
        self._image, self._platform, self._cpu, self._corstone = image, platform, cpu, corstone
        self._console, self._debugger, self._profiler = console, debugger, profiler
        self._last_cycle: int | None = None
        self._instructions = 0
        self._watched: dict[int, Callable[[], Halt | None]] = {}  # what to do, by where a watchpoint starts
        self._vectors = Watchpoint(0, 0)
        self._polls: Counter[tuple[int, int]] = Counter()  # in the present tight loop, by PC and address
        self._polling_since = self._polled_at = 0  # a cycle, and a count of instructions
        self._waited: dict[
            int, tuple[int, int]
        ] = {}  # by PC: the interrupts and instructions at the last visit
        self._exits = {symbol.address for symbol in image.named(*_EXITS)}
        self._phase_starts = [self._reading()]
        self._at_exit: Reading | None = None  # what follows is most often a loop that waits to be stopped
        self.exit_status: int | None = None
        self.faults: list[Finding] = []
        self.waits: list[tuple[int, int]] = []
        self.starters: list[Symbol] = []  # of each job
        self.has_memory = True
        self.calls = CallWatch(marks, cpu, self._reading)
        self.driver = DriverWatch(image, cpu, corstone.bus, corstone.npu)

    @property
    def phases(self) -> tuple[Interval, ...]:
        ends = [*self._phase_starts[1:], self._at_exit or self._reading()]
        return tuple(start.until(end) for start, end in zip(self._phase_starts, ends, strict=True))

    def run(self, deadline: float, cycle_limit: int | None) -> tuple[Ending, str]:
        """From the reset to the end. Gives how it ended."""
        self._last_cycle = cycle_limit
        try:
            self._reset()
            while True:
                halt: Halt | None = self._cpu.run(self._horizon() or LONGEST_RUN)
                while halt:
                    halt = self._attend(halt)
                if time.monotonic() > deadline:
                    raise self._stopped(Ending.TIME_LIMIT, "the time limit passed")
        except _EndedError as end:
            return end.ending, end.explanation
        except QemuDiedError as error:
            if not (lockup := re.search(r"Lockup.*R15=([0-9a-f]{8})", str(error))):
                raise
            self.has_memory = False
            return Ending.FAULT, f"the CPU locked up, on a fault in {self._image.where(int(lockup[1], 16))}"

    def _reset(self) -> None:
        cpu, image = self._cpu, self._image
        cpu.reset(self._platform.vector_table)
        for mapped in self._corstone.peripherals():
            self._watch(mapped.watchpoint, partial(self._access, mapped))
        for (start, size, _), name in UNMODELLED.items():
            for alias in aliases(start):
                self._watch(Watchpoint(alias, size), partial(self._refuse, f"used {name}"))
        for start, size in surplus(self._platform.board):
            for alias in aliases(start):
                self._watch(Watchpoint(alias, size), partial(self._stray, alias))
        for register in VTOR, SAU_CTRL:
            watchpoint = Watchpoint(register, 4, writes_only=True)
            self._watch(watchpoint, partial(self._reconfigure, watchpoint))
        self._watch_vectors()
        # Start-up code has a loop for each unused vector. Breakpoints are slow, so those get one if reached.
        loops = (at for at in image.instructions(thumb.BRANCH_TO_ITSELF) if image.symbol_at(at).address != at)
        for address in {*loops, *image.instructions(thumb.WFE), *image.instructions(thumb.SEMIHOSTING_CALL)}:
            cpu.add_breakpoint(address)
        for address in self._exits:
            cpu.add_breakpoint(address)

    def _watch(self, watchpoint: Watchpoint, action: Callable[[], Halt | None]) -> None:
        self._watched[watchpoint.address] = action
        self._cpu.watch(watchpoint)

    def _watch_vectors(self) -> None:
        if self._vectors.size:
            self._cpu.watch(self._vectors, on=False)
        self._vectors = Watchpoint(self._cpu.vector_table + 8, 4 * FAULTS.stop - 8, writes_only=True)
        self._watch(self._vectors, partial(self._reconfigure, self._vectors))

    def _attend(self, halt: Halt) -> Halt | None:
        """Gives another halt if it had to step the CPU."""
        self._execute(halt.executed)
        if self._console.has_ended:
            raise self._exited()
        match halt.reason:
            case Reason.WATCHPOINT:
                return self._watched[halt.watched or 0]()
            case Reason.BREAKPOINT:
                return self._breakpoint()
            case Reason.ASLEEP:
                self._sleep("sleeps")
            case Reason.ALARM if halt.executed >= LONGEST_RUN and self.exit_status is not None:
                raise self._exited()
            case Reason.ALARM if halt.executed >= LONGEST_RUN and self._cpu.exception in FAULTS:
                raise self._stopped(Ending.STUCK, "the firmware loops")
            case Reason.ALARM if self._cpu.instruction()[0] == thumb.BRANCH_TO_ITSELF:
                self._cpu.add_breakpoint(self._cpu.pc)
            case Reason.RESET:
                raise self._stopped(Ending.RESET, "the firmware asked for a reset")
        return None

    # Time

    def _reading(self) -> Reading:
        functions = Counter(self._profiler.counts if self._profiler else ())
        return Reading(self._corstone.cycle, self._instructions, functions)

    def _horizon(self) -> int | None:
        """The cycles until the next event, or until the limit."""
        left = None if self._last_cycle is None else self._last_cycle - self._corstone.cycle
        return min(filter(None, (self._corstone.next_event, left)), default=None)

    def _execute(self, instructions: int) -> None:
        self._instructions += instructions
        self._pass(instructions)

    def _pass(self, cycles: int) -> None:
        self._corstone.advance(cycles)
        if self._last_cycle is not None and self._corstone.cycle >= self._last_cycle:
            raise self._stopped(Ending.CYCLE_LIMIT, "the limit of cycles was reached")

    def _wait(self, cycles: int) -> None:
        start = self._corstone.cycle
        first = self.waits.pop()[0] if self.waits and self.waits[-1][1] == start else start
        self.waits.append((first, start + cycles))
        self._pass(cycles)

    def _sleep(self, verb: str) -> None:
        """Until an interrupt."""
        corstone, before = self._corstone, self._corstone.interrupts
        while corstone.interrupts == before:
            if self.exit_status is not None:
                raise self._exited()
            if not corstone.can_interrupt:
                raise self._stopped(Ending.STUCK, f"the firmware {verb} for ever")
            self._wait(self._horizon() or 1)

    # Breakpoints

    def _breakpoint(self) -> Halt | None:
        cpu = self._cpu
        if cpu.exception in FAULTS and cpu.pc == cpu.handlers[cpu.exception]:
            self._note_fault()
        self.calls.visit()
        self.driver.visit()
        if cpu.pc in self._exits and self.exit_status is None:
            self.exit_status, self._at_exit = _signed(cpu.registers[0]), self._reading()
        instruction, _ = cpu.instruction()
        if instruction == thumb.SEMIHOSTING_CALL:
            self._semihosting_call()
        elif instruction == thumb.WFE and thumb.condition_holds(cpu.registers[thumb.XPSR]):
            self._wait_for_event()
        elif instruction == thumb.BRANCH_TO_ITSELF and thumb.condition_holds(cpu.registers[thumb.XPSR]):
            self._spin()
        else:
            return cpu.step()
        return None

    def _note_fault(self) -> None:
        """The last one is kept for certain, since that is the one which may end the run."""
        fault = describe_fault(self._cpu, self._image, self._platform)
        self.faults = [*(other for other in self.faults[: MOST_FAULTS - 1] if other != fault), fault]

    def _semihosting_call(self) -> None:
        r = self._cpu.registers
        r[0] = self._debugger.serve(r[0], r[1])
        self._cpu.skip()
        self._execute(1)
        if (status := self._debugger.status) is not None:
            self.exit_status = self.exit_status or _signed(status)
            raise self._exited()

    def _visit(self) -> tuple[int, int] | None:
        """The interrupts and the instructions since the CPU last waited at this PC, if it has."""
        now = self._corstone.interrupts, self._instructions
        before, self._waited[self._cpu.pc] = self._waited.get(self._cpu.pc), now
        return before and (now[0] - before[0], now[1] - before[1])

    def _wait_for_event(self) -> None:
        """QEMU has no event register. So a WFE sleeps if it comes round again with no interrupt between."""
        interrupts, instructions = self._visit() or (1, 0)
        if not interrupts and (instructions <= TIGHT_LOOP or self._corstone.can_interrupt):
            self._sleep("waits")
        self._cpu.skip()
        self._execute(1)

    def _spin(self) -> None:
        """Only an interrupt leads out of a branch to itself."""
        _, instructions = self._visit() or (0, 1)
        if self._cpu.exception in FAULTS or not (instructions or self._corstone.npu.is_running):
            raise self._stopped(Ending.STUCK, "the firmware loops for ever")
        self._sleep("loops")

    # Watchpoints

    def _access(self, mapped: Mapped) -> None:
        """Carry out a load or a store."""
        cpu, r, (start, size, _), peripheral = self._cpu, self._cpu.registers, *mapped
        first, second = cpu.instruction()
        access = thumb.load_store(first, second, r)
        if not access or not 0 <= access.address - start <= size - access.size * len(access.registers):
            self._refuse(f"reached the registers at {start:#x} with the instruction {first:04x} {second:04x}")
            return
        self._poll(access.address if access.loads else None)
        jobs, values = len(self._corstone.npu.runs), {}
        for index, register in enumerate(access.registers):
            word, byte = divmod(access.address - start + 4 * index, 4)
            if access.loads:
                values[register] = access.extended(peripheral.read(4 * word) >> 8 * byte)
            else:
                peripheral.write(4 * word, access.extended(r[register]) << 8 * byte & thumb.WORD_MASK)
        for register, value in (dict([access.writeback] if access.writeback else []) | values).items():
            r[register] = value
        for _ in self._corstone.npu.runs[jobs:]:
            self.starters.append(self._image.symbol_at(cpu.pc))
            self._phase_starts.append(self._reading())
            self._at_exit = None
        cpu.skip(4 if thumb.is_wide(first) else 2)
        self._execute(1)
        if self._console.has_ended and self.exit_status is None:
            raise self._exited()

    def _poll(self, address: int | None) -> None:
        """Millions of polls would take minutes, so the reads of a tight loop take ever more cycles."""
        corstone = self._corstone
        if address is None or self._instructions - self._polled_at > TIGHT_LOOP:
            self._polls.clear()
            self._polling_since = corstone.cycle
        self._polled_at = self._instructions
        if address is not None:
            self._polls[self._cpu.pc, address] += 1
            if self._polls[self._cpu.pc, address] > PATIENT_POLLS:
                share = min((corstone.cycle - self._polling_since) // STALL_SHARE, LONGEST_RUN)
                quarter = (corstone.shortest_period or 0) // 4  # so that the loop sees every lap of a SysTick
                self._wait(min(filter(None, (share, quarter, self._horizon())), default=1))

    def _reconfigure(self, watchpoint: Watchpoint) -> Halt:
        """Let a write through that moves the exception handlers, or that divides memory."""
        self._cpu.watch(watchpoint, on=False)
        halt = self._cpu.step()
        self._cpu.watch(watchpoint)
        self._corstone.bus.is_divided |= watchpoint.address == SAU_CTRL and bool(
            self._cpu.words(SAU_CTRL, 1)[0]
        )
        self._cpu.follow_vectors()
        self._watch_vectors()
        return halt

    def _stray(self, start: int) -> None:
        """An access to memory that QEMU has and the board lacks."""
        access = thumb.load_store(*self._cpu.instruction(), self._cpu.registers)
        address = f"{max(access.address, start):#x}" if access else f"an address from {start:#x} up"
        where = self._image.where(self._cpu.pc)
        message = f"{where} accessed {address}, {device_at(start) or outside(self._platform.board, start, 1)}"
        self.faults.append(
            Finding(Kind.OUT_OF_BOUNDS, message, "check the linker script, the stack and --board")
        )
        raise _EndedError(Ending.FAULT, "the firmware reached outside the board's memories")

    # Endings

    def _refuse(self, what: str) -> None:
        where = self._image.where(self._cpu.pc)
        raise _EndedError(Ending.UNSUPPORTED, f"{where} {what}, which npusim does not model")

    def _exited(self) -> _EndedError:
        if self._cpu.exception in FAULTS:
            return self._stopped(Ending.FAULT, "the firmware exited")
        status = "" if self.exit_status is None else f" with status {self.exit_status}"
        return _EndedError(Ending.EXIT, f"the firmware exited{status}")

    def _stopped(self, ending: Ending, what: str) -> _EndedError:
        cpu, irq = self._cpu, self._platform.devices.npu_irq
        text = f"{what} in {self._image.where(cpu.pc)}"
        if cpu.exception:
            text += f", while handling {exception_name(cpu.exception, self._platform)}"
        elif self._corstone.npu.interrupt and not cpu.words(_NVIC_ISER + irq // 32 * 4, 1)[0] >> irq % 32 & 1:
            text += f"; the NPU has raised its interrupt, but IRQ {irq} is not enabled"
        return _EndedError(Ending.FAULT if cpu.exception in FAULTS else ending, text)


def _signed(word: int) -> int:
    return word - (word >> 31 << 32)
