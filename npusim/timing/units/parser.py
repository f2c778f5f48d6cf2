"""The command parser."""

from collections.abc import Callable

from npusim.isa.encoding import WORD
from npusim.operations import Queue, Wait
from npusim.timing.channels import HORIZON
from npusim.timing.moments import COMMAND_ISSUE, Moment, accounts, dependent
from npusim.timing.plan import DmaWork, KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel
from npusim.timing.units.shared import Shared
from npusim.timing.waiting import Alarm, Process


class Parser:
    """Takes a word a cycle, and stalls at a wait or a full queue. What it issues starts to prefetch."""

    def __init__(self, shared: Shared, prefetch: Callable[[KernelWork | DmaWork, int, float], None]) -> None:
        self.shared, self.prefetch = shared, prefetch
        self.commands = Prefetcher(shared.wiring, Channel.COMMANDS, shared.fitted.command_buffer)
        self.beat_bytes, self.offset = shared.npu.timing.bus_bytes, 0

    def run(self) -> Process[None]:
        shared, env = self.shared, self.shared.wiring.env
        alarm, stream, account = Alarm(env), shared.plan.commands, 0
        moment: Moment = (shared.fitted.start, COMMAND_ISSUE, ())
        self.commands.order(stream, 1, account, moment[0])
        for index, work in enumerate(shared.plan.work[:-1]):
            if isinstance(work, Wait):
                queue = shared.dma_queue if work.queue is Queue.DMA else shared.kernel_queue
                outstanding = work.outstanding
            else:
                queue = shared.dma_queue if isinstance(work, DmaWork) else shared.kernel_queue
                outstanding, account = queue.depth - 1, accounts(index)
            moment = yield from self._read_to(work.offset + WORD, account, moment)
            if (issued := queue.issued.posted) > outstanding:  # it waits until no more are unfinished
                done = yield from queue.finished.entry(issued - outstanding - 1)
                if done[0] > moment[0]:
                    moment = done if queue is shared.dma_queue else dependent(done, account)
            if isinstance(work, Wait):
                continue
            if queue is shared.kernel_queue and issued:  # one operation at a time is cut into jobs
                moment = max(moment, (yield from shared.dispatched.entry(issued - 1)))
            time = moment[0] + shared.fitted.launch
            if time > (now := env.now) + HORIZON / 2:
                yield alarm.after(time - now)
            self.prefetch(work, account, time)
            queue.issued.post((time, account + COMMAND_ISSUE, moment))

        moment = yield from self._read_to(stream.beats * self.beat_bytes, account, moment)
        for queue in shared.dma_queue, shared.kernel_queue:
            if queue.issued.posted:
                moment = max(moment, (yield from queue.finished.entry(queue.issued.posted - 1)))
        shared.ledger.settle(moment)

    def _read_to(self, offset: int, account: int, moment: Moment) -> Process[Moment]:
        size = offset - self.offset
        if size <= 0:
            return moment
        self.offset = offset
        beats = size / self.beat_bytes
        _, end, _ = yield from self.commands.consume(self.shared.plan.commands, beats, size / WORD, moment)
        return end, account + COMMAND_ISSUE, moment
