"""A Program: what every container gives, and all that the simulator needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from npusim import isa
from npusim.errors import UsageError
from npusim.hardware.npu import Npu
from npusim.operations import INTERNAL, DType, Operation
from npusim.storage import StrPath

if TYPE_CHECKING:
    from npusim.hardware.system import System

Arrays = list[NDArray[Any]]

CONSTANTS, ARENA, FAST_SCRATCH, INPUTS, OUTPUTS = range(5)  # the regions, as Vela numbers them
REGIONS = 8

COPY = "COPY"  # the name of a CPU operator that stands for a runtime's own copying
MODE_GUESS = "memory mode"  # how the assumption of one begins


class Purpose(Enum):
    CONSTANTS = "constants"
    ARENA = "arena"
    FAST_SCRATCH = "fast scratch"
    TENSOR = "tensor"  # one tensor outside the arena: a separate input or output, or a CPU operator's


@dataclass(frozen=True, eq=False)
class Buffer:
    """A stretch of memory that shares no byte with another. It is known by its identity."""

    purpose: Purpose
    size: int
    content: bytes = field(default=b"", repr=False)  # its first bytes after a reset; the rest are zero
    is_missing: bool = False  # it holds constants that were not given, so it can be timed but not run


class Extent(NamedTuple):
    """Part of a buffer: a region of a stream, or the home of a tensor."""

    buffer: Buffer
    offset: int
    size: int


@dataclass(frozen=True, eq=False)
class Tensor:
    """A dense tensor that the host can see."""

    name: str
    shape: tuple[int, ...]
    dtype: DType
    buffer: Buffer
    offset: int = 0
    scale: float | None = None
    zero_point: int = 0

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Layer:
    """The source operator that some operations were compiled from."""

    index: int  # tells layers of one program apart, even where their names are alike
    name: str  # of its output tensor
    operator: str


@dataclass(frozen=True)
class DriverHeader:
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
        """Major, minor and patch."""
        word = self.identity
        return None if word is None else (word >> 28, word >> 20 & 0xFF, word >> 16 & 0xF)

    @property
    def from_default_core(self) -> bool:
        """Whether Vela's default core wrote it: the legacy core fills in only the architecture."""
        return bool((self.identity or 0) & 0xFFFF)


@dataclass(frozen=True, eq=False)
class Stream:
    """One job for the NPU."""

    npu: Npu
    commands: bytes = field(repr=False)  # without the driver's header
    regions: Mapping[int, Extent]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    layers: Mapping[int, Layer] = field(default_factory=dict, repr=False)  # by operation offset, where known
    header: DriverHeader = DriverHeader()

    @cached_property
    def operations(self) -> tuple[Operation, ...]:
        return isa.decode(self.commands, self.npu)

    @cached_property
    def region_sizes(self) -> Mapping[int, int]:
        """In bytes, the NPU's internal region included."""
        sizes = {region: extent.size for region, extent in self.regions.items()}
        return sizes | {INTERNAL: self.npu.internal_bytes}


@dataclass(frozen=True, eq=False)
class TfliteOperator:
    """One operator of a .tflite file, for an interpreter to run."""

    model: bytes = field(repr=False)
    subgraph: int
    index: int
    inputs: tuple[int, ...]  # the file's numbers for the tensors of the CpuOperator
    outputs: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class CpuOperator:
    """An operator left for the CPU. A variable that it updates is both an input and an output."""

    operator: str
    name: str
    inputs: tuple[Tensor, ...]  # without its constants
    outputs: tuple[Tensor, ...]
    kernel: TfliteOperator | Callable[[Arrays], Arrays] | None = None  # None if npusim cannot run it


Node = Stream | CpuOperator


@dataclass(frozen=True)
class Compilation:
    """How Vela was run, as far as that is known."""

    version: str | None = None
    flags: tuple[str, ...] = ()
    by_vela: bool = True  # False for a stream from npusim's builder
    source: bytes | None = field(default=None, repr=False)  # the model, if npusim had it compiled
    executable: StrPath | None = None


