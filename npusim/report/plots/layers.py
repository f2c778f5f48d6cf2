"""Cycles per layer, by cause."""

from collections.abc import Iterator, Sequence

from matplotlib.ticker import EngFormatter, MaxNLocator

from npusim.report.colours import CAUSES, FAINT, INK
from npusim.report.plots.canvas import Mark, Plot, rectangles, styled
from npusim.report.text import percent, short_name
from npusim.report.timing_text import costliest, share
from npusim.timing.result import Cause, LayerTiming, Timing


@styled
def layer_cycles(timing: Timing) -> Plot:
    """Every layer in order: its cycles stacked by cause, above its MAC utilisation."""
    layers = timing.layers
    half = 0.4 if len(layers) <= 200 else 0.5  # gaps narrower than a pixel would only shimmer
    plot = Plot(3.9)
    cycles, usage = plot.subplots(2, sharex=True, height_ratios=(3, 1))
    for cause, segments in _stacks(layers):
        rectangles(cycles, ((i - half, i + half, low, high) for i, low, high in segments), CAUSES[cause])
    rectangles(usage, ((i - half, i + half, 0, layer.utilisation) for i, layer in enumerate(layers)), FAINT)
    cycles.set(ylim=(0, 1.04 * max((layer.cycles for layer in layers), default=1)), ylabel="cycles")
    cycles.yaxis.set_major_formatter(EngFormatter(sep=""))
    margin = max(0.7, (9 - len(layers)) / 2)
    usage.set(xlim=(-margin, len(layers) - 1 + margin), xlabel="layer", ylabel="MAC use")
    usage.set_ylim(0, 1.1 * max([0.01, *(layer.utilisation for layer in layers)]))
    ticks = MaxNLocator(20, integer=True, steps=[1, 2, 5, 10]).tick_values(0, len(layers))
    usage.set_xticks([tick for tick in ticks if 0 <= tick < len(layers)])
    usage.yaxis.set_major_formatter(lambda value, _: f"{100 * value:g}%")
    for axes in (cycles, usage):
        axes.grid(False, axis="x")
        plot.marks[axes] = [Mark(i - 0.5, i + 0.5, 0, axes.get_ylim()[1], i) for i in range(len(layers))]
    plot.key({cause: CAUSES[cause] for cause, _ in _stacks(layers)})
    return plot


@styled
def costliest_layers(timing: Timing, count: int = 12) -> Plot:
    """The layers with the most cycles, by name."""
    chosen = costliest(timing, count)
    layers = list(chosen.values())
    plot = Plot(0.95 + 0.22 * len(layers))
    axes = plot.subplots()
    for cause, segments in _stacks(layers):
        rectangles(axes, ((low, high, row - 0.36, row + 0.36) for row, low, high in segments), CAUSES[cause])
    for row, layer in enumerate(layers):
        usage = f", MAC use {percent(layer.utilisation)}" if layer.macs else ""
        note = f"{percent(share(layer.cycles, timing))}{usage}"
        axes.annotate(note, (layer.cycles, row), (5, -3), textcoords="offset points", color=FAINT, size=8)
    axes.set_yticks(
        range(len(layers)), [f"{short_name(layer.name)} #{i}" for i, layer in chosen.items()], color=INK
    )
    axes.set(
        xlim=(0, 1.32 * max([1, *(layer.cycles for layer in layers)])),
        ylim=(len(layers) - 0.4, -0.6),
        xlabel="cycles",
    )
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    plot.marks[axes] = [Mark(*axes.get_xlim(), row - 0.5, row + 0.5, i) for row, i in enumerate(chosen)]
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    plot.key({cause: CAUSES[cause] for cause, _ in _stacks(layers)})
    return plot


def _stacks(layers: Sequence[LayerTiming]) -> Iterator[tuple[Cause, list[tuple[int, int, int]]]]:
    """For each cause that occurs, the (position, from, to) of its part in each layer's bar."""
    levels = [0] * len(layers)
    for cause in Cause:
        segments = []
        for position, layer in enumerate(layers):
            if cycles := layer.causes.get(cause):
                segments.append((position, levels[position], levels[position] + cycles))
                levels[position] += cycles
        if segments:
            yield cause, segments
