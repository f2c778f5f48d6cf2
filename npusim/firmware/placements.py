"""The arguments of `--data` and `--dump`, which `npusim boot` shares with Arm's FVP."""

import re
from pathlib import Path
from typing import NamedTuple

from npusim.errors import UsageError
from npusim.units import byte_count

# The FVP lets a CPU's name come before the file, and the name of an address space before the address.
_AT = r"(?:[\w.]*cpu\d=)?(.+)@(?:[A-Za-z][\w ]*:)?(0x[0-9a-f_]{1,12}|\d{1,12})"


class FileAt(NamedTuple):
    path: Path
    address: int
    size: int = 0


def data_at(text: str) -> FileAt:
    if not (found := re.fullmatch(_AT, text.strip(), re.IGNORECASE)):
        raise UsageError(f"--data takes FILE@ADDRESS, such as model.tflite@0x90000000, not {text!r}")
    return FileAt(Path(found[1]), _address(found[2]))


def dump_of(text: str) -> FileAt:
    found = re.fullmatch(_AT + r"\s*,(.+)", text.strip(), re.IGNORECASE)
    if not found or (size := byte_count(found[3])) is None:
        raise UsageError(f"--dump takes FILE@ADDRESS,SIZE, such as output.bin@0x93000000,1000, not {text!r}")
    return FileAt(Path(found[1]), _address(found[2]), size)


def _address(text: str) -> int:
    digits = text.lower().replace("_", "")
    return int(digits[2:] or "0", 16) if digits.startswith("0x") else int(digits)
