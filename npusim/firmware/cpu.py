"""QEMU's Cortex-M, as a CPU that can be run for an exact number of instructions.

QEMU's own clock jumps whenever its CPU stops, so firmware must never see it. npusim keeps the time, and uses
one of QEMU's two SysTicks as an alarm. That is rewired to the NMI, and a breakpoint catches the handler.
"""

import base64
import struct
from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from npusim.errors import HostError
from npusim.firmware import thumb
from npusim.firmware.profile import Profiler
from npusim.firmware.qemu import NANOSECONDS_AN_INSTRUCTION, Qemu
from npusim.firmware.thumb import PC, SP, XPSR

NMI, HARD_FAULT, SYSTICK, FIRST_IRQ = 2, 3, 15, 16  # exception numbers
FAULTS = range(HARD_FAULT, 8)
SYST_CSR, VTOR, SAU_CTRL, SAU_TYPE = 0xE000_E010, 0xE000_ED08, 0xE000_EDD0, 0xE000_EDD4
LONGEST_RUN = 1 << 22  # instructions

_CORE = "/machine/iotkit/cluster0/armv7m0"
_TICKS_AN_INSTRUCTION = NANOSECONDS_AN_INSTRUCTION * 32 / 1000  # QEMU's SysTick counts at 32 MHz
_COUNTFLAG = 1 << 16
_THUMB = 1 << 24
_REGISTERS = struct.Struct("<17I")
_RETURN, _STORE_R1_AT_R0 = b"\x70\x47", b"\x01\x60"
_GDB_BYTES, _QTEST_BYTES, _AT_ONCE = 1 << 10, 1 << 14, 32  # in a command; commands that are sent together


class Reason(Enum):
    ALARM = auto()  # it has executed all that it was asked to
    ASLEEP = auto()  # in a WFI
    BREAKPOINT = auto()
    WATCHPOINT = auto()  # before the access
    STEPPED = auto()
    RESET = auto()  # firmware asked for one
    DEADLINE = auto()


class Halt(NamedTuple):
    reason: Reason
    executed: int  # instructions, since it was resumed
    watched: int | None = None  # where the watchpoint starts


class Watchpoint(NamedTuple):
    address: int
    size: int
    writes_only: bool = False


