"""The board's devices that npusim stands in for. Each is a window of 32-bit registers."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from npusim.firmware.thumb import WORD_MASK
from npusim.hardware.npu import Npu, PortName
from npusim.hardware.system import Memory

Clock = Callable[[], int]  # gives the cycles since the reset

_END_OF_TRANSMISSION = b"\x04"


class Peripheral(Protocol):
    def read(self, offset: int) -> int: ...
    def write(self, offset: int, value: int) -> None: ...


class PlainRegisters:
    """Registers that keep what is written to them."""

    def __init__(self, first_words: Sequence[int] = ()) -> None:
        self._words = Counter({4 * index: word for index, word in enumerate(first_words)})

    def read(self, offset: int) -> int:
        return self._words[offset]

    def write(self, offset: int, value: int) -> None:
        self._words[offset] = value


class Console:
    """What the firmware prints. As on the FVP, the UART can end the run with EOT, or with a tag."""

    def __init__(self, echo: Callable[[bytes], object] | None, ends_at_eot: bool, tag: bytes) -> None:
        self._echo, self._ends_at_eot, self._tag = echo, ends_at_eot, tag
        self._line = b""  # the end of the UART's last one so far
        self.output = bytearray()
        self.has_ended = False

    def print(self, text: bytes) -> None:
        if text and not self.has_ended:
            self.output += text
            if self._echo:
                self._echo(text)

    def from_uart(self, text: bytes) -> None:
        ends = [text.find(_END_OF_TRANSMISSION)] if self._ends_at_eot else []
        if self._tag:
            recent = self._line + text
            if (found := recent.find(self._tag)) >= 0:
                ends.append(found + len(self._tag) - len(self._line))
            self._line = recent[-len(self._tag) :]
        end = min((end for end in ends if end >= 0), default=None)
        self.print(text[:end])
        self.has_ended |= end is not None


class Uart(PlainRegisters):
    """Arm's CMSDK UART, without its interrupts. It is never too busy to send."""

    DATA, STATE = 0, 4
    _RECEIVED = 2  # in STATE

    def __init__(self, console: Console, incoming: bytes) -> None:
        super().__init__()
        self._console, self._incoming = console, bytearray(incoming)

    def read(self, offset: int) -> int:
        if offset == self.DATA:
            return self._incoming.pop(0) if self._incoming else 0
        return self._RECEIVED * bool(self._incoming) if offset == self.STATE else super().read(offset)

    def write(self, offset: int, value: int) -> None:
        super().write(offset, value)
        if offset == self.DATA:
            self._console.from_uart(bytes([value & 0xFF]))


