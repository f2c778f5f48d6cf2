"""ExecuTorch's .pte: Ethos-U delegates, and the steps that quantise and dequantise at their edges.

Field numbers are those of ExecuTorch's schema/program.fbs.
"""

import math
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npusim.errors import FormatError
from npusim.formats.flatbuffer import Table, cut
from npusim.formats.limits import parsing, require_shape
from npusim.formats.pte_delegate import PERSISTENT, read_delegate
from npusim.formats.regions import copies
from npusim.hardware.npu import Npu
from npusim.operations import DType
from npusim.program import Arrays, Buffer, Compilation, CpuOperator, Node, Program, Purpose, Stream, Tensor

_BACKEND = "EthosUBackend"
_INT, _DOUBLE, _TENSOR = 2, 4, 5  # kinds of value
_KERNEL_CALL, _DELEGATE_CALL, _FREE_CALL = 1, 2, 5  # kinds of instruction
_SCALAR_TYPES = {0: "u1", 1: "i1", 2: "i2", 3: "i4", 4: "i8", 5: "f2", 6: "f4", 7: "f8", 11: "?", 27: "u2"}


@dataclass(frozen=True)
class _Edge:
    """Quantises or dequantises as ExecuTorch's kernels do: in float32, with ties to even."""

    scale: float
    zero_point: int
    low: int
    high: int
    dtype: DType

    def __call__(self, inputs: Arrays) -> Arrays:
        with np.errstate(all="ignore"):
            scale = np.float32(self.scale)
            if self.dtype.kind == "f":
                return [
                    ((inputs[0] - np.float64(self.zero_point)).astype(np.float32) * scale).astype(self.dtype)
                ]
            steps = np.nan_to_num(np.rint(inputs[0].astype(np.float32) * (1 / scale))).astype(np.float64)
            return [np.clip(steps + self.zero_point, self.low, self.high).astype(self.dtype)]


def read_pte(data: bytes, name: str, npu: Npu | None) -> Program:
    with parsing("the .pte file"):
        if data[4:8] == b"BP08":  # a bundle of a program and its test cases
            data = Table.root(data).blob(2)
        return _Method(Table.root(data), npu).program(name)


class _Method:
    """The `forward` method, or else the first that has a delegate."""

    def __init__(self, root: Table, npu: Npu | None) -> None:
        self.root, self.npu = root, npu
        self.methods = {plan.text(0): plan for plan in root.tables(1)}
        plans = [plan for plan in self.methods.values() if any(d.text(0) == _BACKEND for d in plan.tables(7))]
        if not plans:
            raise FormatError("it has no Ethos-U delegate; export it with ExecuTorch's EthosUPartitioner")
        self.plan = next((plan for plan in plans if plan.text(0) == "forward"), plans[0])
        self.values, self.operators, self.delegates = (self.plan.tables(field) for field in (2, 6, 7))
        self.inputs, self.outputs = (self._tensors_among(self.plan.numbers(field, "i")) for field in (3, 4))
        steps = (step for chain in self.plan.tables(5) for step in chain.tables(2))
        self.calls = [(kind, step.table(1)) for step in steps if (kind := step.scalar(0, "B")) != _FREE_CALL]
        if any(kind not in (_KERNEL_CALL, _DELEGATE_CALL) for kind, _ in self.calls):
            raise FormatError("its method has branches, which npusim does not run")
        self.tensors: dict[int, Tensor] = {}
        self.flags: tuple[str, ...] = ()

    def program(self, name: str) -> Program:
        streams = {call: stream for kind, call in self.calls if (stream := self._stream(kind, call))}
        first, *_ = streams.values()
        self._settle_in(streams)
        nodes = tuple(
            node for kind, call in self.calls for node in self._nodes(kind, call, streams.get(call))
        )
        states = [stream.regions[PERSISTENT] for stream in streams.values() if PERSISTENT in stream.regions]
        return Program(
            name,
            first.npu,
            nodes,
            tuple(map(self._tensor, self.inputs)),
            tuple(map(self._tensor, self.outputs)),
            tuple(Tensor("state", (state.size,), np.dtype("u1"), state.buffer) for state in states),
            container="pte",
            compilation=Compilation(flags=self.flags),
        )

    def _stream(self, kind: int, call: Table) -> Stream | None:
        if kind != _DELEGATE_CALL or (delegate := self.delegates[call.scalar(0, "i")]).text(0) != _BACKEND:
            return None
        specs = {spec.text(0): spec.text(1) for spec in delegate.tables(2)}
        if "permute_memory_format" in specs:
            raise FormatError(
                "its runtime must permute the delegate's tensors; export it with a newer ExecuTorch"
            )
        self.flags = tuple(specs.get("compile_flags", "").split())
        in_segment, index = delegate.table(1).scalar(0, "b"), delegate.table(1).scalar(1, "I")
        blob = self._segment(index) if in_segment else self.root.tables(3)[index].blob(0)
        return read_delegate(
            blob, self._named_data, [self._tensor(i) for i in self._arguments(call)], self.npu
        )

    def _settle_in(self, streams: dict[Table, Stream]) -> None:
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

    def _nodes(self, kind: int, call: Table, stream: Stream | None) -> Iterator[Node]:
        tensors = [self._tensor(index) for index in self._arguments(call)]
        if stream:
            yield from copies(zip(tensors, stream.inputs, strict=False))
            yield stream
            return
        if kind == _KERNEL_CALL:
            operator = self.operators[call.scalar(0, "i")].text(0)
        else:
            operator = self.delegates[call.scalar(0, "i")].text(0)
        *inputs, output = dict.fromkeys(tensors)  # the result is named twice, as an argument and as returned
        kernel = None
        if operator.endswith(("::quantize_per_tensor", "::dequantize_per_tensor")):
            scale, zero_point, low, high = map(self._number, call.numbers(1, "i")[1:5])
            kernel = _Edge(scale, zero_point, low, high, output.dtype)
            if [tensor.shape for tensor in inputs] != [output.shape]:
                raise ValueError(f"{operator} changes its tensor's shape")
        yield CpuOperator(operator, output.name, tuple(inputs), (output,), kernel)

    def _arguments(self, call: Table) -> list[int]:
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
            content = self._constant(value.scalar(5, "I"), size) if is_constant else b""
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
                    return replace(
                        tensor, scale=_number(scale.tables(2)[0]), zero_point=_number(zero.tables(2)[0])
                    )
        return tensor

    def _number(self, index: int) -> Any:
        return _number(self.values[index])

    def _constant(self, index: int, size: int) -> bytes:
        if inline := self.root.tables(2):
            return cut(inline[index].blob(0), 0, size)
        constants = self.root.table(5)
        return cut(self._segment(constants.scalar(0, "I")), constants.numbers(1, "Q")[index], size)

    def _named_data(self, key: str) -> bytes:
        for entry in self.root.tables(7):
            if entry.text(0) == key:
                return self._segment(entry.scalar(1, "I"))
        raise FormatError("its weights are in a separate .ptd file; export it with them inside")

    def _segment(self, index: int) -> bytes:
        magic, base = struct.unpack_from("<4s12xQ", self.root.data, 8)
        if magic != b"eh00":
            raise ValueError("it has segments but no extended header")
        segment = self.root.tables(4)[index]
        return cut(self.root.data, base + segment.scalar(0, "Q"), segment.scalar(1, "Q"))


def _number(value: Table) -> Any:
    return value.table(1).scalar(0, {_INT: "q", _DOUBLE: "d"}[value.scalar(0, "B")])
