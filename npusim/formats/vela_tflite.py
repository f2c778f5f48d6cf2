"""Vela's .tflite: a graph in which `ethos-u` operators hold the command streams."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate

import numpy as np

from npusim.errors import FormatError, UsageError
from npusim.formats.limits import MAX_MEMORY_BYTES, parsing, require_within
from npusim.formats.payload import (
    ALIGNMENT,
    ARENA,
    CONSTANTS,
    FAST_SCRATCH,
    INPUTS,
    OUTPUTS,
    REGIONS,
    read_payload,
)
from npusim.formats.regions import copies
from npusim.formats.tflite import NPU_OPERATOR, Model, OperatorInfo, TensorInfo, read_model
from npusim.geometry import round_up
from npusim.hardware.npu import Npu
from npusim.program import (
    Buffer,
    Compilation,
    CpuOperator,
    Extent,
    Node,
    Program,
    Purpose,
    Stream,
    Tensor,
    TfliteOperator,
)

Key = tuple[int, int]  # a subgraph, and a tensor in it


def read_vela_tflite(data: bytes, name: str, npu: Npu | None) -> Program:
    model = read_model(data)
    with parsing("the .tflite file", AttributeError):
        graph = _Graph(data, model, npu)
        nodes = tuple(graph.nodes(0))
        inputs = tuple(graph.tensor(0, i) for i in model.subgraphs[0].inputs)
        outputs = tuple(graph.tensor(0, i) for i in model.subgraphs[0].outputs)
    npu = next((node.npu for node in nodes if isinstance(node, Stream)), npu)
    if npu is None:
        raise UsageError("Vela left every operator on the CPU, so the file names no NPU; name one with --npu")
    version = model.metadata.get("vela_version", b"").decode(errors="replace") or None
    return Program(
        name,
        npu,
        nodes,
        inputs,
        outputs,
        _variables(nodes, inputs),
        setup=tuple(graph.setup),
        container="tflite",
        compilation=Compilation(version),
    )


def _variables(nodes: tuple[Node, ...], inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """State is whatever a run reads before it has written it."""
    known = set(inputs)
    state: list[Tensor] = []
    for node in nodes:
        state += (t for t in node.inputs if t not in known and t.buffer.purpose is not Purpose.CONSTANTS)
        known.update(node.inputs, node.outputs)
    return tuple(dict.fromkeys(state))


class _Graph:
    """Gives each tensor its home, as TFLite Micro would, and turns operators into nodes."""

    def __init__(self, data: bytes, model: Model, npu: Npu | None) -> None:
        self.data, self.model = data, model
        self.setup: list[Node] = []
        self.offsets = _planned_offsets(model) if any(self._npu_operators()) else {}
        self.payloads = {
            op: read_payload(self.info(g, op.inputs[0]).content, npu) for g, op in self._npu_operators()
        }
        self.tensors: dict[Key, Tensor] = {}
        self.separate = self._separate_regions()
        self.arena = self._arena()
        self.fast_scratch = Buffer(Purpose.FAST_SCRATCH, max(self._operand_sizes(FAST_SCRATCH), default=0))
        self.constants: dict[bytes, Buffer] = {}
        self.handles: dict[Key, bytes] = {}
        self.resources: dict[bytes, Tensor] = {}

    def info(self, subgraph: int, index: int) -> TensorInfo:
        if index < 0:
            raise IndexError(f"tensor number {index}")
        return self.model.subgraphs[subgraph].tensors[index]

    def tensor(self, subgraph: int, index: int) -> Tensor:
        key = subgraph, index
        if key not in self.tensors:
            info = self.info(*key)
            if info.content:
                buffer, offset = self._constants(info.content), 0
            elif key in self.offsets:
                buffer, offset = self.arena, self.offsets[key]
            else:
                buffer, offset = Buffer(Purpose.TENSOR, _nbytes(info), _initial_content(info)), 0
            self.tensors[key] = _placed(info, buffer, offset)
        return self.tensors[key]

    def nodes(self, subgraph: int) -> Iterator[Node]:
        for index, operator in enumerate(self.model.subgraphs[subgraph].operators):
            if operator.name == NPU_OPERATOR:
                stream = self._stream(subgraph, operator)
                yield from copies(
                    zip((self.tensor(subgraph, i) for i in operator.inputs[4:]), stream.inputs, strict=True)
                )
                yield stream
            elif operator.name in ("CALL_ONCE", "VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
                yield self._resource_operator(subgraph, operator)
            else:
                yield self._cpu_operator(subgraph, index, operator)

    def _stream(self, subgraph: int, operator: OperatorInfo) -> Stream:
        # Operands go by position: Vela's two cores name them differently.
        constants, scratch, fast = (self.info(subgraph, i) for i in operator.inputs[1:4])
        payload = self.payloads[operator]
        inputs = tuple(self.tensor(subgraph, i) for i in operator.inputs[4:])
        outputs = tuple(self.tensor(subgraph, i) for i in operator.outputs)
        arena = Extent(self.arena, self.offsets.get((subgraph, operator.inputs[2]), 0), _nbytes(scratch))
        regions = {
            CONSTANTS: Extent(self._constants(constants.content), 0, len(constants.content)),
            ARENA: arena,
            FAST_SCRATCH: Extent(self.fast_scratch, 0, _nbytes(fast)),
        }
        # With shared SRAM Vela lists the scratch twice; its legacy core lists an unused twin.
        if fast is scratch or (fast.shape == scratch.shape and FAST_SCRATCH not in payload.reach):
            regions[FAST_SCRATCH] = arena
        if operator in self.separate:
            inputs, outputs = self.separate[operator]
            for region, side in ((INPUTS, inputs), (OUTPUTS, outputs)):
                if side:
                    regions[region] = Extent(side[0].buffer, 0, side[0].buffer.size)
        else:
            for region, tensor in zip(range(INPUTS, REGIONS), (*inputs, *outputs), strict=False):
                regions[region] = Extent(tensor.buffer, tensor.offset, tensor.nbytes)
        return Stream(payload.npu, payload.commands, regions, inputs, outputs, header=payload.header)

    def _separate_regions(self) -> dict[OperatorInfo, list[tuple[Tensor, ...]]]:
        """With --separate-io-regions, a stream has its inputs packed in one region, outputs in another."""
        separate = {}
        written: set[int] = set()
        for subgraph, operator in self._npu_operators():
            if not self.payloads[operator].header.separate_io:
                continue
            reads = operator.inputs[4:]
            if subgraph or written & {*reads} or any(self.info(subgraph, i).is_variable for i in reads):
                raise FormatError(
                    "with --separate-io-regions, Vela does not record where state lies, nor a stream's output"
                    " that a later stream reads; compile it without"
                )
            written |= {*operator.outputs}
            separate[operator] = [self._packed(side) for side in (reads, operator.outputs)]
        if separate:
            self.offsets.clear()
        return separate

    def _packed(self, indices: tuple[int, ...]) -> tuple[Tensor, ...]:
        infos = [self.info(0, index) for index in indices]
        *offsets, size = accumulate((round_up(_nbytes(info), ALIGNMENT) for info in infos), initial=0)
        buffer = Buffer(Purpose.TENSOR, size)
        tensors = tuple(_placed(info, buffer, offset) for info, offset in zip(infos, offsets, strict=True))
        for index, info, tensor in zip(indices, infos, tensors, strict=True):
            if not info.content:
                self.tensors.setdefault((0, index), tensor)
        return tensors

    def _cpu_operator(self, subgraph: int, index: int, operator: OperatorInfo) -> CpuOperator:
        if operator.name in ("IF", "WHILE") and any(g > 0 for g, _ in self._npu_operators()):
            raise FormatError(f"it has command streams under a {operator.name}; npusim does not run branches")
        reads = [i for i in dict.fromkeys(operator.inputs) if i >= 0 and not self.info(subgraph, i).content]
        writes = [*operator.outputs, *(i for i in reads if self.info(subgraph, i).is_variable)]
        inputs, outputs = (tuple(self.tensor(subgraph, i) for i in side) for side in (reads, writes))
        kernel = TfliteOperator(self.data, subgraph, index, tuple(reads), tuple(writes))
        return CpuOperator(
            operator.name, outputs[0].name if outputs else operator.name, inputs, outputs, kernel
        )

    def _resource_operator(self, subgraph: int, operator: OperatorInfo) -> CpuOperator:
        """A resource variable is a tensor of its own, which these operators copy to and from."""
        if operator.name == "CALL_ONCE":
            if subgraph != 0 or self.setup or operator.options.initSubgraphIndex <= 0:
                raise FormatError("it has a repeated or nested CALL_ONCE; is the file damaged?")
            self.setup += self.nodes(operator.options.initSubgraphIndex)
            return CpuOperator(operator.name, "initialisation", (), (), list)
        if operator.name == "VAR_HANDLE":
            self.handles[subgraph, operator.outputs[0]] = operator.options.sharedName
            return CpuOperator(operator.name, self.info(subgraph, operator.outputs[0]).name, (), (), list)
        reading = operator.name == "READ_VARIABLE"
        value = self.tensor(subgraph, operator.outputs[0] if reading else operator.inputs[1])
        name = self.handles[subgraph, operator.inputs[0]]
        fresh = replace(
            value, name=name.decode(errors="replace"), buffer=Buffer(Purpose.TENSOR, value.nbytes), offset=0
        )
        variable = self.resources.setdefault(name, fresh)
        if (variable.shape, variable.dtype) != (value.shape, value.dtype):
            raise FormatError(f"the resource variable {variable.name!r} changes its shape or type")
        source, target = (variable, value) if reading else (value, variable)
        return CpuOperator(operator.name, target.name, (source,), (target,), list)

    def _constants(self, content: bytes) -> Buffer:
        return self.constants.setdefault(content, Buffer(Purpose.CONSTANTS, len(content), content))

    def _arena(self) -> Buffer:
        fast = {(g, op.inputs[3]) for g, op in self._npu_operators() if op.inputs[3] != op.inputs[2]}
        planned = [(offset, self.info(*key)) for key, offset in self.offsets.items() if key not in fast]
        size = max(
            [offset + _nbytes(info) for offset, info in planned] + self._operand_sizes(ARENA), default=0
        )
        require_within("the size of the arena", size, MAX_MEMORY_BYTES)
        content = bytearray()
        for offset, info in planned:
            if initial := _initial_content(info):
                content.extend(bytes(max(offset - len(content), 0)))
                content[offset : offset + len(initial)] = initial
        return Buffer(Purpose.ARENA, size, bytes(content))

    def _npu_operators(self) -> Iterator[tuple[int, OperatorInfo]]:
        for index, graph in enumerate(self.model.subgraphs):
            yield from ((index, operator) for operator in graph.operators if operator.name == NPU_OPERATOR)

    def _operand_sizes(self, region: int) -> list[int]:
        return [_nbytes(self.info(g, op.inputs[1 + region])) for g, op in self._npu_operators()]


def _planned_offsets(model: Model) -> dict[Key, int]:
    """The arena offset of each tensor that Vela placed."""
    plan = model.metadata.get("OfflineMemoryAllocation")
    if plan is None:
        raise FormatError(
            "it has no OfflineMemoryAllocation metadata, which places its tensors; compile it again"
        )
    keys = [(g, i) for g, graph in enumerate(model.subgraphs) for i in range(len(graph.tensors))]
    offsets = np.frombuffer(plan, "<i4", len(keys), offset=12).tolist()
    return {key: offset for key, offset in zip(keys, offsets, strict=True) if offset >= 0}


def _nbytes(info: TensorInfo) -> int:
    size = math.prod(info.shape) * info.dtype.itemsize
    return require_within(f"the size of {info.name!r}", size, MAX_MEMORY_BYTES)


def _initial_content(info: TensorInfo) -> bytes:
    """Both interpreters reset an int8 variable to its zero point, and any other to 0."""
    return (
        bytes([info.zero_point & 0xFF]) * _nbytes(info) if info.is_variable and info.type == "INT8" else b""
    )


def _placed(info: TensorInfo, buffer: Buffer, offset: int) -> Tensor:
    return Tensor(info.name, info.shape, info.dtype, buffer, offset, info.scale, info.zero_point)
