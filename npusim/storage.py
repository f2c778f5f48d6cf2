"""Files that npusim writes: the cache, and results that appear whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from npusim.errors import HostError, UsageError

StrPath = str | os.PathLike[str]


def cache_dir() -> Path:
    return Path(os.environ.get("NPUSIM_CACHE") or user_cache_path("npusim"))


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Give a draft to write, with the same suffix, which becomes `path` only if the block succeeds."""
    target = Path(os.path.realpath(path))  # a link stays, and its file is replaced
    draft = target.parent / f".npusim-{os.urandom(6).hex()}{Path(path).suffix}"
    try:
        if target.exists():  # before it is written, so that what was private is never readable
            draft.touch()
            shutil.copymode(target, draft)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """For files that a child process reads or writes. Windows may not let all of them be removed."""
    try:
        with tempfile.TemporaryDirectory(prefix="npusim-", ignore_cleanup_errors=True) as name:
            yield Path(name)
    except OSError as error:
        raise HostError(f"cannot use temporary files: {error}; free some space, or set TMPDIR") from error
