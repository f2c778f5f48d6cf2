"""One memory over time: its tensors as blocks, how much is live, and what makes the peak."""

from collections import defaultdict
from itertools import accumulate, pairwise
from typing import NamedTuple

from npusim.analysis.dataflow import Moment
from npusim.analysis.lifetimes import Allocation, Content, layers_by_moment
from npusim.program import Buffer, CpuOperator, Framework, Program, Purpose, Stream
from npusim.program.nodes import ARENA, FAST_SCRATCH
from npusim.report.series import pauses, span, time_of
from npusim.report.text import short_name
from npusim.study.conditions import Occupancy
from npusim.timing.result import Timing


class PlacedTensor(NamedTuple):
    kind: Content
    name: str
    layer: int | None
    address: int
    size: int
    first: float  # in the time of `series`
    last: float


class MemoryLayout:
    """Firmware chooses where each buffer goes. Here they are end to end, with the constants on top.

    Operations overlap, but what is live is known in their order. So each has the cycles that its layer is
    given for it, and blocks, live bytes and the peak all follow that one clock.
    """

    def __init__(self, timing: Timing, memory: str) -> None:
        occupancy = Occupancy(timing)
        self.timing, self.use = timing, occupancy.use[memory]
        writable = [buffer for buffer in self.use.buffers if buffer.purpose is not Purpose.CONSTANTS]
        (bases, top), live = _laid_out(timing.program, writable), occupancy.map.live(writable)
        spans = _spans(timing, occupancy.map.moments)

        def block(each: Allocation) -> PlacedTensor:
            place = bases[each.buffer] + each.start, each.end - each.start
            return PlacedTensor(
                each.kind, each.name, each.layer, *place, spans[each.first][0], spans[each.last][1]
            )

        size = max(self.use.peak - max(live.values(), default=0), 0)
        constants = PlacedTensor(Content.CONSTANT, "constants and commands", None, top, size, 0, span(timing))
        self.constants = constants if size else None
        self.tensors = [block(each) for each in occupancy.map.activations if each.buffer in bases]
        self.steps = [(*spans[moment], count + size) for moment, count in live.items()]  # start, end, bytes

        # Of the moments at the peak, the longest has the layer that is most worth naming.
        peak = max(live, key=lambda at: (live[at], spans[at][1] - spans[at][0]), default=Moment(0))
        self._peak = peak
        self.peak_time = sum(spans.get(peak, (0, 0))) / 2
        self.peak_layer = timing.program.memo(layers_by_moment).get(peak)
        self.at_peak = [*map(block, occupancy.map.alive(peak, writable)), *([constants] if size else [])]

    @property
    def peak_place(self) -> str:
        """For a sentence."""
        nodes = self.timing.program.nodes
        if self.peak_layer is not None:
            return f"in layer #{self.peak_layer}, {short_name(self.timing.layers[self.peak_layer].name)}"
        if 0 <= self._peak.node < len(nodes) and isinstance(node := nodes[self._peak.node], CpuOperator):
            return f"in the CPU's {short_name(node.operator)}, {short_name(node.name)}"
        return "before the run" if self._peak.node < 0 else "after the run"

    @property
    def shared_at_peak(self) -> int:
        """The bytes that two of the peak's tensors take in turn, as when one is computed over the other."""
        return sum(block.size for block in self.at_peak) - self.use.peak


def _laid_out(program: Program, buffers: list[Buffer]) -> tuple[dict[Buffer, int], int]:
    """Where each starts, and where the last ends. ExecuTorch's delegates take turns in one scratch."""
    streams = program.streams if program.deployment.framework is Framework.EXECUTORCH else ()
    extents = ((region, extent) for stream in streams for region, extent in stream.regions.items())
    shared = {extent.buffer: region for region, extent in extents if region in (ARENA, FAST_SCRATCH)}
    places = defaultdict[Buffer | int, list[Buffer]](list)
    for buffer in buffers:
        places[shared.get(buffer, buffer)].append(buffer)
    bases, top = dict[Buffer, int](), 0
    for sharing in places.values():
        bases |= dict.fromkeys(sharing, top)
        top += max(buffer.size for buffer in sharing)
    return bases, top


def _spans(timing: Timing, moments: tuple[Moment, ...]) -> dict[Moment, tuple[float, float]]:
    """Each lasts from the end of the one before, so that together they cover the inference."""
    nodes, ends = timing.program.nodes, {Moment(p.operator.node): p.end for p in pauses(timing) if p.operator}
    streams = ((number, node) for number, node in enumerate(nodes) if isinstance(node, Stream))
    for (number, stream), cycles in zip(streams, timing.details.operation_ends(), strict=True):
        times = time_of(timing, cycles, ends=True).tolist()
        ends |= {Moment(number, at): time for at, time in zip(stream.decoded.offsets, times, strict=False)}
    ends[Moment(len(nodes))] = span(timing)
    edges = [*accumulate((ends.get(moment, 0) for moment in moments), max, initial=0.0)]
    return dict(zip(moments, pairwise(edges), strict=True))
