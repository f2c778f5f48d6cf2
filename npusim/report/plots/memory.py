"""A memory's addresses against time."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from npusim.analysis.lifetimes import Content
from npusim.program import Purpose
from npusim.report.colours import ALERT, FAINT
from npusim.report.plots.canvas import Plot, area, rectangles, styled
from npusim.report.plots.timeline import time_axis
from npusim.report.text import byte_size, short_name
from npusim.report.timing_text import PORT_NAMES
from npusim.study.conditions import Occupancy, memory_title
from npusim.timing.result import Timing
from npusim.units import KIB

_LEGEND = {  # light enough to write on
    "input or output": ("#eedd88", {Content.INPUT, Content.OUTPUT}),
    "activation": ("#77aadd", {Content.ACTIVATION}),
    "rolling buffer": ("#ee8866", {Content.ROLLING_BUFFER}),
    "state": ("#ffaabb", {Content.STATE}),
    "weights and tables": ("#44bb99", {Content.WEIGHTS, Content.SCALES, Content.TABLE, Content.CONSTANT}),
}


class _Block(NamedTuple):
    kind: Content
    name: str
    first: float  # cycle
    last: float
    low: float  # KiB
    high: float


@styled
def memory_lifetimes(timing: Timing, port: str = "sram") -> Plot:
    """Each tensor as a block: its addresses, from its first use to its last. Above, how much is live."""
    memory, port = Occupancy(timing), timing.system.memory(port).name
    blocks = list(_blocks(memory, port))
    plot = Plot(5 if blocks else 0.5)
    if not blocks:
        plot.text(0.5, 0.5, f"nothing is kept in {memory_title(port)}", ha="center", color=FAINT)
        return plot
    total, axes = plot.subplots(2, sharex=True, height_ratios=(1, 4))
    axes.set(
        ylim=(0, 1.02 * max(block.high for block in blocks)),
        ylabel=f"{PORT_NAMES.get(port, port)} address (KiB)",
    )
    axes.grid(False)
    time_axis(axes, timing)
    colours = {}
    for label, (colour, kinds) in _LEGEND.items():
        if shapes := [(b.first, b.last, b.low, b.high) for b in blocks if b.kind in kinds]:
            rectangles(axes, shapes, colour, edgecolor="white", linewidth=0.5 if len(blocks) < 300 else 0)
            colours[label] = colour
    _label(axes, blocks)
    plot.key(colours, *_live(total, memory, port))
    return plot


def _blocks(memory: Occupancy, port: str) -> Iterator[_Block]:
    """Firmware chooses where each buffer goes. Here they are end to end, with the constants on top."""
    use, end = memory.use[port], memory.timing.cycles
    writable = [buffer for buffer in use.buffers if buffer.purpose is not Purpose.CONSTANTS]
    *starts, top = accumulate((buffer.size for buffer in writable), initial=0)
    bases = dict(zip(writable, starts, strict=True))
    for item in memory.map.activations:
        if (base := bases.get(item.buffer)) is not None:
            first = memory.span(item.first)[0]
            last = max(memory.span(item.last)[1], first + end / 500)  # wide enough to see
            yield _Block(
                item.kind, item.name, first, last, (base + item.start) / KIB, (base + item.end) / KIB
            )
    if constants := use.needed - top:
        shown = min(constants, top / 5 or constants)  # or they would squash all that changes
        name = (
            f"constants and commands, {byte_size(constants)}{', not to scale' if shown < constants else ''}"
        )
        yield _Block(Content.CONSTANT, name, 0, end, top / KIB, (top + shown) / KIB)


def _live(axes: Axes, memory: Occupancy, port: str) -> list[Line2D]:
    use, live = memory.use[port], memory.live(port)
    commands = use.peak - max(live.values(), default=0)
    # Operations overlap, but what is live is known in their order.
    starts = [*accumulate((memory.span(moment)[0] for moment in live), max)] or [0]
    sizes = [(size + commands) / KIB for size in live.values() or [0]]
    area(axes, np.array(sizes), [*starts, max(memory.timing.cycles, starts[-1])], "#c9cdd4")
    axes.set(ylim=(0, 1.12 * use.needed / KIB), ylabel="live (KiB)")
    axes.grid(False)
    top = starts[sizes.index(max(sizes))], max(sizes)
    peak = axes.plot(
        *top, "D", color=ALERT, markersize=5, clip_on=False, label=f"peak: {byte_size(use.peak)}"
    )
    label = f"reserved: {byte_size(use.needed)}"
    return [*peak, axes.axhline(use.needed / KIB, color=FAINT, ls="--", lw=0.9, label=label)]


def _label(axes: Axes, blocks: Sequence[_Block]) -> None:
    """Name the blocks with room for it. One that is computed in place overlaps another; the longer wins."""
    character, line = axes.get_xlim()[1] / 170, 0.04 * axes.get_ylim()[1]
    taken: list[Bbox] = []
    for block in sorted(blocks, key=lambda block: block.first - block.last):
        room = int((block.last - block.first) / character)
        if room < min(len(block.name), 12) or block.high - block.low <= line:
            continue
        text = short_name(block.name, room)
        x, y, width = (block.first + block.last) / 2, (block.low + block.high) / 2, len(text) * character
        extent = Bbox.from_bounds(x - width / 2, y - line / 2, width, line)
        if not any(map(extent.overlaps, taken)):
            taken.append(extent)
            axes.text(x, y, text, ha="center", va="center", size=7)