class Runtime(Enum):
    """What places a program's tensors and starts its jobs, on a board."""

    TFLITE_MICRO = "TFLite Micro"
    EXECUTORCH = "ExecuTorch"
    APPLICATION = "the application"


class Reservation(NamedTuple):
    """Bytes that firmware must set aside, in the memory that holds buffers of this purpose."""

    name: str
    purpose: Purpose
    size: int


class Refusal(NamedTuple):
    """A fault of the file itself, for which the runtime or the driver would not run it."""

    message: str
    fix: str
    by_driver: bool = False


@dataclass(frozen=True)
class Deployment:
    """What a file asks of the firmware that runs it."""

    runtime: Runtime = Runtime.APPLICATION
    reservations: tuple[Reservation, ...] | None = None  # None if they are just the commands and buffers
    refusals: tuple[Refusal, ...] = ()


@dataclass(frozen=True, eq=False)
class Program:
    name: str
    npu: Npu
    nodes: tuple[Node, ...]  # in the order that they run
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    variables: tuple[Tensor, ...] = ()  # state, which lasts from one run to the next
    memory_mode: str | None = None  # Vela's name for it, where the file or the compilation says
    setup: tuple[Node, ...] = ()  # runs once after each reset, to give the variables their first values
    container: str = "built"  # the kind of file that it was read from
    compilation: Compilation = Compilation(by_vela=False)
    deployment: Deployment = Deployment()
    other_memory_modes: tuple[str, ...] = ()  # if `memory_mode` is a guess, what else it could be
    may_hide_state: bool = False  # the file does not say whether there is any
    assumed: tuple[str, ...] = ()  # what nobody chose as it was opened, in sentences for reports

    @property
    def streams(self) -> tuple[Stream, ...]:
        return tuple(node for node in self.nodes if isinstance(node, Stream))

    @property
    def all_nodes(self) -> tuple[Node, ...]:
        """Those of the setup too."""
        return (*self.setup, *self.nodes)

    @property
    def all_streams(self) -> tuple[Stream, ...]:
        return tuple(node for node in self.all_nodes if isinstance(node, Stream))

    @property
    def keeps_state(self) -> bool:
        """Whether one run may change the next."""
        return bool(self.variables) or self.may_hide_state

    @property
    def reservations(self) -> tuple[Reservation, ...]:
        if self.deployment.reservations is not None:
            return self.deployment.reservations
        commands = sum(stream.header.size + len(stream.commands) for stream in self.all_streams)
        buffers = (Reservation(buffer.purpose.value, buffer.purpose, buffer.size) for buffer in self.buffers)
        return Reservation("commands", Purpose.CONSTANTS, commands), *buffers

    def require_weights(self) -> None:
        if missing := next((buffer for buffer in self.buffers if buffer.is_missing), None):
            raise UsageError(
                f"{self.name} came without its weights, which take {missing.size:,} bytes or more; give them"
                " with --region 0=FILE, or --region 0=FILE:ARRAY for an array in C source"
            )

    def system(self, chosen: "System | StrPath | None" = None, npu: Npu | None = None) -> "System":
        """The system that the user chose or else the default one, with all that was assumed on the way."""
        from npusim.hardware.system import choose_system, resolve_system  # `info` does without pydantic

        system = choose_system(npu or self.npu, chosen).assuming(*self.assumed)
        if self.other_memory_modes and not system.memory_mode:
            others = " or ".join(self.other_memory_modes)
            system = system.assuming(
                f"{MODE_GUESS} {self.memory_mode}, a guess, as the file could also be for {others}"
            )
        return resolve_system(npu or self.npu, system, compiled_for=self.memory_mode)

    def save(self, path: StrPath) -> None:
        """Write Vela's raw .npz format, which holds one stream and no CPU operators."""
        from npusim.formats.npz import write_npz

        write_npz(self, path)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that the host can see."""
        operands = (tensor for node in self.all_nodes for tensor in (*node.inputs, *node.outputs))
        return tuple(dict.fromkeys([*self.inputs, *self.outputs, *self.variables, *operands]))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        regions = (extent.buffer for stream in self.all_streams for extent in stream.regions.values())
        return tuple(dict.fromkeys([*regions, *(tensor.buffer for tensor in self.tensors)]))
