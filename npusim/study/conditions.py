"""What a timing rests on: what it keeps in each memory and in which cycles, and what was assumed."""

from functools import cached_property

from npusim.analysis.dataflow import Moment
from npusim.analysis.lifetimes import MemoryMap, memory_map
from npusim.checks.capacity import memory_use
from npusim.program import MODE_GUESS, Stream
from npusim.timing import simulate
from npusim.timing.result import LayerTiming, Timing


def memory_title(name: str) -> str:
    """A memory's name, for a sentence."""
    return {"sram": "SRAM", "ext": "external memory"}.get(name, name)


class Occupancy:
    """It joins a memory map, which counts in moments of the program, to a timing's layers and cycles."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.use = memory_use(timing.program, timing.system)
        self._nodes = [index for index, node in enumerate(timing.program.nodes) if isinstance(node, Stream)]

    @property
    def map(self) -> MemoryMap:
        return memory_map(self.timing.program)

    def live(self, memory: str) -> dict[Moment, int]:
        return self.map.live(self.use[memory].buffers)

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
        return self.map.live([buffer for use in self.use.values() if use.is_sram for buffer in use.buffers])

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


def assumptions(timing: Timing) -> tuple[str, ...]:
    """What nobody chose. A guessed memory mode comes with the cycles of the others, which are simulated."""
    return tuple(
        f"{text} ({_alternatives(timing)}; choose with --memory-mode)"
        if text.startswith(MODE_GUESS) and timing.program.other_memory_modes
        else text
        for text in timing.system.assumed
    )


def _alternatives(timing: Timing) -> str:
    program = timing.program
    systems = {mode: timing.system.replace({"memory_mode": mode}) for mode in program.other_memory_modes}
    possible = {mode: system for mode, system in systems.items() if not any(system.write_faults(program.npu))}
    return ", ".join(f"{mode} gives {simulate(program, s).cycles:,} cycles" for mode, s in possible.items())
