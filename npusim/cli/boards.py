"""`npusim boards`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from npusim.cli.files import check_destinations, save
from npusim.cli.options import NpuName, Places, placed
from npusim.errors import UsageError
from npusim.hardware.board import BOARDS, board_name, find_board
from npusim.placement import vela_settings
from npusim.report.boards import board_parts, boards_table
from npusim.report.terminal import show

_HINT = "Give one with --board. `npusim boards NAME` says more, and + marks a board that can have other NPUs."


def boards(
    name: Annotated[str | None, Argument(metavar="[NAME|FILE]", help="The one board to describe.")] = None,
    npu: NpuName = None,
    places: Places = None,
    vela_ini: Annotated[
        Path | None, Option(metavar="FILE", help="Write the configuration that Vela is given for the board.")
    ] = None,
) -> None:
    """List the boards that npusim knows, or describe one."""
    if name is None:
        if npu or places or vela_ini:
            raise UsageError("those options are for one board; name it, as in `npusim boards alif-e7-hp`")
        return show(boards_table(BOARDS.values()), _HINT)
    board = find_board(name).changed(placed(places))
    file = BOARDS.path(board.name) if board_name(name) in BOARDS else Path(name)
    check_destinations([vela_ini], [file])
    chosen = board.npu(npu)
    system = board.system(chosen)
    written = save({vela_ini: vela_settings(board, system, chosen).config} if vela_ini else {})
    return show(*board_parts(board, system, str(file)), written)
