"""The NPU's DMA channels, which turn a unit's needs into requests at a port."""

from math import ceil, inf

import simpy

from npusim.timing.bursts import Move
from npusim.timing.moments import CAUSES, DAWN, Log, Moment, Process
from npusim.timing.port import Port
from npusim.timing.result import Cause, Channel

HORIZON = 200  # cycles: the furthest ahead that a channel books a fast memory, which bounds the events

Span = tuple[Moment, Moment]

_CAUSES = {
    "sram": (CAUSES.index(Cause.SRAM_LATENCY), CAUSES.index(Cause.SRAM_BANDWIDTH)),
    "ext": (CAUSES.index(Cause.EXT_LATENCY), CAUSES.index(Cause.EXT_BANDWIDTH)),
}


class Mover:
    """A channel with room for so many beats in flight."""

    def __init__(
        self,
        env: simpy.Environment,
        ports: dict[int, Port],
        channel: Channel,
        writes: bool,
        delay: float,
        room: float = inf,
        record: list | None = None,
    ) -> None:
        self.env, self.ports, self.channel, self.writes, self.delay, self.room = (
            env,
            ports,
            channel,
            writes,
            delay,
            room,
        )
        self.record = record
        self.clock = 0.0
        self.free: Moment = DAWN

    def rounds(self, move: Move) -> int:
        port = self.ports[move.region]
        return ceil(
            HORIZON / ((port.writes if self.writes else port.reads).latency + move.beats / move.bursts)
        )

    def move(self, move: Move, beats: float, account: int, start: Moment, end: float = 0) -> Process[Span]:
        """Move some of the beats, between two moments at the soonest. Gives when the first and last arrive."""
        env, port = self.env, self.ports[move.region]
        lane = port.writes if self.writes else port.reads
        size = move.beats / move.bursts
        hold = lane.latency + size
        window = max(min(self.room / size, lane.slots), 1)
        left = total = beats / size
        batch = window * ceil(HORIZON / hold)
        causes = _CAUSES[port.name]
        moment = max(start, self.free)
        time = moment[0]
        pace = max(end - time, 0) / total
        opened = None
        while True:
            count = left if left < batch * 1.25 else batch
            time = max(time, self.clock - hold + hold / window)
            if time > env.now:
                yield env.timeout(time - env.now)
            first, last, done, capped = lane.request(time, count, size, window)
            self.clock = max(self.clock, first) + count * hold / window
            left -= count
            slot = account + causes[capped]
            if opened is None:
                opened = (first + hold + self.delay, slot, moment)
            if self.record is not None:
                self.record.append((port.name, self.channel, self.writes, first, done, count * size, account))
            if left <= 0:
                last = max(last, self.clock - hold)
                if end > last:
                    last = lane.gate.opening(end)
                self.free = (last, slot, moment)
                return opened, (max(done, last + hold) + self.delay, slot, moment)
            time = max(first + (count / window) * hold, last, end - left * pace)
            moment = (last, slot, moment)


class Prefetcher:
    """A channel that reads ahead of its consumer, as far as its buffer allows."""

    def __init__(self, mover: Mover) -> None:
        self.mover = mover
        self.arrivals: Log[tuple[float, Moment, Moment]] = Log(mover.env)  # of each half of the buffer
        self.departures: Log[tuple[Moment, float]] = Log(mover.env)
        self.used = 0.0  # of the oldest half that has not departed
        self.opened = DAWN

    def half(self, move: Move) -> float:
        return (
            self.mover.room
            / 2
            * (self.mover.rounds(move) if self.mover.channel is not Channel.COMMANDS else 1)
        )

    def fetch(self, move: Move, passes: int, account: int, start: Moment) -> Process[None]:
        left, half = move.beats * passes, self.half(move)
        while left > 1e-6:
            beats = min(left, half)
            begin, end = start, 0.0
            if (index := len(self.arrivals) - 2) >= 0:
                begin, end = yield from self.departures.entry(index)
                if begin < start:
                    begin = start
                # Less than the whole half may be needed.
                end = begin[0] + (end - begin[0]) * min(beats / self.arrivals[index][0], 1)
            first, last = yield from self.mover.move(move, beats, account, begin, end)
            self.arrivals.post((beats, first, last))
            left -= beats

    def consume(self, beats: float, cycles: float, account: int, moment: Moment) -> Process[Span]:
        """Use beats evenly over some cycles, or more slowly if they come late. Gives the start and the end."""
        rate, start = cycles / beats, None
        while True:
            size, first, last = yield from self.arrivals.entry(len(self.departures))
            if not self.used:
                moment = self.opened = max(moment, first)
            start = start or moment
            self.blame = last[1]
            take = min(beats, size - self.used)
            self.used += take
            beats -= take
            arrival = first[0] + (last[0] - first[0]) * self.used / size
            moment = (moment[0] + take * rate, account, moment)
            if arrival > moment[0]:
                moment = (arrival, last[1], moment)
            if self.used > size - 1e-4:
                self.departures.post((self.opened, moment[0]))
                self.used = 0
            if beats < 1e-4:
                return start, moment
