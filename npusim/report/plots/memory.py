"""A memory's addresses against time."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from npusim.hardware.npu import KIB
from npusim.hardware.system import PortName
from npusim.memory.lifetimes import Content, MemoryMap, Moment, memory_map
from npusim.memory.preflight import MemoryUse, memory_use
from npusim.program import Purpose, Stream
from npusim.report.colours import ALERT, FAINT
from npusim.report.plots.canvas import Plot, area, rectangles, styled
from npusim.report.plots.timeline import time_axis
from npusim.report.summary import PORT_NAMES
from npusim.report.text import byte_size, short_name
from npusim.study.advice import MEMORY_NAMES
from npusim.timing.result import Timing

_LEGEND = {  # light enough to write on
    "input or output": ("#eedd88", {Content.INPUT, Content.OUTPUT}),
    "activation": ("#77aadd", {Content.ACTIVATION}),
    "rolling buffer": ("#ee8866", {Content.ROLLING_BUFFER}),
    "state": ("#ffaabb", {Content.STATE}),
    "weights and tables": ("#44bb99", {Content.WEIGHTS, Content.SCALES, Content.TABLE, Content.CONSTANT}),
}

Block = tuple[float, float, float, float]  # first and last cycle, lowest and highest KiB


@styled
def memory_lifetimes(timing: Timing, port: PortName = "sram") -> Plot:
    """Each tensor as a block: its addresses, from its first use to its last. Above, how much is live."""
    memory, clock = memory_map(timing.program), _Clock(timing)
    use = memory_use(timing.program, timing.system, memory)[port]
    blocks = list(_blocks(memory, use, clock))
    plot = Plot(5 if blocks else 0.5)
    if not blocks:
        plot.text(0.5, 0.5, f"nothing is kept in {MEMORY_NAMES[port]}", ha="center", color=FAINT)
        return plot
    total, axes = plot.subplots(2, sharex=True, height_ratios=(1, 4))
    axes.set(
        ylim=(0, 1.02 * max(block[3] for *_, block in blocks)), ylabel=f"{PORT_NAMES[port]} address (KiB)"
    )
    axes.grid(False)
    time_axis(axes, timing)
    colours = {}
    for label, (colour, kinds) in _LEGEND.items():
        if shapes := [block for kind, _, block in blocks if kind in kinds]:
            rectangles(axes, shapes, colour, edgecolor="white", linewidth=0.5 if len(blocks) < 300 else 0)
            colours[label] = colour
    for _, name, block in blocks:
        _name(axes, name, block)
    plot.key(colours, *_live(total, memory, use, clock))
    return plot


def _blocks(memory: MemoryMap, use: MemoryUse, clock: "_Clock") -> Iterator[tuple[Content, str, Block]]:
    """Firmware chooses where each buffer goes. Here they are end to end, with the constants on top."""
    writable = [buffer for buffer in use.buffers if buffer.purpose is not Purpose.CONSTANTS]
    *starts, top = accumulate((buffer.size for buffer in writable), initial=0)
    bases = dict(zip(writable, starts, strict=True))
    for item in memory.activations:
        if (base := bases.get(item.buffer)) is not None:
            first = clock.span(item.first)[0]
            last = max(clock.span(item.last)[1], first + clock.end / 500)  # wide enough to see
            yield item.kind, item.name, (first, last, (base + item.start) / KIB, (base + item.end) / KIB)
    if constants := use.needed - top:
        shown = min(constants, top / 5 or constants)  # or they would squash all that changes
        name = f"constants and commands, {byte_size(constants)}{', cut off' if shown < constants else ''}"
        yield Content.CONSTANT, name, (0, clock.end, top / KIB, (top + shown) / KIB)


def _live(axes: Axes, memory: MemoryMap, use: MemoryUse, clock: "_Clock") -> list[Line2D]:
    live = memory.live(use.buffers)
    commands = use.peak - max(live.values(), default=0)
    # Operations overlap, but what is live is known in their order.
    starts = [*accumulate((clock.span(moment)[0] for moment in live), max)] or [0]
    sizes = [(size + commands) / KIB for size in live.values() or [0]]
    area(axes, np.array(sizes), [*starts, max(clock.end, starts[-1])], "#c9cdd4")
    axes.set(ylim=(0, 1.12 * use.needed / KIB), ylabel="live (KiB)")
    axes.grid(False)
    top = starts[sizes.index(max(sizes))], max(sizes)
    return [
        *axes.plot(*top, "D", color=ALERT, markersize=5, clip_on=False, label=f"peak: {byte_size(use.peak)}"),
        axes.axhline(
            use.needed / KIB, color=FAINT, ls="--", lw=0.9, label=f"reserved: {byte_size(use.needed)}"
        ),
    ]


def _name(axes: Axes, name: str, block: Block) -> None:
    first, last, low, high = block
    characters = int(170 * (last - first) / axes.get_xlim()[1])
    if characters >= min(len(name), 12) and high - low > 0.04 * axes.get_ylim()[1]:
        axes.text(
            (first + last) / 2,
            (low + high) / 2,
            short_name(name, characters),
            ha="center",
            va="center",
            size=7,
        )


class _Clock:
    """The cycles of each moment of the memory map."""

    def __init__(self, timing: Timing) -> None:
        self.end = timing.cycles
        nodes = [index for index, node in enumerate(timing.program.nodes) if isinstance(node, Stream)]
        self._spans = {Moment(nodes[s.stream], s.offset): (s.start, s.end) for s in timing.trace.operations}
        self._node_ends: dict[int, int] = {}
        for moment, (_, end) in self._spans.items():
            self._node_ends[moment.node] = max(end, self._node_ends.get(moment.node, 0))

    def span(self, moment: Moment) -> tuple[int, int]:
        if moment in self._spans:
            return self._spans[moment]
        cycle = max((end for node, end in self._node_ends.items() if node < moment.node), default=0)
        return cycle, cycle  # the host takes no time here
