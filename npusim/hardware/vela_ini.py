"""Systems to and from Vela's configuration files."""

import configparser
import io
from typing import Any

from npusim.errors import UsageError
from npusim.hardware.memory_mode import PORTS, MemoryMode
from npusim.hardware.npu import Family, Npu
from npusim.hardware.schema import System

SYSTEM_CONFIG = "npusim"  # the name that `to_vela_ini` gives its system
_PREFIX = "System_Config."
_SAME_NAME = ("read_latency", "write_latency", "max_reads", "max_writes")
_MEMORY_AREAS = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_MODE_PORTS = {  # of constants, the arena and the cache
    MemoryMode.SRAM_ONLY: ("Axi0", "Axi0", "Axi0"),
    MemoryMode.SHARED_SRAM: ("Axi1", "Axi0", "Axi0"),
    MemoryMode.DEDICATED_SRAM: ("Axi1", "Axi1", "Axi0"),
}
_KIT_CACHE_BYTES = 384 * 1024
_UNLIMITED = 64  # Vela has no word for it, and no NPU keeps more transactions outstanding


def from_vela_ini(text: str, name: str | None, npu: Npu) -> System:
    """The system config of this name, which a file with only one need not give."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise UsageError(f"not a Vela configuration: {error.message.splitlines()[0]}") from None
    section = _choose(parser, name)
    config = _inherited(parser, section)

    settings: dict[str, Any] = {"name": section.removeprefix(_PREFIX)}
    if "core_clock" in config:
        settings["clock_mhz"] = _positive(config, "core_clock") / 1e6
    for index, port in enumerate(PORTS):
        area = config.get(f"axi{index}_port", "Sram").lower()
        if area not in map(str.lower, _MEMORY_AREAS):
            raise UsageError(f"axi{index}_port must be one of {', '.join(_MEMORY_AREAS)}, not {area!r}")
        settings[f"{port}.bandwidth"] = _positive(config, f"{area}_clock_scale") * npu.beat_bytes
        settings[f"{port}.ports"] = config.get(f"{area}_ports_used", 1)
        settings |= {f"{port}.{key}": config.get(f"{area}_{key}", 0) for key in _SAME_NAME}
    return System().replace(settings)


def to_vela_ini(system: System, npu: Npu) -> str:
    """A file for `vela --config FILE --system-config npusim --memory-mode MODE`, with all three modes."""
    sram_burst = 64 if npu.is_u85 else 32  # as the kit tells Vela
    # Vela puts an arena only in SRAM or DRAM.
    areas = ("Sram", "OffChipFlash" if npu.family is Family.U55 else "Dram")
    config: dict[str, Any] = {"core_clock": system.clock_mhz * 1e6}
    for index, (port, area) in enumerate(zip(PORTS, areas, strict=True)):
        memory = system.memory(port)
        config |= {
            f"axi{index}_port": area,
            f"{area}_clock_scale": min(memory.bandwidth / npu.beat_bytes, 1) or 1,
            f"{area}_ports_used": memory.wired_ports(npu, port),
            f"{area}_burst_length": 128 if port == "ext" else sram_burst,
            f"{area}_read_latency": memory.read_latency,
            f"{area}_write_latency": memory.write_latency,
            f"{area}_max_reads": memory.max_reads or _UNLIMITED,
            f"{area}_max_writes": memory.max_writes or _UNLIMITED,
        }
    parser = configparser.ConfigParser()
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    parser[_PREFIX + SYSTEM_CONFIG] = config
    for mode, axi in _MODE_PORTS.items():
        parser[f"Memory_Mode.{mode}"] = dict(
            zip(("const_mem_area", "arena_mem_area", "cache_mem_area"), axi, strict=True)
        )
        size = system.sram.size
        if size is None and mode is MemoryMode.DEDICATED_SRAM:
            size = _KIT_CACHE_BYTES
        if size is not None:
            parser[f"Memory_Mode.{mode}"]["arena_cache_size"] = str(size)
    text = io.StringIO()
    parser.write(text, space_around_delimiters=False)
    return text.getvalue()


def _choose(parser: configparser.ConfigParser, name: str | None) -> str:
    sections = {s[len(_PREFIX) :].lower(): s for s in parser if s.lower().startswith(_PREFIX.lower())}
    if not sections:
        raise UsageError(f"it has no [{_PREFIX}NAME] section")
    if not name and len(sections) == 1:
        (name,) = sections
    if section := sections.get((name or "").strip().lower()):
        return section
    problem = f"it has no system config {name!r}" if name else "it has several system configs"
    names = ", ".join(section[len(_PREFIX) :] for section in sections.values())
    raise UsageError(f"{problem}; write FILE.ini:NAME with one of {names}")


def _inherited(parser: configparser.ConfigParser, section: str) -> dict[str, str]:
    config: dict[str, str] = {}
    seen: list[str] = []
    while section:
        if section in seen or not parser.has_section(section):
            raise UsageError(f"[{seen[-1]}] inherits from [{section}], which is missing or inherits from it")
        seen.append(section)
        config = dict(parser[section]) | config
        section = parser[section].get("inherit", "")
    return config


def _positive(config: dict[str, str], key: str) -> float:
    try:
        if (value := float(config.get(key, 1))) > 0:
            return value
    except ValueError:
        pass
    raise UsageError(f"{key} must be a positive number, not {config[key]!r}")
