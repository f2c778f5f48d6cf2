"""The output stage, with its scales and its writes."""

from npusim.operations import BRICK
from npusim.timing.blocks import Block
from npusim.timing.channels import Mover
from npusim.timing.constants import SCALE_BUFFER_BEATS
from npusim.timing.moments import DAWN, OUTPUT, Moment, Process, Span, later
from npusim.timing.plan import KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit
from npusim.timing.units.shared import Shared
from npusim.weights.scales import RECORD_BYTES


class OutputUnit:
    """Scales each block and writes it. Its writes wait for the answers to those of the block before."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.scales = Prefetcher(shared.wiring, Channel.SCALES, SCALE_BUFFER_BEATS * shared.npu.cores)
        self.held_beats = BRICK * RECORD_BYTES / shared.npu.beat_bytes  # records in use have left the buffer
        self.ofm = Mover(shared.wiring, Channel.OFM)

    def prefetch(self, work: KernelWork, account: int, time: float) -> None:
        if work.scales:
            self.scales.order(work.scales, work.form.passes, account, time)

    def run(self) -> Process[None]:
        shared, recorder = self.shared, self.shared.wiring.recorder
        moment = written = answered = DAWN
        for account, work in shared.kernels:
            for index, block in enumerate(work.form.blocks):
                cycles = block.output_cycles + shared.fitted.block
                start, moment = yield from self._scale(work, block, cycles, account, moment)
                if write := block.write:
                    after = answered if answered > start else start
                    _, answer = yield from self.ofm.move(write, write.bursts, account, after, moment[0])
                    moment = later(moment, self.ofm.sent, answer[1])
                    written = (answer[0], answer[1], moment)
                else:
                    written = max(written, moment)
                if recorder:
                    recorder.activity(Unit.OUTPUT, start[0], moment[0], cycles, account, index)

                if not work.form.uses_array:
                    shared.ledger.settle(moment)
                    shared.unloaded.post(moment)
                shared.drained.post((start, moment))
                if block.completes:
                    shared.written.post(answered := written)
                if index == len(work.form.blocks) - 1:
                    shared.kernel_queue.finished.post(written)
                if work.scales and work.scale_filler and block.deepest:  # only later scales wait for it
                    yield from self.scales.consume(work.scales, work.scale_filler, 1, moment)

    def _scale(
        self, work: KernelWork, block: Block, cycles: float, account: int, free: Moment
    ) -> Process[Span]:
        """Follow the MAC array, or the inputs, through a block."""
        first, last = yield from self.shared.accumulated.entry(len(self.shared.drained))
        start, end, blame = first if first > free else free, 0.0, 0
        due = last[0] + cycles / block.groups / block.rows if work.form.uses_array else last[0]
        if work.scales:
            beats = (work.scales.beats - work.scale_filler) * block.scales
            start, end, blame = yield from self.scales.consume(
                work.scales, beats, cycles, start, due, beats if beats < cycles else cycles, self.held_beats
            )
        return start, later(later((start[0] + cycles, account + OUTPUT, start), due, last[1]), end, blame)
