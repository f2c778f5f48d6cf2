"""An NPU, as its file in configs/npus/ describes it."""

import re
from enum import Enum
from typing import Annotated, Literal

from msgspec import Meta

from npusim.errors import UsageError
from npusim.geometry import Shape4D
from npusim.hardware.settings import Settings, Shipped, validated
from npusim.units import KIB

ALIGNMENT = 16  # bytes: of regions, payloads, bricks and weights
TABLE_MEMORY = 2 * KIB
TABLE_SLOT = 256  # bytes: the smallest table, and the alignment of all
SUB_KERNEL = 8  # the widest and tallest dilated kernel that the MAC array takes in one pass
MOST_PORTS = 4  # of one kind
MOST_OUTSTANDING = 256  # bursts at one port

PortName = Literal["sram", "ext"]  # AXI0 and AXI1 on U55 and U65
PORTS: tuple[PortName, ...] = ("sram", "ext")

Count = Annotated[int, Meta(ge=1, le=1 << 20)]
Rate = Annotated[float, Meta(ge=1 / 1024, le=1024)]


class Family(Enum):
    U55 = "U55"
    U65 = "U65"
    U85 = "U85"


class Granules(Settings, frozen=True):
    """Each part of a U55's or U65's SHRAM takes a multiple of this many banks."""

    ifm: Count = 1
    ifm_32_bit: Count = 1
    accumulators: Count = 1
    accumulators_40_bit: Count = 1


class AxiPorts(Settings, frozen=True):
    """The NPU's ports of one kind, and the bursts that each may have outstanding."""

    ports: Annotated[int, Meta(ge=1, le=MOST_PORTS)]
    max_reads: Annotated[int, Meta(ge=1, le=MOST_OUTSTANDING)]
    max_writes: Annotated[int, Meta(ge=1, le=MOST_OUTSTANDING)]


class U55OutputCycles(Settings, frozen=True):
    """The output stage's cycles for an element, by the kind of work."""

    unary32: Rate
    binary32: Rate
    widening_mul: Rate
    wide_scale: Rate
    add: Rate
    scaled_add: Rate
    max_pool: Rate
    other: Rate
    table: Rate


class U85OutputCycles(Settings, frozen=True):
    """The same, by the widths that it converts."""

    to8: Rate
    to16: Rate
    to32: Rate
    to64: Rate
    from32: Rate
    binary32: Rate
    divide: Rate


class ChannelBuffers(Settings, frozen=True):
    """The beats that each channel can have requested and not yet used. None leaves it to the fit."""

    commands: Count
    scales: Count
    dma: Count | None = None
    bypass: Count | None = None  # inputs that go straight to the output stage
    weights: Count | None = None
    fast_weights: Count | None = None
    ifm: Count | None = None


class DecoderRates(Settings, frozen=True):
    """For each cycle of one weight decoder. Only the U85 has a fast one."""

    weights: Rate
    zero_weights: Rate
    fast_bytes: Rate = 1
    fast_weights: Rate = 1
    speed: Annotated[float, Meta(ge=1 / 16, le=16)] = 1  # times all of these, and the bits that it takes in


class NpuTiming(Settings, frozen=True):
    """What only affects time: a stream runs, and gives the same bytes, whatever these are."""

    bus_bytes: Literal[4, 8, 16, 32, 64]
    burst_bytes: Literal[64, 128, 256]
    mac_speed: Rate
    input_bytes: Count
    output_buffer_bytes: Count
    sram: AxiPorts
    ext: AxiPorts
    buffers: ChannelBuffers
    decoder: DecoderRates
    u55_output_cycles: U55OutputCycles | None = None
    u85_output_cycles: U85OutputCycles | None = None
    chain_buffer_bytes: Count = 1
    ifm_unit_bricks: Literal[1, 2, 4, 8, 16] = 1

    def port(self, name: PortName) -> AxiPorts:
        return self.sram if name == "sram" else self.ext


class Npu(Settings, frozen=True, cache_hash=True):
    name: str
    family: Family
    macs: Count  # 8-bit multiply-accumulates per cycle
    config_word: int
    id_word: int
    kit_system: str  # the preset that Arm's evaluation kit gives it
    kit_vela_config: str  # the nearest system config in Vela's Arm/vela.ini
    cores: Count
    weight_decoders: Count
    microblocks: Annotated[tuple[Shape4D, ...], Meta(min_length=1)]  # that one core can work on at once
    internal_bytes: Count  # what a DMA can reach inside the NPU: one core's SHRAM, or U85's table memory
    outstanding_kernels: Count  # how many can be unfinished before the command parser stalls
    outstanding_dmas: Count
    max_blockdep: Count
    writes_ext: bool
    timing: NpuTiming
    # U55 and U65.
    lends_table_memory: bool = False  # an operation that uses no table may overwrite the table memory
    granules: Granules = Granules()
    # U85. The others cut their IFM buffer and accumulators out of their SHRAM.
    ifm_buffer_bytes: int = 0
    accumulator_bytes: int = 0
    ifm_block_depth_16: int = 0  # under a microblock that is 16 deep
    depthwise_gaps: tuple[int, int] = (0, 0)  # filler after each group of taps, for an 8-bit and a 16-bit IFM

    @property
    def is_u85(self) -> bool:
        return self.family is Family.U85

    @property
    def peak_macs(self) -> float:
        """`macs`, unless the array is hypothetically faster or slower."""
        return self.macs * self.timing.mac_speed

    @property
    def table_address(self) -> int:
        """Where the table memory begins in the internal region."""
        return self.internal_bytes - TABLE_MEMORY

    def __str__(self) -> str:
        return self.name


NPUS = Shipped("npus", lambda table, name: validated(Npu, table | {"name": name}))


def architecture_in(id_word: int) -> tuple[int, int, int]:
    """Major, minor and patch."""
    return id_word >> 28, id_word >> 20 & 0xFF, id_word >> 16 & 0xF


def vela_spelling(name: str) -> str:
    """Vela's name for what people call `U55-128`, `Ethos_U55_128` or `Arm Ethos-U55 128`."""
    words = re.sub(r"[\s_-]+", "-", name.strip().lower())
    return re.sub(r"^(arm-)?(ethos-?)?u", "ethos-u", words)


def find_npu(name: str | Npu) -> Npu:
    """An Npu is given back as it is, with any change that was made to it."""
    try:
        return name if isinstance(name, Npu) else NPUS[vela_spelling(str(name))]
    except KeyError:
        raise UsageError(f"unknown NPU {name!r}; choose one of {', '.join(NPUS)}") from None
