"""Colours that colour-blind readers can tell apart: Paul Tol's muted scheme, and Okabe and Ito's."""

from itertools import cycle

from npusim.timing.result import Cause, Channel

INK, FAINT, GRID, ACCENT, ALERT = "#1f2430", "#6b7280", "#e5e7eb", "#332288", "#b3261e"

# In the order of Cause: the NPU's units, then greens for SRAM, reds for external memory, and the waits.
# A cause that is added after them takes a colour from SERIES.
_MUTED = "#332288 #88ccee #aa4499 #117733 #44aa99 #882255 #cc6677 #ddcc77 #999933 #bbbbbb"
SERIES = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#999999")

CAUSES = dict(zip(Cause, cycle([*_MUTED.split(), *SERIES])))
CHANNELS = dict(zip(Channel, cycle(SERIES)))
