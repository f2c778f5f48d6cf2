"""Systems and memory modes, to and from Vela's configuration files."""

import configparser
import io
from typing import Any

from npusim.errors import UsageError
from npusim.hardware.memory_system import AREAS, Memory, MemoryMode, Placement, System
from npusim.hardware.npu import PORTS, Family, Npu, PortName
from npusim.units import KIB

ARM_CONFIG = "Arm/vela.ini"  # comes with every release of Vela
BOARD_CONFIG = "npusim-board.ini"  # what Vela's flags call the one that npusim writes for a board

_SYSTEM, _MODE = "System_Config.", "Memory_Mode."
_OWN_NAME = "npusim"
_SAME_NAME = ("read_latency", "write_latency", "max_reads", "max_writes")
_MEMORY_TYPES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
_AREA_KEYS = ("const_mem_area", "arena_mem_area", "cache_mem_area")
_KIT_CACHE_BYTES = 384 * KIB
_UNLIMITED = 64  # Vela has no word for it, and no NPU keeps more transactions outstanding


class VelaIni:
    """The text of one or more files. Its Axi0 and Axi1 are only labels: SRAM is on the NPU's SRAM port."""

    def __init__(self, *texts: str) -> None:
        self._parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
        try:
            for text in texts:
                self._parser.read_string(text)
        except configparser.Error as error:
            raise UsageError(f"not a Vela configuration: {error.message.splitlines()[0]}") from None

    def system(self, name: str | None, npu: Npu) -> System:
        """The system config of this name, which a file with only one need not give."""
        section = self._section(_SYSTEM, name)
        config = self._inherited(section)
        settings: dict[str, Any] = {"name": section[len(_SYSTEM) :]}
        if "core_clock" in config:
            settings["clock_mhz"] = _positive(config, "core_clock") / 1e6
        for port, kind in _ports(config).values():
            settings |= {
                f"{port}.writable": not kind.endswith("flash"),
                f"{port}.bandwidth": _positive(config, f"{kind}_clock_scale") * npu.timing.bus_bytes,
                f"{port}.ports": config.get(f"{kind}_ports_used", 1),
            }
            settings |= {
                f"{port}.{key}": config[f"{kind}_{key}"] for key in _SAME_NAME if f"{kind}_{key}" in config
            }
        system = System().replace(settings)
        # Vela's default core takes a missing limit to be 1, which no real port has.
        if unlimited := " and ".join(port for port in PORTS if f"{port}.max_reads" not in settings):
            return system.assuming(
                f"no limit on outstanding reads of {unlimited}, as {system.name} gives none"
            )
        return system

    def placement(self, system_config: str | None, memory_mode: str) -> Placement:
        """Where a memory mode of any name puts each area."""
        ports = _ports(self._inherited(self._section(_SYSTEM, system_config)))
        mode = self._inherited(self._section(_MODE, memory_mode))
        homes = (ports.get(mode.get(key, "").lower(), ports["axi0"]) for key in _AREA_KEYS)
        constants, arena, cache = ("sram" if kind == "sram" else port for port, kind in homes)
        return Placement(constants, arena, None if cache == arena else cache)

    def _section(self, prefix: str, name: str | None) -> str:
        what = prefix.rstrip(".").replace("_", " ").lower()
        sections = {s[len(prefix) :].lower(): s for s in self._parser if s.lower().startswith(prefix.lower())}
        if not sections:
            raise UsageError(f"it has no [{prefix}NAME] section")
        if not name and len(candidates := sections.keys() - {_OWN_NAME} or sections.keys()) == 1:
            (name,) = candidates
        if section := sections.get((name or "").strip().lower()):
            return section
        problem = f"it has no {what} {name!r}" if name else f"it has several {what}s"
        names = ", ".join(section[len(prefix) :] for section in sections.values())
        raise UsageError(f"{problem}; write FILE.ini:NAME with one of {names}")

    def _inherited(self, section: str) -> dict[str, str]:
        config: dict[str, str] = {}
        seen: list[str] = []
        while section:
            if section in seen or not self._parser.has_section(section):
                raise UsageError(
                    f"[{seen[-1]}] inherits from [{section}], which is missing or inherits from it"
                )
            seen.append(section)
            config = dict(self._parser[section]) | config
            section = self._parser[section].get("inherit", "")
        return config


