"""All of a Corstone that npusim provides around QEMU's CPU: the NPU, the other devices, and the time."""

from collections.abc import Iterator
from typing import NamedTuple

from npusim.device.registers import RegisterFile
from npusim.firmware.cpu import SYST_CSR, Cpu, Watchpoint
from npusim.firmware.memory import BoardBus, aliases
from npusim.firmware.peripherals import (
    Console,
    CpuPmu,
    Dwt,
    FpgaIo,
    Peripheral,
    PlainRegisters,
    SysTick,
    TimingAdapter,
    Uart,
)
from npusim.firmware.platform import Platform
from npusim.hardware.npu import PORTS, PortName
from npusim.hardware.system import Memory

_CPUID, _QEMU_CPU_ID = 0xE000_ED00, 0x410F_D221
_NON_SECURE_VIEW = 0x2_0000  # above the CPU's own registers, for secure code
_PAGE = 0x1000

# QEMU's own would count a time that is not the firmware's.
UNMODELLED = {
    Watchpoint(0x4800_0000, 0x4000): "the system timers",
    Watchpoint(0x4802_E000, 0x2000): "the slow clock's timer or watchdog",
    Watchpoint(0x4810_0000, 0x2000): "the system counter",
    Watchpoint(0x4930_B000, 0x1000): "the real-time clock",
}


class Mapped(NamedTuple):
    watchpoint: Watchpoint
    peripheral: Peripheral


class _OwnSysTick:
    """Each security state has a SysTick, and sees it at the same address."""

    def __init__(self, cpu: Cpu, systicks: tuple[SysTick, SysTick]) -> None:
        self._cpu, self._systicks = cpu, systicks

    def read(self, offset: int) -> int:
        return self._systicks[self._cpu.is_secure].read(offset)

    def write(self, offset: int, value: int) -> None:
        self._systicks[self._cpu.is_secure].write(offset, value)


class Corstone:
    """The CPU and the NPU share one clock."""

    def __init__(
        self, platform: Platform, cpu: Cpu, console: Console, uart_input: bytes, qemu_uart: int
    ) -> None:
        self._platform, self._cpu, self._console = platform, cpu, console
        self._uart_input, self._qemu_uart = uart_input, qemu_uart
        self.hertz = round(platform.devices.cpu_mhz * 1e6)
        self.bus = BoardBus(platform.board, cpu)
        self.npu = RegisterFile(platform.npu, self.bus, self._memory, self._npu_address)
        self.interrupts = 0  # raised so far
        self._adapters = {port: TimingAdapter() for port in PORTS}
        self._systicks = SysTick(), SysTick()  # the non-secure one first
        self._npu_line = False

    @property
    def cycle(self) -> int:
        return self.npu.cycle

    @property
    def next_event(self) -> int | None:
        """The cycles until something happens that the CPU could notice without asking."""
        return min(
            (cycles for part in (self.npu, *self._systicks) if (cycles := part.next_event)), default=None
        )

    @property
    def can_interrupt(self) -> bool:
        """Whether waiting may bring a new interrupt."""
        from_pmu = self.npu.next_event is not None and not self.npu.interrupt
        return self.npu.is_running or from_pmu or any(systick.next_event for systick in self._systicks)

    @property
    def shortest_period(self) -> int | None:
        return min((systick.period for systick in self._systicks if systick.period), default=None)

    def advance(self, cycles: int) -> None:
        """And bring the interrupt lines up to date."""
        self.npu.advance(cycles)
        if self.npu.interrupt != self._npu_line:
            self._npu_line = self.npu.interrupt
            self.interrupts += self._npu_line
            self._cpu.set_irq(self._platform.devices.npu_irq, self._npu_line)
        for is_secure, systick in enumerate(self._systicks):
            if systick.advance(cycles):
                self.interrupts += 1
                self._cpu.pend_systick(bool(is_secure))

    def peripherals(self) -> Iterator[Mapped]:
        """At each of their aliases."""
        for watchpoint, peripheral in self._peripherals():
            for alias in aliases(watchpoint.address):
                yield Mapped(watchpoint._replace(address=alias), peripheral)

    def _peripherals(self) -> Iterator[tuple[Watchpoint, Peripheral]]:
        devices = self._platform.devices

        def clock() -> int:
            return self.cycle

        yield Watchpoint(devices.npu, self.npu.size), self.npu
        yield Watchpoint(devices.fpgaio, _PAGE), FpgaIo(clock, self.hertz)
        yield Watchpoint(Dwt.ADDRESS, Dwt.SIZE), Dwt(clock)
        yield Watchpoint(CpuPmu.ADDRESS, CpuPmu.SIZE), CpuPmu(clock)
        yield Watchpoint(SYST_CSR, SysTick.SIZE), _OwnSysTick(self._cpu, self._systicks)
        yield Watchpoint(SYST_CSR + _NON_SECURE_VIEW, SysTick.SIZE), self._systicks[0]
        if devices.cpu_id != _QEMU_CPU_ID:
            yield Watchpoint(_CPUID, 4), PlainRegisters([devices.cpu_id])
        for inert in devices.inert.values():
            yield Watchpoint(inert.address, inert.size), PlainRegisters(inert.words)
        # A page has room for more adapters, one for each further port. The first of a kind stands for all.
        wired = {address: self._adapters[port] for port, address in devices.timing_adapters.items()}
        for page in {address - address % _PAGE for address in wired}:
            for address in range(page, page + _PAGE, TimingAdapter.SIZE):
                yield Watchpoint(address, TimingAdapter.SIZE), wired.get(address) or TimingAdapter()
        if self._uart_input or devices.uart != self._qemu_uart:  # QEMU's own is quicker, as it needs no stops
            yield Watchpoint(devices.uart, _PAGE), Uart(self._console, self._uart_input)

    def _memory(self, name: str, port: PortName) -> Memory:
        """The FVP's memories take no time. All timing is that of the adapter on the port."""
        return self._adapters[port].memory(port, self.npu.npu)

    def _npu_address(self, address: int) -> int:
        return aliases(address)[-1 if self.npu.is_secure else 0]
