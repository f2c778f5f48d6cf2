"""A Program: what every container gives, and all that the simulator needs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cache, cached_property
from itertools import starmap
from typing import Any, NamedTuple

from msgspec import Struct

from npusim.errors import HazardError, MissingWeightsError, UsageError
from npusim.hardware.memory_system import Memory, System
from npusim.hardware.npu import Npu
from npusim.hardware.system import choose_system, resolve_system
from npusim.performance import Memoised, replace
from npusim.program.nodes import COPY, FAST_SCRATCH, JUMP, CpuOperator, Node, Stream, jump_of
from npusim.program.raw import write_raw
from npusim.program.tensors import Arrays, Buffer, Purpose, Tensor
from npusim.storage import StrPath

Route = Sequence[
    tuple[int, tuple[int, ...]]
]  # the number of each node of a run, and its path if it has branches

MODE_GUESS = "memory mode"  # how the assumption of one begins


@dataclass(frozen=True)
class Compilation:
    """How Vela was run, as far as that is known."""

    version: str | None = None
    flags: tuple[str, ...] = ()
    by_vela: bool = True  # False for a stream from npusim's builder
    source: bytes | None = field(default=None, repr=False)  # the model, if npusim had it compiled
    executable: StrPath | None = None
    board_config: str | None = field(default=None, repr=False)  # the vela.ini that npusim wrote for a board


class Framework(Enum):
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


class Deployment(Struct, frozen=True):
    """What a file asks of the firmware that runs it."""

    framework: Framework = Framework.APPLICATION
    reservations: tuple[Reservation, ...] | None = None  # None if they are just the commands and buffers
    refusals: tuple[Refusal, ...] = ()
    uninitialised: tuple[Tensor, ...] = ()  # state that starts as whatever memory holds


class BundledCase(NamedTuple):
    """A test that came in the file."""

    inputs: Arrays
    expected: Arrays


@dataclass(frozen=True, eq=False)
class Program(Memoised):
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
    built_for: System | None = None  # what Vela was told, if that is not the evaluation kit's usual system
    may_hide_state: bool = False  # the file does not say whether there is any
    assumed: tuple[str, ...] = ()  # what nobody chose as it was opened, in sentences for reports
    fixed_inputs: Mapping[int, Any] = field(
        default_factory=dict
    )  # arguments that are no tensors, by position
    cases: Mapping[str, tuple[BundledCase, ...]] = field(default_factory=dict, repr=False)  # by method
    method: str | None = None  # the one that this is, if the container has methods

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
    def compiler(self) -> str:
        """What chose the operators for the NPU."""
        return "ExecuTorch" if self.deployment.framework is Framework.EXECUTORCH else "Vela"

    @cached_property
    def has_jumps(self) -> bool:
        return any(map(jump_of, self.nodes))

    @cached_property
    def has_branches(self) -> bool:
        """Whether the input may decide what runs, on the CPU or the NPU."""
        return self.has_jumps or any(stream.has_branches for stream in self.streams)

    def along(self, route: Route) -> "Program":
        """The program as one without branches. It is for timing and checking, and cannot be run."""

        @cache
        def straight(number: int, path: tuple[int, ...]) -> Node:
            if isinstance(node := self.nodes[number], Stream):
                return replace(node, path=path) if path else node
            return replace(node, kernel=None) if jump_of(node) else node

        return replace(self, nodes=tuple(starmap(straight, route)))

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

    def reservations_in(self, system: System, memory: Memory) -> list[Reservation]:
        shares = list(self.reservations)
        if self.deployment.framework is Framework.TFLITE_MICRO and system.has_cache:
            # The driver moves region 2 to its fast memory, whether or not the stream uses it.
            size = max((stream.region_sizes[FAST_SCRATCH] for stream in self.all_streams), default=0)
            shares = [share for share in shares if share.purpose is not Purpose.FAST_SCRATCH]
            shares.append(Reservation("fast scratch", Purpose.FAST_SCRATCH, size))
        return [share for share in shares if share.size and system.home(share.purpose.area) == memory]

    @property
    def whole_tensors(self) -> dict[str, int]:
        """The bytes of those that the arena must hold at once, however the NPU's work is scheduled."""
        cpu_nodes = (node for node in self.nodes if isinstance(node, CpuOperator) and node.operator != COPY)
        groups = [("input", self.inputs), ("output", self.outputs)]
        groups += [(f"tensors of the CPU's {n.operator}", (*n.inputs, *n.outputs)) for n in cpu_nodes]
        sizes: dict[str, int] = {}
        for what, tensors in groups:
            sizes[what] = max(sizes.get(what, 0), sum(tensor.nbytes for tensor in {*tensors}))
        return sizes

    def overflow(self, system: System) -> dict[str, int]:
        """By how many bytes each memory that is too small falls short."""
        sized = ((memory, memory.size) for memory in system.memories if memory.size is not None)
        excess = {m.name: sum(r.size for r in self.reservations_in(system, m)) - size for m, size in sized}
        return {name: count for name, count in excess.items() if count > 0}

    def known_reason(self, node: CpuOperator) -> str | None:
        """Why an operator is not on the NPU, if that is plain or its compiler has said."""
        if node.operator in (COPY, JUMP):
            return f"it is {self.deployment.framework.value}'s own work"
        if any(tensor.dtype.kind == "f" for tensor in (*node.inputs, *node.outputs)):
            return "it has floating-point values, and the NPU takes only quantised ones"
        if node.operator.startswith("CUSTOM"):
            return "it is a custom operator"
        if self.deployment.framework is Framework.EXECUTORCH:
            return "ExecuTorch's partitioner left it out of the delegates; its log says why"
        return node.reason

    def require_weights(self) -> None:
        if missing := next((buffer for buffer in self.buffers if buffer.is_missing), None):
            raise MissingWeightsError(
                f"{self.name} came without its weights, which take {missing.size:,} bytes or more; give them"
                " with --region 0=FILE, or --region 0=FILE:ARRAY for an array in C source"
            )

    def require_accepted(self) -> None:
        """By its runtime. What only the driver refuses, the NPU would still get right."""
        for message, fix, by_driver in self.deployment.refusals:
            if not by_driver:
                raise HazardError(
                    f"{self.deployment.framework.value} would not run {self.name}: {message}; {fix}"
                )

    def system(
        self,
        chosen: System | StrPath | None = None,
        memory_mode: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        npu: Npu | None = None,
    ) -> System:
        """The system that the user chose, or else the one it was built for, with all that was assumed."""
        npu = npu or self.npu
        system = choose_system(npu, self.built_for if chosen is None else chosen, memory_mode, overrides)
        system = system.assuming(*self.assumed)
        if self.other_memory_modes and not (system.memory_mode or system.is_board):
            others = " or ".join(self.other_memory_modes)
            system = system.assuming(
                f"{MODE_GUESS} {self.memory_mode}, a guess, as the file could also be for {others}"
            )
        return resolve_system(npu, system, compiled_for=self.memory_mode)

    def save(self, path: StrPath) -> None:
        """Write Vela's raw .npz format, which holds one stream and no CPU operators."""
        stream, *others = self.all_nodes or (None,)
        if others or not isinstance(stream, Stream):
            raise UsageError(
                "Vela's raw format holds one command stream and no CPU operators; this program has more"
            )
        self.require_weights()
        origin = {
            "memory_mode": self.memory_mode,
            "other_memory_modes": self.other_memory_modes,
            "vela_version": self.compilation.version,
            "vela_flags": self.compilation.flags,
            "by_vela": self.compilation.by_vela,
            "may_hide_state": self.may_hide_state,
        }
        write_raw(path, stream, (self.inputs, self.outputs, self.variables), origin)

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        """All that the host can see."""
        operands = (tensor for node in self.all_nodes for tensor in (*node.inputs, *node.outputs))
        return tuple(dict.fromkeys([*self.inputs, *self.outputs, *self.variables, *operands]))

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        regions = (extent.buffer for stream in self.all_streams for extent in stream.regions.values())
        return tuple(dict.fromkeys([*regions, *(tensor.buffer for tensor in self.tensors)]))
