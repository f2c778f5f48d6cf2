"""Vela's .tflite: a graph in which `ethos-u` operators hold the command streams.

A source model reads the same way, as a program of CPU operators alone.
"""

from collections.abc import Iterator

from npusim.errors import FormatError
from npusim.formats.limits import parsing
from npusim.formats.payload import read_payload
from npusim.formats.regions import copies, pass_on
from npusim.formats.tflite import NPU_OPERATOR, OFFLINE_PLAN, Key, Model, OperatorInfo, read_model
from npusim.formats.tflite_memory import NpuCall, TensorHomes, planned_offsets
from npusim.formats.tflite_micro import reservations
from npusim.hardware.npu import ALIGNMENT, NPUS, Npu
from npusim.performance import replace
from npusim.program import (
    Buffer,
    Compilation,
    CpuOperator,
    Deployment,
    Framework,
    Node,
    Program,
    Purpose,
    Refusal,
    Stream,
    Tensor,
    TfliteOperator,
)

_ANY_NPU = NPUS["ethos-u55-128"]  # for a file that leaves every operator on the CPU, and so names none


def read_vela_tflite(data: bytes, name: str, npu: Npu | None) -> Program:
    model = read_model(data)
    with parsing("the .tflite file", AttributeError):
        graph = _Graph(data, model, npu)
        nodes = tuple(graph.nodes(0))
        inputs = tuple(graph.memory.tensor((0, i)) for i in model.subgraphs[0].inputs)
        outputs = tuple(graph.memory.tensor((0, i)) for i in model.subgraphs[0].outputs)
        # TFLite Micro cannot run a build with separate I/O regions, and a source model is not for a board.
        is_for_micro = OFFLINE_PLAN in model.metadata and not graph.memory.has_separate_io
        deployment = Deployment(
            Framework.TFLITE_MICRO,
            reservations(model, planned_offsets(model), len(data)) if is_for_micro else None,
            tuple(dict.fromkeys(graph.refusals)),
        )
    npu = next((node.npu for node in nodes if isinstance(node, Stream)), npu or _ANY_NPU)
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
        deployment=deployment,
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
    """Turns operators into nodes."""

    def __init__(self, data: bytes, model: Model, npu: Npu | None) -> None:
        self.data, self.model = data, model
        self.refusals: list[Refusal] = []
        self.calls = {
            operator: self._call(subgraph, operator, npu)
            for subgraph, graph in enumerate(model.subgraphs)
            for operator in graph.operators
            if operator.name == NPU_OPERATOR
        }
        self.memory = TensorHomes(model, self.calls.values())
        self.setup: list[Node] = []
        self.handles: dict[Key, bytes] = {}  # the name of the resource variable that each one refers to
        self.resources: dict[bytes, Tensor] = {}

    def nodes(self, subgraph: int) -> Iterator[Node]:
        for index, operator in enumerate(self.model.subgraphs[subgraph].operators):
            if call := self.calls.get(operator):
                stream = self.memory.stream(call)
                yield from copies(zip(map(self.memory.tensor, call.inputs), stream.inputs, strict=True))
                yield stream
            elif operator.name == "CALL_ONCE":
                yield self._call_once(subgraph, operator)
            elif operator.name in ("VAR_HANDLE", "READ_VARIABLE", "ASSIGN_VARIABLE"):
                yield self._resource_operator(subgraph, operator)
            else:
                yield self._cpu_operator(subgraph, index, operator)

    def _call(self, subgraph: int, operator: OperatorInfo, npu: Npu | None) -> NpuCall:
        code, constants, scratch, fast_scratch, *inputs = ((subgraph, i) for i in operator.inputs)
        payload = read_payload(self.model.tensor(*code).content, npu)
        weights = self.model.tensor(*constants)
        starts = {"commands": self.model.tensor(*code).position + payload.start}
        for what, start in (starts | {"weights": weights.position} if weights.content else starts).items():
            if start % ALIGNMENT:
                message = f"the {what} start at byte {start:,} of the file, not at a multiple of {ALIGNMENT}"
                fix = "use the file as Vela wrote it: a tool that saves it again can lose the alignment"
                self.refusals.append(Refusal(message, fix, by_driver=True))
        return NpuCall(
            payload, constants, scratch, fast_scratch, inputs, [(subgraph, i) for i in operator.outputs]
        )

    def _cpu_operator(self, subgraph: int, index: int, operator: OperatorInfo) -> CpuOperator:
        if operator.name in ("IF", "WHILE") and any(call.scratch[0] for call in self.calls.values()):
            raise FormatError(f"it has command streams under {operator.name}; npusim does not run branches")
        operands = {i: self.model.tensor(subgraph, i) for i in operator.inputs if i != -1}
        reads = tuple(i for i, operand in operands.items() if not operand.content)
        writes = (*operator.outputs, *(i for i in reads if operands[i].is_variable))
        inputs, outputs = (tuple(self.memory.tensor((subgraph, i)) for i in side) for side in (reads, writes))
        name = outputs[0].name if outputs else operator.name
        kernel = TfliteOperator(self.data, subgraph, index, reads, writes)
        signature = self.model.signature(subgraph, operator)
        return CpuOperator(operator.name, name, inputs, outputs, kernel, signature=signature)

    def _call_once(self, subgraph: int, operator: OperatorInfo) -> CpuOperator:
        if subgraph != 0 or self.setup or operator.options.initSubgraphIndex <= 0:
            raise FormatError("it has a repeated or nested CALL_ONCE; is the file damaged?")
        self.setup += self.nodes(operator.options.initSubgraphIndex)
        return CpuOperator(operator.name, "initialisation", (), (), pass_on)

    def _resource_operator(self, subgraph: int, operator: OperatorInfo) -> CpuOperator:
        """A resource variable is a tensor of its own, which these operators copy to and from."""
        if operator.name == "VAR_HANDLE":
            handle = subgraph, operator.outputs[0]
            self.handles[handle] = operator.options.sharedName
            return CpuOperator(operator.name, self.model.tensor(*handle).name, (), (), pass_on)
        reading = operator.name == "READ_VARIABLE"
        value = self.memory.tensor((subgraph, operator.outputs[0] if reading else operator.inputs[1]))
        name = self.handles[subgraph, operator.inputs[0]]
        home = Buffer(Purpose.TENSOR, value.nbytes)
        fresh = replace(value, name=name.decode(errors="replace"), buffer=home, offset=0)
        variable = self.resources.setdefault(name, fresh)
        if (variable.shape, variable.dtype) != (value.shape, value.dtype):
            raise FormatError(f"the resource variable {variable.name!r} changes its shape or type")
        source, target = (variable, value) if reading else (value, variable)
        return CpuOperator(operator.name, target.name, (source,), (target,), pass_on)
