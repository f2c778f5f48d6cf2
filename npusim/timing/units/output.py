"""The output stage, with its scales and its writes."""

from npusim.operations import BRICK
from npusim.timing.channels import Mover
from npusim.timing.constants import SCALE_BUFFER_BEATS
from npusim.timing.moments import DAWN, OUTPUT, later
from npusim.timing.plan import KernelWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit
from npusim.timing.units.shared import Shared
from npusim.timing.waiting import Process
from npusim.weights.scales import RECORD_BYTES


class OutputUnit:
    """Scales each block and writes it. Its writes wait for the answers to those of the block before."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.scales = Prefetcher(shared.wiring, Channel.SCALES, SCALE_BUFFER_BEATS * shared.npu.cores)
        self.held_beats = (
            BRICK * RECORD_BYTES / shared.npu.timing.bus_bytes
        )  # records in use have left the buffer
        self.ofm = Mover(shared.wiring, Channel.OFM)

    def prefetch(self, work: KernelWork, account: int, time: float) -> None:
        if work.scales:
            self.scales.order(work.scales, work.form.passes, account, time)

    def run(self) -> Process[None]:
        shared, recorder = self.shared, self.shared.wiring.recorder
        accumulated, drained = shared.accumulated, shared.drained
        moment = written = answered = DAWN
        for account, work in shared.kernels:
            scales, uses_array, final = work.scales, work.form.uses_array, len(work.form.blocks) - 1
            for index, block in enumerate(work.form.blocks):
                # It follows the MAC array, or the inputs, through the block.
                while not accumulated:
                    yield accumulated.news()
                first, last = accumulated.popleft()
                start, end, blame = first if first > moment else moment, 0.0, 0
                cycles = block.output_cycles + shared.fitted.block
                due = last[0] + cycles / block.groups / block.rows if uses_array else last[0]
                if scales:
                    beats = (scales.beats - work.scale_filler) * block.scales
                    start, end, blame = yield from self.scales.consume(
                        scales,
                        beats,
                        cycles,
                        start,
                        due,
                        beats if beats < cycles else cycles,
                        self.held_beats,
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

                if not uses_array:
                    moment = shared.ledger.settle(moment)
                    shared.unloaded.post(moment)
                drained.post((start, moment))
                if block.completes:
                    shared.written.post(answered := written)
                if index == final:
                    shared.kernel_queue.finished.post(written)
                if scales and work.scale_filler and block.deepest:  # only later scales wait for it
                    yield from self.scales.consume(scales, work.scale_filler, 1, moment)
