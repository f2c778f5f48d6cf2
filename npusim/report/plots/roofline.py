"""How near each layer comes to what the MAC array and the memories allow."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter

from npusim.hardware.npu import PORTS, PortName
from npusim.report.colours import CAUSES, FAINT, INK, PAPER
from npusim.report.plots.canvas import PLAIN, Mark, Plot, label_dots, say_empty, styled
from npusim.report.timing_text import PORT_NAMES, costliest, main_cause
from npusim.timing.result import Cause, Timing

LABELLED = 5  # layers


@styled
def roofline(timing: Timing) -> Plot:
    """A roof for each memory. A dot is a layer with MACs, sized by cycles and coloured by main cause."""
    plot = Plot(3.8)
    panels = plot.subplots(1, 2, sharey=True)
    causes = set().union(*(_roof(plot, axes, timing, port) for port, axes in zip(PORTS, panels, strict=True)))
    rates = [layer.macs / layer.cycles for layer in timing.layers if layer.macs and layer.cycles]
    panels[0].set(
        ylabel="MACs per cycle",
        ylim=(min([timing.npu.peak_macs / 16, *rates]) / 2, timing.npu.peak_macs * 3.5),
    )
    for axes in panels:
        label_dots(axes, {f"#{mark.item}": (mark.left, mark.top) for mark in plot.marks[axes][:LABELLED]})
    plot.key({cause: colour for cause, colour in CAUSES.items() if cause in causes})
    return plot


def _roof(plot: Plot, axes: Axes, timing: Timing, port: PortName) -> set[Cause]:
    limit, peak = timing.ports[port].limit, timing.npu.peak_macs
    dots = []
    for index, layer in costliest(timing, len(timing.layers)).items():  # small dots end up on top
        moved = layer.ports[port].read_bytes + layer.ports[port].write_bytes
        if layer.macs and moved and (cause := main_cause(layer)):
            dots.append((layer.macs / moved, layer.macs / layer.cycles, layer.cycles, cause, index))

    ridge = peak / limit
    reach = [ridge, *(dot[0] for dot in dots)]
    x = np.array([min(reach) / 4, ridge, max(reach) * 4])
    axes.loglog(x, np.minimum(x * limit, peak), color=INK, linewidth=1.1)
    axes.annotate(
        f"{peak} MACs per cycle", (x[-1], peak), (-3, 8), textcoords="offset points", ha="right", color=FAINT
    )
    axes.set(xlim=x[::2], xlabel="MACs per byte", title=f"{PORT_NAMES[port]} port: {limit:.3g} B per cycle")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PLAIN)
        axis.set_minor_formatter(NullFormatter())
    if not dots:
        say_empty(axes, "no layer with MACs uses this port")
        return set()
    intensity, rate, cycles, causes, _ = zip(*dots, strict=True)
    areas = 10 + np.array(cycles) / cycles[0] * min(220, 1500 / len(dots) ** 0.5)
    axes.scatter(
        intensity, rate, areas, [CAUSES[cause] for cause in causes], alpha=0.85, edgecolors=PAPER, lw=0.5
    )
    plot.marks[axes] = [
        Mark(x, x, y, y, index, f"{x:,.1f} MACs per byte, {y:,.1f} MACs per cycle")
        for x, y, *_, index in dots
    ]
    return set(causes)
