"""A plot as a page shows it: SVG in the page's colours, and what `plots.js` needs to point at it and zoom."""

import re
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike, NDArray

from npusim.report.colours import themed
from npusim.report.plots.canvas import COARSE, FINE, Mark, Plot, Readout

_POINTS = 72  # in an inch: the SVG's unit
_TAG = re.compile(r"<(?:g|path|text|use) [^>]*>")  # text between tags is a model's, and stays as it is
_GROUP = re.compile(r'^<g id="(?:as ([a-z ]+) \d+|[^"]*)"')


class Interactive(NamedTuple):
    svg: str
    data: dict[str, Any]  # in the SVG's coordinates


def interactive(plot: Plot) -> Interactive:
    if plot.milliseconds is not None:
        _classify(plot)
    svg = _TAG.sub(_for_page, plot._repr_svg_())  # which also settles the layout
    data: dict[str, Any] = {
        "ink": themed(plot.label_colour),
        "marks": [row for axes, marks in plot.marks.items() for row in _marks(axes, marks)],
        "readouts": [_readout(axes, each) for axes, readouts in plot.readouts.items() for each in readouts],
        "edges": [x for x, _ in _place(plot.axes[0], [(x, 0) for x in plot.edges])] if plot.readouts else [],
    }
    if plot.milliseconds is not None:
        first, last = plot.axes[0], plot.axes[-1]
        (left, top), (right, bottom) = _place(first, [(0, 1)], True)[0], _place(last, [(1, 0)], True)[0]
        data["time"] = {"box": [left, right, top, bottom], "milliseconds": plot.milliseconds}
        data["stretches"] = [[*row[:2], *row[4:]] for row in _marks(last, plot.stretches)]
    return Interactive(svg, data)


def _classify(plot: Plot) -> None:
    """Say what zooming stretches, and what it replaces. matplotlib writes no class, so an id carries it."""
    numbers = count()
    for axes in plot.axes:
        kinds = {
            "shape": axes.patches,
            "pin": [line for line in axes.lines if line.get_marker() != "None"],
            "unzoomed": [
                axes.xaxis,
                *(text for text in axes.texts if text.get_transform() is axes.transData),
            ],
        }
        for kind, artists in kinds.items():
            for artist in artists:
                level = artist.get_label() if artist.get_label() in (COARSE, FINE) else ""
                artist.set_gid(f"as {f'{kind} {level}'.strip()} {next(numbers)}")
                artist.set_visible(True)


def _for_page(tag: re.Match[str]) -> str:
    """Groups lose their ids, which every plot of a page would repeat."""
    text = _GROUP.sub(lambda group: f'<g class="{group[1]}"' if group[1] else "<g", tag[0])
    return re.sub(r"(?<=: )#[0-9a-f]{6}\b", lambda colour: themed(colour[0]), text)


def _place(axes: Axes, points: ArrayLike, relative: bool = False) -> list[list[float]]:
    figure = axes.get_figure(root=True)
    assert figure
    to_inches = (axes.transAxes if relative else axes.transData) - figure.dpi_scale_trans
    inches: NDArray[Any] = to_inches.transform(np.reshape(points, (-1, 2)))
    placed: list[list[float]] = ((inches * (1, -1) + (0, figure.get_figheight())) * _POINTS).round(2).tolist()
    return placed


def _marks(axes: Axes, marks: list[Mark]) -> list[list[Any]]:
    """As left, right, top, bottom, item, text and label."""
    corners = _place(axes, [(mark.left, mark.bottom, mark.right, mark.top) for mark in marks])
    return [
        [*sorted((x0, x1)), *sorted((y0, y1)), *mark[4:]]
        for mark, (x0, y0), (x1, y1) in zip(marks, corners[::2], corners[1::2], strict=True)
    ]


def _readout(axes: Axes, readout: Readout) -> dict[str, Any]:
    """Values are whole hundredths."""
    return {
        "band": sorted(y for _, y in _place(axes, [(0, readout.bottom), (0, readout.top)])),
        "values": {name: (100 * each).round().astype(int).tolist() for name, each in readout.values.items()},
        "unit": readout.unit,
    }