class TimingAdapter(PlainRegisters):
    """It slows one of the NPU's ports, so that the FVP's memories behave as real ones. 0 is no limit."""

    SIZE = 0x200
    _MAXR, _MAXW, _MAXRW, _RLATENCY, _WLATENCY, _PULSE_ON, _PULSE_OFF, _BWCAP = range(0, 0x20, 4)
    _BITS = 6, 6, 6, 12, 12, 16, 16, 16  # of each of those
    _VERSION = 0x38

    def read(self, offset: int) -> int:
        return 0x1117 if offset == self._VERSION else super().read(offset)

    def write(self, offset: int, value: int) -> None:
        super().write(offset, value % (1 << self._BITS[offset // 4]) if offset <= self._BWCAP else value)

    def memory(self, port: PortName, npu: Npu) -> Memory:
        """A limit on reads and writes together is taken as one on each."""
        words, both = self._words, self._words[self._MAXRW]
        on, off = (words[self._PULSE_ON], words[self._PULSE_OFF]) if words[self._PULSE_ON] else (0, 0)
        reads, writes = (min(filter(None, (words[own], both)), default=0) for own in (self._MAXR, self._MAXW))
        cap = words[self._BWCAP] * npu.timing.bus_bytes
        return Memory(
            name=port,
            port=port,
            read_latency=words[self._RLATENCY],
            write_latency=words[self._WLATENCY],
            bandwidth=max(cap / (on + off), 0.001) if cap and on else 0.0,
            max_reads=reads,
            max_writes=writes,
            pulse_on=on,
            pulse_off=off,
        )


class SysTick:
    """It counts down once a cycle. On reaching 0 it raises its flag, and a cycle later it reloads."""

    SIZE = 0x10
    _CSR, _RVR, _CVR = 0, 4, 8
    _ENABLE, _TICKINT, _COUNTFLAG = 1, 2, 1 << 16

    def __init__(self) -> None:
        self._control, self._reload, self._value, self._has_wrapped = 4, 0, 0, False

    @property
    def period(self) -> int | None:
        return self._reload + 1 if self._control & self._ENABLE and self._reload else None

    @property
    def next_event(self) -> int | None:
        return self._until_zero if self._control & self._TICKINT else None

    @property
    def _until_zero(self) -> int | None:
        return self._value or self.period if self._control & self._ENABLE else None

    def advance(self, cycles: int) -> bool:
        """Gives whether it interrupts."""
        if not cycles or (until_zero := self._until_zero) is None:
            return False
        if cycles < until_zero:
            self._value = until_zero - cycles
            return False
        self._value, self._has_wrapped = (until_zero - cycles) % (self._reload + 1), True
        return bool(self._control & self._TICKINT)

    def read(self, offset: int) -> int:
        if offset == self._CSR:
            has_wrapped, self._has_wrapped = self._has_wrapped, False
            return self._control | self._COUNTFLAG * has_wrapped
        return {self._RVR: self._reload, self._CVR: self._value}.get(offset, 0)

    def write(self, offset: int, value: int) -> None:
        if offset == self._CSR:
            self._control = value & 7
        elif offset == self._RVR:
            self._reload = value & 0xFF_FFFF
        elif offset == self._CVR:
            self._value, self._has_wrapped = 0, False


class _Counters(PlainRegisters):
    """Registers of which some count up, once in so many cycles."""

    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self._clock, self._then = clock, 0

    def _periods(self) -> dict[int, int]:
        """Of the registers that are counting now."""
        raise NotImplementedError

    def _catch_up(self) -> None:
        then, self._then = self._then, self._clock()
        for offset, period in self._periods().items():
            self._words[offset] = self._words[offset] + self._then // period - then // period & WORD_MASK

    def read(self, offset: int) -> int:
        self._catch_up()
        return super().read(offset)

    def write(self, offset: int, value: int) -> None:
        self._catch_up()
        super().write(offset, value)


class FpgaIo(_Counters):
    """The MPS3 board's LEDs, buttons and counters."""

    _CLK1HZ, _CLK100HZ, _COUNTER, _PRESCALE = 0x10, 0x14, 0x18, 0x1C

    def __init__(self, clock: Clock, hertz: int) -> None:
        super().__init__(clock)
        self._hertz = hertz

    def _periods(self) -> dict[int, int]:
        prescaled = self._words[self._PRESCALE] + 1
        return {self._CLK1HZ: self._hertz, self._CLK100HZ: self._hertz // 100, self._COUNTER: prescaled}


class Dwt(_Counters):
    """The cycle counter of the CPU's watchpoint unit."""

    ADDRESS, SIZE = 0xE000_1000, 8
    _CTRL, _CYCCNT = 0, 4

    def _periods(self) -> dict[int, int]:
        return {self._CYCCNT: 1} if self._words[self._CTRL] & 1 else {}


class CpuPmu(_Counters):
    """The cycle counter of the CPU's performance monitor. Its event counters stay at 0."""

    ADDRESS, SIZE = 0xE000_3000, 0x1000
    _CCNTR, _CNTENSET, _CNTENCLR, _CTRL = 0x7C, 0xC00, 0xC20, 0xE04
    _ENABLE, _RESET_CYCLES = 1, 4

    def _periods(self) -> dict[int, int]:
        counts = self._words[self._CTRL] & self._ENABLE and self._words[self._CNTENSET] >> 31
        return {self._CCNTR: 1} if counts else {}

    def write(self, offset: int, value: int) -> None:
        enabled = self.read(self._CNTENSET)
        if offset in (self._CNTENSET, self._CNTENCLR):
            enabled = enabled | value if offset == self._CNTENSET else enabled & ~value
            self._words[self._CNTENSET] = self._words[self._CNTENCLR] = enabled
        elif offset == self._CTRL:
            self._words[self._CTRL] = value & self._ENABLE
            if value & self._RESET_CYCLES:
                self._words[self._CCNTR] = 0
        else:
            super().write(offset, value)
