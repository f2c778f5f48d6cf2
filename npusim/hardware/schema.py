"""The system around an NPU: its clock and the timing of its two memories."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from npusim.errors import UsageError
from npusim.hardware.memory_mode import PORTS, MemoryMode, PortName
from npusim.hardware.npu import Npu
from npusim.units import byte_count

Cycles = Annotated[int, Field(ge=0, le=1_000_000)]
Limit = Annotated[int, Field(ge=0, le=1024)]


class _Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Memory(_Settings):
    """A memory as each of the AXI ports that lead to it sees it. Times are NPU cycles; 0 means no limit."""

    read_latency: Cycles = 0
    write_latency: Cycles = 0
    bandwidth: float = Field(default=0, ge=0)  # bytes per cycle, for reads and writes together
    max_reads: Limit = 0  # transactions outstanding
    max_writes: Limit = 0
    pulse_on: Cycles = 0  # requests are taken for this long, then refused for `pulse_off`,
    pulse_off: Cycles = 0  # and `bandwidth` becomes an allowance for each such period
    ports: int | None = Field(default=None, ge=1, le=4)  # how many are wired up, if not all
    burst_bytes: int | None = None  # the boundary that no burst crosses, if not the evaluation kit's
    size: int | None = Field(default=None, ge=0)  # bytes that the model may use, for `npusim check`

    @field_validator("size", "burst_bytes", mode="before")
    @classmethod
    def _with_units(cls, size: object) -> object:
        if isinstance(size, str) and (size := byte_count(text := size)) is None:
            raise ValueError(f"{text!r} is not a size, such as 65536 or 256KB")
        return size

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if 0 < self.bandwidth < 0.001:
            raise ValueError("bandwidth must be at least 0.001 bytes per cycle, or 0 for no limit")
        if self.pulse_off and not self.pulse_on:
            raise ValueError("with pulse_off but no pulse_on, the memory would never answer")
        if self.burst_bytes not in (None, 64, 128, 256):
            raise ValueError("burst_bytes must be 64, 128 or 256")
        return self

    def wired_ports(self, npu: Npu, port: PortName) -> int:
        """How many AXI ports lead to this memory. Only the U85 has more than one."""
        most = 1
        if npu.is_u85:
            most = (4 if npu.macs == 2048 else 2) if port == "sram" else (2 if npu.macs >= 1024 else 1)
        return min(self.ports or most, most)


class System(_Settings):
    version: Literal[1] = 1  # of the file format
    name: str = "custom"
    clock_mhz: float = Field(default=500, ge=0.001, le=100_000)
    memory_mode: MemoryMode | None = None  # None leaves it to the model
    sram: Memory = Memory()  # behind AXI0 on U55 and U65
    ext: Memory = Memory()  # flash or DRAM, behind AXI1
    assumed: tuple[str, ...] = ()  # what nobody chose, in sentences for reports

    @field_validator("memory_mode", mode="before")
    @classmethod
    def _any_case(cls, name: object) -> object:
        return MemoryMode._missing_(name) or name

    def memory(self, port: PortName) -> Memory:
        return self.sram if port == "sram" else self.ext

    def assuming(self, *assumptions: str) -> "System":
        return self.model_copy(update={"assumed": tuple(dict.fromkeys((*self.assumed, *assumptions)))})

    def settings(self) -> dict[str, Any]:
        """Every key that can be set, such as `ext.read_latency`, with its value."""
        return flattened(self.model_dump(mode="json", include={"clock_mhz", "memory_mode", *PORTS}))

    def replace(self, changes: Mapping[str, Any]) -> "System":
        """A copy with some keys changed. Values may be text, as on a command line."""
        fields = self.model_dump()
        for key, value in changes.items():
            port, _, name = key.strip().lower().rpartition(".")
            if not (name in Memory.model_fields and port in PORTS) and (port or name not in _OWN_KEYS):
                raise UsageError(f"unknown system key {key!r}; did you mean {self._nearest(key)!r}?")
            if isinstance(value, bool):
                raise UsageError(f"{key} cannot be true or false")
            (fields[port] if port else fields)[name] = value
        try:
            return System.model_validate(fields)
        except ValidationError as error:
            raise UsageError(_first_problem(error)) from None

    def _nearest(self, key: str) -> str:
        return get_close_matches(key.lower(), list(self.settings()), n=1, cutoff=0)[0]


_OWN_KEYS = System.model_fields.keys() - PORTS


def flattened(table: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"ext": {"size": 1}}` into `{"ext.size": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= {f"{key}.{k}": v for k, v in value.items()} if isinstance(value, Mapping) else {key: value}
    return flat


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(map(str, problem["loc"]))
    if problem["type"] == "value_error":
        return f"{key}: {problem['ctx']['error']}"
    return refused_setting("system", key, error)


def refused_setting(kind: str, key: str, error: ValidationError) -> str:
    """Why a key of one of npusim's own kinds of file cannot have the value that `error` first objects to."""
    problem = error.errors()[0]
    if key == "version":
        return f"{kind} format version {problem['input']!r} is not known; upgrade npusim"
    return f"{key} cannot be {problem['input']!r}: {problem['msg'].replace('Input', 'it', 1)}"
