"""One method of an ExecuTorch program: from its instructions to nodes, state and the memory that it needs.

Field numbers are those of ExecuTorch's schema/program.fbs.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import accumulate
from typing import NamedTuple

from npusim.errors import FormatError
from npusim.formats.flatbuffer import FlatTable
from npusim.formats.pte_data import PERSISTENT, BulkData, read_delegate, state_of
from npusim.formats.pte_kernels import COPY_INTO, kernel_for
from npusim.formats.pte_values import NUMBER_TYPES, MethodValues
from npusim.formats.regions import copies, with_state
from npusim.hardware.npu import Npu
from npusim.performance import replace
from npusim.program import (
    ARENA,
    FAST_SCRATCH,
    JUMP,
    CpuOperator,
    ExecutorchOperator,
    Jump,
    Node,
    Purpose,
    Refusal,
    Reservation,
    Stream,
    Tensor,
    ValueKind,
)

BACKEND = "EthosUBackend"
NAME, VALUES, INPUTS, OUTPUTS, CHAINS, OPERATORS, DELEGATES, PLANNED_SIZES = 0, *range(2, 9)  # of a method

COPY_INDEX = "executorch_prim::et_copy_index"  # writes a part of its first argument, and returns nothing


class InstructionKind(IntEnum):
    KERNEL_CALL = 1
    DELEGATE_CALL = 2
    MOVE = 3
    JUMP_FALSE = 4
    FREE = 5


class _Instruction(NamedTuple):
    kind: InstructionKind
    table: FlatTable
    reads: list[int]  # values
    writes: list[int]
    stream: Stream | None = None


Quantisations = Mapping[str, tuple[float, int]]  # by the name of an input or output


class Method:
    def __init__(
        self, plan: FlatTable, data: BulkData, npu: Npu | None, quantisations: Quantisations
    ) -> None:
        self._data, self._npu, self._planned_sizes = data, npu, plan.numbers(PLANNED_SIZES, "q")
        self._operators, self._delegates = plan.tables(OPERATORS), plan.tables(DELEGATES)
        self._values = values = MethodValues(plan.tables(VALUES), self._planned_sizes, data)
        given = plan.numbers(INPUTS, "i")
        self._inputs = [i for i in given if values.kind(i) is ValueKind.TENSOR]
        self._outputs = [i for i in plan.numbers(OUTPUTS, "i") if self._can_hold(i)]
        self._name_ends(quantisations)
        self.fixed_inputs = {n: values.literal(i) for n, i in enumerate(given) if i not in self._inputs}
        self.flags: tuple[str, ...] = ()
        self.refusals: list[Refusal] = []

        steps = (step for chain in plan.tables(CHAINS) for step in chain.tables(2))
        self._instructions = [self._instruction(InstructionKind(s.scalar(0, "B")), s.table(1)) for s in steps]
        self._computed = {i for instruction in self._instructions for i in instruction.writes}
        views, state = self._unwritten()
        self._settle_in([*views, *state])
        self.nodes = self._all_nodes()
        self.inputs, self.outputs = (
            tuple(map(values.tensor, side)) for side in (self._inputs, self._outputs)
        )
        self.streams = [node for node in self.nodes if isinstance(node, Stream)]
        persistent = (
            tensor for stream in self.streams for tensor in stream.inputs if tensor in stream.outputs
        )
        self.variables = (*map(values.tensor, state), *persistent)
        self.uninitialised = tuple(values.tensor(i) for i in state if not self._starts_as_given(i))

    def reservations(self) -> Iterator[Reservation]:
        """Delegates take turns in one scratch, but each keeps its own state."""

        def sizes(region: int) -> list[int]:
            return [stream.region_sizes.get(region, 0) for stream in self.streams]

        values = self._values
        ends = (i for i in {*self._inputs, *self._outputs} if values.kind(i) is ValueKind.TENSOR)
        unplanned = (values.tensor(i) for i in ends if not (values.is_planned(i) or values.has_data(i)))
        yield Reservation("planned memory", Purpose.ARENA, sum(self._planned_sizes[1:]))
        yield Reservation("inputs and outputs", Purpose.ARENA, sum(tensor.nbytes for tensor in unplanned))
        yield Reservation("scratch", Purpose.ARENA, max(sizes(ARENA), default=0))
        yield Reservation("state", Purpose.ARENA, sum(sizes(PERSISTENT)))
        yield Reservation("fast scratch", Purpose.FAST_SCRATCH, max(sizes(FAST_SCRATCH), default=0))

    def _can_hold(self, index: int) -> bool:
        return self._values.kind(index) in (ValueKind.TENSOR, *NUMBER_TYPES)

    def _name_ends(self, quantisations: Quantisations) -> None:
        for side, indices in (("output", self._outputs), ("input", self._inputs)):
            for position, index in reversed(list(enumerate(indices))):
                name = f"{side}_{position}"
                scale, zero_point = quantisations.get(name, (None, 0))
                named = replace(self._values.tensor(index), name=name, scale=scale, zero_point=zero_point)
                self._values.tensors[index] = named

    def _instruction(self, kind: InstructionKind, table: FlatTable) -> _Instruction:
        first, arguments = table.scalar(0, "i"), table.numbers(1, "i") if kind <= kind.DELEGATE_CALL else ()
        match kind:
            case InstructionKind.KERNEL_CALL:
                return _Instruction(kind, table, *self._operands(self._operators[first].text(0), arguments))
            case InstructionKind.DELEGATE_CALL:
                tensors = [i for i in arguments if self._values.kind(i) is ValueKind.TENSOR]
                stream = self._stream(self._delegates[first], list(map(self._values.tensor, tensors)))
                count = len(stream.inputs) if stream else len(tensors) - 1
                return _Instruction(kind, table, tensors[:count], tensors[count:], stream)
            case InstructionKind.MOVE:
                return _Instruction(kind, table, [first], [table.scalar(1, "i")])
        return _Instruction(kind, table, [first] if kind is InstructionKind.JUMP_FALSE else [], [])

    def _operands(self, operator: str, arguments: tuple[int, ...]) -> tuple[list[int], list[int]]:
        """What a kernel reads and writes. Its last argument is what it returns, which repeats its outputs."""
        *given, returned = (
            [i for i in self._values.members(each) if self._can_hold(i)] for each in arguments
        )
        flat = [index for members in given for index in members]
        if operator == COPY_INDEX:
            return [*flat[1:], *returned], flat[:1]
        if operator.endswith("_"):  # it works in place
            return flat[operator == COPY_INTO :], flat[:1]
        has_outputs = (
            returned and flat[-len(returned) :] == returned and not operator.startswith("executorch_prim")
        )
        return flat[: -len(returned)] if has_outputs else flat, returned

    def _stream(self, delegate: FlatTable, arguments: list[Tensor]) -> Stream | None:
        if delegate.text(0) != BACKEND:
            return None
        specs = {spec.text(0): spec.text(1) for spec in delegate.tables(2)}
        if "permute_memory_format" in specs:
            raise FormatError(
                "its runtime must permute the delegate's tensors; export it with a newer ExecuTorch"
            )
        self.flags = tuple(specs.get("compile_flags", "").split())
        stream = read_delegate(self._data.delegate(delegate.table(1)), self._data.named, arguments, self._npu)
        for wanted, twin in zip(arguments, (*stream.inputs, *stream.outputs), strict=True):
            if wanted.dtype != twin.dtype:
                verb = "writes" if twin in stream.outputs else "reads"
                message = (
                    f"the program has {wanted.name} as {wanted.dtype}, but its delegate {verb} {twin.dtype}"
                )
                fix = "export it again, with the quantise and dequantise steps outside the delegate"
                self.refusals.append(Refusal(message, fix))
        return stream

    def _unwritten(self) -> tuple[list[int], list[int]]:
        """Tensors that are read before any write: views of what was written in their place, and state."""
        values, known, views, state = self._values, dict.fromkeys(self._inputs), list[int](), list[int]()
        for reads, writes in (*((i.reads, i.writes) for i in self._instructions), (self._outputs, [])):
            for index in (i for i in reads if i not in known and values.kind(i) is ValueKind.TENSOR):
                tensor = values.tensor(index)
                if tensor.nbytes and tensor.buffer.purpose is not Purpose.CONSTANTS:
                    is_view = any(_overlap(tensor, values.tensor(other)) for other in reversed(known))
                    (views if is_view else state).append(index)
                    known[index] = None
            known |= dict.fromkeys(writes)
        return views, state

    def _starts_as_given(self, index: int) -> bool:
        """State that is first read through a view has its data under the buffer's own value."""
        values, tensor = self._values, self._values.tensor(index)
        tensors = (i for i in range(len(values)) if values.kind(i) is ValueKind.TENSOR)
        return any(values.has_data(i) and _overlap(tensor, values.tensor(i)) for i in tensors)

    def _settle_in(self, shared: list[int]) -> None:
        """A value lives in a stream's scratch, with no copy, if the stream writes it or alone reads it.

        That is unless another value needs its bytes where they were planned, or the method has jumps.
        """
        if any(instruction.kind is InstructionKind.JUMP_FALSE for instruction in self._instructions):
            return
        values = self._values
        uses = Counter([*self._inputs, *self._outputs])
        uses.update(i for each in self._instructions for i in {*each.reads, *each.writes})
        homes: dict[int, Tensor] = {}
        for _, _, reads, writes, stream in self._instructions:
            for index, twin in (
                zip(reads + writes, (*stream.inputs, *stream.outputs), strict=True) if stream else ()
            ):
                tensor = values.tensor(index)
                is_pinned = any(_overlap(tensor, values.tensor(other)) for other in shared)
                is_free = not (is_pinned or tensor.is_dynamic or tensor.buffer.purpose is Purpose.CONSTANTS)
                if is_free and (index in writes or uses[index] <= 2):
                    homes.setdefault(index, twin)
        values.tensors |= homes

    def _all_nodes(self) -> tuple[Node, ...]:
        """A jump's target changes from the number of an instruction to that of a node."""
        groups = [list(self._nodes(instruction)) for instruction in self._instructions]
        starts = dict(enumerate(accumulate(map(len, groups), initial=0)))
        return tuple(
            replace(node, kernel=Jump(starts[node.kernel.target]))
            if isinstance(node, CpuOperator) and isinstance(node.kernel, Jump)
            else node
            for group in groups
            for node in group
        )

    def _nodes(self, instruction: _Instruction) -> Iterator[Node]:
        kind, table, reads, writes, stream = instruction
        tensor = self._values.tensor
        if stream:
            yield from copies(zip(map(tensor, reads), stream.inputs, strict=True))
            yield with_state(stream, state_of(stream))
            yield from copies(zip(stream.outputs, map(tensor, writes), strict=True))
        elif kind is InstructionKind.MOVE:
            yield from copies([(tensor(reads[0]), tensor(writes[0]))])
        elif kind is InstructionKind.JUMP_FALSE:
            conditions, target = self._held(reads), table.scalar(1, "i")
            if conditions or not self._values.literal(reads[0]):
                yield CpuOperator(JUMP, f"instruction {target}", conditions, (), Jump(target))
        elif kind is InstructionKind.DELEGATE_CALL:  # of another backend
            backend = self._delegates[table.scalar(0, "i")].text(0)
            yield CpuOperator(backend, tensor(writes[0]).name, self._held(reads), self._held(writes))
        elif kind is InstructionKind.KERNEL_CALL:
            yield from self._kernel_call(instruction)

    def _kernel_call(self, instruction: _Instruction) -> Iterator[CpuOperator]:
        indices = instruction.table.numbers(1, "i")
        name, overload = map(self._operators[instruction.table.scalar(0, "i")].text, (0, 1))
        call = ExecutorchOperator(overload, tuple(self._values.argument(i, self._computed) for i in indices))
        inputs, outputs = self._held(instruction.reads), self._held(instruction.writes)
        inputs += outputs if name == COPY_INDEX else ()
        kernel = kernel_for(name, call, inputs, outputs)
        yield CpuOperator(
            name,
            outputs[0].name if outputs else name,
            inputs,
            outputs,
            kernel,
            signature=call.signature(outputs),
        )
        if name.endswith("_"):  # what it returns may be another value than what it changed
            yield from copies(zip(outputs, self._held(self._values.members(indices[-1])), strict=False))

    def _held(self, indices: list[int]) -> tuple[Tensor, ...]:
        """Without the numbers that never change."""
        held = (i for i in indices if i in self._computed or self._values.kind(i) is ValueKind.TENSOR)
        return tuple(dict.fromkeys(map(self._values.tensor, held)))


def _overlap(one: Tensor, other: Tensor) -> bool:
    return (
        one.buffer is other.buffer
        and one.offset < other.offset + other.nbytes
        and other.offset < one.offset + one.nbytes
    )
