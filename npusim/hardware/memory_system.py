"""The system around an NPU: a clock, a CPU, named memories, and which data lives in which."""

import re
from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, structs, to_builtins

from npusim.errors import UsageError
from npusim.hardware.npu import PORTS, Npu, PortName
from npusim.hardware.settings import Settings, flattened, number, unknown_key, validated
from npusim.hardware.what_if import NpuChanges, changed_npu, npu_keys, with_change
from npusim.units import byte_count

Cycles = Annotated[int, Meta(ge=0, le=1_000_000)]
Outstanding = Annotated[int, Meta(ge=0, le=1024)]
Megahertz = Annotated[float, Meta(ge=0.001, le=100_000)]
Coefficient = Annotated[float, Meta(ge=0, le=1e12)] | None  # of energy; None where the user gives none

CpuCore = Literal["cortex-m55", "cortex-m85", "other"]
Area = Literal["constants", "arena", "cache"]  # Vela's words; commands are among the constants
AREAS: tuple[Area, ...] = ("constants", "arena", "cache")


class Memory(Settings, frozen=True):
    """A memory as each of the AXI ports that lead to it sees it. Times are NPU cycles; 0 means no limit."""

    name: str
    port: PortName
    writable: bool = True
    size: Annotated[int, Meta(ge=0)] | None = None  # bytes that the model may use
    read_latency: Cycles = 0
    write_latency: Cycles = 0
    bandwidth: Annotated[float, Meta(ge=0, le=1e12)] = 0.0  # bytes per cycle, for reads and writes together
    max_reads: Outstanding = 0
    max_writes: Outstanding = 0
    pulse_on: Cycles = 0  # requests are taken for this long, then refused for `pulse_off`,
    pulse_off: Cycles = 0  # and `bandwidth` becomes an allowance for each such period
    overdraws: bool = True  # whether the next period forgives what the last burst took beyond that
    ports: Annotated[int, Meta(ge=1, le=4)] | None = None  # how many are wired up, if not all
    burst_bytes: int | None = None  # the boundary that no burst crosses, if not the NPU's own
    either_port: bool = False  # external RAM that a U55 can also reach, and so write, through its SRAM port
    read_pj: Coefficient = None  # for each byte
    write_pj: Coefficient = None

    def __post_init__(self) -> None:
        if 0 < self.bandwidth < 0.001:
            raise ValueError("bandwidth must be at least 0.001 bytes per cycle, or 0 for no limit")
        if self.pulse_off and not self.pulse_on:
            raise ValueError("with pulse_off but no pulse_on, the memory would never answer")
        if self.burst_bytes not in (None, 64, 128, 256):
            raise ValueError("burst_bytes must be 64, 128 or 256")

    @property
    def is_sram(self) -> bool:
        """Whether it counts as SRAM in results and goals, as a TCM does. All else counts as `ext`."""
        return self.port == "sram" and self.writable and not self.either_port

    def wired_ports(self, npu: Npu) -> int:
        """How many AXI ports lead to it. Only the U85 has more than one of a kind."""
        most = npu.timing.port(self.port).ports
        return min(self.ports or most, most)

    def write_fault(self, npu: Npu) -> str | None:
        """Why the NPU cannot write to it."""
        if self.port == "ext" and not (npu.writes_ext or self.either_port):
            return f"{npu} cannot write to {self.name}, as its AXI1 port is read-only"
        return None if self.writable else f"{self.name} is read-only"

    def ideal(self) -> "Memory":
        """The same with no latency and no limits."""
        kept = "name", "port", "writable", "size", "either_port", "read_pj", "write_pj"
        return Memory(**{key: getattr(self, key) for key in kept})


class Processor(Settings, frozen=True):
    """The CPU, which starts the NPU's jobs and runs the operators that are left over."""

    core: CpuCore | None = None  # None for that of the NPU's Corstone
    clock_mhz: Megahertz | None = None  # None for the NPU's
    driver_cycles: Annotated[int, Meta(ge=0, le=10**9)] = 0  # its own, around each of the NPU's jobs

    def beside(self, npu: Npu) -> str:
        """Its core."""
        return self.core or ("cortex-m85" if npu.is_u85 else "cortex-m55")


