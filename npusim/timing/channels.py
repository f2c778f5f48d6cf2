"""Channels that move what they are told to: the IFM, the OFM and a DMA's writes."""

from collections import deque
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

import simpy

from npusim.timing.bursts import Move
from npusim.timing.moments import Moment, Process, Span
from npusim.timing.port import Port, note_answers
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel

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
        self.channel, self.room = channel, room
        self.answers = deque([0.0] * room, room)  # to its own latest bursts
        self.sent = self.done = 0.0  # of the very latest

    def move(self, move: Move, bursts: int, account: int, start: Moment, end: float = 0.0) -> Process[Span]:
        """Move some of the bursts, evenly from `start` to `end` at the soonest, and tell when they arrive."""
        env, port, answers = self.env, self.ports[move.region], self.answers
        lane = port.reads if self.room else port.writes
        size = move.beats / move.bursts
        window = lane.window(self.room, size) if self.room else lane.slots
        hold, busy = lane.latency + size, window * size * lane.beat_cycles  # the cycles of one window
        limited = window < lane.slots and busy < hold  # by its own room
        pace = (end - start[0]) / bursts
        time, opened, tail = start[0] if start[0] > self.sent else self.sent, None, 0.0
        while True:
            count = bursts
            if bursts > window:  # book as many windows as reach the horizon
                batch = window * ceil(HORIZON / (hold if hold > busy else busy))
                count = bursts if bursts < batch else batch
            if limited:  # a burst goes when the one a window before it is answered
                time = answers[-window] if answers[-window] > time else time
                tail = answers[(count - 1) % window - window]
            if (now := env.now) < time - 2.0 * HORIZON:
                yield env.timeout(time - now)
                now = time
            count, first, last, arrival, self.done, starved = lane.book(
                now, time, count, size, window, self.done, tail
            )
            if limited:
                note_answers(answers, count, window, arrival, self.done, hold)
            if self.recorder:
                self.recorder.transfer(
                    port.name, self.channel, not self.room, first, self.done, count * size, account
                )
            opened = opened or (arrival + self.delay, account + port.causes[starved], start)
            bursts -= count
            if not bursts:
                break
            time = last if last > end - bursts * pace else end - bursts * pace
        if end > last:
            last = port.opening(end)[0] if port.gated else end
            if last + hold > self.done:
                self.done = last + hold
        self.sent = last
        return opened, (self.done + self.delay, account + port.causes[starved], start)
