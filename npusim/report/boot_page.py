"""A whole boot as a self-contained page."""

import numpy as np
from matplotlib.ticker import EngFormatter
from numpy.typing import NDArray

from npusim.firmware.result import Boot
from npusim.report import boot as boot_text
from npusim.report import plots
from npusim.report.colours import ACCENT, ALERT, INK, SERIES
from npusim.report.pages import render
from npusim.report.plots.canvas import Plot, area, styled

_BINS = 1100


def boot_page(boot: Boot) -> str:
    return render("boot", boot=boot, boot_text=boot_text, plots=plots, timeline=boot_timeline(boot))


@styled
def boot_timeline(boot: Boot) -> Plot:
    """How busy the CPU and the NPU are from the reset to the end, with a tick at the start of each job."""
    edges = np.linspace(0, max(boot.cycles, 1), _BINS + 1)
    jobs = [(job.run.start, job.run.start + job.run.cycles) for job in boot.jobs]
    rows = {"CPU": (1 - _shares(list(boot.waits), edges), SERIES[0]), "NPU": (_shares(jobs, edges), ACCENT)}
    plot = Plot(2.1)
    for axes, (name, (busy, colour)) in zip(plot.subplots(2, sharex=True), rows.items(), strict=True):
        area(axes, busy, edges, colour)
        axes.set(xlim=(0, edges[-1]), ylim=(0, 1.25), yticks=[])
        axes.set_ylabel(name, rotation=0, ha="right", va="center", color=INK)
    for has_failed, colour in ((False, INK), (True, ALERT)):
        starts = np.array([job.run.start for job in boot.jobs if bool(job.run.fault) == has_failed])
        axes.vlines(edges[np.unique(np.searchsorted(edges, starts, "right") - 1)], 1.05, 1.25, colour, lw=1)
    axes.set_xlabel("cycles since the reset")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return plot


def _shares(spans: list[tuple[int, int]], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """How much of each bin some spans cover, which are in order and apart."""
    times = np.array([(0, 0), *spans], float).ravel()
    covered = np.cumsum(np.diff(times, prepend=0) * (np.arange(len(times)) % 2))  # up to each of the times
    return np.asarray(np.diff(np.interp(edges, times, covered)) / np.diff(edges))
