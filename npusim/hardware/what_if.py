"""NPUs that do not exist: the `npu.*` keys, which change the numbers that only affect time."""

from functools import cache, lru_cache
from typing import Any

from msgspec import structs, to_builtins

from npusim.errors import UsageError
from npusim.hardware.npu import NPUS, Family, Npu, NpuTiming
from npusim.hardware.settings import flattened, unknown_key, validated

NpuChanges = tuple[tuple[str, int | float], ...]  # each key, and its value

_OUTPUT_SPEED = "npu.output_speed"  # scales every rate of the output stage
_OUTPUT_TABLES = ("u55_output_cycles", "u85_output_cycles")
_U85_ONLY = ("u85_", "chain_buffer_bytes", "ifm_unit_bricks", "decoder.fast_", "buffers.fast_")
_SPEEDS = 1 / 16, 16


@cache
def npu_keys() -> dict[str, Npu]:
    """Each key, with an NPU that has it."""
    npus = NPUS["ethos-u55-256"], NPUS["ethos-u85-256"]
    keys = ((f"npu.{key}", npu) for npu in npus for key in flattened(to_builtins(npu.timing)))
    return {key: npu for key, npu in keys if not key.endswith(_OUTPUT_TABLES)} | {_OUTPUT_SPEED: npus[0]}


def with_change(changes: NpuChanges, key: str, value: Any) -> NpuChanges:
    """Whether the value is possible does not depend on the NPU, so it is settled here."""
    if key not in npu_keys():
        raise unknown_key("system", key, npu_keys())
    least, most = _SPEEDS
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise UsageError(f"{key} cannot be {value!r}: it must be a number")
    if key == _OUTPUT_SPEED and not least <= value <= most:
        raise UsageError(f"{key} cannot be {value!r}: it must be from {least} to {most}")
    changed_npu(npu_keys()[key], ((key, value),))
    return tuple((dict(changes) | {key: value}).items())


def is_without(npu: Npu, key: str) -> bool:
    """Whether the key is for a part that only another family has."""
    return key.removeprefix("npu.").startswith("u55_" if npu.family is Family.U85 else _U85_ONLY)


def original_value(npu: Npu, key: str) -> int | float | None:
    """None where the cycle model has fitted it."""
    return 1 if key == _OUTPUT_SPEED else flattened({"npu": to_builtins(npu.timing)}).get(key)


@lru_cache
def changed_npu(npu: Npu, changes: NpuChanges) -> Npu:
    """It keeps its name, and runs the same streams."""
    if not changes:
        return npu
    timing, given = to_builtins(npu.timing), dict(changes)
    speed = given.pop(_OUTPUT_SPEED, 1)
    for key, value in given.items():
        if not is_without(npu, key):
            table, _, name = key.removeprefix("npu.").rpartition(".")
            (timing[table] if table else timing)[name] = value
    for table in filter(timing.get, _OUTPUT_TABLES):
        timing[table] = {kind: cycles / speed for kind, cycles in timing[table].items()}
    return structs.replace(npu, timing=validated(NpuTiming, timing, "npu."))
