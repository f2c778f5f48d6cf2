"""What a timed program keeps in each memory, and in which cycles."""

from functools import cached_property

from npusim.hardware.system import PortName
from npusim.memory.lifetimes import memory_map
from npusim.memory.preflight import memory_use
from npusim.memory.touch import Moment
from npusim.program import Stream
from npusim.timing.result import LayerTiming, Timing

MEMORY_NAMES: dict[PortName, str] = {"sram": "SRAM", "ext": "external memory"}


class Occupancy:
    """It joins a memory map, which counts in moments of the program, to a timing's layers and cycles."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.map = memory_map(timing.program)
        self.use = memory_use(timing.program, timing.system, self.map)
        self._nodes = [index for index, node in enumerate(timing.program.nodes) if isinstance(node, Stream)]

    def live(self, port: PortName) -> dict[Moment, int]:
        return self.map.live(self.use[port].buffers)

    def sram_bytes(self, layer: LayerTiming) -> int:
        """The most that is live while a layer runs."""
        moments = (Moment(self._nodes[stream], offset) for stream, offset in layer.operations)
        return max((self._live_sram.get(moment, 0) for moment in moments), default=0)

    def span(self, moment: Moment) -> tuple[int, int]:
        """Its first and last cycle. The host takes none, and so acts when the stream before it ends."""
        if moment in self._spans:
            return self._spans[moment]
        cycle = max((end for node, end in self._node_ends.items() if node < moment.node), default=0)
        return cycle, cycle

    @cached_property
    def _live_sram(self) -> dict[Moment, int]:
        return self.live("sram")

    @cached_property
    def _spans(self) -> dict[Moment, tuple[int, int]]:
        operations = self.timing.trace.operations
        return {Moment(self._nodes[span.stream], span.offset): (span.start, span.end) for span in operations}

    @cached_property
    def _node_ends(self) -> dict[int, int]:
        ends: dict[int, int] = {}
        for moment, (_, end) in self._spans.items():
            ends[moment.node] = max(end, ends.get(moment.node, 0))
        return ends
