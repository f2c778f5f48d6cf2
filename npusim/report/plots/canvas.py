"""What all plots share: their style, and shapes that stay small in an SVG however many there are."""

import io
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import FuncFormatter
from numpy.typing import ArrayLike, NDArray

from npusim.report.colours import FAINT, GRID, INK

P = ParamSpec("P")

WIDTH = 11  # inches
PLAIN = FuncFormatter(lambda value, _: f"{value:,g}")  # a log axis would show powers
_PATH_DATA = re.compile(r'<path d="[^"]*"')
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


class Plot(Figure):
    """A Figure that a notebook can show without pyplot."""

    def __init__(self, height: float) -> None:
        super().__init__(figsize=(WIDTH, height), layout="constrained")

    def key(self, colours: Mapping[Any, str], *more: Any) -> None:
        """A legend of colours, and of any other artists, above the plot."""
        handles = [*(Patch(color=colour, label=str(name)) for name, colour in colours.items()), *more]
        if handles:
            columns = len(handles) if len(handles) <= 7 else 5
            self.legend(
                handles=handles, loc="outside upper left", ncols=columns, handlelength=1.2, columnspacing=1.4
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
    """Six decimals of a point would be half of a page's bytes."""
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")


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


def area(axes: Axes, heights: NDArray[Any], edges: ArrayLike, colour: str, **style: Any) -> None:
    """Fill under steps, with those of one height joined."""
    changes = np.flatnonzero(np.diff(heights.round(3), prepend=np.nan))
    axes.stairs(heights[changes], np.take(edges, [*changes, -1]), fill=True, color=colour, lw=0, **style)


def say_empty(axes: Axes, text: str) -> None:
    axes.text(0.5, 0.5, text, transform=axes.transAxes, ha="center", va="center", color=FAINT)
    axes.grid(False)
