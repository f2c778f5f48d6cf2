"""Finding a System: a preset, a TOML file or a vela.ini, with the user's changes on top."""

import re
import tomllib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from npusim.errors import FormatError, UsageError
from npusim.hardware.memory_mode import PORTS, MemoryMode, PortName
from npusim.hardware.npu import Npu, find_npu
from npusim.hardware.schema import Memory, System, flattened
from npusim.hardware.vela_ini import from_vela_ini
from npusim.storage import StrPath

__all__ = [
    "PORTS",
    "Memory",
    "MemoryMode",
    "PortName",
    "System",
    "choose_system",
    "default_preset",
    "presets",
    "resolve_system",
]

LARGEST_FILE = 2**20  # bytes


@cache
def presets() -> Mapping[str, System]:
    found = (file for file in files("npusim.configs").iterdir() if file.name.endswith(".toml"))
    texts = {file.name.removesuffix(".toml"): file.read_text("utf-8") for file in found}
    return {name: _from_toml(texts[name], System(name=name)) for name in sorted(texts)}


def default_preset(npu: Npu) -> str:
    """The memory system that Arm's ML Embedded Evaluation Kit gives this NPU."""
    if npu.is_u85:
        return "u85-low" if npu.macs <= 256 else "u85-high"
    return f"{npu.family.name.lower()}-high-end"


def choose_system(
    npu: Npu | str,
    system: System | StrPath | None = None,
    memory_mode: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> System:
    """The system as the user chose it, which may leave the memory mode open.

    `system` is a preset's name, a TOML file, or `vela.ini:SYSTEM_CONFIG`. `overrides` have the last word.
    """
    npu = find_npu(npu)
    if not isinstance(system, System):
        system = _default(npu) if system is None else _read(npu, str(system))
    changes = ({"memory_mode": memory_mode} if memory_mode else {}) | dict(overrides or {})
    return system.replace(changes) if changes else system


def resolve_system(
    npu: Npu | str,
    system: System | StrPath | None = None,
    memory_mode: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    compiled_for: str | None = None,
) -> System:
    """As `choose_system`, but an open memory mode becomes the model's, or else the NPU's usual one."""
    system = choose_system(npu, system, memory_mode, overrides)
    if system.memory_mode:
        return system
    if compiled_for:
        return system.replace({"memory_mode": compiled_for})
    mode = MemoryMode.usual(find_npu(npu))
    return system.replace({"memory_mode": mode}).assuming(f"memory mode {mode}, the usual one for {npu}")


def _default(npu: Npu) -> System:
    name = default_preset(npu)
    return presets()[name].assuming(f"system {name}, which Arm's evaluation kit gives {npu}")


def _read(npu: Npu, name: str) -> System:
    if preset := presets().get(name.strip().lower()):
        return preset
    ini = re.fullmatch(r"(.*\.ini)(?::(.*))?", name, re.IGNORECASE)
    path = Path(ini[1] if ini else name)
    try:
        if not path.is_file() or path.stat().st_size > LARGEST_FILE:
            raise OSError
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError:
        raise UsageError(
            f"system {str(path)!r} is neither a readable text file nor a preset ({', '.join(presets())})"
        ) from None
    try:
        return from_vela_ini(text, ini[2], npu) if ini else _from_toml(text, System(name=path.stem))
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{path}: {error}") from None


def _from_toml(text: str, blank: System) -> System:
    settings = flattened(tomllib.loads(text))
    if not settings:
        raise UsageError("it has no settings; for memories without limits, use the preset 'ideal'")
    if (base := settings.pop("base", None)) is not None:
        if (preset := presets().get(str(base).lower())) is None:
            raise UsageError(f"base {base!r} is not a preset; choose one of {', '.join(presets())}")
        blank = preset.replace({"name": blank.name})
    return blank.replace(settings)
