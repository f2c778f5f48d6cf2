"""The steps of a program, on the NPU or the CPU."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property

from msgspec import Struct

from npusim import isa
from npusim.hardware.npu import ALIGNMENT, Npu, architecture_in
from npusim.operations import INTERNAL, CommandStream, Operation, Origins, origins, region_name
from npusim.performance import Memoised
from npusim.program.kernels import CpuKernel, Jump
from npusim.program.signature import Signature
from npusim.program.tensors import Extent, Purpose, Tensor

CONSTANTS, ARENA, FAST_SCRATCH, INPUTS, OUTPUTS = range(5)  # the regions, as Vela numbers them

COPY = "COPY"  # the name of a CPU operator that stands for a runtime's own copying
JUMP = "JUMP"  # and of one that decides where a run goes on
_CONFIG_RELEASE = 0x10  # the parameter of a config action
OUT_OF_BOUNDS_FIX = "the file is damaged, or it is a bare payload that needs the right --region options"


class Layer(Struct, frozen=True):
    """The source operator that some operations were compiled from."""

    index: int  # tells layers of one program apart, even where their names are alike
    name: str  # of its output tensor, or of its PyTorch module or node
    operator: str
    source: str | None = None  # FILE:LINE, where an export recorded it


@dataclass(frozen=True, eq=False)
class DelegateSource:
    """The TOSA graph that a stream was compiled from."""

    name: str  # of its file
    tosa: bytes = field(repr=False)
    layers: Mapping[str, Layer] = field(default_factory=dict, repr=False)  # by the name of a tensor
    is_certain: bool = True  # False if compiling it again gave another stream


class DriverAction(IntEnum):
    """The entries of a COP1 payload."""

    CONFIG = 1
    STREAM = 2
    PADDING = 5


class DriverHeader(Struct, frozen=True):
    """What a payload asks of the core driver. One without a config action asks for no particular NPU."""

    format: str | None = "COP1"  # None for commands alone, as Linux's driver takes them
    config: int | None = None  # the config word
    identity: int | None = None  # the architecture word, in the form of the NPU's ID register
    separate_io: bool = False  # inputs are in region 3 and outputs in region 4

    @property
    def size(self) -> int:
        return {"COP1": 32, "COP2": 64, None: 0}[self.format]

    @property
    def architecture(self) -> tuple[int, int, int] | None:
        return None if self.identity is None else architecture_in(self.identity)

    @property
    def from_default_core(self) -> bool:
        """Whether Vela's default core wrote it: the legacy core fills in only the architecture."""
        return bool((self.identity or 0) & 0xFFFF)


@dataclass(frozen=True, eq=False)
class Stream(Memoised):
    """Commands for the NPU, and the buffers that their regions lie in."""

    npu: Npu
    commands: bytes = field(repr=False)  # without the driver's header
    regions: Mapping[int, Extent]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: Mapping[int, Layer] = field(default_factory=dict, repr=False)  # by operation offset, where known
    header: DriverHeader = DriverHeader()
    path: tuple[int, ...] = field(
        default=(), repr=False
    )  # of basic blocks, if it stands for one run's branches
    source: DelegateSource | None = None  # if a .pte came with its intermediates

    @cached_property
    def decoded_so_far(self) -> CommandStream:
        """Up to its first fault."""
        stream = isa.command_stream(self.commands, self.npu)
        return isa.along(stream, self.path) if self.path else stream

    @property
    def has_branches(self) -> bool:
        return self.npu.is_u85 and bool(self.decoded_so_far.basic_blocks)

    @property
    def decoded(self) -> CommandStream:
        return self.decoded_so_far.whole()

    @property
    def operations(self) -> tuple[Operation, ...]:
        return self.decoded.operations

    @cached_property
    def origins(self) -> Origins:
        return origins({region: (extent.buffer, extent.offset) for region, extent in self.regions.items()})

    @cached_property
    def region_sizes(self) -> Mapping[int, int]:
        """In bytes, the NPU's internal region included."""
        sizes = {region: extent.size for region, extent in self.regions.items()}
        return sizes | {INTERNAL: self.npu.internal_bytes}

    @property
    def payload(self) -> bytes:
        """The commands behind a COP1 header, which every core driver takes."""
        npu, words = self.npu, len(self.commands) // 4
        config = self.header.config or npu.config_word
        identity = self.header.identity or npu.id_word & 0xF000_0000  # which asks only for the major version
        header = b"COP1" + struct.pack("<BxHII", DriverAction.CONFIG, _CONFIG_RELEASE, config, identity)
        while (len(header) + 4) % ALIGNMENT:
            header += struct.pack("<I", DriverAction.PADDING)
        return header + struct.pack("<BBH", DriverAction.STREAM, words >> 16, words & 0xFFFF) + self.commands

    def access_fault(self, region: int, low: int, high: int, writes: bool) -> str | None:
        """What is wrong with touching these bytes of a region."""
        if (size := self.region_sizes.get(region)) is None:
            return f"is in region {region}, which the program does not have"
        if low < 0 or high > size:
            return f"spans bytes {low} to {high} of {region_name(region)}, which has {size}"
        if writes and region != INTERNAL and self.regions[region].buffer.purpose is Purpose.CONSTANTS:
            return f"is written to region {region}, which holds constants"
        return None

    def require_in_bounds(self) -> None:
        self.decoded.require_legal(self.access_fault, OUT_OF_BOUNDS_FIX)


@dataclass(frozen=True, eq=False)
class CpuOperator:
    """An operator left for the CPU. A variable that it updates is both an input and an output."""

    operator: str
    name: str
    inputs: tuple[Tensor, ...]  # without its constants
    outputs: tuple[Tensor, ...]
    kernel: CpuKernel | None = None  # None if npusim cannot run it
    reason: str | None = None  # why it is not on the NPU, if its compiler has said
    signature: Signature | None = field(default=None, repr=False)  # None if its tensors say it all


Node = Stream | CpuOperator


def jump_of(node: Node) -> Jump | None:
    return node.kernel if isinstance(node, CpuOperator) and isinstance(node.kernel, Jump) else None
