"""The memory-to-memory DMA."""

from npusim.geometry import ceil_div
from npusim.timing.bursts import Move
from npusim.timing.channels import Mover
from npusim.timing.moments import DAWN, DMA_WAIT, Moment, accounts
from npusim.timing.plan import DmaWork
from npusim.timing.prefetch import Prefetcher
from npusim.timing.result import Channel, Unit
from npusim.timing.units.shared import Shared
from npusim.timing.waiting import Process

PIECE_BEATS = 256  # handed from the reads to the writes at once


class DmaUnit:
    """Copies in order. It reads ahead, into the next copy too, as far as its buffer allows."""

    def __init__(self, shared: Shared) -> None:
        self.shared = shared
        self.source = Prefetcher(shared.wiring, Channel.DMA, shared.buffers.dma)
        self.indexed = Mover(shared.wiring, Channel.DMA, round(shared.buffers.dma))
        self.destination = Mover(shared.wiring, Channel.DMA)

    def prefetch(self, work: DmaWork, account: int, time: float) -> None:
        if work.read and not work.indices:
            self.source.order(work.read, 1, account, time)

    def run(self) -> Process[None]:
        queue, recorder = self.shared.dma_queue, self.shared.wiring.recorder
        moment, done = DAWN, 0.0
        for index, work in enumerate(self.shared.plan.work):
            if isinstance(work, DmaWork):
                account = accounts(index)
                issued = yield from queue.issued.entry(queue.finished.posted)
                begun = max(issued[0], done)
                moment, written = yield from self._copy(work, account, max(moment, issued))
                done = max(written, moment[0], done)
                queue.finished.post((done, account + DMA_WAIT, issued))
                if recorder:
                    recorder.activity(Unit.DMA, begun, done, done - begun, account, None)

    def _copy(self, work: DmaWork, account: int, moment: Moment) -> Process[tuple[Moment, float]]:
        """Gives when the last write is sent, and when it is answered."""
        read, write, indices = work.read, work.write, work.indices
        if indices:  # no address is known until the first index is
            moment, _ = yield from self.indexed.move(indices, indices.bursts, account, moment)
        pieces = ceil_div(max(read.beats if read else 1, write.beats if write else 1), PIECE_BEATS)
        # Data leaves the buffer no faster than it can be written.
        writing = write.beats * self.shared.wiring.ports[write.region].writes.beat_cycles if write else 1
        allowed, written = moment, 0.0
        for piece in range(pieces):
            start, end = moment, moment[0]
            if read and not indices:
                start, end, _ = yield from self.source.consume(
                    read, read.beats / pieces, writing / pieces, moment
                )
            elif read and (bursts := _share(read, piece, pieces)):
                start, (end, _, _) = yield from self.indexed.move(read, bursts, account, allowed)
            if write and (bursts := _share(write, piece, pieces)):
                _, (written, _, _) = yield from self.destination.move(write, bursts, account, start, end)
            moment = (max(end, self.destination.sent), account + DMA_WAIT, ())
        return moment, written


def _share(move: Move, piece: int, pieces: int) -> int:
    return move.bursts * (piece + 1) // pieces - move.bursts * piece // pieces