class Energy(Settings, frozen=True):
    """What counted activity costs. Each memory has its own coefficients."""

    mac_pj: Coefficient = None
    npu_active_mw: Coefficient = None
    npu_idle_mw: Coefficient = None
    cpu_active_mw: Coefficient = None
    cpu_idle_mw: Coefficient = None


class BoardCheck(Settings, frozen=True):
    """How far a board's predicted times were from measured ones. Errors are fractions."""

    memories: tuple[str, ...]  # that the runs used
    against: str
    median: Annotated[float, Meta(ge=0)]
    worst: Annotated[float, Meta(ge=0)]
    arenas: tuple[str, ...] = ()  # those of the memories that held an arena, if not all

    def covers(self, system: "System") -> bool:
        used = {system.home(area).name for area in AREAS}
        return used <= {*self.memories} and system.home("arena").name in (self.arenas or self.memories)


class Placement(Settings, frozen=True):
    """The memory that holds each area. Without a cache, the driver has no fast memory for region 2."""

    constants: str | None = None
    arena: str | None = None
    cache: str | None = None


class MemoryMode(StrEnum):
    """Vela's names for three placements. Each keeps less in SRAM than the one before."""

    SRAM_ONLY = "Sram_Only"
    SHARED_SRAM = "Shared_Sram"
    DEDICATED_SRAM = "Dedicated_Sram"

    @classmethod
    def _missing_(cls, value: object) -> "MemoryMode":
        names = {mode.lower(): mode for mode in cls} | {"dedicated_sram_384kb": cls.DEDICATED_SRAM}
        if mode := names.get(str(value).strip().lower()):
            return mode
        raise UsageError(f"unknown memory mode {value!r}; choose one of {', '.join(cls)}")

    @property
    def placement(self) -> Placement:
        return _PLACEMENTS[self]

    def suits(self, npu: Npu) -> bool:
        return npu.writes_ext or self.placement.arena != "ext"

    def require_to_suit(self, npu: Npu) -> None:
        if not self.suits(npu):
            raise UsageError(
                f"{npu} cannot write to external memory, as {self} needs; use Shared_Sram or Sram_Only"
            )

    @staticmethod
    def usual(npu: Npu) -> "MemoryMode":
        """What Vela and the evaluation kit choose."""
        return MemoryMode.DEDICATED_SRAM if npu.writes_ext else MemoryMode.SHARED_SRAM


_PLACEMENTS = {
    MemoryMode.SRAM_ONLY: Placement("sram", "sram"),
    MemoryMode.SHARED_SRAM: Placement("ext", "sram"),
    MemoryMode.DEDICATED_SRAM: Placement("ext", "ext", "sram"),
}

_OWN_KEYS = ("name", "clock_mhz", "memory_mode")
_MEMORY_KEYS = Memory.__struct_fields__[1:]
_TABLES = {"cpu": Processor.__struct_fields__, "energy": Energy.__struct_fields__}
_LISTED_IF_SET = re.compile(r"energy\..*|.*\.(either_port|read_pj|write_pj)")
_KEEPS_TIMING = re.compile(r"^(name$|memory_mode$|place\.|energy\.)|(\.size|_pj)$")
_MEMORY_NAME = re.compile(r"(?!(place|npu|cpu|energy)$)[a-z][a-z0-9_]{0,31}")


