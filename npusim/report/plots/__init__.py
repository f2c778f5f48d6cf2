"""Each plot is a function that gives a matplotlib Figure, whose `savefig` writes PNG or SVG."""

from npusim.report.plots.layers import costliest_layers, layer_cycles
from npusim.report.plots.memory import memory_lifetimes
from npusim.report.plots.pareto import pareto_front
from npusim.report.plots.responses import response
from npusim.report.plots.roofline import roofline
from npusim.report.plots.timeline import port_bandwidth, unit_timeline

__all__ = [
    "costliest_layers",
    "layer_cycles",
    "memory_lifetimes",
    "pareto_front",
    "port_bandwidth",
    "response",
    "roofline",
    "unit_timeline",
]
