"""A command's output files: all of them whole, or none."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from npusim.errors import UsageError
from npusim.storage import replacing

Content = str | Callable[[Path], object]  # text, or a function that writes the file

STANDARD_OUTPUT = Path("-")


def check_destinations(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse, before any work, an output that could not be written or would replace another file in use."""
    inputs, taken = list(inputs), set()
    for path in filter(None, outputs):
        try:
            if not path.parent.is_dir():
                raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
            if path.exists() and not path.is_file():
                raise UsageError(f"cannot write {path}: it is not a regular file")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        if any(_same_file(path, source) for source in inputs if source):
            raise UsageError(f"{path} is an input; choose another name for the output")
        if (real := os.path.realpath(path)) in taken:
            raise UsageError(f"two outputs would both be written to {path}")
        taken.add(real)


def _same_file(path: Path, other: Path | str) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):
        return False


def save(files: Mapping[Path, Content]) -> str | None:
    """Gives a line that says what was written, if anything was."""
    with ExitStack() as drafts:
        for path, content in files.items():
            if path == STANDARD_OUTPUT:
                continue
            draft = drafts.enter_context(replacing(path))
            if isinstance(content, str):
                draft.write_text(content, "utf-8")
            else:
                content(draft)
    if isinstance(text := files.get(STANDARD_OUTPUT), str):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        sys.stdout = sys.stderr  # for the rest of the command, so that a pipe gets only this
    written = [str(path) for path in files if path != STANDARD_OUTPUT]
    return f"Wrote {', '.join(written)}" if written else None
