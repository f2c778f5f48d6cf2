"""Channels that move what they are told to: the IFM, the OFM and a DMA's writes."""

from collections import deque
from collections.abc import Mapping
from math import ceil, inf
from typing import NamedTuple

import simpy

from npusim.timing.bursts import Move
from npusim.timing.moments import Moment, Span
from npusim.timing.port import Port, Route, note_answers
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel
from npusim.timing.waiting import Alarm, Process

HORIZON = 200.0  # cycles: about how far ahead a memory is booked, which bounds the events


class Wiring(NamedTuple):
    """What every channel is connected to."""

    env: simpy.Environment
    ports: Mapping[int, Port]  # by region
    delay: float  # from a port's answer to the unit that waits for it
    recorder: Recorder | None


class Mover:
    """A channel that reads, with at most `room` beats outstanding, or without that limit writes."""

    def __init__(self, wiring: Wiring, channel: Channel, room: int = 0) -> None:
        self.env, self.ports, self.delay, self.recorder = wiring
        self.alarm = Alarm(self.env)
        self.channel, self.room = channel, room
        self.answers = deque([0.0] * room, room)  # to its own latest bursts
        self.sent = self.done = 0.0  # of the very latest
        self.paces: dict[Move, tuple[Route, int, float, bool]] = {}

    def _pace(self, move: Move) -> tuple[Route, int, float, bool]:
        """A move's route, the bursts to book together, the cycles of each, and whether `room` limits it."""
        port, size = self.ports[move.region], move.beats / move.bursts
        lane = port.reads if self.room else port.writes
        route = Route(port, lane, size, self.room or inf)
        hold, busy = lane.latency + size, route.window * size * lane.beat_cycles  # the cycles of one window
        batch = route.window * ceil(HORIZON / (hold if hold > busy else busy))
        pace = self.paces[move] = route, batch, hold, route.narrow and busy < hold
        return pace

    def move(self, move: Move, bursts: int, account: int, start: Moment, end: float = 0.0) -> Process[Span]:
        """Move some of the bursts, evenly from `start` to `end` at the soonest, and tell when they arrive."""
        route, batch, hold, limited = self.paces.get(move) or self._pace(move)
        time, left, opened, tail = start[0] if start[0] > self.sent else self.sent, bursts, None, 0.0
        while True:
            count = left if left < batch else batch
            if limited:  # a burst goes when the one a window before it is answered
                answers, window = self.answers, route.window
                time = answers[-window] if answers[-window] > time else time
                tail = answers[(count - 1) % window - window]
            if (now := self.env.now) < time - 2.0 * HORIZON:
                yield self.alarm.after(time - now)
                now = time
            count, first, last, arrival, done, cause = route.book(now, time, count, self.done, tail)
            self.done = done
            if limited:
                note_answers(answers, count, window, arrival, done, hold)
            if self.recorder:
                self.recorder.transfer(
                    route.port.name, self.channel, not self.room, first, done, count * route.size, account
                )
            opened = opened or (arrival + self.delay, account + cause, start)
            if count == left:
                break
            left -= count
            due = end - left * ((end - start[0]) / bursts)
            time = last if last > due else due
        if end > last:
            last = route.gate.opening(end) if route.gate else end
            if last + hold > done:
                self.done = done = last + hold
        self.sent = last
        return opened, (done + self.delay, account + cause, start)
