"""`npusim disasm`."""

import sys
from typing import Annotated

import typer

from npusim.cli.options import Loading, Model
from npusim.report.disassembly import listing


def disasm(
    model: Model,
    loading: Loading,
    brief: Annotated[
        bool, typer.Option("--brief", help="List operations only, without register writes.")
    ] = False,
) -> None:
    """List a model's commands, with their fields and what each operation does."""
    sys.stdout.writelines(f"{line}\n" for line in listing(loading.load(model), registers=not brief))
    sys.stdout.flush()  # a closed pipe must show here, not as Python exits
