"""A memory behind its AXI ports: latency, outstanding limits, bandwidth and the timing adapter's gate."""

from collections import defaultdict, deque
from itertools import count, islice, repeat
from math import ceil, inf

from npusim.hardware.npu import Family, Npu
from npusim.hardware.system import Memory, PortName
from npusim.timing.constants import Fitted, burst_bytes, outstanding_limits
from npusim.timing.moments import PORT_CAUSES

NEGLIGIBLE_PAUSE = 1e-3  # as a share of the period


class Port:
    """All the AXI ports that lead to one memory. Reads and writes take turns at it."""

    def __init__(self, name: PortName, memory: Memory, npu: Npu, fitted: Fitted) -> None:
        self.name, self.causes = name, PORT_CAUSES[name]
        self.burst_beats = burst_bytes(npu, memory) // npu.beat_bytes
        ports = memory.wired_ports(npu, name)
        rate = memory.bandwidth / npu.beat_bytes * ports or inf  # beats per cycle

        self.on, self.period = float(memory.pulse_on), float(memory.pulse_on + memory.pulse_off)
        self.phase = fitted.phase * self.on
        self.used: defaultdict[int, float] = defaultdict(float)  # beats, by period
        # The allowance is checked before each burst, so it can be overdrawn; one below a burst means little.
        self.allowance = inf
        if rate < ports and rate * self.period >= self.burst_beats * ports:
            self.allowance, rate = round(rate * self.period, 6), inf
        self.gated = self.allowance < inf or memory.pulse_off > self.period * NEGLIGIBLE_PAUSE
        self.peak = min(ports, rate, (self.allowance + self.burst_beats) / (self.period or 1))

        self.clock = 0.0  # when the beats booked so far will have moved
        reads, writes = outstanding_limits(npu, name, memory)
        write_beat = fitted.write_beat if name == "sram" and npu.family is Family.U85 else 1
        self.reads = Lane(self, memory.read_latency + fitted.bus, reads * ports, max(1 / ports, 1 / rate))
        self.writes = Lane(
            self, memory.write_latency + fitted.bus, writes * ports, max(write_beat / ports, 1 / rate)
        )

    def opening(self, time: float) -> tuple[float, float, int]:
        """When a request of this time is let in, when that pulse ends, and the number of its period."""
        period = int((time + self.phase) / self.period + 1e-9)
        start = period * self.period - self.phase
        while time >= start + self.on or self.used[period] >= self.allowance:
            period += 1
            time = start = start + self.period
        return time, start + self.on, period

    def admit(
        self, time: float, bursts: int, size: float, window: int, round_cycles: float
    ) -> tuple[int, float, float, bool]:
        """How many bursts the next open stretch takes, its start and end, and whether the gate binds."""
        first, close, period = self.opening(time)
        used, wanted = self.used[period], bursts * size
        left = self.allowance - used
        starved = first > time or wanted >= left or self.used[period - 1] >= self.allowance
        if wanted > left:
            bursts = ceil(left / size)
        if bursts > window and (in_time := ceil((close - first) / round_cycles) * window) < bursts:
            bursts = in_time
        self.used[period] = used + bursts * size
        return bursts, first, close, starved


class Lane:
    """The read or the write side of a Port."""

    def __init__(self, port: Port, latency: float, slots: int, beat_cycles: float) -> None:
        self.port, self.latency, self.slots, self.beat_cycles = port, latency, slots, beat_cycles
        self.answers = deque([0.0] * slots, slots)  # when the latest bursts stop being outstanding

    def window(self, room: float, size: float) -> int:
        """The bursts of `size` beats that a channel with `room` for so many beats can have outstanding."""
        return self.slots if room / size >= self.slots else int(room / size) or 1

    def book(
        self, now: float, time: float, bursts: int, size: float, window: int, after: float, tail: float = 0.0
    ) -> tuple[int, float, float, float, float, bool]:
        """Request bursts of `size` beats, `window` at once, from `time` on; as many as the gate lets through.

        They are answered `after` a time, and the first window is not all sent before `tail`. Gives how many
        went, when the first and the last went, when the first and the last are answered, and whether
        bandwidth rather than latency held them up.
        """
        port, answers, latency = self.port, self.answers, self.latency
        spacing = size * self.beat_cycles
        hold = latency + (spacing if spacing > size else size)
        # A request that is booked late waits for the slots that are taken now, unless it fills them itself.
        late = now - time if now > time and window < self.slots else 0.0
        first, starved = answers[0] - late, False
        if first < time:
            first = time
        if port.gated:
            round_cycles = hold if hold > window * spacing else window * spacing
            bursts, first, close, starved = port.admit(first, bursts, size, window, round_cycles)
        last = done = first  # when the last is sent, and when it would start to move if only latency counted
        if bursts > 1 or tail:
            rest, waiting = (bursts - 1) % window, (bursts - 1) // window * hold  # for earlier rounds
            last = answers[rest] - late
            last = (last if last > first else first) + waiting
            if tail and tail + waiting > last:
                last = tail + waiting
            if port.gated and last >= close:
                last = port.opening(last)[0]
            done = first + waiting + rest * spacing
            done = done if done > last else last
        done += hold

        busy = bursts * spacing
        backlog = port.clock - now if port.clock > now else 0.0
        port.clock = now + backlog + busy
        queued = (first if first < now else now) + backlog  # a late request came before part of the queue
        queued = (queued if queued > first else first) + latency
        flowed = (queued if queued > after else after) + busy
        if flowed > done:
            done, starved = flowed, starved or flowed - first > 2.0 * latency
        if bursts == 1:
            answers.append(done)
            return 1, first, last, done, done, starved
        arrival = first + hold if first + hold > after else after
        if port.gated or self.slots * spacing < hold:  # otherwise the bus fills before the slots do
            note_answers(answers, bursts, window, arrival, done, hold)
        return bursts, first, last, arrival, done, starved


def note_answers(
    answers: deque[float], bursts: int, window: int, first: float, last: float, hold: float
) -> None:
    """Append when the last window of some bursts is answered, given the first answer and the last."""
    if bursts > window:  # the last round may be short, and then the end of the round before still counts
        waiting, bursts = (bursts - 1) // window * hold, (bursts - 1) % window + 1
        first = first + waiting if first + waiting < last else last
        before = answers[-1] + waiting if answers[-1] + waiting > last - hold else last - hold
        answers.extend(repeat(before if before < last else last, window - bursts))
    step = (last - first) / (bursts - 1) if bursts > 1 else 0.0
    answers.extend(islice(count(last - step * (bursts - 1), step), bursts))