class Cpu:
    """Changes to `registers` take effect when it is next resumed. `deadline` is of `time.monotonic`."""

    def __init__(self, qemu: Qemu, deadline: float, profiler: Profiler | None) -> None:
        self._qemu, self._deadline, self._profiler = qemu, deadline, profiler
        self._breakpoints: Counter[int] = Counter()
        self._pending: list[str] = []  # packets that go with the next
        self._count = 0  # QEMU's, of instructions
        self._reset_handler = 0
        self._is_armed = self._has_rung = False  # the alarm
        self.handlers: dict[int, int] = {}  # of the NMI and the faults
        self.vector_table = 0
        self.registers = [0] * (XPSR + 1)
        alarm = {"path": f"{_CORE}/systick-reg-ns", "property": "sysbus-irq[0]"}
        qemu.qmp("qom-set", alarm | {"value": f"{_CORE}/nvic/NMI[0]"})

    def reset(self, vector_table: int) -> None:
        stack, handler = self.words(vector_table, 2)
        self._reset_handler = handler & ~1
        self.registers[SP:] = stack & ~3, thumb.WORD_MASK, self._reset_handler, _THUMB
        self.execute(_STORE_R1_AT_R0, VTOR, vector_table)  # a debugger's writes do not reach devices
        self.follow_vectors()

    @property
    def pc(self) -> int:
        return self.registers[PC]

    @property
    def exception(self) -> int:
        """The number of the one that it is handling, or 0."""
        return self.registers[XPSR] & 0x1FF

    @property
    def is_secure(self) -> bool:
        return self.peek(SAU_TYPE, 4) != bytes(4)

    def follow_vectors(self) -> None:
        """Stop at the handlers of the NMI and the faults, wherever those are now."""
        if not self.is_secure:
            return
        (self.vector_table,) = self.words(VTOR, 1)
        vectors = self.words(self.vector_table, FAULTS.stop)
        handlers = {number: vectors[number] & ~1 for number in (NMI, *FAULTS)}
        for address in handlers.values():
            self.add_breakpoint(address)
        for address in self.handlers.values():
            self.remove_breakpoint(address)
        self.handlers = handlers

    # Running

    def run(self, instructions: int) -> Halt:
        """Execute this many, or at least 2, unless something else stops it first."""
        instructions = max(min(instructions, LONGEST_RUN), 2)
        self._set_alarm(instructions)
        halt = self._resume("c")
        if halt.reason is not Reason.BREAKPOINT or self.exception != NMI or self.pc != self.handlers[NMI]:
            return halt
        was_late = self._has_rung
        self._set_alarm(None)
        if not self._has_rung:
            return halt  # an NMI of the firmware's own
        self._has_rung = False
        self._step_foreign(_RETURN)
        is_awake = was_late or halt.executed >= instructions
        return Halt(Reason.ALARM if is_awake else Reason.ASLEEP, halt.executed)

    def _set_alarm(self, instructions: int | None) -> None:
        """It notes whether the last one rang: the NMI waits while the firmware handles one of its own."""
        writes = [(0, 0)]
        if instructions:
            writes += (
                (4, int(instructions * _TICKS_AN_INSTRUCTION) - 1),
                (8, 0),
                (0, 7),
            )  # period, start and on
        flags, *_ = self._qemu.qtest(
            f"readl {SYST_CSR}", *(f"writel {SYST_CSR + at} {n}" for at, n in writes)
        )
        self._has_rung |= bool(int(flags, 16) & _COUNTFLAG)
        self._is_armed = bool(instructions)

    def step(self) -> Halt:
        """Execute one instruction, even if it has a breakpoint."""
        if self.instruction()[0] == thumb.WFI:  # from which nothing could wake it now
            self.skip()
            return Halt(Reason.STEPPED, 1)
        halt = self._resume("s")
        return halt._replace(reason=Reason.STEPPED) if halt.reason is Reason.BREAKPOINT else halt

    def skip(self, size: int = 2) -> None:
        """Move past an instruction that was carried out for it."""
        if self._profiler:
            self._profiler.charge(self.pc)
        self.registers[PC] += size
        self.registers[XPSR] = thumb.after_instruction(self.registers[XPSR])

    def execute(self, instruction: bytes, r0: int = 0, r1: int = 0) -> int:
        """Execute an instruction of our own, and give its r0. No register changes."""
        before = self.registers
        self.registers = [r0, r1, *before[2:]]
        self._step_foreign(instruction)
        result, self.registers = self.registers[0], before
        return result

    def _step_foreign(self, instruction: bytes) -> None:
        """It borrows the start of the reset handler, which is sure to be memory that can be executed."""
        place, profiler = self._reset_handler, self._profiler
        original = self.peek(place, len(instruction)) or b""
        self.registers[PC], self.registers[XPSR] = place, self.exception | _THUMB
        self._pending.append(_poking(place, instruction))
        if profiler:
            profiler.is_paused = True
        self._resume("s")
        if profiler:
            profiler.is_paused = False
        self._pending.append(_poking(place, original))

    def _resume(self, how: str) -> Halt:
        if how == "s" and self._is_armed:  # QEMU's clock has jumped to it
            self._set_alarm(None)
        if len(self._pending) > _AT_ONCE:
            self._gdb()
        packets, self._pending = [*self._pending, f"G{_REGISTERS.pack(*self.registers).hex()}", how], []
        reply = self._qemu.resume(*packets, deadline=self._deadline)
        self.registers = list(_REGISTERS.unpack_from(bytes.fromhex(self._gdb("g")[0])))
        before, self._count = self._count, self._qemu.qmp("query-replay")["icount"]
        executed = self._count - before
        if self._profiler:
            self._profiler.settle(executed)
        if "watch:" in reply:
            return Halt(Reason.WATCHPOINT, executed, int(reply.partition("watch:")[2].partition(";")[0], 16))
        reasons = {"T05": Reason.BREAKPOINT, "T02": Reason.DEADLINE, "T03": Reason.RESET}
        if reply[:3] not in reasons:
            raise HostError(f"QEMU stopped for a reason that npusim does not know: {reply}")
        return Halt(reasons[reply[:3]], executed)

    def add_breakpoint(self, address: int) -> None:
        self._breakpoints[address] += 1
        if self._breakpoints[address] == 1:
            self._pending.append(f"Z1,{address:x},2")

    def remove_breakpoint(self, address: int) -> None:
        self._breakpoints[address] -= 1
        if not self._breakpoints[address]:
            self._pending.append(f"z1,{address:x},2")

    def watch(self, watchpoint: Watchpoint, *, on: bool = True) -> None:
        address, size, writes_only = watchpoint
        self._pending.append(f"{'Z' if on else 'z'}{2 if writes_only else 4},{address:x},{size:x}")

    def set_irq(self, number: int, level: bool) -> None:
        self._qemu.qtest(f"set_irq_in {_CORE} unnamed-gpio-in {number} {level:d}")

    def pend_systick(self, is_secure: bool) -> None:
        self._qemu.qtest(
            *(f"set_irq_in {_CORE}/nvic systick-trigger {is_secure:d} {level}" for level in (1, 0))
        )

    # Memory

    def instruction(self) -> tuple[int, int]:
        """The halfword at the PC and the next, or 0 for one that cannot be fetched."""
        if not self.registers[XPSR] & _THUMB:
            return 0, 0
        data = self.peek(self.pc, 4) or self.peek(self.pc, 2) or b""
        first, second = struct.unpack("<HH", data.ljust(4, b"\0"))
        return first, second

    def words(self, address: int, count: int) -> tuple[int, ...]:
        """Zeros, if the CPU could not read them."""
        return struct.unpack(f"<{count}I", self.peek(address, 4 * count) or bytes(4 * count))

    def special_register(self, number: int) -> int:
        """Only in a handler, since MRS needs privilege."""
        return self.execute(struct.pack("<HH", 0xF3EF, 0x8000 | number))

    def peek(self, address: int, size: int) -> bytes | None:
        """Read as the CPU would. None if it could not."""
        starts = range(address, address + size, _GDB_BYTES)
        replies = self._gdb(*(f"m{at:x},{min(_GDB_BYTES, address + size - at):x}" for at in starts))
        return None if any(len(reply) % 2 for reply in replies) else bytes.fromhex("".join(replies))

    def poke(self, address: int, data: bytes) -> bool:
        """Write with the CPU's view, but even to ROM. Gives whether it could."""
        starts = range(0, len(data), _GDB_BYTES)
        return {*self._gdb(*(_poking(address + at, data[at : at + _GDB_BYTES]) for at in starts))} <= {"OK"}

    def read(self, address: int, size: int) -> bytes:
        """As a secure master on the bus, which is ten times as fast."""
        self._gdb()
        return base64.b64decode(self._qemu.qtest(f"b64read {address} {size}")[0]) if size else b""

    def write(self, address: int, data: bytes) -> None:
        """Likewise. QEMU is slow to read a long line."""
        self._gdb()
        pieces = ((address + at, data[at : at + _QTEST_BYTES]) for at in range(0, len(data), _QTEST_BYTES))
        commands = [f"b64write {at} {len(piece)} {base64.b64encode(piece).decode()}" for at, piece in pieces]
        for first in range(0, len(commands), _AT_ONCE):
            self._qemu.qtest(*commands[first : first + _AT_ONCE])

    def _gdb(self, *packets: str) -> list[str]:
        everything, self._pending = [*self._pending, *packets], []
        batches = (everything[first : first + _AT_ONCE] for first in range(0, len(everything), _AT_ONCE))
        return [reply for batch in batches for reply in self._qemu.gdb(*batch)][
            len(everything) - len(packets) :
        ]


def _poking(address: int, data: bytes) -> str:
    return f"M{address:x},{len(data):x}:{data.hex()}"
