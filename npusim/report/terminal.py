"""Printing: at most 100 columns, and text from a model is never markup or a control sequence."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress

from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from npusim.report.text import printable

WIDTH = 100
_GAP = 2  # between columns
_PADDING = re.compile(
    r"(?<! ) ++(?=(\x1b\[[\d;]*m *)*$)", re.MULTILINE
)  # at the end of a line, styled or not

Cell = str | Text


def _console(*, stderr: bool = False) -> Console:
    console = Console(stderr=stderr, markup=False, emoji=False, highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def show(*parts: RenderableType | None) -> None:
    """Print the parts with a blank line between them, leaving out those that are None."""
    console = _console()
    with console.capture() as captured:
        for part in (part for part in parts if part is not None):
            console.print(_safe(part) if isinstance(part, str) else part)
            console.print()
    print(_PADDING.sub("", captured.get()).rstrip(), flush=True)


def heading(text: str, style: str = "bold") -> Text:
    return Text(printable(text), style)


def facts(rows: Mapping[str, Cell | Sequence[str] | None]) -> Table:
    """Labels beside their values. A sequence takes a line for each item; an empty value is left out."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows.items():
        if value:
            grid.add_row(label, _safe(value if isinstance(value, Cell) else "\n".join(map(printable, value))))
    return grid


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[Cell]],
    title: str | None = None,
    spare: Sequence[str] = (),
) -> Table:
    """A column whose name starts with `>` holds figures: it is set to the right and never wraps.

    The `spare` columns are left out, in their order, until no other has to wrap.
    """
    cells, names = [list(map(_safe, row)) for row in rows], [*columns]
    if spare:
        titled = [_safe(name.removeprefix(">")) for name in columns], *cells
        widths = {name: max(map(_width, column)) for name, *column in zip(columns, *titled, strict=True)}
        room = _console().width + _GAP
        for name in spare:
            if name in names and sum(widths[each] + _GAP for each in names) > room:
                names.remove(name)
    kept = [name in names for name in columns]
    return _table(names, (compress(row, kept) for row in cells), title)


def _width(cell: Text) -> int:
    return max(map(cell_len, cell.plain.split("\n")))


def _table(columns: Iterable[str], rows: Iterable[Iterable[Text]], title: str | None) -> Table:
    result = Table(
        title=title and heading(title),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        header_style="dim",
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
    )
    for name in columns:
        if name.startswith(">"):
            result.add_column(_safe(name[1:]), justify="right", no_wrap=True)
        else:
            result.add_column(_safe(name), overflow="fold")
    for row in rows:
        result.add_row(*row)
    return result


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[..., None]]:
    """A bar on stderr, if it is a terminal. Tell what this gives how many more are done, and any total."""
    from rich.progress import MofNCompleteColumn, Progress

    console = _console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(description, total=total)
        yield lambda done=1, total=None: bar.update(task, advance=done, total=total)


def _safe(cell: Cell) -> Text:
    return cell if isinstance(cell, Text) else Text("\n".join(map(printable, cell.split("\n"))))
