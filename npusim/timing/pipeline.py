"""One stream's run: the command parser and the DMA queue, and the SimPy environment that all units share."""

from collections.abc import Mapping

import simpy

from npusim.errors import StreamError
from npusim.hardware.npu import Npu
from npusim.operations import Queue, Wait
from npusim.timing.channels import Mover, Wiring
from npusim.timing.constants import SHORT_BUFFER_BEATS, Fitted, buffers
from npusim.timing.datapath import Datapath
from npusim.timing.moments import (
    COMMAND_ISSUE,
    DAWN,
    DEPENDENCY,
    DMA_WAIT,
    Ledger,
    Log,
    Moment,
    Process,
    accounts,
)
from npusim.timing.plan import DmaWork, KernelWork, Plan
from npusim.timing.port import Port
from npusim.timing.prefetch import Prefetcher
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel, Unit

WORD = 4  # bytes of commands that the parser takes each cycle
DMA_PIECE = 256  # beats that are handed from a DMA's reads to its writes at once


class Pipeline:
    def __init__(
        self,
        plan: Plan,
        npu: Npu,
        ports: Mapping[int, Port],
        fitted: Fitted,
        recorder: Recorder | None = None,
    ) -> None:
        self.plan, self.npu, self.fitted, self.recorder = plan, npu, fitted, recorder
        self.env = simpy.Environment()
        self.ledger = Ledger(len(plan.work) + 1)
        wiring = Wiring(self.env, ports, fitted.delay, recorder)
        kernels = [(accounts(i), work) for i, work in enumerate(plan.work) if isinstance(work, KernelWork)]
        self.datapath = Datapath(kernels, npu, wiring, fitted, self.ledger)

        self.commands = Prefetcher(wiring, Channel.COMMANDS, SHORT_BUFFER_BEATS)
        room = buffers(npu, fitted).dma
        self.source = Prefetcher(wiring, Channel.DMA, room)
        self.indices = Mover(wiring, Channel.DMA, round(room))
        self.destination = Mover(wiring, Channel.DMA)
        self.dmas_issued: Log[Moment] = Log(self.env)
        self.dmas_finished: Log[Moment] = Log(self.env)
        self.parsed = 0  # bytes

    def run(self) -> Ledger:
        path = self.datapath
        units = self._parse(), self._copy(), path.read_inputs(), path.multiply(), path.output()
        processes = [self.env.process(unit) for unit in units]
        self.env.run()
        if any(process.is_alive for process in processes):
            raise StreamError(
                "the cycle model has deadlocked: every unit waits for another", max(self.parsed - WORD, 0)
            )
        return self.ledger

    def _parse(self) -> Process[None]:
        env, npu, path = self.env, self.npu, self.datapath
        account, moment = 0, (self.fitted.start, COMMAND_ISSUE, ())
        self.commands.order(self.plan.commands, 1, account, moment[0])
        for i, work in enumerate(self.plan.work):
            if isinstance(work, Wait):
                moment = yield from self._read_to(work.offset + WORD, account, moment)
                moment = yield from self._hold(work.queue, work.outstanding, account, moment)
                continue
            account = accounts(i)
            moment = yield from self._read_to(work.offset + WORD, account, moment)
            if isinstance(work, DmaWork):
                moment = yield from self._hold(Queue.DMA, npu.outstanding_dmas - 1, account, moment)
            else:
                moment = yield from self._hold(Queue.KERNEL, npu.outstanding_kernels - 1, account, moment)
            issued = (moment[0] + self.fitted.launch, account + COMMAND_ISSUE, moment)
            if issued[0] > env.now:
                yield env.timeout(issued[0] - env.now)
            if isinstance(work, KernelWork):
                path.issue(work, account, issued)
            else:
                if work.read and not work.indices:
                    self.source.order(work.read, 1, account, issued[0])
                self.dmas_issued.post(issued)
        moment = yield from self._read_to(self.plan.commands.beats * npu.beat_bytes, account, moment)
        for issues, finishes in (self.dmas_issued, self.dmas_finished), (path.issued, path.finished):
            if issues:
                moment = max(moment, (yield from finishes.entry(len(issues) - 1)))
        self.ledger.settle(moment)

    def _read_to(self, offset: int, account: int, moment: Moment) -> Process[Moment]:
        size, self.parsed = offset - self.parsed, max(offset, self.parsed)
        if size <= 0:
            return moment
        _, end, _ = yield from self.commands.consume(
            self.plan.commands, size / self.npu.beat_bytes, size / WORD, moment
        )
        return end, account + COMMAND_ISSUE, moment

    def _hold(self, queue: Queue, outstanding: int, account: int, moment: Moment) -> Process[Moment]:
        """Wait until no more than so many operations of a queue are unfinished."""
        is_dma = queue is Queue.DMA
        issued, finished = (
            (self.dmas_issued, self.dmas_finished)
            if is_dma
            else (self.datapath.issued, self.datapath.finished)
        )
        if len(issued) <= outstanding:
            return moment
        done = yield from finished.entry(len(issued) - outstanding - 1)
        return max(moment, done if is_dma else (done[0], account + DEPENDENCY, ()))

    def _copy(self) -> Process[None]:
        moment = done = DAWN
        dmas = [(accounts(i), work) for i, work in enumerate(self.plan.work) if isinstance(work, DmaWork)]
        for n, (account, (_, read, write, indices)) in enumerate(dmas):
            issued = yield from self.dmas_issued.entry(n)
            moment = start = max(moment, issued)
            begun = max(issued[0], done[0])
            if indices:
                moment, _ = yield from self.indices.move(indices, indices.bursts, account, moment)
            pieces = -(-max(read.beats if read else 1, write.beats if write else 1) // DMA_PIECE)
            finish = moment[0]
            for piece in range(pieces):
                start, end = moment, moment[0]
                if read and indices:
                    if bursts := _part(read.bursts, piece, pieces):
                        start, (end, _, _) = yield from self.indices.move(
                            read, bursts, account, (self.indices.sent, 0, ())
                        )
                elif read:
                    start, end, _ = yield from self.source.consume(read, read.beats / pieces, 1, moment)
                if write and (bursts := _part(write.bursts, piece, pieces)):
                    _, (finish, _, _) = yield from self.destination.move(write, bursts, account, start, end)
                moment = (max(end, self.destination.sent), account + DMA_WAIT, ())
            done = (max(finish, moment[0], done[0]), account + DMA_WAIT, issued)
            self.dmas_finished.post(done)
            if self.recorder:
                self.recorder.activity(Unit.DMA, begun, done[0], done[0] - begun, account, None)


def _part(total: int, piece: int, pieces: int) -> int:
    return total * (piece + 1) // pieces - total * piece // pieces
