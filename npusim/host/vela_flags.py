"""The few of Vela's flags that bear on npusim's own, read as Vela reads them."""

import argparse
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from npusim.errors import UsageError
from npusim.hardware.memory_system import MemoryMode
from npusim.units import byte_count

STRATEGIES = ("Performance", "Size")
DEFAULT = "default"  # of optimise or arena_cache_size: it is left to Vela's other flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"in the flags for Vela, {message}")


def known_flags(flags: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    parser.add_argument("--config", action="append", default=[])
    for flag in ("debug-force-legacy-core", "debug-force-regor"):
        parser.add_argument(f"--{flag}", action="store_true")
    for flag in ("accelerator-config", "system-config", "memory-mode", "output-dir", "output-format"):
        parser.add_argument(f"--{flag}")
    return parser.parse_known_args(flags)[0]


def for_vela(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The names of the configuration files, and all other flags, with a size in plain bytes."""
    parser = _Parser(add_help=False)
    parser.add_argument("--config", action="append", default=[])
    parser.add_argument("--arena-cache-size")
    given, others = parser.parse_known_args(flags)
    if size := given.arena_cache_size:
        others += ["--arena-cache-size", str(byte_count(size) or size)]
    return given.config, others


def split_settings(settings: Mapping[str, Any]) -> tuple[tuple[str, ...], dict[str, Any]]:
    """The flags that the keys `optimise` and `arena_cache_size` stand for, and all other settings."""
    flags: list[str] = []
    others = {}
    for key, value in settings.items():
        name, text = key.strip().lower().replace("_", "-").replace("optimize", "optimise"), str(value).strip()
        if name not in ("optimise", "arena-cache-size"):
            others[key] = value
        elif text.lower() != DEFAULT:
            flags += f"--{name}", strategy(text) if name == "optimise" else str(size_of(key, text))
    return tuple(flags), others


def strategy(text: str) -> str:
    if text.capitalize() not in STRATEGIES:
        raise UsageError(f"optimise is {' or '.join(STRATEGIES)}, not {text!r}")
    return text.capitalize()


def size_of(key: str, text: str) -> int:
    if (size := byte_count(text)) is None:
        raise UsageError(f"{key} takes bytes, such as 65536 or 64KiB, not {text!r}")
    return size


def named_mode(flags: Sequence[str]) -> MemoryMode | None:
    """The memory mode whose name begins the one in the flags, as in Dedicated_Sram_384KB."""
    name = known_flags(flags).memory_mode if flags else None
    return next((mode for mode in MemoryMode if name and name.startswith(mode)), None)
