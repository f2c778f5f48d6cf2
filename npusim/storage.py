"""Files that npusim writes: the cache, and results that appear whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from npusim.errors import UsageError

StrPath = str | os.PathLike[str]


def cache_dir() -> Path:
    return Path(os.environ.get("NPUSIM_CACHE") or user_cache_path("npusim"))


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Give a draft to write, with the same suffix, which becomes `path` only if the block succeeds."""
    target = Path(path)
    draft = target.parent / f".npusim-{secrets.token_hex(6)}{target.suffix}"
    try:
        yield draft
        draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {target}: {error.strerror or error}") from error
    finally:
        if draft.exists():
            draft.unlink()
