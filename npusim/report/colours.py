"""Colours that colour-blind readers can tell apart: Paul Tol's muted scheme, and Okabe and Ito's."""

from itertools import cycle

from npusim.timing.result import Cause, Channel

INK, FAINT, GRID, ACCENT, ALERT = "#1f2430", "#6b7280", "#e5e7eb", "#332288", "#b3261e"
PAPER, SHADE, WASH = "#ffffff", "#d1d5db", "#eef0f3"
ON_LIGHT, ON_DARK = "#111111", "#fefefe"  # for text on a fill that is the same on a dark page

# In the order of Cause: the NPU's units, then greens for SRAM, reds for external memory, and the waits.
# A cause that is added after them takes a colour from SERIES.
_MUTED = "#332288 #88ccee #aa4499 #117733 #44aa99 #882255 #cc6677 #ddcc77 #999933 #bbbbbb"
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")

CAUSES = dict(zip(Cause, cycle([*_MUTED.split(), *SERIES])))
CHANNELS = dict(zip(Channel, cycle(SERIES)))
NPU = SERIES[0]
HOST = {"CPU": "#ee7733", "driver": "#777777"}

# What takes a colour's place on a dark page. The others show well on both.
DARK = {
    INK: "#e3e6ec",
    FAINT: "#a0a7b4",
    GRID: "#333945",
    ACCENT: "#8f80f0",
    ALERT: "#ff8a80",
    PAPER: "#15181e",
    SHADE: "#4a5160",
    WASH: "#272c36",
    "#117733": "#2a9448",
    "#882255": "#b03a6e",
    "#aa4499": "#d07ac4",
}


def themed(colour: str) -> str:
    """For CSS: the colour, or its dark counterpart where the page defines that."""
    return f"var(--{colour[1:]},{colour})" if colour in DARK else colour
