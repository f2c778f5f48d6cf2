"""A memory's addresses against time."""

from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from npusim.hardware.system import PortName
from npusim.memory.lifetimes import Content, Moment, memory_map
from npusim.memory.preflight import memory_use
from npusim.program import Purpose, Stream
from npusim.report.colours import ALERT, FAINT, INK
from npusim.report.plots.canvas import Plot, rectangles, say_empty, styled
from npusim.report.plots.timeline import time_axis
from npusim.report.summary import PORT_NAMES
from npusim.report.text import byte_size, short_name
from npusim.timing.result import Timing

KIB = 1024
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
    """Each tensor as a block: its addresses, from its first use to its last. A line adds up what is live."""
    memory, clock = memory_map(timing.program), _Clock(timing)
    use = memory_use(timing.program, timing.system, memory)[port]
    buffers = sorted(use.buffers, key=lambda buffer: buffer.purpose is Purpose.CONSTANTS)
    bases = dict(zip(buffers, accumulate((buffer.size for buffer in buffers), initial=0), strict=False))
    blocks: list[tuple[Content, str, Block]] = []
    for a in memory.activations:
        if a.buffer in bases:
            first = clock.span(a.first)[0]
            last = max(clock.span(a.last)[1], first + timing.cycles / 500)  # wide enough to see
            blocks.append(
                (
                    a.kind,
                    a.name,
                    (first, last, (bases[a.buffer] + a.start) / KIB, (bases[a.buffer] + a.end) / KIB),
                )
            )
    if constants := [base for buffer, base in bases.items() if buffer.purpose is Purpose.CONSTANTS]:
        blocks.append(
            (
                Content.CONSTANT,
                "constants and commands",
                (0, timing.cycles, constants[0] / KIB, use.needed / KIB),
            )
        )

    plot = Plot(4.4)
    axes = plot.subplots()
    colours = {}
    for label, (colour, kinds) in _LEGEND.items():
        if shapes := [block for kind, _, block in blocks if kind in kinds]:
            rectangles(axes, shapes, colour, edgecolor="white", linewidth=0.6 if len(blocks) < 300 else 0)
            colours[label] = colour
    axes.set(ylim=(0, 1.1 * max(use.needed, 16) / KIB), ylabel=f"{PORT_NAMES[port]} address (KiB)")
    axes.grid(False)
    time_axis(axes, timing)
    if not blocks:
        say_empty(axes, "nothing is kept in this memory")
        return plot
    for _, name, block in blocks:
        _name(axes, name, block)

    live = memory.live(use.buffers)
    commands = use.peak - max(live.values(), default=0)
    steps = [*sorted((clock.span(moment)[0], (size + commands) / KIB) for moment, size in live.items())]
    lines = _levels(axes, steps, timing.cycles, use.peak, use.needed)
    plot.key(colours, *lines)
    return plot


def _levels(axes: Axes, steps: list[tuple[int, float]], end: int, peak: int, needed: int) -> list[Line2D]:
    lines = [
        axes.axhline(
            needed / KIB, color=FAINT, linestyle="--", linewidth=0.9, label=f"reserved: {byte_size(needed)}"
        )
    ]
    if steps:
        cycles, sizes = zip(*steps, (end, steps[-1][1]), strict=True)
        lines += axes.step(cycles, sizes, where="post", color=INK, linewidth=0.9, label="live")
        at, highest = max(steps, key=lambda step: step[1])
        lines += axes.plot(
            at, highest, "D", color=ALERT, markersize=5, clip_on=False, label=f"peak: {byte_size(peak)}"
        )
    return lines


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