def _ports(config: dict[str, str]) -> dict[str, tuple[PortName, str]]:
    """For each of Vela's labels, the NPU's port and the type of the memory there."""
    kinds = {label: config.get(f"{label}_port", "Sram").lower() for label in ("axi0", "axi1")}
    for label, kind in kinds.items():
        if kind not in map(str.lower, _MEMORY_TYPES):
            raise UsageError(f"{label}_port must be one of {', '.join(_MEMORY_TYPES)}, not {kind!r}")
    sram_first = sorted(kinds, key=lambda label: kinds[label] != "sram")
    return {label: (port, kinds[label]) for label, port in zip(sram_first, PORTS, strict=True)}


def _positive(config: dict[str, str], key: str) -> float:
    try:
        if (value := float(config.get(key, 1))) > 0:
            return value
    except ValueError:
        pass
    raise UsageError(f"{key} must be a positive number, not {config[key]!r}")


def system_config_name(npu: Npu) -> str:
    """What `to_vela_ini` calls its system. Vela takes the bus to be 8 bytes wide only under such a name."""
    return f"Ethos_U55_{_OWN_NAME}" if npu.family is Family.U55 else _OWN_NAME


def to_vela_ini(system: System, npu: Npu) -> str:
    """A file for `vela --config FILE --system-config NAME --memory-mode MODE`, with all three modes."""
    homes = [system.home(area) for area in reversed(AREAS)]
    sram = next((home for home in homes if home.is_sram), system.sram)
    external = next((home for home in homes if not home.is_sram), system.ext)
    # Vela puts an arena only in SRAM or DRAM.
    memories = {"Sram": sram, "OffChipFlash" if external.write_fault(npu) else "Dram": external}
    parser = configparser.ConfigParser()
    parser.optionxform = str  # type: ignore[assignment, method-assign]
    for name, bus_bytes in ({system_config_name(npu): npu.timing.bus_bytes} | {_OWN_NAME: 16}).items():
        config: dict[str, Any] = {"core_clock": system.clock_mhz * 1e6}
        for index, (kind, memory) in enumerate(memories.items()):
            config[f"axi{index}_port"] = kind
            config |= {f"{kind}_{key}": value for key, value in _described(memory, npu, bus_bytes).items()}
        parser[_SYSTEM + name] = config
    for mode in MemoryMode:
        names = mode.placement.constants, mode.placement.arena, "sram"
        areas = {
            key: "Axi0" if home == "sram" else "Axi1" for key, home in zip(_AREA_KEYS, names, strict=True)
        }
        size = sram.size
        if size is None and mode is MemoryMode.DEDICATED_SRAM:
            size = _KIT_CACHE_BYTES
        parser[_MODE + mode] = areas | ({} if size is None else {"arena_cache_size": str(size)})
    text = io.StringIO()
    parser.write(text, space_around_delimiters=False)
    return text.getvalue()


def _described(memory: Memory, npu: Npu, bus_bytes: int) -> dict[str, float]:
    """`bus_bytes` is the width that Vela will assume."""
    widest = npu.timing.bus_bytes
    sram_burst = 64 if npu.is_u85 else 32  # as the kit tells Vela
    return {
        "clock_scale": min(memory.bandwidth or widest, widest) / bus_bytes,
        "ports_used": memory.wired_ports(npu),
        "burst_length": sram_burst if memory.is_sram else 128,
        "read_latency": memory.read_latency,
        "write_latency": memory.write_latency,
        "max_reads": memory.max_reads or _UNLIMITED,
        "max_writes": memory.max_writes or _UNLIMITED,
    }
