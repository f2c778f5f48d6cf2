"""Advice on the terminal."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from npusim.report.advice_text import Row, advice_rows, board_rows, footnote, hardware_rows
from npusim.report.terminal import table
from npusim.study.advice import Advice, losses
from npusim.timing.result import Timing

SHOWN = 3  # rows, unless all are asked for


def advice_parts(timing: Timing, advice: Advice | None) -> Iterator[RenderableType]:
    """Without `advice`, only what costs no further simulation."""
    if not advice:
        found = losses(timing, peak=False)
        untimed = (loss for loss in found[SHOWN:] if loss.saving is None)  # which may outweigh all the rest
        if rows := advice_rows(timing, [*found[:SHOWN], *untimed]):
            yield _table(rows, "what would help (--advice tries more)")
        return
    for title, rows in ("on this board", board_rows(advice)), ("with other hardware", hardware_rows(advice)):
        if rows:
            yield _table(rows, f"what would help {title}")
    yield footnote(advice)


def _table(rows: Sequence[Row], title: str) -> RenderableType:
    cells = (
        ["\n".join(filter(None, [row.stake, row.amount])), row.basis, "\n".join([row.text, *row.options])]
        for row in rows
    )
    return table([">saves", ">basis", title], cells)
