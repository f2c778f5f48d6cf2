"""Validated settings, from TOML files and from `KEY=VALUE` options."""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from npusim.errors import FormatError, UsageError

T = TypeVar("T")

CONFIGS = Path(import_module("npusim.configs").__path__[0])
LARGEST_FILE = 2**20  # bytes


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Values are checked by `validated`, not by the constructor."""


def validated(kind: type[T], values: Mapping[str, Any], prefix: str = "") -> T:
    """`prefix` comes before the name of a key that is refused."""
    try:
        return msgspec.convert(values, kind, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
    key = re.match(r"[\w.]*", path)[0]  # type: ignore[index]
    if key in (given := flattened(values)):
        wanted = problem.replace("`", "").replace("Expected", "it must be").partition(", got")[0]
        raise UsageError(f"{prefix}{key} cannot be {given[key]!r}: {wanted}")
    raise UsageError(f"{(prefix + key).rstrip('.') or 'the file'}: {problem}")


def flattened(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"ext": {"size": 1}}` into `{"ext.size": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat |= {f"{key}.{k}": v for k, v in flattened(value).items()} if is_table else {key: value}
    return flat


def number(value: object) -> object:
    """The number that text spells, as on a command line; or else the value as it is."""
    for parse in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return parse(str(value))
    return value


def unknown_key(kind: str, key: str, known: Iterable[str]) -> UsageError:
    from difflib import get_close_matches

    nearest = get_close_matches(key.lower(), list(known), n=1, cutoff=0)[0]
    return UsageError(f"unknown {kind} key {key!r}; did you mean {nearest!r}?")


def require_version(kind: str, version: object, latest: int) -> None:
    if version not in range(1, latest + 1):
        raise UsageError(f"{kind} format version {version!r} is not known; upgrade npusim")


def read_settings(path: Path, parse: Callable[[str], T], unreadable: str) -> T:
    """A file that a user has typed. `unreadable` is the complaint if there is none."""
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise OSError
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError:
        raise UsageError(unreadable) from None
    try:
        return parse(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: {error}") from None


class Shipped(Mapping[str, T], Generic[T]):
    """The TOML files in a folder of `configs/`, by name. Each is read when it is first wanted."""

    def __init__(self, folder: str, read: Callable[[dict[str, Any], str], T]) -> None:
        paths = (CONFIGS / folder).glob("*.toml")
        self._paths = {path.stem: path for path in sorted(paths, key=_natural_order)}
        self._read = cache(lambda name: read(tomllib.loads(self._paths[name].read_text("utf-8")), name))

    def __getitem__(self, name: str) -> T:
        return self._read(name)

    def path(self, name: str) -> Path:
        return self._paths[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


def _natural_order(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), path.stem)
