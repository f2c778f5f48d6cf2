"""What the units and ports did when, kept only if someone asks for a trace."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

from npusim.geometry import Box
from npusim.hardware.npu import PortName
from npusim.timing.moments import work_of
from npusim.timing.plan import KernelWork, Work, offsets
from npusim.timing.result import Activity, Channel, OperationSpan, Trace, Transfer, Unit


class Recorder:
    """One stream's events, in the stream's own cycles and accounts."""

    def __init__(self) -> None:
        self.activities: list[tuple[Unit, float, float, float, int, int | None]] = []
        self.transfers: list[tuple[PortName, Channel, bool, float, float, float, int]] = []

    def activity(
        self, unit: Unit, start: float, end: float, busy: float, account: int, block: int | None
    ) -> None:
        self.activities.append((unit, start, end, busy, account, block))

    def transfer(
        self,
        port: PortName,
        channel: Channel,
        writes: bool,
        start: float,
        end: float,
        beats: float,
        account: int,
    ) -> None:
        self.transfers.append((port, channel, writes, start, end, beats, account))

    def extend(
        self, trace: Trace, stream: int, works: Sequence[Work], layers: dict[int, int], span: range
    ) -> None:
        """Add to a trace. The stream ran over a `span` of its cycles, and `layers` are by stream offset."""
        places = [offsets(work) for work in works]
        boxes = cache(lambda index: _boxes(works[index]))

        def cycle(time: float) -> int:
            return min(span.start + int(time), span.stop)

        extents: dict[int, tuple[float, float]] = {}
        for unit, start, end, busy, account, block in self.activities:
            index, first, last = work_of(account), cycle(start), cycle(end)
            box = None if block is None else boxes(index)[block]
            busy = min(round(busy), last - first)
            trace.activities.append(Activity(unit, first, last, layers[places[index][0]], box, busy))
            earliest, latest = extents.get(index, (start, end))
            extents[index] = min(earliest, start), max(latest, end)
        for index, (start, end) in extents.items():
            trace.operations.extend(
                OperationSpan(stream, at, cycle(start), cycle(end), layers[at]) for at in places[index]
            )

        moved: Counter[object] = Counter()
        for port, channel, writes, start, end, beats, account in self.transfers:
            key = port, channel, writes
            before = round(moved[key])  # rounding the running total keeps the sum exact
            moved[key] += beats  # type: ignore[assignment]
            layer = layers[places[work_of(account)][0]]
            trace.transfers.append(
                Transfer(*key, cycle(start), cycle(end + 1), round(moved[key]) - before, layer)
            )


def _boxes(work: Work) -> list[Box]:
    """For each of the plan's blocks. Strips have the box of their whole block."""
    assert isinstance(work, KernelWork)
    whole, boxes, index = list(work.chain[0].blocks()), [], 0
    for block in work.form.blocks:
        boxes.append(whole[index])
        index += block.completes
    return boxes
