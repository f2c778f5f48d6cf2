"""The units that execute kernel operations: IFM reader, MAC array and output stage."""

from collections import deque
from collections.abc import Sequence

from npusim.hardware.npu import Family, Npu
from npusim.timing.channels import Mover, Wiring
from npusim.timing.constants import SHORT_BUFFER_BEATS, Fitted, buffers
from npusim.timing.moments import (
    DAWN,
    DEPENDENCY,
    MAC,
    OUTPUT,
    WEIGHT_DECODE,
    Ledger,
    Log,
    Moment,
    Process,
    Span,
)
from npusim.timing.plan import KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit

WORTH_SPLITTING = 0.2  # the least part of a job's IFM that is read before there is room for the rest


class Datapath:
    """Jobs and blocks are numbered through the whole stream, so one operation's tail overlaps the next."""

    def __init__(
        self,
        kernels: Sequence[tuple[int, KernelWork]],
        npu: Npu,
        wiring: Wiring,
        fitted: Fitted,
        ledger: Ledger,
    ) -> None:
        self.kernels, self.npu, self.fitted, self.ledger = kernels, npu, fitted, ledger
        self.recorder = wiring.recorder
        self.streams = npu.family is Family.U85  # its stages hand over microblocks, not whole blocks

        sizes = buffers(npu, fitted)
        self.ifm = Mover(wiring, Channel.IFM, sizes.ifm)
        self.bypass = Mover(wiring, Channel.IFM, sizes.bypass) if self.streams else self.ifm
        self.ofm = Mover(wiring, Channel.OFM)
        self.weights = Prefetcher(wiring, Channel.WEIGHTS, sizes.weights)
        self.fast_weights = Prefetcher(wiring, Channel.WEIGHTS, sizes.fast_weights)
        self.scales = Prefetcher(wiring, Channel.SCALES, SHORT_BUFFER_BEATS * npu.cores)

        env = wiring.env
        self.issued: Log[Moment] = Log(env)  # operations
        self.loaded: Log[tuple[Moment, Moment, Moment]] = Log(
            env
        )  # jobs: first and last of the IFM, the rest
        self.unloaded: Log[Moment] = Log(env)  # jobs that have left the input buffer
        self.accumulated: Log[Span] = Log(env)  # blocks
        self.drained: Log[Span] = Log(env)  # blocks that have left the accumulators
        self.written: Log[Moment] = Log(env)  # blocks that memory has acknowledged; strips do not count
        self.finished: Log[Moment] = Log(env)  # operations

    def issue(self, work: KernelWork, account: int, moment: Moment) -> None:
        if work.weights:
            self._weight_buffer(work).order(work.weights, work.form.passes, account, moment[0])
        if work.scales:
            self.scales.order(work.scales, work.form.passes, account, moment[0])
        self.issued.post(moment)

    def _weight_buffer(self, work: KernelWork) -> Prefetcher:
        weights = work.chain[0].weights
        return self.fast_weights if weights and weights.fast else self.weights

    def read_inputs(self) -> Process[None]:
        """Fill the input buffer, a ring, as far ahead as room and BLOCKDEP allow."""
        held: deque[float] = deque()
        free, released, blocks_before, written_before = 1.0, 0, 0, 0
        moment, shram = DAWN, None
        for n, (account, work) in enumerate(self.kernels):
            moment = max(moment, (yield from self.issued.entry(n)))
            kernel = work.chain[0]
            if (
                shram
                and kernel.shram
                and kernel.shram.ifm_end > (shram.accumulator_start or kernel.shram.ifm_end)
            ):
                _, drained = yield from self.drained.entry(blocks_before - 1)  # it takes over their banks
                moment = max(moment, (drained[0], account + DEPENDENCY, ()))
            shram, overlap, completed = kernel.shram, kernel.blockdep, 0
            for block in work.form.blocks:
                for job in block.jobs:
                    if 0 <= overlap < written_before:
                        written = yield from self.written.entry(written_before - overlap - 1)
                        moment = max(moment, (written[0] + self.fitted.launch, account + DEPENDENCY, ()))
                    overlap -= block.completes
                    read, space, _, _ = job
                    streamed = block.streamed if job is block.jobs[-1] else ()
                    bursts, first = read.bursts if read else 0, None
                    while free < space - 1e-9 and (bursts or streamed):
                        if (
                            read
                            and not first
                            and free > space * WORTH_SPLITTING
                            and (early := int(bursts * free / space))
                        ):
                            first, _ = yield from self.ifm.move(read, early, account, moment)
                            bursts -= early
                        moment = max(moment, (yield from self.unloaded.entry(released)))
                        free += held.popleft()
                        released += 1
                    free -= space
                    held.append(space)
                    opened = last = rest = moment
                    if read and bursts:
                        opened, last = yield from self.ifm.move(read, bursts, account, moment)
                    for _, move in streamed:
                        if move.bursts:
                            arrival, done = yield from self.bypass.move(move, move.bursts, account, moment)
                            rest = max(rest, done)
                            if not work.form.uses_array:
                                opened = max(opened, arrival)
                    self.loaded.post((first or opened, last, rest))
                completed += block.completes
            blocks_before += len(work.form.blocks)
            written_before += completed

    def multiply(self) -> Process[None]:
        moment = DAWN
        for account, work in self.kernels:
            if work.form.uses_array:
                moment = yield from self._accumulate(work, account, moment)
                moment = (moment[0] + self.fitted.operation, account + MAC, moment)
                continue
            jobs = len(self.unloaded)
            for job in range(jobs, jobs + len(work.form.blocks)):
                first, _, last = yield from self.loaded.entry(job)
                self.accumulated.post((first if self.streams else last, last))
            yield from self.unloaded.entry(job)

    def _accumulate(self, work: KernelWork, account: int, moment: Moment) -> Process[Moment]:
        """Run an operation's jobs through the weight decoder and the MAC array."""
        fitted, form, weights, streams = self.fitted, work.form, work.weights, self.streams
        buffer, decoding = self._weight_buffer(work), work.decode_cycles(self.npu, fitted)
        whole_blocks, spare = divmod(form.accumulator_blocks, 1)
        for index, block in enumerate(form.blocks):
            # The block whose accumulators this one takes over; the U85 takes each as soon as it is free.
            before = len(self.accumulated) - int(whole_blocks)
            if before >= streams:
                moment = max(moment, (yield from self.drained.entry(before - streams))[1])
            for job in block.jobs:
                first, last, rest = yield from self.loaded.entry(len(self.unloaded))
                cycles = job.cycles + fitted.job
                ready = (first[0] + (last[0] - first[0]) / block.rows, last[1], first) if streams else last
                start, end, blame = ready if ready > moment else moment, 0.0, 0
                decode = decoding * job.weights
                if weights:
                    start, end, blame = yield from buffer.consume(
                        weights,
                        weights.beats * job.weights,
                        max(cycles, decode),
                        start,
                        0,
                        decode,
                        fitted.lead,
                    )
                moment = (start[0] + cycles, account + MAC, start)
                if decode > cycles:
                    moment = (start[0] + decode, account + WEIGHT_DECODE, moment)
                if end > moment[0]:
                    moment = (end, blame, moment)
                if streams:
                    # The first group of microblocks cannot finish before the IFM is all there.
                    if (end := last[0] + cycles * (1 - (1 - 1 / block.rows) / block.groups)) > moment[0]:
                        moment = (end, last[1], moment)
                    if before >= 0 and job is block.jobs[0]:
                        begun, ended = yield from self.drained.entry(before)
                        if (end := ended[0] - (ended[0] - begun[0]) * spare) > moment[0]:
                            moment = (end, ended[1], moment)
                self.ledger.settle(moment)
                self.unloaded.post(moment)
                if self.recorder:
                    self.recorder.activity(Unit.MAC, start[0], moment[0], cycles, account, index)
                    if weights:
                        self.recorder.activity(
                            Unit.WEIGHT_DECODER, start[0], moment[0], decode, account, index
                        )
            done = (moment[0] + fitted.drain, account + OUTPUT, moment)
            opened = done
            if streams:
                opened = (start[0] + (moment[0] - start[0]) / block.groups / block.rows, account + MAC, start)
            self.accumulated.post((opened, rest if rest > done else done))
        return moment

    def output(self) -> Process[None]:
        """Scale each block and write it. Its writes wait for the answers to those of the block before."""
        moment = written = DAWN
        completed = True
        for account, work in self.kernels:
            for index, block in enumerate(work.form.blocks):
                first, last = yield from self.accumulated.entry(len(self.drained))
                start = first if first > moment else moment
                cycles, end, blame = block.output_cycles + self.fitted.block, 0.0, 0
                due = (
                    last[0] + cycles / block.groups / block.rows * work.form.uses_array
                    if last is not first
                    else 0
                )
                if work.scales:
                    start, end, blame = yield from self.scales.consume(
                        work.scales, work.scales.beats * block.scales, cycles, start, until=due
                    )
                moment = (start[0] + cycles, account + OUTPUT, start)
                if due > moment[0]:
                    moment = (due, last[1], moment)
                if end > moment[0]:
                    moment = (end, blame, moment)
                if block.write:
                    after = written if completed and written > start else start
                    _, answer = yield from self.ofm.move(
                        block.write, block.write.bursts, account, after, moment[0]
                    )
                    if self.ofm.sent > moment[0]:
                        moment = (self.ofm.sent, answer[1], moment)
                    written = (answer[0], answer[1], moment)
                else:
                    written = max(written, moment)
                if self.recorder:
                    self.recorder.activity(Unit.OUTPUT, start[0], moment[0], cycles, account, index)
                if not work.form.uses_array:
                    self.ledger.settle(moment)
                    self.unloaded.post(moment)
                self.drained.post((start, moment))
                if completed := block.completes:
                    self.written.post(written)
            self.finished.post(written)
