"""Channels that read ahead of their consumer: commands, weights, scales and a DMA's source."""

from collections import deque
from dataclasses import dataclass
from math import inf

from npusim.timing.bursts import Move
from npusim.timing.channels import HORIZON, Wiring
from npusim.timing.moments import PORT_CAUSES, Moment, Process
from npusim.timing.port import Port
from npusim.timing.result import Channel

LEAST_REACH = 64  # beats that are read ahead from a quick memory, so that small blocks share a booking
SLIVER = 1e-3  # beats are shared out in fractions, and less than this is rounding


@dataclass(slots=True)
class _Order:
    """What is still to be requested of one stream."""

    port: Port
    bursts: int
    size: float  # of a burst, in beats
    reach: float  # beats that it is read ahead
    window: int  # bursts outstanding
    batch: int  # bursts that are booked together
    account: int
    issued: float


class Prefetcher:
    """Reads streams, one after another, as far as a buffer of `room` beats allows.

    Positions count beats from the start of the first stream. It needs no process of its own: whenever the
    consumer makes room, the requests that follow from that are booked.
    """

    def __init__(self, wiring: Wiring, channel: Channel, room: float) -> None:
        self.env, self.ports, self.delay, self.recorder = wiring
        self.channel, self.room = channel, room
        self.orders: deque[_Order] = deque()
        self.vacancies = deque([(0.0, 0.0)])  # at this time, the buffer is empty up to this position
        # For each batch: where it ends, its cycles per beat, when it is all there, and whom to blame.
        self.arrivals: deque[tuple[float, float, float, int]] = deque()
        self.requested = self.consumed = self.done = 0.0
        self.batches = {port: self._batch_beats(port) for port in set(self.ports.values())}

    def _batch_beats(self, port: Port) -> float:
        """How finely the buffer is followed. That of a memory which soon refills it hardly matters."""
        lane, burst = port.reads, port.burst_beats
        rate = min(self.room, lane.slots * burst) / (lane.latency + burst)
        if HORIZON * min(rate, port.peak) >= self.room and not port.gated:
            return inf
        ample = self.room > lane.slots * burst * 2  # the port's slots run out long before the buffer does
        if ample and self.channel is Channel.DMA:  # which is emptied as fast as it fills
            return inf
        bound_by_buffer = rate < port.peak and not ample
        return min(HORIZON * rate / 2, self.room / 2) if bound_by_buffer else self.room / 2

    def order(self, move: Move, passes: int, account: int, time: float) -> None:
        """Have a stream read so many times over, from this time on."""
        port, size, bursts = self.ports[move.region], move.beats / move.bursts, move.bursts * passes
        window = min(int(self.room / size) or 1, port.reads.slots)
        reach = self.room if self.batches[port] < inf else max(self.room, LEAST_REACH)
        batch = int(min(self.batches[port] / size + 0.25, bursts)) or 1
        self.orders.append(_Order(port, bursts, size, reach, window, batch, account, time))
        while len(self.vacancies) > 1 and self.vacancies[1][0] <= time:
            self.vacancies.popleft()
        self._request()

    def _request(self) -> None:
        orders, vacancies = self.orders, self.vacancies
        while orders and vacancies:
            order, (time, emptied) = orders[0], vacancies[0]
            space = emptied + order.reach - self.requested
            bursts = min(int((space + SLIVER) / order.size), order.bursts, order.batch)
            if bursts < 1:
                vacancies.popleft()
                continue
            port = order.port
            bursts, first, _, arrival, done, starved = port.reads.book(
                self.env.now, max(time, order.issued), bursts, order.size, order.window, self.done
            )
            beats, blame = bursts * order.size, order.account + PORT_CAUSES[port.name][starved]
            self.requested += beats
            self.done = done
            self.arrivals.append((self.requested, (done - arrival) / beats, done + self.delay, blame))
            if self.recorder:
                self.recorder.transfer(port.name, self.channel, False, first, done, beats, order.account)
            order.bursts -= bursts
            if not order.bursts:
                orders.popleft()

    def consume(
        self,
        move: Move,
        beats: float,
        cycles: float,
        start: Moment,
        until: float = 0,
        decoding: float = 0,
        lead: float = 0,
    ) -> Process[tuple[Moment, float, int]]:
        """Use beats evenly over some cycles, not finishing before `until`, and more slowly if they come late.

        A decoder that needs only `decoding` cycles for them runs ahead by up to `lead` cycles of its own.
        Gives the true start, the end, and the account to blame for any delay.
        """
        env, arrivals, port = self.env, self.arrivals, self.ports[move.region]
        followed = self.batches[port] < inf
        burst, rate, time = move.beats / move.bursts, cycles / beats, start[0]
        slowest, quickest = (until - time) / beats, decoding / beats or rate
        opening = self.consumed
        if not followed and opening + beats + self.room / 2 <= self.requested and self.done <= time:
            self.consumed += beats
            return start, max(time + cycles, until), 0
        while True:
            if time > env.now + HORIZON:
                yield env.timeout(time - env.now)
            position = self.consumed
            take = beats if followed or beats < 3 * HORIZON else 2 * HORIZON
            if not followed or self.requested < position + SLIVER:
                self.vacancies.append((time, position if followed else position + take))
                self._request()
            while arrivals[0][0] < position + SLIVER < self.requested:
                arrivals.popleft()
            end, pace, last, blame = arrivals[0]
            begun = ready = last - (end - position) * pace
            if ready < time:
                begun = time
            elif position == opening:
                start = (ready, blame, start)
            if followed and SLIVER < end - position < take:
                take = end - position
            self.consumed = goal = position + take
            beats -= take
            while end < goal - SLIVER < self.requested:
                arrivals.popleft()
                end, pace, last, blame = arrivals[0]
            step = take if take < burst else burst
            time = max(begun + take * rate, last - (end - goal) * pace + step * rate, until - beats * slowest)
            if followed and goal > end - SLIVER:
                # A batch's requests go out together, as early as lets the last of them keep its true time.
                vacant = (
                    max(begun + step * rate, time - (take - step) * port.reads.beat_cycles)
                    - lead * rate / quickest
                )
                self.vacancies.append((max(vacant, ready + step * quickest), goal))
                self._request()
            if beats < SLIVER:
                return start, time, blame
