"""Programs with the names and flags of Arm's FVPs, for scripts and tests that call one.

Each is a shell script that runs this module with its own name as the first argument.
"""

import shlex
import signal
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from npusim.errors import NpusimError, UsageError
from npusim.firmware import executor_runner
from npusim.firmware.fvp import FVPS, boot_as, parse
from npusim.hardware.npu import find_npu
from npusim.storage import StrPath, replacing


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
    try:
        given = parse(name, arguments, version("npusim"))
        if not executor_runner.is_placeholder(given.image):
            return boot_as(FVPS[name], given)
        if given.data or given.dump:
            raise UsageError(f"{given.image} is a placeholder, which has no memory for --data or --dump")
        command_line, folder = (
            given.parameters.get(f"cpu0.semihosting-{key}", "") for key in ("cmd_line", "cwd")
        )
        executor_runner.run(command_line, Path(folder), find_npu(given.npu))
    except (NpusimError, OSError) as error:
        print(f"E npusim: {error}")  # as ExecuTorch logs an error, which its tests look for
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
