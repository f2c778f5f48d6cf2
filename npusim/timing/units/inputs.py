"""The reader of IFMs."""

from collections import deque
from math import floor

from npusim.operations import Shram
from npusim.timing.blocks import Block, Job
from npusim.timing.channels import HORIZON, Mover
from npusim.timing.moments import DAWN, Moment, dependent, later
from npusim.timing.result import Channel
from npusim.timing.units.shared import Shared
from npusim.timing.waiting import Process

# The least part of a large or distant IFM that is read before there is room for the rest.
WORTH_SPLITTING = 0.2


class InputReader:
    """Fills the input buffer, a ring, as far ahead as its room and BLOCKDEP allow."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.ifm = Mover(shared.wiring, Channel.IFM, shared.buffers.ifm)
        self.bypass = Mover(shared.wiring, Channel.IFM, shared.buffers.bypass) if shared.streams else self.ifm
        self.distant = {n for n, port in shared.wiring.ports.items() if port.reads.latency > HORIZON / 2}
        self.held: deque[float] = deque()  # the share of each job that has not left the buffer
        self.free = 1.0
        self.unpacked = 0.0

    def run(self) -> Process[None]:
        shared = self.shared
        moment, layout = DAWN, None
        blocks = whole_blocks = 0  # of earlier operations, with and without strips
        for index, (account, work) in enumerate(shared.kernels):
            moment = max(moment, (yield from shared.kernel_queue.issued.entry(index)))
            kernel = work.chain[0]
            if _takes_accumulator_banks(kernel.shram, layout):
                _, drained = yield from shared.drained.entry(blocks - 1)
                moment = max(moment, dependent(drained, account))
            layout, overlap = kernel.shram, kernel.blockdep
            for block in work.form.blocks:
                for job in block.jobs:
                    if 0 <= overlap < whole_blocks:  # job n waits for all but the last BLOCKDEP - n blocks
                        written = yield from shared.written.entry(whole_blocks - overlap - 1)
                        moment = max(moment, dependent(written, account, shared.fitted.launch))
                    overlap -= block.completes
                    moment = yield from self._load(job, block, account, moment)
            shared.dispatched.post(moment)
            blocks += len(work.form.blocks)
            whole_blocks += work.form.whole_blocks

    def _load(self, job: Job, block: Block, account: int, moment: Moment) -> Process[Moment]:
        read, space, unloaded = job.read, job.space, self.shared.unloaded
        streamed = block.streamed if job is block.jobs[-1] else ()
        bursts, first = read.bursts if read else 0, None
        while self.free < space - 1e-9 and (bursts or streamed):
            if read and not first and (space > 1 / 2 or read.region in self.distant):
                early = floor(bursts * self.free / space)
                if early > bursts * WORTH_SPLITTING:
                    first, _ = yield from self.ifm.move(read, early, account, moment)
                    bursts -= early
            while not unloaded:
                yield unloaded.news()
            left = unloaded.popleft()
            moment = left if left > moment else moment
            self.free += self.held.popleft()
        self.free -= space
        self.held.append(space)

        opened = last = rest = moment
        if read and bursts:
            opened, last = yield from self.ifm.move(read, bursts, account, moment)
            if job.unpacking:
                self.unpacked = max(self.unpacked, (first or opened)[0]) + job.unpacking
                last = later(last, self.unpacked, last[1])
        for _, move in streamed:
            arrival, rest = yield from self.bypass.move(move, move.bursts, account, moment)
            opened = opened if job.cycles else arrival
        self.shared.loaded.post((first or opened, last, rest))
        return moment


def _takes_accumulator_banks(layout: Shram | None, before: Shram | None) -> bool:
    """Whether a U55's input buffer grows into banks that the operation before still accumulates in."""
    return bool(layout and before and before.accumulator_start and layout.ifm_end > before.accumulator_start)
