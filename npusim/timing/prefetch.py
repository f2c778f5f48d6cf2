"""Channels that read ahead of their consumer: commands, weights, scales and a DMA's source."""

from collections import deque
from dataclasses import dataclass
from math import floor, inf

from npusim.timing.bursts import Move
from npusim.timing.channels import HORIZON, Wiring
from npusim.timing.moments import Moment
from npusim.timing.port import Port, Route
from npusim.timing.result import Channel
from npusim.timing.waiting import Alarm, Process

LEAST_REACH = 64.0  # beats that are read ahead from a quick memory, so that small blocks share a booking
SLIVER = 1e-3  # beats are shared out in fractions, and less than this is rounding

Arrival = tuple[float, float, float, int]  # of a batch: its end, cycles a beat, last beat's time, and blame
Consumption = Process[tuple[Moment, float, int]]  # the true start, the end, and whom to blame for any delay


@dataclass(slots=True)
class _Order:
    """What is still to be requested of one stream."""

    route: Route
    bursts: int
    reach: float  # beats that it is read ahead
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
        self.alarm = Alarm(self.env)
        self.channel, self.room = channel, float(room)
        self.orders: deque[_Order] = deque()
        # Room that no order has taken yet: at this time, the buffer is empty up to this position.
        self.vacancies = deque([(0.0, 0.0)])
        self.arrivals: deque[Arrival] = deque()
        self.in_use: Arrival = (0.0, 0.0, 0.0, 0)
        self.requested = self.consumed = self.done = 0.0
        self.routes: dict[tuple[Port, float], Route] = {}  # by the size of a burst
        self.batches: dict[Port, float] = {}

    def _batch_beats(self, port: Port) -> float:
        """How finely the buffer is followed. That of a memory which soon refills it hardly matters."""
        lane, burst = port.reads, port.burst_beats
        rate = min(self.room, lane.slots * burst) / (lane.latency + burst)
        if HORIZON * min(rate, port.peak) >= self.room and not port.gate:
            return inf
        ample = self.room > lane.slots * burst * 2  # the port's slots run out long before the buffer does
        if ample and self.channel is Channel.DMA:  # which is emptied as fast as it fills
            return inf
        bound_by_buffer = rate < port.peak and not ample
        return min(HORIZON * rate / 2, self.room / 2) if bound_by_buffer else self.room / 2

    def order(self, move: Move, passes: int, account: int, time: float) -> None:
        """Have a stream read so many times over, from this time on."""
        port, size, bursts = self.ports[move.region], move.beats / move.bursts, move.bursts * passes
        if (route := self.routes.get((port, size))) is None:
            route = self.routes[port, size] = Route(port, port.reads, size, self.room)
            if port not in self.batches:
                self.batches[port] = self._batch_beats(port)
        share, vacancies = self.batches[port] / size + 0.25, self.vacancies
        reach = self.room if share < inf or self.room > LEAST_REACH else LEAST_REACH
        batch = (floor(share) or 1) if share < bursts else bursts
        self.orders.append(_Order(route, bursts, reach, batch, account, time))
        while len(vacancies) > 1 and vacancies[1][0] <= time:
            vacancies.popleft()
        for _ in range(len(vacancies)):  # those that the order leaves go back, in turn
            self._vacate(self.env.now, *vacancies.popleft())

    def _vacate(self, now: float, time: float, emptied: float) -> None:
        """Book the batches that fit once the buffer is empty up to a position."""
        while self.orders:
            order = self.orders[0]
            route = order.route
            fitting = floor((emptied + order.reach - self.requested + SLIVER) / route.size)
            if fitting < 1:
                return
            bursts, first, _, arrival, done, cause = route.book(
                now,
                time if time > order.issued else order.issued,
                fitting if fitting < order.batch else order.batch,
                self.done,
                0.0,
            )
            beats = bursts * route.size
            self.requested = end = self.requested + beats
            self.done = done
            self.arrivals.append((end, (done - arrival) / beats, done + self.delay, order.account + cause))
            if self.recorder:
                self.recorder.transfer(
                    route.port.name, self.channel, False, first, done, beats, order.account
                )
            order.bursts = left = order.bursts - bursts
            if left < order.batch:
                order.batch = left
            if not left:
                self.orders.popleft()
            elif bursts == fitting:
                return
        self.vacancies.append((time, emptied))

    def consume(
        self,
        move: Move,
        beats: float,
        cycles: float,
        start: Moment,
        until: float = 0.0,
        decoding: float = 0.0,
        lead: float = 0.0,
    ) -> Consumption:
        """Use beats evenly over some cycles, not finishing before `until`, and more slowly if they come late.

        A decoder that needs only `decoding` cycles for them runs ahead by up to `lead` cycles of its own.
        """
        arrivals, port = self.arrivals, self.ports[move.region]
        followed = self.batches[port] < inf  # batch by batch
        opening = position = self.consumed
        time = start[0]
        if not followed and self.done <= time and opening + beats + self.room / 2.0 <= self.requested:
            self.consumed += beats
            return start, time + cycles if time + cycles > until else until, 0
        now, burst, rate = self.env.now, move.beats / move.bursts, cycles / beats
        slowest, quickest = (until - time) / beats, decoding / beats or rate  # like `rate`, in cycles a beat
        head_start, beat_cycles = lead * rate / quickest, port.reads.beat_cycles
        end, pace, last, blame = self.in_use
        while True:
            if time > now + HORIZON:
                yield self.alarm.after(time - now)
                now = self.env.now
            take, beyond = beats, position + SLIVER
            if not followed:
                take = beats if beats < 3.0 * HORIZON else 2.0 * HORIZON
                self._vacate(now, time, position + take)
            elif self.requested < beyond:
                self._vacate(now, time, position)

            # It begins when its first beat is there.
            while end < beyond and arrivals:
                end, pace, last, blame = arrivals.popleft()
            ahead = end - position
            begun = ready = last - ahead * pace
            if ready < time:
                begun = time
            elif position == opening:
                start = (ready, blame, start)

            # It ends at its own rate, a burst after its last beat is there, or on course for `until`.
            if followed and ahead > SLIVER:
                take = ahead if ahead < take else take
                position += take
            else:
                position += take
                while end < position - SLIVER and arrivals:
                    end, pace, last, blame = arrivals.popleft()
            beats -= take
            step = take if take < burst else burst
            time, use = begun + take * rate, step * rate
            if (supplied := last - (end - position) * pace + use) > time:
                time = supplied
            if until > time and (due := until - beats * slowest) > time:
                time = due

            if followed and position > end - SLIVER:
                # A batch's requests go out together, as early as lets the last of them keep its true time.
                vacant, used = time - (take - step) * beat_cycles, begun + use
                vacant, decoded = (vacant if vacant > used else used) - head_start, ready + step * quickest
                self._vacate(now, vacant if vacant > decoded else decoded, position)
            if beats < SLIVER:
                self.consumed, self.in_use = position, (end, pace, last, blame)
                return start, time, blame
