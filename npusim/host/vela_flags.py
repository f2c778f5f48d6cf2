"""The few of Vela's flags that bear on npusim's own, read as Vela reads them."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

from npusim.errors import UsageError
from npusim.hardware.memory_system import MemoryMode
from npusim.units import byte_count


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


def named_mode(flags: Sequence[str]) -> MemoryMode | None:
    """The memory mode whose name begins the one in the flags, as in Dedicated_Sram_384KB."""
    name = known_flags(flags).memory_mode if flags else None
    return next((mode for mode in MemoryMode if name and name.startswith(mode)), None)
