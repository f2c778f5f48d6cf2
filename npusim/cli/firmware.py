"""`npusim fvp-shims`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from npusim.firmware.shims import write_shims


def fvp_shims(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write them; it need not exist.")],
) -> None:
    """Write programs that stand in for Arm's FVPs, as in ExecuTorch's tests."""
    written = write_shims(folder)
    root = shlex.quote(str(folder.absolute()))
    typer.echo(f"Wrote {len(written)} files under {folder}. To use them:")
    typer.echo(f'  export PATH={root}/bin:"$PATH" EXECUTORCH_ROOT={root}')
