"""The weight decoders and the MAC array."""

from npusim.timing.blocks import Block
from npusim.timing.moments import DAWN, MAC, OUTPUT, WEIGHT_DECODE, Moment, later
from npusim.timing.plan import KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit
from npusim.timing.units.shared import Shared
from npusim.timing.waiting import Process


class MacArray:
    """Starts a job once it has its IFM, its first weights and accumulators to add to."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.standard = Prefetcher(shared.wiring, Channel.WEIGHTS, shared.buffers.weights)
        self.fast = Prefetcher(shared.wiring, Channel.WEIGHTS, shared.buffers.fast_weights)

    def _decoder(self, work: KernelWork) -> Prefetcher:
        weights = work.chain[0].weights
        return self.fast if weights and weights.fast else self.standard

    def prefetch(self, work: KernelWork, account: int, time: float) -> None:
        if work.weights:
            self._decoder(work).order(work.weights, work.form.passes, account, time)

    def run(self) -> Process[None]:
        moment = DAWN
        for account, work in self.shared.kernels:
            if work.form.uses_array:
                moment = yield from self._accumulate(work, account, moment)
                moment = (moment[0] + self.shared.fitted.operation, account + MAC, moment)
            else:
                moment = max(moment, (yield from self._pass_by(work)))

    def _pass_by(self, work: KernelWork) -> Process[Moment]:
        shared, loaded = self.shared, self.shared.loaded
        jobs = shared.unloaded.posted + len(work.form.blocks)
        for _block in work.form.blocks:
            while not loaded:
                yield loaded.news()
            first, _, last = loaded.popleft()
            shared.accumulated.post((first if shared.streams else last, last))
        while shared.unloaded.posted < jobs:
            yield shared.unloaded.news()
        _, end = shared.drained[-1]  # such a block is unloaded and drained at once
        return end

    def _accumulate(self, work: KernelWork, account: int, moment: Moment) -> Process[Moment]:
        shared, weights = self.shared, work.weights
        fitted, streams, recorder = shared.fitted, shared.streams, shared.wiring.recorder
        loaded, unloaded, drained = shared.loaded, shared.unloaded, shared.drained
        decoder, decode_cycles = self._decoder(work), work.decode_cycles(shared.npu, fitted)
        held, spare = int(work.form.accumulator_blocks), work.form.accumulator_blocks % 1
        for index, block in enumerate(work.form.blocks):
            # This block takes over the accumulators of that one: all at once, or on a U85 as they come free.
            donor = shared.accumulated.posted - held
            if (emptied := donor - 1 if streams else donor) >= 0:
                _, free = yield from drained.entry(emptied)
                moment = free if free > moment else moment
            closing = _after_last_row(block) if streams else 0.0
            for job in block.jobs:
                while not loaded:
                    yield loaded.news()
                first, last, rest = loaded.popleft()
                ready = (first[0] + (last[0] - first[0]) / block.rows, last[1], first) if streams else last
                start, end, blame = ready if ready > moment else moment, 0.0, 0
                cycles, decoding = job.cycles + fitted.job, decode_cycles * job.weights
                if weights:
                    start, end, blame = yield from decoder.consume(
                        weights,
                        weights.beats * job.weights,
                        cycles if cycles > decoding else decoding,
                        start,
                        0.0,
                        decoding,
                        fitted.lead,
                    )
                moment = (start[0] + cycles, account + MAC, start)
                if decoding > cycles:
                    moment = later(moment, start[0] + decoding, account + WEIGHT_DECODE)
                moment = later(moment, end, blame)
                if streams:
                    moment = later(moment, last[0] + cycles * closing, last[1])
                    if donor >= 0 and job is block.jobs[0]:
                        begun, ended = yield from drained.entry(donor)
                        moment = later(moment, ended[0] - (ended[0] - begun[0]) * spare, ended[1])
                moment = shared.ledger.settle(moment)
                unloaded.post(moment)
                if recorder:
                    recorder.activity(Unit.MAC, start[0], moment[0], cycles, account, index)
                    if weights:
                        recorder.activity(Unit.WEIGHT_DECODER, start[0], moment[0], decoding, account, index)
            opened = done = (moment[0] + fitted.drain, account + OUTPUT, moment)
            if streams:
                opened = (start[0] + (moment[0] - start[0]) / block.groups / block.rows, account + MAC, start)
            shared.accumulated.post((opened, rest if rest > done else done))
        return moment


def _after_last_row(block: Block) -> float:
    """The share of a job that needs the whole IFM: all but the early rows of the first group."""
    return 1 - (1 - 1 / block.rows) / block.groups
