"""ExecuTorch's .pte: Ethos-U delegates, and the steps that quantise and dequantise at their edges.

Field numbers are those of ExecuTorch's schema/program.fbs.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable
from npusim.formats.limits import parsing, require_shape
from npusim.formats.pte_data import PERSISTENT, BulkData, read_delegate, state_of
from npusim.formats.regions import copies, with_state
from npusim.hardware.npu import Npu
from npusim.operations import DType
from npusim.program import (
    ARENA,
    FAST_SCRATCH,
    Arrays,
    Buffer,
    Compilation,
    CpuOperator,
    Deployment,
    Framework,
    Node,
    Program,
    Purpose,
    Refusal,
    Reservation,
    Stream,
    Tensor,
)

_BACKEND = "EthosUBackend"
_VALUES, _INPUTS, _OUTPUTS, _CHAINS, _OPERATORS, _DELEGATES, _PLANNED_SIZES = range(
    2, 9
)  # fields of a method
_INT, _DOUBLE, _TENSOR = 2, 4, 5  # kinds of value
_KERNEL_CALL, _DELEGATE_CALL, _FREE_CALL = 1, 2, 5  # kinds of instruction
_SCALAR_TYPES = {0: "u1", 1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "f2", 6: "f4", 7: "f8", 11: "?", 27: "u2"}

EDGE_OPERATORS = ("::quantize_per_tensor", "::dequantize_per_tensor")  # in any namespace


def read_pte(data: bytes, name: str, npu: Npu | None) -> Program:
    with parsing("the .pte file"):
        is_bundle = data[4:8] == b"BP08"  # of a program and its test cases
        root = FlatTable.root(FlatTable.root(data).blob(2) if is_bundle else data)
        return _Method(root, npu).program(name, len(data))


class _Method:
    """The `forward` method, or else the first that has a delegate."""

    def __init__(self, root: FlatTable, npu: Npu | None) -> None:
        self.data, self.npu = BulkData(root), npu
        self.methods = {method.text(0): method for method in root.tables(1)}
        delegating = [method for method in self.methods.values() if _has_backend(method)]
        if not delegating:
            raise FormatError("it has no Ethos-U delegate; export it with ExecuTorch's EthosUPartitioner")
        method = next((each for each in delegating if each.text(0) == "forward"), delegating[0])
        self.name, self.planned_sizes = method.text(0), method.numbers(_PLANNED_SIZES, "q")
        self.refusals: list[Refusal] = []
        self.values, self.operators, self.delegates = map(method.tables, (_VALUES, _OPERATORS, _DELEGATES))
        self.inputs = self._tensors_among(method.numbers(_INPUTS, "i"))
        self.outputs = self._tensors_among(method.numbers(_OUTPUTS, "i"))
        steps = (step for chain in method.tables(_CHAINS) for step in chain.tables(2))
        self.calls = [(kind, step.table(1)) for step in steps if (kind := step.scalar(0, "B")) != _FREE_CALL]
        if any(kind not in (_KERNEL_CALL, _DELEGATE_CALL) for kind, _ in self.calls):
            raise FormatError("its method has branches, which npusim does not run")
        self.tensors: dict[int, Tensor] = {}
        self.flags: tuple[str, ...] = ()

    def program(self, name: str, file_size: int) -> Program:
        streams = {call: stream for kind, call in self.calls if (stream := self._stream(kind, call))}
        self._settle_in(streams)
        nodes = tuple(
            node for kind, call in self.calls for node in self._nodes(kind, call, streams.get(call))
        )
        running = [node for node in nodes if isinstance(node, Stream)]
        return Program(
            name,
            running[0].npu,
            nodes,
            tuple(map(self._tensor, self.inputs)),
            tuple(map(self._tensor, self.outputs)),
            tuple(tensor for stream in running for tensor in stream.inputs if tensor in stream.outputs),
            container="pte",
            compilation=Compilation(flags=self.flags),
            deployment=Deployment(
                Framework.EXECUTORCH, self._reservations(running, file_size), (*self.refusals,)
            ),
            assumed=() if self.name == "forward" else (f"the method {self.name}",),
        )

    def _reservations(self, streams: list[Stream], file_size: int) -> tuple[Reservation, ...]:
        """Delegates take turns in one scratch, but each keeps its own state."""

        def sizes(region: int) -> list[int]:
            return [stream.region_sizes.get(region, 0) for stream in streams]

        unplanned = (i for i in {*self.inputs, *self.outputs} if not self.values[i].table(1).has(6))
        return (
            Reservation("model file", Purpose.CONSTANTS, file_size),
            Reservation("planned memory", Purpose.ARENA, sum(max(size, 0) for size in self.planned_sizes)),
            Reservation("inputs and outputs", Purpose.ARENA, sum(self._tensor(i).nbytes for i in unplanned)),
            Reservation("scratch", Purpose.ARENA, max(sizes(ARENA))),
            Reservation("state", Purpose.ARENA, sum(sizes(PERSISTENT))),
            Reservation("fast scratch", Purpose.FAST_SCRATCH, max(sizes(FAST_SCRATCH))),
        )

    def _stream(self, kind: int, call: FlatTable) -> Stream | None:
        if kind != _DELEGATE_CALL or (delegate := self.delegates[call.scalar(0, "i")]).text(0) != _BACKEND:
            return None
        specs = {spec.text(0): spec.text(1) for spec in delegate.tables(2)}
        if "permute_memory_format" in specs:
            raise FormatError(
                "its runtime must permute the delegate's tensors; export it with a newer ExecuTorch"
            )
        self.flags = tuple(specs.get("compile_flags", "").split())
        arguments = [self._tensor(index) for index in self._arguments(call)]
        stream = read_delegate(self.data.delegate(delegate.table(1)), self.data.named, arguments, self.npu)
        for wanted, twin in zip(arguments, (*stream.inputs, *stream.outputs), strict=True):
            if wanted.dtype != twin.dtype:
                verb = "writes" if twin in stream.outputs else "reads"
                message = (
                    f"the program has {wanted.name} as {wanted.dtype}, but its delegate {verb} {twin.dtype}"
                )
                fix = "export it again, with the quantise and dequantise steps outside the delegate"
                self.refusals.append(Refusal(message, fix))
        return stream

    def _settle_in(self, streams: dict[FlatTable, Stream]) -> None:
        """A value lives in a stream's scratch, with no copy, if the stream writes it or alone reads it."""
        uses = Counter(
            [*self.inputs, *self.outputs, *(i for _, c in self.calls for i in {*self._arguments(c)})]
        )
        homes: dict[int, Tensor] = {}
        for call, stream in streams.items():
            for index, twin in zip(self._arguments(call), (*stream.inputs, *stream.outputs), strict=True):
                is_constant = self.tensors[index].buffer.purpose is Purpose.CONSTANTS
                if twin in stream.outputs or (uses[index] <= 2 and not is_constant):
                    homes.setdefault(index, twin)
        self.tensors |= homes

    def _nodes(self, kind: int, call: FlatTable, stream: Stream | None) -> Iterator[Node]:
        tensors = [self._tensor(index) for index in self._arguments(call)]
        if stream:
            yield from copies(zip(tensors, stream.inputs, strict=False))
            yield with_state(stream, state_of(stream))
            return
        callees = self.operators if kind == _KERNEL_CALL else self.delegates
        operator = callees[call.scalar(0, "i")].text(0)
        *inputs, output = dict.fromkeys(tensors)  # the result is named twice, as an argument and as returned
        kernel = None
        if operator.endswith(EDGE_OPERATORS):
            scale, zero_point, low, high = (_number(self.values[i]) for i in call.numbers(1, "i")[1:5])
            kernel = Edge(scale, zero_point, low, high, output.dtype)
            if [tensor.shape for tensor in inputs] != [output.shape]:
                raise ValueError(f"{operator} changes its tensor's shape")
        yield CpuOperator(operator, output.name, tuple(inputs), (output,), kernel)

    def _arguments(self, call: FlatTable) -> list[int]:
        return self._tensors_among(call.numbers(1, "i"))

    def _tensors_among(self, indices: tuple[int, ...]) -> list[int]:
        return [index for index in indices if self.values[index].scalar(0, "B") == _TENSOR]

    def _tensor(self, index: int) -> Tensor:
        if index not in self.tensors:
            value = self.values[index].table(1)
            sizes, order = value.numbers(2, "i"), value.numbers(3, "B")
            shape = tuple(sizes[axis] for axis in order) or sizes  # as it lies in memory
            require_shape(f"value_{index}", shape)
            dtype = np.dtype(_SCALAR_TYPES[value.scalar(0, "b")])
            size = math.prod(shape) * dtype.itemsize
            is_constant = value.scalar(5, "I") and not value.has(6)
            content = self.data.constant(value.scalar(5, "I"), size) if is_constant else b""
            buffer = Buffer(Purpose.CONSTANTS if is_constant else Purpose.TENSOR, size, content)
            self.tensors[index] = self._named(index, Tensor(f"value_{index}", shape, dtype, buffer))
        return self.tensors[index]

    def _named(self, index: int, tensor: Tensor) -> Tensor:
        """An export without the edge steps records their parameters as methods, such as `input0_scale`."""
        for side, indices in (("input", self.inputs), ("output", self.outputs)):
            if index in indices:
                position = indices.index(index)
                tensor = replace(tensor, name=f"{side}_{position}")
                scale, zero = (self.methods.get(f"{side}{position}_{key}") for key in ("scale", "zp"))
                if scale and zero:
                    return replace(tensor, scale=_returned(scale), zero_point=_returned(zero))
        return tensor


def _has_backend(method: FlatTable) -> bool:
    return any(delegate.text(0) == _BACKEND for delegate in method.tables(_DELEGATES))


def _returned(method: FlatTable) -> Any:
    """The number that a method only returns."""
    return _number(method.tables(_VALUES)[0])


def _number(value: FlatTable) -> Any:
    return value.table(1).scalar(0, {_INT: "q", _DOUBLE: "d"}[value.scalar(0, "B")])


@dataclass(frozen=True)
class Edge:
    """Quantises or dequantises as ExecuTorch's kernels do: in float32, with ties to even."""

    scale: float
    zero_point: int
    low: int
    high: int
    dtype: DType  # of the result

    def __call__(self, inputs: Arrays) -> Arrays:
        (values,) = inputs
        with np.errstate(all="ignore"):
            scale = np.float32(self.scale)
            if self.dtype.kind == "f":
                result = (values - np.float64(self.zero_point)).astype(np.float32) * scale
            else:
                steps = np.nan_to_num(np.rint(values.astype(np.float32) * (1 / scale)))
                result = np.clip(steps.astype(np.float64) + self.zero_point, self.low, self.high)
            return [result.astype(self.dtype)]