class System(Settings, frozen=True):
    name: str = "custom"
    clock_mhz: Megahertz = 500.0
    memory_mode: MemoryMode | None = None  # None leaves it to the model
    place: Placement = Placement()  # what lies elsewhere than the memory mode has it
    memories: tuple[Memory, ...] = tuple(Memory(port, port) for port in PORTS)
    assumed: tuple[str, ...] = ()  # what nobody chose, in sentences for reports
    cpu: Processor = Processor()
    energy: Energy = Energy()
    npu_changes: NpuChanges = ()  # any of which makes a result hypothetical
    board_checks: tuple[BoardCheck, ...] | None = None  # None unless it is a board's

    @property
    def is_board(self) -> bool:
        return self.board_checks is not None

    @property
    def board_check(self) -> BoardCheck | None:
        """The first that was made with this placement's memories."""
        return next((check for check in self.board_checks or () if check.covers(self)), None)

    @property
    def cpu_mhz(self) -> float:
        return self.cpu.clock_mhz or self.clock_mhz

    @property
    def has_coefficients(self) -> bool:
        """Of energy."""
        own = (each for memory in self.memories for each in (memory.read_pj, memory.write_pj))
        return self.energy != Energy() or any(each is not None for each in own)

    def changed(self, npu: Npu) -> Npu:
        """An NPU as the `npu.*` keys would have it."""
        return changed_npu(npu, self.npu_changes)

    @property
    def sram(self) -> Memory:
        return self.memory("sram")

    @property
    def ext(self) -> Memory:
        return self.memory("ext")

    def memory(self, name: str) -> Memory:
        """If no memory is called `sram` or `ext`, that name stands for the first of that kind."""
        for memory in self.memories:
            if memory.name == name:
                return memory
        if name in PORTS:
            return next(iter(self._of_kind(name)), self.memories[0])
        names = ", ".join(memory.name for memory in self.memories)
        raise UsageError(f"the system {self.name} has no memory {name!r}; it has {names}")

    def _of_kind(self, name: str) -> list[Memory]:
        return [memory for memory in self.memories if memory.is_sram == (name == "sram")]

    def guessed_homes(self) -> Iterator[str]:
        """A sentence for each area that only the memory mode places, where several memories could hold it."""
        for area in AREAS:
            name = self._placed(area)
            if name and name != self.memory(name).name and len(self._of_kind(name)) > 1:
                yield f"the {area} in {self.memory(name).name}; choose with --place"

    def home(self, area: Area) -> Memory:
        """The memory that holds an area. Without a cache, a fast scratch lies with the arena."""
        return self.memory(self._placed(area) or self._placed("arena") or "sram")

    @property
    def has_cache(self) -> bool:
        return self._placed("cache") is not None

    @property
    def arrangement(self) -> str:
        """The memory mode, and whatever lies elsewhere than that has it."""
        if self.place.constants and self.place.arena:
            areas = AREAS[: 2 + self.has_cache]
            return ", ".join(f"{area} in {self.home(area).name}" for area in areas)
        moved = (f"{area} in {home}" for area in AREAS if (home := getattr(self.place, area)))
        return ", ".join([str(self.memory_mode), *moved])

    def _placed(self, area: Area) -> str | None:
        usual = MemoryMode(self.memory_mode or MemoryMode.SHARED_SRAM).placement
        name: str | None = getattr(self.place, area) or getattr(usual, area)
        return name

    def write_faults(self, npu: Npu) -> Iterator[tuple[Area, str, str]]:
        """Each area that is placed where the NPU cannot write, with the reason and the fix."""
        writable = [memory.name for memory in self.memories if not memory.write_fault(npu)]
        for area in AREAS[1 : 2 + self.has_cache]:
            if fault := self.home(area).write_fault(npu):
                fix = (
                    f"give --place {area}={writable[0]}" if writable else "give the system a writable memory"
                )
                yield area, f"the {area} is misplaced: {fault}", fix

    def require_writable(self, npu: Npu) -> None:
        for _, fault, fix in self.write_faults(npu):
            raise UsageError(f"{fault}; {fix}")

    def mode_to_compile(self, npu: Npu) -> MemoryMode | None:
        """The mode that was chosen, or that the memories call for; None if the usual one will do."""
        if self.memory_mode:
            return self.memory_mode
        usual = mode = MemoryMode.usual(npu)
        system = structs.replace(self, memory_mode=usual)
        in_sram = system.home("arena").is_sram and not self.place.cache
        if in_sram or any(system.write_faults(npu)):
            mode = MemoryMode.SRAM_ONLY if system.home("constants").is_sram else MemoryMode.SHARED_SRAM
        return None if mode is usual else mode

    def wired_for(self, npu: Npu) -> "System":
        """With each memory that either port reaches on the one that the driver must choose for it."""
        written = () if npu.writes_ext else (self.home("arena"), self.home("cache"))
        memories = (
            structs.replace(memory, port="sram" if memory in written else "ext")
            if memory.either_port
            else memory
            for memory in self.memories
        )
        return structs.replace(self, memories=tuple(memories))

    def assuming(self, *assumptions: str) -> "System":
        return structs.replace(self, assumed=tuple(dict.fromkeys((*self.assumed, *assumptions))))

    def ideal(self) -> "System":
        return structs.replace(self, memories=tuple(memory.ideal() for memory in self.memories))

    def settings(self) -> dict[str, Any]:
        """Each key, such as `ext.read_latency`, with its value. Rare ones are there only if they are set."""
        given = self._all_settings().items()
        usual = {k: v for k, v in given if not (_LISTED_IF_SET.fullmatch(k) and (v is None or v is False))}
        return usual | dict(self.npu_changes)

    def known_keys(self) -> list[str]:
        return [*self._all_settings(), *npu_keys()]

    def _all_settings(self) -> dict[str, Any]:
        own = {key: to_builtins(getattr(self, key)) for key in (*_OWN_KEYS[1:], "place")}
        memories = {m.name: {key: getattr(m, key) for key in _MEMORY_KEYS} for m in self.memories}
        return flattened(own | memories | {name: to_builtins(getattr(self, name)) for name in _TABLES})

    def replace(self, changes: Mapping[str, Any]) -> "System":
        """A copy with some keys changed, whose values may be text. A new `NAME.port` adds a memory."""
        fields = to_builtins(self)
        memories = {memory["name"]: memory for memory in fields.pop("memories")}
        changes = {key.strip().lower(): value for key, value in changes.items()}
        for key in changes:
            name = key.removesuffix(".port")
            if name not in (key, *memories, *PORTS) and _MEMORY_NAME.fullmatch(name):
                memories[name] = {"name": name}
        for key, value in changes.items():
            table, _, name = key.rpartition(".")
            if key in _OWN_KEYS:
                fields[key] = _own_value(key, value)
            elif table == "place" and name in AREAS:
                fields["place"][name] = value and str(value).strip().lower()
            elif table == "place":
                raise UsageError(f"cannot place {name!r}; the areas are {', '.join(AREAS)}")
            elif name in _TABLES.get(table, ()):
                fields[table][name] = _value(key, value)
            elif key.startswith("npu."):
                fields["npu_changes"] = with_change(fields["npu_changes"], key, _value(key, value))
            elif (table in memories or table in PORTS) and name in _MEMORY_KEYS:
                memory = memories[table if table in memories else self.memory(table).name]
                memory[name] = _value(key, value)
                if name == "bandwidth" and memory.get("pulse_on") and not _sets_adapter(table, changes):
                    memory["overdraws"] = False  # whoever sets only a bandwidth gets just that
            elif _MEMORY_NAME.fullmatch(table) and name in _MEMORY_KEYS:
                names = ", ".join(memories)
                raise UsageError(
                    f"{key} is of no memory: the system has {names}. To add one, give {table}.port"
                )
            else:
                raise unknown_key("system", key, self.known_keys())
        if self.board_checks and not all(map(_KEEPS_TIMING.search, changes)):
            fields["board_checks"] = ()  # it is no longer the board that was measured
        checked = tuple(validated(Memory, values, f"{name}.") for name, values in memories.items())
        system = structs.replace(validated(System, fields), memories=checked)
        for area in AREAS:
            system.home(area)  # which must be a memory that it has
        return system


def _sets_adapter(memory: str, changes: Mapping[str, Any]) -> bool:
    return any(f"{memory}.{key}" in changes for key in ("pulse_on", "pulse_off", "overdraws"))


def _own_value(key: str, value: object) -> object:
    if key == "memory_mode":
        return None if value is None else MemoryMode(str(value))
    return number(value) if key == "clock_mhz" else value


def _value(key: str, value: object) -> object:
    if not isinstance(value, str):
        return value
    if key == "cpu.core":
        cores = {core.removeprefix("cortex-"): core for core in get_args(CpuCore)}
        if core := cores.get(value.strip().lower().removeprefix("cortex-")):
            return core
        raise UsageError(f"cpu.core cannot be {value!r}; choose one of {', '.join(cores.values())}")
    if key.endswith(("size", "bytes")):
        if (size := byte_count(value)) is None:
            raise UsageError(f"{key}: {value!r} is not a size, such as 65536 or 256KB")
        return size
    return number(value.strip().lower())
