"""Programs with the names and flags of Arm's FVPs, for scripts and tests that call one.

Each is a shell script that runs this module with its own name as the first argument.
"""

import argparse
import shlex
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from npusim.errors import NpusimError, UsageError
from npusim.firmware import executor_runner
from npusim.hardware.npu import find_npu
from npusim.storage import StrPath, replacing


class Fvp(NamedTuple):
    family: str
    macs: int  # unless `ethosu.num_macs` says otherwise


FVPS = {
    "FVP_Corstone_SSE-300_Ethos-U55": Fvp("u55", 128),
    "FVP_Corstone_SSE-300_Ethos-U65": Fvp("u65", 256),
    "FVP_Corstone_SSE-320": Fvp("u85", 256),
}


def write_shims(folder: StrPath) -> list[Path]:
    """Write a program for each FVP into `bin`, and ExecuTorch's placeholder runners. Gives their paths."""
    root = Path(folder)
    command = shlex.join([sys.executable, "-P", "-m", "npusim.firmware.shims"])
    files = {root / "bin" / name: f'#!/bin/sh\nexec {command} {name} "$@"\n' for name in FVPS}
    files |= {root / path: executor_runner.PLACEHOLDER for path in executor_runner.PLACEHOLDER_PATHS}
    for path in files:
        _require_replaceable(path)
    for path, text in files.items():
        with replacing(path) as draft:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.write_text(text)
            draft.chmod(0o755 if text.startswith("#!") else 0o644)
    return list(files)


def _require_replaceable(path: Path) -> None:
    """The folder may be one in which the real FVP is installed, or a real runner was built."""
    if path.is_file():
        with path.open("rb") as file:
            if b"npusim" not in file.read(4096):
                raise UsageError(f"{path} is not one of npusim's shims; choose another folder, or remove it")


def main(name: str, arguments: Sequence[str]) -> int:
    """Act as the FVP of this name, and give its exit status."""
    parser = argparse.ArgumentParser(name, description="npusim, in place of Arm's FVP.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"npusim {version('npusim')}, as {name}")
    parser.add_argument("-C", "--parameter", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("-a", "--application", required=True, type=Path, metavar="IMAGE")
    parser.add_argument("--timelimit", type=float, metavar="SECONDS", help="Has no effect.")
    given = parser.parse_args(arguments)
    try:
        _run(FVPS[name], given.application, dict(text.partition("=")[::2] for text in given.parameter))
    except (NpusimError, OSError) as error:
        print(f"E npusim: {error}")  # as ExecuTorch logs an error, which its tests look for
        return 1
    return 0


def _run(fvp: Fvp, image: Path, parameters: Mapping[str, str]) -> None:
    def parameter(suffix: str, default: str) -> str:
        """Each FVP has its own path to a component. Scripts quote values for a shell that they do not use."""
        return next(
            (value.strip("'\"") for key, value in parameters.items() if key.endswith(suffix)), default
        )

    if not executor_runner.is_placeholder(image):
        raise UsageError(f"{image} is not a placeholder that `npusim fvp-shims` wrote, so it cannot be run")
    executor_runner.run(
        parameter("semihosting-cmd_line", ""),
        Path(parameter("semihosting-cwd", ".")),
        find_npu(f"ethos-{fvp.family}-{parameter('ethosu.num_macs', str(fvp.macs))}"),
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
