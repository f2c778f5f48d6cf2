"""One memory's AXI ports: latency, outstanding limits, the data bus and the timing adapter's gate."""

from collections import defaultdict
from math import ceil, inf

from npusim.hardware.npu import Npu
from npusim.hardware.system import Memory, PortName
from npusim.timing.constants import Fitted, outstanding_limits


class Gate:
    """When a memory takes requests: while its pulse is on, and its allowance of beats is not used up."""

    def __init__(self, memory: Memory, npu: Npu, ports: int, burst_bytes: int, phase: float) -> None:
        self.on, self.period = memory.pulse_on, memory.pulse_on + memory.pulse_off
        self.phase = phase * self.on
        rate = memory.bandwidth / npu.beat_bytes * ports
        # An allowance is checked before each burst, so it can be overdrawn, and one below a burst means little.
        pulsed = memory.bandwidth * self.period >= burst_bytes
        self.allowance = round(rate * self.period, 6) if pulsed else inf
        self.beat_cycles = 1 / rate if rate and not pulsed else 0
        self.used: defaultdict[int, float] = defaultdict(float)  # by period
        self.clock = 0.0

    def opening(self, time: float) -> float:
        if self.period and (into := (time + self.phase) % self.period) >= self.on:
            return time + self.period - into
        return time

    def admit(
        self, time: float, bursts: float, size: float, window: float, cycle: float
    ) -> tuple[float, float, float, bool]:
        """Of bursts that are offered a window at a time, each `cycle`: when the first goes and how many can."""
        if not self.period:
            return time, bursts, inf, False
        number, into = divmod(time + self.phase, self.period)
        number = int(number)
        used = self.used
        while into >= self.on or used[number] >= self.allowance:
            number, into = number + 1, 0
            time = number * self.period - self.phase
        left = self.allowance - used[number]
        if bursts * size > left:
            bursts = min(bursts, ceil(left / size))
        if bursts > window:
            bursts = min(bursts, ceil((self.on - into) / cycle) * window)
        used[number] += bursts * size
        return (
            time,
            bursts,
            time + self.on - into,
            used.get(number - 1, 0) >= self.allowance or bursts * size >= left,
        )


class Lane:
    """The read or the write side of a memory's ports. Requests are served in the order that they come."""

    def __init__(self, gate: Gate, ports: int, latency: float, slots: int) -> None:
        self.gate, self.ports, self.latency, self.slots = gate, ports, latency, slots * ports
        self.slot_clock = self.bus_clock = 0.0

    def request(
        self, time: float, bursts: float, size: float, window: float
    ) -> tuple[float, float, float, bool]:
        """Book bursts of `size` beats, of which the requester keeps `window` outstanding at most.

        Gives the times of the first and last request and of the last response, and whether bandwidth set them.
        """
        gate, hold = self.gate, self.latency + size
        window = min(window, self.slots)
        spacing = hold / self.slots
        cycle = max(hold, window * size / self.ports)
        first = None
        while True:
            time, count, _, capped = gate.admit(
                max(time, self.slot_clock - hold + spacing), bursts, size, window, cycle
            )
            if first is None:
                first = time
            beats = count * size
            self.slot_clock = max(self.slot_clock, time) + count * spacing
            self.bus_clock = max(self.bus_clock, time) + beats / self.ports
            rounds = ceil(count / window - 1e-9) - 1
            last = max(time + rounds * hold, self.slot_clock - hold)
            done = last + size * max(
                1, (count - rounds * window) / self.ports if last == time + rounds * hold else 1
            )
            if gate.beat_cycles:
                gate.clock = max(gate.clock, time) + beats * gate.beat_cycles
            if (flowed := max(self.bus_clock, gate.clock)) > done + 1e-6:
                capped = capped or flowed - time > self.latency
                done = flowed
                last = max(last, done - window * max(size / self.ports, size * gate.beat_cycles))
            bursts -= count
            if bursts < 1e-6:
                return first, last, done + self.latency, capped
            time += count / window * hold


class Port:
    def __init__(self, name: PortName, memory: Memory, npu: Npu, burst_bytes: int, fitted: Fitted) -> None:
        self.name = name
        ports = memory.wired_ports(npu, name)
        gate = Gate(memory, npu, ports, burst_bytes, fitted.phase)
        reads, writes = outstanding_limits(npu, name)
        self.reads = Lane(
            gate, ports, memory.read_latency + fitted.bus, min(memory.max_reads or reads, reads)
        )
        self.writes = Lane(
            gate, ports, memory.write_latency + fitted.bus, min(memory.max_writes or writes, writes)
        )
