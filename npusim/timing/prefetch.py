"""Channels that read ahead of their consumer: commands, weights, scales and a DMA's source."""

from collections import deque
from dataclasses import dataclass
from math import inf

from npusim.timing.bursts import Move
from npusim.timing.channels import HORIZON, Wiring
from npusim.timing.moments import Moment, Process
from npusim.timing.port import Port
from npusim.timing.result import Channel

LEAST_REACH = 64.0  # beats that are read ahead from a quick memory, so that small blocks share a booking
SLIVER = 1e-3  # beats are shared out in fractions, and less than this is rounding


@dataclass(slots=True)
class _Order:
    """What is still to be requested of one stream."""

    port: Port
    bursts: int
    size: float  # of a burst, in beats
    reach: float  # beats that it is read ahead
    window: int  # bursts outstanding
    batch: int  # bursts that are booked together, and no more than are left
    account: int
    issued: float


class Prefetcher:
    """Reads streams, one after another, as far as a buffer of `room` beats allows.

    Positions count beats from the start of the first stream. It needs no process of its own: whenever the
    consumer makes room, the requests that follow from that are booked.
    """

    def __init__(self, wiring: Wiring, channel: Channel, room: float) -> None:
        self.env, self.ports, self.delay, self.recorder = wiring
        self.channel, self.room = channel, float(room)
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
        window = port.reads.window(self.room, size)
        reach = self.room if self.batches[port] < inf else max(self.room, LEAST_REACH)
        batch = int(min(self.batches[port] / size + 0.25, bursts)) or 1
        self.orders.append(_Order(port, bursts, size, reach, window, batch, account, time))
        while len(self.vacancies) > 1 and self.vacancies[1][0] <= time:
            self.vacancies.popleft()
        self._request(self.env.now)

    def _request(self, now: float) -> None:
        """Book every batch for which there is a vacancy."""
        orders, vacancies = self.orders, self.vacancies
        while orders and vacancies:
            order, (time, emptied) = orders[0], vacancies[0]
            fitting = (emptied + order.reach - self.requested + SLIVER) / order.size
            if fitting < 1.0:
                vacancies.popleft()
                continue
            port, bursts = order.port, order.batch if order.batch < fitting else int(fitting)
            if time < order.issued:
                time = order.issued
            bursts, first, _, arrival, done, starved = port.reads.book(
                now, time, bursts, order.size, order.window, self.done
            )
            beats, blame = bursts * order.size, order.account + port.causes[starved]
            self.requested += beats
            self.done = done
            self.arrivals.append((self.requested, (done - arrival) / beats, done + self.delay, blame))
            if self.recorder:
                self.recorder.transfer(port.name, self.channel, False, first, done, beats, order.account)
            order.bursts -= bursts
            if order.bursts < order.batch:
                order.batch = order.bursts
                if not order.bursts:
                    orders.popleft()

    def consume(
        self,
        move: Move,
        beats: float,
        cycles: float,
        start: Moment,
        until: float = 0.0,
        decoding: float = 0.0,
        lead: float = 0.0,
    ) -> Process[tuple[Moment, float, int]]:
        """Use beats evenly over some cycles, not finishing before `until`, and more slowly if they come late.

        A decoder that needs only `decoding` cycles for them runs ahead by up to `lead` cycles of its own.
        Gives the true start, the end, and the account to blame for any delay.
        """
        arrivals, port = self.arrivals, self.ports[move.region]
        followed = self.batches[port] < inf  # batch by batch
        opening, time = self.consumed, start[0]
        if not followed and self.done <= time and opening + beats + self.room / 2 <= self.requested:
            self.consumed += beats
            return start, time + cycles if time + cycles > until else until, 0
        now, burst, rate = self.env.now, move.beats / move.bursts, cycles / beats
        slowest, quickest = (until - time) / beats, decoding / beats or rate  # like `rate`, in cycles a beat
        head_start = lead * rate / quickest
        while True:
            if time > now + HORIZON:
                yield self.env.timeout(time - now)
                now = self.env.now
            position = self.consumed
            take = beats if followed or beats < 3.0 * HORIZON else 2.0 * HORIZON
            if not followed or self.requested < position + SLIVER:
                self.vacancies.append((time, position if followed else position + take))
                self._request(now)

            # It begins when its first beat is there.
            end, pace, last, blame = arrivals[0]
            while end < position + SLIVER < self.requested:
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

            # It ends at its own rate, a burst after its last beat is there, or on course for `until`.
            while end < goal - SLIVER < self.requested:
                arrivals.popleft()
                end, pace, last, blame = arrivals[0]
            step = take if take < burst else burst
            time = begun + take * rate
            if (supplied := last - (end - goal) * pace + step * rate) > time:
                time = supplied
            if (due := until - beats * slowest) > time:
                time = due

            if followed and goal > end - SLIVER:
                # A batch's requests go out together, as early as lets the last of them keep its true time.
                vacant, used = time - (take - step) * port.reads.beat_cycles, begun + step * rate
                vacant, decoded = (vacant if vacant > used else used) - head_start, ready + step * quickest
                self.vacancies.append((vacant if vacant > decoded else decoded, goal))
                self._request(now)
            if beats < SLIVER:
                return start, time, blame
