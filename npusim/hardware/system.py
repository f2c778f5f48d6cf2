"""Finding a System: a preset, a TOML file or a vela.ini, with the user's changes on top."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec import structs

from npusim.errors import UsageError
from npusim.hardware.memory_system import Memory, MemoryMode, System
from npusim.hardware.npu import PORTS, Npu, find_npu
from npusim.hardware.settings import Shipped, flattened, read_settings, require_version
from npusim.hardware.vela_ini import ARM_CONFIG, VelaIni
from npusim.storage import StrPath

__all__ = ["PRESETS", "Memory", "MemoryMode", "System", "choose_system", "resolve_system"]

VERSION = 3  # of the file format. 2 added memories of any name, and 3 the CPU, energy and the NPU's keys


def system_from(table: dict[str, Any], name: str) -> System:
    """From the tables of a TOML file."""
    settings, blank = flattened(table), System(name)
    if "npus" in settings:
        raise UsageError("it names an NPU, so it is a board; give it with --board")
    if not settings:
        raise UsageError("it has no settings; for memories without limits, use the preset 'ideal'")
    require_version("system", settings.pop("version", VERSION), VERSION)
    if (base := settings.pop("base", None)) is not None:
        if (preset := PRESETS.get(str(base).lower())) is None:
            raise UsageError(f"base {base!r} is not a preset; choose one of {', '.join(PRESETS)}")
        return preset.replace({"name": name} | settings)
    system = blank.replace(settings)
    # A memory of the file's own takes the place of the usual one of its kind.
    own_kinds = {memory.is_sram for memory in system.memories[len(PORTS) :]}
    unused = [m for m in blank.memories if m.name not in map(str.lower, table) and m.is_sram in own_kinds]
    return structs.replace(system, memories=tuple(m for m in system.memories if m not in unused))


PRESETS = Shipped("systems", system_from)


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
    if system is None:
        name = npu.kit_system
        system = PRESETS[name].assuming(f"system {name}, which Arm's evaluation kit gives {npu}")
    elif not isinstance(system, System):
        system = _read(npu, str(system))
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
    """As `choose_system`, but an open memory mode becomes the model's, or else the usual one."""
    npu = find_npu(npu)
    system = choose_system(npu, system, memory_mode, overrides)
    if not (system.memory_mode or compiled_for):
        mode = system.mode_to_compile(npu) or MemoryMode.usual(npu)
        system = structs.replace(system, memory_mode=mode).assuming(f"memory mode {mode}, the usual one here")
    elif not system.memory_mode:
        system, sram = structs.replace(system, memory_mode=MemoryMode(str(compiled_for))), system.sram
        if (fault := system.home("arena").write_fault(npu)) and not system.place.arena and sram.writable:
            system = system.replace({"place.arena": sram.name}).assuming(
                f"the arena in {sram.name}, since {fault}"
            )
    return system.assuming(*system.guessed_homes()).wired_for(npu)


def _read(npu: Npu, name: str) -> System:
    if preset := PRESETS.get(name.strip().lower()):
        return preset
    ini = re.fullmatch(r"(.*\.ini)(?::(.*))?", name, re.IGNORECASE)
    path = Path(ini[1] if ini else name)
    if path == Path(ARM_CONFIG) and not path.exists():
        from importlib.resources import files

        path = Path(str(files("ethosu") / "config_files" / ARM_CONFIG))

    def parse(text: str) -> System:
        return VelaIni(text).system(ini[2], npu) if ini else system_from(tomllib.loads(text), path.stem)

    unknown = f"system {str(path)!r} is neither a readable text file nor a preset ({', '.join(PRESETS)})"
    unknown += "; a board is given with --board"
    return read_settings(path, parse, unknown)
