"""A memory's addresses against time."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.transforms import Bbox

from npusim.analysis.lifetimes import Content
from npusim.report.captions import block_caption
from npusim.report.colours import ALERT, FAINT, ON_LIGHT, SHADE
from npusim.report.memory_layout import MemoryLayout, PlacedTensor
from npusim.report.plots.canvas import Mark, Plot, area, rectangles, styled
from npusim.report.plots.timeline import time_axis
from npusim.report.text import byte_size, short_name
from npusim.report.timing_text import PORT_NAMES
from npusim.study.conditions import memory_title
from npusim.timing.result import Timing
from npusim.units import KIB

MOST_MARKS = 3000  # of blocks, and of steps in the strip

_EDGE = "#44506a"  # the same on a dark page, since the blocks are
_LEGEND = {  # light enough to write on
    "input or output": ("#eedd88", {Content.INPUT, Content.OUTPUT}),
    "activation": ("#77aadd", {Content.ACTIVATION}),
    "rolling buffer": ("#ee8866", {Content.ROLLING_BUFFER}),
    "state": ("#ffaabb", {Content.STATE}),
    "weights and tables": ("#44bb99", {Content.WEIGHTS, Content.SCALES, Content.TABLE, Content.CONSTANT}),
}


@styled
def memory_lifetimes(timing: Timing, port: str = "sram") -> Plot:
    """Each tensor as a block: its addresses, from its first use to its last. Above, how much is live."""
    port = timing.system.memory(port).name
    layout = MemoryLayout(timing, port)
    marks = [(block.kind, _mark(timing, block, block.size)) for block in layout.tensors]
    if constants := layout.constants:
        shown = min(constants.size, constants.address / 5 or constants.size)  # or they would squash the rest
        label = f"{constants.name}, {byte_size(constants.size)}{', not to scale' * (shown < constants.size)}"
        marks.append((constants.kind, _mark(timing, constants, shown)._replace(label=label)))
    plot = Plot(4.6 if marks else 0.5)
    if not marks:
        plot.text(0.5, 0.5, f"nothing is kept in {memory_title(port)}", ha="center", color=FAINT)
        return plot
    total, axes = plot.subplots(2, sharex=True, height_ratios=(1, 4))
    axes.set(
        ylim=(0, 1.02 * max(mark.top for _, mark in marks)),
        ylabel=f"{PORT_NAMES.get(port, port)} address (KiB)",
    )
    axes.grid(False)
    time_axis(plot, axes, timing)
    colours, plot.label_colour = {}, ON_LIGHT
    for label, (colour, kinds) in _LEGEND.items():
        if shapes := [mark[:4] for kind, mark in marks if kind in kinds]:
            rectangles(axes, shapes, colour, edgecolor=_EDGE, linewidth=0.3)  # which shows the briefest too
            colours[label] = colour
    plot.marks[axes] = sorted((mark for _, mark in marks), key=_area, reverse=True)[:MOST_MARKS]
    _label(axes, plot.marks[axes])
    plot.key(colours, *_live(plot, total, layout))
    return plot


def _mark(timing: Timing, block: PlacedTensor, size: float) -> Mark:
    box = block.first, block.last, block.address / KIB, (block.address + size) / KIB
    return Mark(*box, block.layer, block_caption(timing, block), short_name(block.name))


def _area(mark: Mark) -> float:
    return (mark.right - mark.left) * (mark.top - mark.bottom)


def _live(plot: Plot, axes: Axes, layout: MemoryLayout) -> list[Line2D]:
    use = layout.use
    starts, ends, sizes = np.array([step for step in layout.steps if step[1] > step[0]] or [(0, 1, 0)]).T
    changes = np.flatnonzero(np.diff(sizes, prepend=-1))
    edges, sizes, top = np.append(starts[changes], ends[-1]), sizes[changes], 1.12 * use.needed / KIB
    area(axes, sizes / KIB, edges, SHADE)
    steps = zip(edges, edges[1:], sizes, strict=False)
    marks = (Mark(start, end, 0, top, None, f"{byte_size(size)} live") for start, end, size in steps)
    plot.marks[axes] = sorted(marks, key=_area, reverse=True)[:MOST_MARKS]
    axes.set(ylim=(0, top), ylabel="live (KiB)")
    axes.grid(False)
    label = f"peak: {byte_size(use.peak)}"
    peak = axes.plot(layout.peak_time, use.peak / KIB, "D", color=ALERT, ms=5, clip_on=False, label=label)
    label = f"reserved: {byte_size(use.needed)}"
    return [*peak, axes.axhline(use.needed / KIB, color=FAINT, ls="--", lw=0.9, label=label)]


def _label(axes: Axes, marks: Sequence[Mark]) -> None:
    """Name the blocks with room for it. One that is computed in place overlaps another; the longer wins."""
    character, line = axes.get_xlim()[1] / 125, 0.05 * axes.get_ylim()[1]
    taken: list[Bbox] = []
    for mark in sorted(marks, key=lambda mark: mark.left - mark.right):
        room = int((mark.right - mark.left) / character)
        if room < min(len(mark.label), 12) or mark.top - mark.bottom <= line:
            continue
        text = short_name(mark.label, max(room, 4))
        x, y, width = (mark.left + mark.right) / 2, (mark.bottom + mark.top) / 2, len(text) * character
        extent = Bbox.from_bounds(x - width / 2, y - line / 2, width, line)
        if not any(map(extent.overlaps, taken)):
            taken.append(extent)
            axes.text(x, y, text, ha="center", va="center", size=8, color=ON_LIGHT)
