"""A Program: what every container gives, and all that the simulator needs."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from npusim import isa
from npusim.hardware.npu import Npu
from npusim.operations import INTERNAL, DType, Operation
from npusim.storage import StrPath

Arrays = list[NDArray[Any]]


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

    format: str = "COP1"
    config: int | None = None  # the config word
    architecture: tuple[int, int, int] | None = None  # major, minor, patch
    separate_io: bool = False  # inputs are in region 3 and outputs in region 4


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
    default_core: bool = False  # the file shows that it is not from Vela's legacy core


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
    compilation: Compilation = Compilation()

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
