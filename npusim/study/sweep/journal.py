"""Finished points, written down as they come, so that no sweep measures one twice."""

import hashlib
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec import json

from npusim.hardware.settings import CONFIGS
from npusim.hardware.system import System
from npusim.storage import cache_dir
from npusim.study.sweep.measurement import Figures, SweepBuild


class Journal:
    """A file for one build. Each line is a checksum, a system's digest and its figures."""

    def __init__(self, build: SweepBuild) -> None:
        self._path = cache_dir() / "sweeps" / f"{_digest(_installation() + build.digest)}.txt"
        self._entries: dict[bytes, bytes] = {}
        with suppress(OSError):
            for line in self._path.read_bytes().splitlines():
                checksum, _, entry = line.partition(b" ")
                if checksum == _checksum(entry):  # else it was cut short or damaged
                    key, _, figures = entry.partition(b" ")
                    self._entries[key] = figures

    def recall(self, system: System) -> Figures | None:
        entry = self._entries.get(_key(system))
        return json.decode(entry, type=Figures) if entry else None

    def record(self, system: System, figures: Figures) -> None:
        entry = b"%s %s" % (_key(system), json.encode(figures))
        with suppress(OSError):  # a cache that cannot be written only costs time
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.write(b"\n%s %s" % (_checksum(entry), entry))


@cache
def _installation() -> str:
    """Changes whenever any file of npusim does, since the figures might too. A build names its Vela."""
    folders = Path(__file__).parents[2], CONFIGS
    files = sorted(file for folder in folders for kind in ("*.py", "*.toml") for file in folder.rglob(kind))
    return repr([(file, file.stat().st_mtime_ns) for file in files])


def _key(system: System) -> bytes:
    return _digest(repr(system)).encode()


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _checksum(entry: bytes) -> bytes:
    return b"%08x" % zlib.crc32(entry)
