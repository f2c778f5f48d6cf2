"""The output stage, with its scales and its writes."""

from npusim.timing.channels import Mover
from npusim.timing.constants import SHORT_BUFFER_BEATS
from npusim.timing.moments import DAWN, OUTPUT, Process, later
from npusim.timing.plan import KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit
from npusim.timing.units.shared import Shared


class OutputUnit:
    """Scales each block and writes it. Its writes wait for the answers to those of the block before."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.scales = Prefetcher(shared.wiring, Channel.SCALES, SHORT_BUFFER_BEATS * shared.npu.cores)
        self.ofm = Mover(shared.wiring, Channel.OFM)

    def prefetch(self, work: KernelWork, account: int, time: float) -> None:
        if work.scales:
            self.scales.order(work.scales, work.form.passes, account, time)

    def run(self) -> Process[None]:
        shared, recorder = self.shared, self.shared.wiring.recorder
        moment = written = answered = DAWN
        for account, (_, _, form, _, scales) in shared.kernels:
            for index, block in enumerate(form.blocks):
                first, last = yield from shared.accumulated.entry(len(shared.drained))
                start, end, blame = first if first > moment else moment, 0.0, 0
                cycles = block.output_cycles + shared.fitted.block
                due = last[0] + cycles / block.groups / block.rows if form.uses_array else last[0]
                if scales:
                    start, end, blame = yield from self.scales.consume(
                        scales, scales.beats * block.scales, cycles, start, due
                    )
                moment = later(later((start[0] + cycles, account + OUTPUT, start), due, last[1]), end, blame)
                if write := block.write:
                    after = answered if answered > start else start
                    _, answer = yield from self.ofm.move(write, write.bursts, account, after, moment[0])
                    moment = later(moment, self.ofm.sent, answer[1])
                    written = (answer[0], answer[1], moment)
                else:
                    written = max(written, moment)
                if recorder:
                    recorder.activity(Unit.OUTPUT, start[0], moment[0], cycles, account, index)
                if not form.uses_array:
                    shared.ledger.settle(moment)
                    shared.unloaded.post(moment)
                shared.drained.post((start, moment))
                if block.completes:
                    shared.written.post(answered := written)
            shared.kernel_queue.finished.post(written)
