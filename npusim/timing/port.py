"""A memory behind its AXI ports: latency, outstanding limits and bandwidth."""

from collections import deque
from itertools import count, islice, repeat
from math import floor, inf

from npusim.hardware.npu import Npu
from npusim.hardware.system import Memory
from npusim.timing.constants import Fitted, burst_bytes, outstanding_limits
from npusim.timing.gate import Gate
from npusim.timing.moments import PORT_CAUSES

NEGLIGIBLE_PAUSE = 1e-3  # as a share of the period


class Port:
    """All the AXI ports that lead to one memory. Reads and writes take turns at it."""

    def __init__(self, memory: Memory, npu: Npu, fitted: Fitted) -> None:
        self.name = name = memory.port
        self.burst_beats = burst_bytes(npu, memory) // npu.timing.bus_bytes
        ports = memory.wired_ports(npu)
        rate = memory.bandwidth / npu.timing.bus_bytes * ports or inf  # beats per cycle

        on, period = float(memory.pulse_on), float(memory.pulse_on + memory.pulse_off)
        # The allowance is checked before each burst, so it can be overdrawn; one below a burst means little.
        allowance = inf
        if rate < ports and rate * period >= self.burst_beats * ports:
            allowance, rate = round(rate * period, 6), inf
        gated = allowance < inf or memory.pulse_off > period * NEGLIGIBLE_PAUSE
        self.gate = Gate(on, period, fitted.phase * on, allowance) if gated else None
        self.peak = min(ports, rate, (allowance + self.burst_beats) / (period or 1))

        self.clock = 0.0  # when the beats booked so far will have moved
        reads, writes = outstanding_limits(npu, memory)
        write_beat = fitted.write_beat if name == "sram" and npu.is_u85 else 1
        self.reads = Lane(memory.read_latency + fitted.bus, reads * ports, max(1 / ports, 1 / rate))
        self.writes = Lane(
            memory.write_latency + fitted.bus, writes * ports, max(write_beat / ports, 1 / rate)
        )


class Lane:
    """The read or the write side of a Port."""

    def __init__(self, latency: float, slots: int, beat_cycles: float) -> None:
        self.latency, self.slots, self.beat_cycles = latency, slots, beat_cycles
        self.answers = deque([0.0] * slots, slots)  # when the latest bursts stop being outstanding


class Route:
    """How bursts of `size` beats cross a lane, for a channel that has `room` for so many beats."""

    def __init__(self, port: Port, lane: Lane, size: float, room: float) -> None:
        self.port, self.gate, self.answers, self.latency = port, port.gate, lane.answers, lane.latency
        self.size = size
        self.spacing = spacing = size * lane.beat_cycles
        self.hold = hold = lane.latency + (spacing if spacing > size else size)  # of a slot, by one burst
        self.narrow = room / size < lane.slots and lane.slots > 1  # the channel cannot fill the slots
        self.window = window = (floor(room / size) or 1) if self.narrow else lane.slots  # bursts outstanding
        self.round_cycles = hold if hold > window * spacing else window * spacing
        self.fills_slots = port.gate is not None or lane.slots * spacing < hold  # or else the bus fills first
        self.latency_cause, self.bandwidth_cause = PORT_CAUSES[port.name]

    def book(
        self, now: float, time: float, bursts: int, after: float, tail: float
    ) -> tuple[int, float, float, float, float, int]:
        """Request bursts, a window at once, from `time` on; as many as the gate lets through.

        They are answered `after` a time, and the first window is not all sent before `tail`. Gives how many
        went, when the first and the last went, when the first and the last are answered, and what held them
        up: bandwidth or latency.
        """
        port, gate, answers, hold = self.port, self.gate, self.answers, self.hold
        # A request that is booked late waits for the slots that are taken now, unless it fills them itself.
        late = now - time if self.narrow and now > time else 0.0
        first, starved = answers[0] - late, False
        if first < time:
            first = time
        if gate:
            bursts, first, close, starved = gate.admit(
                first, bursts, self.size, self.window, self.round_cycles
            )
        last = done = first  # when the last is sent, and when it would start to move if only latency counted
        if bursts > 1 or tail > 0.0:
            rest, waiting = bursts - 1, 0.0  # the bursts before the last in its round, and earlier rounds
            if bursts > self.window:
                rest, waiting = rest % self.window, rest // self.window * hold
            last = answers[rest] - late
            last = (last if last > first else first) + waiting
            if tail + waiting > last:
                last = tail + waiting
            if gate and last >= close:
                last = gate.opening(last)
            done = first + waiting + rest * self.spacing
            done = done if done > last else last
        done += hold

        busy = bursts * self.spacing
        if port.clock > now:
            backlog = port.clock - now
            port.clock = now + backlog + busy
            queued = (first if first < now else now) + backlog  # a late request came before part of the queue
            queued = (queued if queued > first else first) + self.latency
        else:
            port.clock, queued = now + busy, first + self.latency
        flowed = (queued if queued > after else after) + busy
        if flowed > done:
            done, starved = flowed, starved or flowed - first > 2.0 * self.latency
        cause = self.bandwidth_cause if starved else self.latency_cause
        if bursts == 1:
            answers.append(done)
            return 1, first, last, done, done, cause
        arrival = first + hold
        if arrival < after:
            arrival = after
        if self.fills_slots:
            note_answers(answers, bursts, self.window, arrival, done, hold)
        return bursts, first, last, arrival, done, cause


def note_answers(
    answers: deque[float], bursts: int, window: int, first: float, last: float, hold: float
) -> None:
    """Append when the last window of some bursts is answered, given the first answer and the last."""
    if bursts > window:  # the last round may be short, and then the end of the round before still counts
        waiting, bursts = (bursts - 1) // window * hold, (bursts - 1) % window + 1
        first = first + waiting if first + waiting < last else last
        if bursts < window:
            before = answers[-1] + waiting if answers[-1] + waiting > last - hold else last - hold
            answers.extend(repeat(before if before < last else last, window - bursts))
    if bursts == 1:
        answers.append(last)
        return
    step = (last - first) / (bursts - 1)
    answers.extend(islice(count(last - step * (bursts - 1), step), bursts))
