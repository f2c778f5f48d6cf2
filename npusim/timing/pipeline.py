"""The NPU as SimPy processes: command parser, DMA, three readers, MAC array and output stage."""

from math import ceil, inf

import simpy

from npusim.errors import StreamError
from npusim.hardware.npu import Family, Npu
from npusim.operations import Queue, Wait
from npusim.timing.channels import Mover, Prefetcher
from npusim.timing.constants import Fitted, design
from npusim.timing.moments import (
    COMMAND_ISSUE,
    DAWN,
    DEPENDENCY,
    DMA_WAIT,
    MAC,
    OUTPUT,
    WEIGHT_DECODE,
    Ledger,
    Log,
    accounts,
)
from npusim.timing.plan import DmaWork, KernelWork, Plan
from npusim.timing.port import Port
from npusim.timing.result import Channel, Unit


class Pipeline:
    def __init__(
        self, plan: Plan, npu: Npu, ports: dict[int, Port], fitted: Fitted, traced: bool = False
    ) -> None:
        self.plan, self.npu, self.fitted = plan, npu, fitted
        self.env = env = simpy.Environment()
        self.ledger = Ledger(len(plan.work) + 1)
        self.transfers = [] if traced else None
        self.activities = [] if traced else None
        self.is_u85 = npu.family is Family.U85
        self.sizes = sizes = design(npu)
        self.kernels = [(accounts(i), w) for i, w in enumerate(plan.work) if isinstance(w, KernelWork)]
        self.dmas = [(accounts(i), w) for i, w in enumerate(plan.work) if isinstance(w, DmaWork)]

        def reader(channel, room):
            return Mover(env, ports, channel, False, fitted.read, room, self.transfers)

        beat = npu.beat_bytes
        self.commands = Prefetcher(reader(Channel.COMMANDS, fitted.command_bytes / beat))
        self.weights = Prefetcher(
            reader(Channel.WEIGHTS, sizes.weight_beats or fitted.weight_bytes * npu.cores / beat)
        )
        self.fast_weights = Prefetcher(reader(Channel.WEIGHTS, sizes.fast_weight_beats))
        self.scales = Prefetcher(reader(Channel.SCALES, fitted.scale_bytes * npu.cores / beat))
        self.source = Prefetcher(reader(Channel.DMA, sizes.dma_beats or fitted.dma_bytes / beat))
        self.ifm = reader(Channel.IFM, sizes.ifm_beats or fitted.ifm_bytes / beat)
        self.ifm_stream = reader(Channel.IFM, sizes.stream_beats) if self.is_u85 else self.ifm
        self.ofm = Mover(env, ports, Channel.OFM, True, fitted.write, inf, self.transfers)
        self.destination = Mover(env, ports, Channel.DMA, True, fitted.write, inf, self.transfers)

        self.issued = {queue: Log(env) for queue in Queue}
        self.finished = {queue: Log(env) for queue in Queue}
        self.loaded = Log(env)  # jobs
        self.unloaded = Log(env)
        self.accumulated = Log(env)  # blocks
        self.drained = Log(env)
        self.written = Log(env)  # hardware blocks

    def run(self) -> int:
        units = (
            self.parse(),
            self.fetch_commands(),
            self.read_dma(),
            self.write_dma(),
            self.fetch_ifm(),
            self.fetch_weights(),
            self.fetch_scales(),
            self.multiply(),
            self.output(),
        )
        processes = [self.env.process(unit) for unit in units]
        self.env.run()
        if any(process.is_alive for process in processes):
            raise StreamError("deadlock", 0)
        return self.ledger.settled

    def fetch_commands(self):
        yield from self.commands.fetch(self.plan.commands, 1, 0, (self.fitted.start, COMMAND_ISSUE, ()))

    def parse(self):
        npu, beat = self.npu, self.npu.beat_bytes
        moment, parsed = DAWN, 0
        account = 0
        works = self.plan.work
        for i, work in enumerate(works):
            if not isinstance(work, Wait):
                account = accounts(i)
            end = work.offset + 4
            _, moment = yield from self.commands.consume(
                (end - parsed) / beat, (end - parsed) / 4 * self.fitted.parse, account + COMMAND_ISSUE, moment
            )
            parsed = end
            moment = (moment[0], account + COMMAND_ISSUE, self.blocked if i else ())
            if isinstance(work, Wait):
                moment = yield from self.hold(work.queue, work.outstanding, moment, account)
            else:
                queue, depth = (
                    (Queue.DMA, npu.outstanding_dmas)
                    if isinstance(work, DmaWork)
                    else (Queue.KERNEL, npu.outstanding_kernels)
                )
                moment = yield from self.hold(queue, depth - 1, moment, account)
                self.issued[queue].post((moment[0] + self.fitted.launch, account + COMMAND_ISSUE, moment))
            self.blocked = moment
        if (rest := self.plan.commands.beats - parsed / beat) > 0:
            _, moment = yield from self.commands.consume(rest, 1, account + COMMAND_ISSUE, moment)
        for queue in Queue:
            if count := len(self.issued[queue]):
                moment = max(moment, (yield from self.finished[queue].entry(count - 1)))
        self.ledger.settle(moment)

    def hold(self, queue, outstanding, moment, account):
        if (index := len(self.issued[queue]) - outstanding - 1) >= 0:
            done = yield from self.finished[queue].entry(index)
            if done > moment:
                return done if queue is Queue.DMA else (done[0], account + DEPENDENCY, ())
        return moment

    def read_dma(self):
        for n, (account, dma) in enumerate(self.dmas):
            moment = yield from self.issued[Queue.DMA].entry(n)
            if dma.indices:
                moment, _ = yield from self.source.mover.move(dma.indices, dma.indices.beats, account, moment)
            if dma.read:
                yield from self.source.fetch(dma.read, 1, account, moment)

    def write_dma(self):
        done = DAWN
        for n, (account, dma) in enumerate(self.dmas):
            issued = yield from self.issued[Queue.DMA].entry(n)
            moment = last = max(issued, self.destination.free)
            pieces = ceil(dma.read.beats / self.source.half(dma.read)) if dma.read else 1
            left = dma.read.beats if dma.read else 1
            for _ in range(pieces):
                start = moment
                beats = left
                if dma.read:
                    beats = min(left, self.source.half(dma.read))
                    start, moment = last = yield from self.source.consume(beats, beats, account, moment)
                    last = moment
                    left -= beats
                if dma.write:
                    _, last = yield from self.destination.move(
                        dma.write,
                        dma.write.beats * beats / (dma.read.beats if dma.read else 1),
                        account,
                        start,
                        moment[0],
                    )
                    moment = max(moment, self.destination.free)
            done = (max(last[0], done[0]), account + DMA_WAIT, issued)
            if self.activities is not None:
                self.activities.append((Unit.DMA, issued[0], done[0], account, None))
            self.finished[Queue.DMA].post(done)

    def fetch_weights(self):
        for n, (account, work) in enumerate(self.kernels):
            if work.weights:
                issued = yield from self.issued[Queue.KERNEL].entry(n)
                buffer = self.fast_weights if work.chain[0].weights.fast else self.weights
                yield from buffer.fetch(work.weights, work.passes, account, issued)

    def fetch_scales(self):
        for n, (account, work) in enumerate(self.kernels):
            if work.scales:
                issued = yield from self.issued[Queue.KERNEL].entry(n)
                yield from self.scales.fetch(work.scales, work.passes, account, issued)

    def fetch_ifm(self):
        blocks_before = 0
        for n, (account, work) in enumerate(self.kernels):
            moment = yield from self.issued[Queue.KERNEL].entry(n)
            ahead = work.chain[0].blockdep
            channel = self.ifm if work.uses_array else self.ifm_stream
            for block in work.blocks:
                for job in block.jobs:
                    if ahead >= 0 and (index := blocks_before - ahead - 1) >= 0:
                        written = yield from self.written.entry(index)
                        moment = max(moment, (written[0] + self.fitted.launch, account + DEPENDENCY, ()))
                    if block.completes:
                        ahead -= 1
                    first = last = moment
                    if job.reads:
                        if (index := len(self.loaded) - work.ifm_slots) >= 0:
                            moment = max(moment, (yield from self.unloaded.entry(index)))
                        for k, (place, move) in enumerate(job.reads):
                            if move.beats:
                                opened, arrived = yield from (self.ifm_stream if k else channel).move(
                                    move, move.beats, account, moment
                                )
                                last = max(last, arrived)
                                if not (k and work.uses_array):
                                    first = max(first, opened)
                    self.loaded.post((first, last))
                blocks_before += 0
            blocks_before += sum(block.completes for block in work.blocks)

    def decode_cycles(self, work):
        """For one pass over the weights."""
        weights = work.chain[0].weights
        size = work.weights.beats * self.npu.beat_bytes
        if weights.fast:
            return max(size / 32, work.weight_count / 64)
        return min(
            max(size / len(weights.streams) / self.fitted.decode, work.weight_count / 32),
            work.weight_count / 8,
        )

    def multiply(self):
        moment = DAWN
        fitted, settle = self.fitted, self.ledger.settle
        jobs = 0
        for account, work in self.kernels:
            if not work.uses_array:
                for block in work.blocks:
                    span = yield from self.loaded.entry(jobs)
                    jobs += 1
                    self.accumulated.post(span)
                yield from self.unloaded.entry(jobs - 1)
                continue
            if work.weights:
                buffer = self.fast_weights if work.chain[0].weights.fast else self.weights
                decode = self.decode_cycles(work)
            for b, block in enumerate(work.blocks):
                if (index := len(self.accumulated) - work.accumulator_slots) >= 0:
                    moment = max(moment, (yield from self.drained.entry(index)))
                for job in block.jobs:
                    first, last = yield from self.loaded.entry(jobs)
                    jobs += 1
                    cycles = job.cycles + fitted.job
                    if self.is_u85 and (X.stream_conv or not work.chain[0].function.reduces_depth):
                        ready = (first[0] + (last[0] - first[0]) / block.rows, last[1], last[2])
                    else:
                        ready = last
                    start = moment = max(moment, ready)
                    if work.weights:
                        decoding = decode * job.weights
                        start, end = yield from buffer.consume(
                            work.weights.beats * job.weights,
                            max(cycles, decoding),
                            account + WEIGHT_DECODE,
                            moment,
                        )
                        moment = (start[0] + cycles, account + MAC, start)
                        if decoding > cycles:
                            moment = (start[0] + decoding, account + WEIGHT_DECODE, moment)
                        if end[0] > moment[0] + 1e-6:
                            moment = (end[0], buffer.blame, moment)
                    else:
                        moment = (start[0] + cycles, account + MAC, start)
                    if (tail := last[0] + cycles / block.rows) > moment[0]:
                        moment = (tail, last[1], moment)
                    settle(moment)
                    if self.activities is not None:
                        self.activities.append((Unit.MAC, start[0], moment[0], account, b))
                        if work.weights:
                            self.activities.append(
                                (Unit.WEIGHT_DECODER, start[0], start[0] + decoding, account, b)
                            )
                    self.unloaded.post(moment)
                done = (moment[0] + fitted.drain, account + OUTPUT, moment)
                if self.is_u85 and (X.stream_out or not work.chain[0].function.reduces_depth):
                    parts = (
                        block.rows
                        if not work.chain[0].function.reduces_depth
                        else ceil(block.channels / work.chain[0].microblock.c)
                    )
                    self.accumulated.post(
                        (
                            (start[0] + (moment[0] - start[0]) / parts + fitted.drain, account + MAC, start),
                            done,
                        )
                    )
                else:
                    self.accumulated.post((done, done))

    def output(self):
        moment = DAWN
        blocks = 0
        fitted = self.fitted
        for account, work in self.kernels:
            for b, block in enumerate(work.blocks):
                first, last = yield from self.accumulated.entry(blocks)
                blocks += 1
                if not (self.is_u85 or work.uses_array):
                    first = last
                begin = moment = max(moment, first)
                cycles = block.output_cycles + fitted.block
                scales = work.scales.beats * block.channels / work.chain[0].shape.c if work.scales else 0
                pieces = ceil(scales / self.scales.half(work.scales)) if scales else 1
                for piece in range(pieces):
                    start = moment
                    if scales:
                        start, moment = yield from self.scales.consume(
                            scales / pieces, cycles / pieces, account + OUTPUT, moment
                        )
                    else:
                        moment = (moment[0] + cycles, account + OUTPUT, moment)
                    if last is not first:
                        due = (
                            first[0]
                            + (last[0] - first[0]) * (piece + 1) / pieces
                            + cycles / pieces / block.rows * work.uses_array
                        )
                        if due > moment[0]:
                            moment = (due, last[1], moment)
                    written = moment
                    if block.write:
                        _, written = yield from self.ofm.move(
                            block.write, block.write.beats / pieces, account, start, moment[0]
                        )
                        if self.ofm.free[0] > moment[0]:
                            moment = (*self.ofm.free[:2], moment)
                        written = (written[0], written[1], moment)
                if self.activities is not None:
                    self.activities.append((Unit.OUTPUT, begin[0], moment[0], account, b))
                if not work.uses_array:
                    self.ledger.settle(moment)
                    self.unloaded.post(moment)
                self.drained.post(moment)
                if block.completes:
                    self.written.post(written)
            self.finished[Queue.KERNEL].post(written)


class X:
    stream_conv = True
    stream_out = True
