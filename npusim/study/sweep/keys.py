"""The keys that a sweep can vary, and the ways that their values can be written."""

import math
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from difflib import get_close_matches
from fnmatch import filter as matching

from npusim.errors import UsageError
from npusim.hardware.board import BOARDS, board_name
from npusim.hardware.npu import NPUS, find_npu, vela_spelling
from npusim.hardware.system import System
from npusim.host.vela_flags import DEFAULT as DEFAULT
from npusim.host.vela_flags import size_of, strategy
from npusim.units import byte_count

SweepValue = int | float | str

MAX_POINTS = 100_000
COMPILER_KEYS = ("npu", "optimise", "arena_cache_size")  # these need a source model
BASE_KEYS = ("system", "board")  # these name what the other keys change

_NUMBER = r"\d{1,15}(?:\.\d{1,15})?"


def canonical_key(text: str) -> str:
    key = text.strip().lower().replace("-", "_").replace("optimize", "optimise")
    known = [*COMPILER_KEYS, *BASE_KEYS, *System().known_keys()]
    # Whether the system has a memory of another name is left to each point.
    if key not in known and re.sub(r"^\w+\.", "sram.", key) not in known:
        raise UsageError(f"cannot vary {text!r}; did you mean {get_close_matches(key, known, 1, 0)[0]!r}?")
    return key


def canonical_values(key: str, values: object) -> tuple[SweepValue, ...]:
    """Take a list, or text with commas. Ranges and patterns are spelled out, and repeats dropped."""
    if isinstance(values, str):
        values = [word for word in values.split(",") if word.strip()]
    items = values if isinstance(values, Iterable) else [values]
    found: dict[SweepValue, None] = {}
    for item in items:
        found |= dict.fromkeys(_canonical(key, word) for word in _expanded(key, str(item).strip()))
        if len(found) > MAX_POINTS:
            raise UsageError(f"{key} has more than {MAX_POINTS:,} values")
    if not found:
        raise UsageError(f"{key} has no values")
    return tuple(found)


def is_size(key: str) -> bool:
    return key.endswith("size")


def demand(key: str, value: SweepValue) -> float:
    """Rises with what a value of a numeric system key asks of the hardware."""
    if key.endswith(("latency", "pulse_off", "driver_cycles", "_pj", "_mw")) or "output_cycles" in key:
        return -float(value)
    unlimited = value == 0 and key.endswith(("bandwidth", "max_reads", "max_writes"))
    return math.inf if unlimited else float(value)


def _expanded(key: str, text: str) -> Iterable[str]:
    if key == "npu":
        return matching(NPUS, "*" if text.lower() == "all" else vela_spelling(text)) or [text]
    if key == "board":
        return matching(BOARDS, "*" if text.lower() == "all" else board_name(text)) or [text]
    if key != "system" and text.count(":") == 2:
        return _range(key, text)
    return [text]


def _range(key: str, text: str) -> Iterator[str]:
    bounds = [str(byte_count(part)) if is_size(key) else part.strip() for part in text.split(":")]
    if not all(re.fullmatch(_NUMBER, bound) for bound in bounds):
        raise UsageError(f"{key}: a range is three numbers, FIRST:LAST:STEP, not {text!r}")
    first, last, step = map(Decimal, bounds)
    if not step or not 0 <= (last - first) / step < MAX_POINTS:
        raise UsageError(f"{key}: the range {text} must rise, in 1 to {MAX_POINTS:,} steps")
    return (str(first + index * step) for index in range(int((last - first) / step) + 1))


def _canonical(key: str, text: str) -> SweepValue:
    if key in BASE_KEYS:
        return text
    if key.startswith("place."):
        return text.lower()
    if key == "npu":
        return find_npu(text).name
    if key in COMPILER_KEYS and text.lower() == DEFAULT:
        return DEFAULT
    if key == "optimise":
        return strategy(text)
    if is_size(key):
        return size_of(key, text)
    # Limits that involve two keys are left to each point, so the other is given room here.
    memory = key.rpartition(".")[0]
    is_memory = memory and key.partition(".")[0] not in ("npu", "cpu", "energy")
    room = {f"{memory}.port": "sram", f"{memory}.pulse_on": 1} if is_memory else {}
    value: SweepValue = System().replace(room | {key: text}).settings().get(key, False)
    return int(value) if isinstance(value, float) and value.is_integer() else value
