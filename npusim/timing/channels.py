"""Channels that move what they are told to: the IFM, the OFM and a DMA's writes."""

from collections import deque
from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

import simpy

from npusim.timing.bursts import Move
from npusim.timing.moments import PORT_CAUSES, Moment, Process, Span
from npusim.timing.port import Port, note_answers
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel

HORIZON = 200  # cycles: about how far ahead a memory is booked, which bounds the events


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

    def move(self, move: Move, bursts: int, account: int, start: Moment, end: float = 0) -> Process[Span]:
        """Move some of the bursts, evenly from `start` to `end` at the soonest, and tell when they arrive."""
        env, port, answers = self.env, self.ports[move.region], self.answers
        lane = port.reads if self.room else port.writes
        size = move.beats / move.bursts
        window = min(int(self.room / size) or 1, lane.slots) if self.room else lane.slots
        hold, blame = lane.latency + size, PORT_CAUSES[port.name]
        batch = window * ceil(HORIZON / max(hold, window * size * lane.beat_cycles))
        limited = window < lane.slots and window * size * lane.beat_cycles < hold  # by its own room
        pace = (end - start[0]) / bursts
        time, opened, tail = start[0] if start[0] > self.sent else self.sent, None, 0.0
        while True:
            count = bursts if bursts < batch else batch
            if limited:
                time, tail = max(time, answers[-window]), answers[(count - 1) % window - window]
            if (now := env.now) < time - 2 * HORIZON:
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
            opened = opened or (arrival + self.delay, account + blame[starved], start)
            bursts -= count
            if not bursts:
                break
            time = max(last, end - bursts * pace)
        if end > last:
            last = port.opening(end)[0] if port.gated else end
            self.done = max(self.done, last + hold)
        self.sent = last
        return opened, (self.done + self.delay, account + blame[starved], start)
