"""What all plots share: their style, and shapes that stay small in an SVG however many there are."""

import io
import re
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike, NDArray

from npusim.report.colours import FAINT, GRID, INK, PAPER

P = ParamSpec("P")

WIDTH = 9  # inches, so that its text can still be read on a page of 640 pixels
COARSE, FINE = "coarse", "fine"  # label shapes that are drawn twice: a page shows the fine ones as it zooms
PLAIN = FuncFormatter(lambda value, _: f"{value:,g}")  # a log axis would show powers
_PATH_DATA = re.compile(r'<path d="([^"]*)"')
_LEGEND_CHARACTERS = 125  # that fit in one row
STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": FAINT,
    "axes.grid": True,
    "axes.labelcolor": FAINT,
    "axes.linewidth": 0.6,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": GRID,
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "text.color": INK,
    "text.parse_math": False,  # a $ in a tensor's name is only a $
    "xtick.color": FAINT,
    "ytick.color": FAINT,
}


class Mark(NamedTuple):
    """A box of a plot that a page can point at, in its axes' data coordinates. A dot is a box of no size."""

    left: float
    right: float
    bottom: float
    top: float
    item: int | None = None  # the layer or sweep point that it belongs to
    text: str = ""  # what to say of it, before what is said of its item
    label: str = ""  # what to write in it, once zooming has made room


class Readout(NamedTuple):
    """Values over time, which a page gives for the pointer's place between two heights."""

    bottom: float
    top: float
    values: Mapping[str, NDArray[Any]]  # between the plot's edges
    unit: str


class Plot(Figure):
    """A Figure that a notebook can show without pyplot, and that tells a page what its shapes stand for."""

    def __init__(self, height: float) -> None:
        super().__init__(figsize=(WIDTH, height), layout="constrained")
        self.marks: dict[Axes, list[Mark]] = defaultdict(list)
        self.readouts: dict[Axes, list[Readout]] = defaultdict(list)
        self.label_colour = INK  # of the marks' labels
        self.edges: NDArray[Any] = np.zeros(0)
        self.stretches: list[Mark] = []  # of time, each through all the axes
        self.milliseconds: float | None = None  # that its x axis spans, if that is time

    def key(self, colours: Mapping[Any, str], *more: Any) -> None:
        """A legend of colours, and of any other artists, above the plot."""
        handles = [*(Patch(color=colour, label=str(name)) for name, colour in colours.items()), *more]
        if handles:
            fits = sum(len(str(handle.get_label())) + 7 for handle in handles) <= _LEGEND_CHARACTERS
            self.legend(
                handles=handles,
                loc="outside upper left",
                ncols=len(handles) if fits else min(5, (len(handles) + 1) // 2),
                handlelength=1.2,
                columnspacing=1.4,
            )

    def _repr_svg_(self) -> str:
        """Text stays text, and the same plot always gives the same bytes."""
        text = io.StringIO()
        with (
            matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "npusim"}),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the viewer's fonts draw it
            self.savefig(text, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
        return _PATH_DATA.sub(_shortened, "<svg" + text.getvalue().partition("<svg")[2])


def _shortened(path: re.Match[str]) -> str:
    """Six decimals of a point, and the coordinate that a step leaves alone, would be most of a page."""
    commands, at = [], ["", ""]
    for line in re.sub(r"(\.\d\d)\d+", r"\1", path[1]).splitlines():
        command, *point = line.split() or [""]
        if command == "L" and point[1] == at[1]:
            commands.append(f"H{point[0]}")
        elif command == "L" and point[0] == at[0]:
            commands.append(f"V{point[1]}")
        else:
            commands.append(command + " ".join(point))
        at = point[-2:] or ["", ""]
    return f'<path d="{"".join(commands)}"'


def styled(draw: Callable[P, Plot]) -> Callable[P, Plot]:
    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Plot:
        with matplotlib.rc_context(STYLE):
            return draw(*args, **kwargs)

    return in_style


def rectangles(axes: Axes, boxes: Iterable[Sequence[float]], colour: str, **style: Any) -> None:
    """Draw each (left, right, bottom, top), all as one path. It leaves the axes' limits alone."""
    corners = np.array([[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, x1, y0, y1 in boxes], float)
    if len(corners):
        path = Path.make_compound_path_from_polys(corners)
        axes.add_artist(PathPatch(path, facecolor=colour, **{"linewidth": 0} | style)).set_in_layout(False)


def area(
    axes: Axes, heights: NDArray[Any], edges: ArrayLike, colour: str, baseline: float = 0, **style: Any
) -> None:
    """Fill under steps, with those of one height joined."""
    changes = np.flatnonzero(np.diff(heights.round(3), prepend=np.nan))
    x, y = np.take(edges, [*changes, -1]).repeat(2), np.r_[baseline, heights[changes].repeat(2), baseline]
    axes.add_artist(PathPatch(Path(np.c_[x, y]), facecolor=colour, lw=0, **style)).set_in_layout(False)
    axes.update_datalim([(x[0], y.min()), (x[-1], y.max())])
    axes.autoscale_view()


def label_dots(axes: Axes, dots: Mapping[str, tuple[float, float]]) -> None:
    """In order, those that would not cover another label. Call it once the limits are set."""
    halo = {"facecolor": PAPER, "alpha": 0.7, "linewidth": 0, "pad": 0.6}
    placed: list[NDArray[Any]] = []
    for text, dot in dots.items():
        at = (axes.transScale + axes.transLimits).transform(dot)
        if all((abs(at - other) > (0.1, 0.055)).any() for other in placed):
            label = axes.annotate(text, dot, (8, -3), textcoords="offset points", size=8, bbox=halo)
            label.set_in_layout(False)
            placed.append(at)


def say_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=FAINT)
    axes.grid(False)
