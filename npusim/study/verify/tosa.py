"""The oracle for TOSA, whether a .tosa file or the graphs of a .pte's delegates: TOSA's reference model."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npusim.errors import HostError
from npusim.formats.limits import require_sound
from npusim.formats.regions import copies
from npusim.formats.tosa import TosaGraph, TosaOperator, TosaTensor
from npusim.hardware.npu import Npu
from npusim.host.child import Child
from npusim.host.worker import tosa_reference_model
from npusim.program import Arrays, Buffer, CpuOperator, DelegateSource, Layer, Program, Purpose, Tensor
from npusim.study.verify.oracle import RoundingLimit, Values

REFERENCE_MODEL = "tosa-reference"


class _Excerpt(NamedTuple):
    graph: int
    flatbuffer: bytes
    has_state: bool


class TosaOracle:
    """TOSA defines every integer operator to the bit, so there is no rounding and no second opinion."""

    has_lookalikes = True

    def __init__(self, sources: Sequence[DelegateSource], name: str, npu: Npu) -> None:
        if not tosa_reference_model():
            raise HostError(
                "verifying TOSA needs its reference model; install npusim with its extra for that:"
                ' pip install ".[tosa]"'
            )
        self._sources, self._npu = sources, npu
        self._excerpts: dict[CpuOperator, _Excerpt] = {}
        self._layers: dict[Tensor, Layer] = {}
        self._child: Child | None = None
        self.graphs = {source: self._program(number, source) for number, source in enumerate(sources)}
        parts = self.graphs.values()
        self.source = Program(
            name,
            npu,
            tuple(node for part in parts for node in part.nodes),
            tuple(tensor for part in parts for tensor in part.inputs),
            tuple(tensor for part in parts for tensor in part.outputs),
        )

    def close(self) -> None:
        if self._child:
            self._child.close()

    def run(self, node: CpuOperator, inputs: Arrays, *, alternative: bool = False) -> Arrays:
        if alternative:
            raise HostError("there is no second interpreter for it")
        if node not in self._excerpts:
            return inputs
        graph, excerpt, has_state = self._excerpts[node]
        if has_state:
            raise HostError("it uses a TOSA variable, whose state npusim does not follow")
        if not (self._child and self._child.is_alive):
            self._child = Child()
            self._child.call("open_tosa", [source.tosa for source in self._sources])
        results = self._child.call("run_tosa", graph, excerpt, inputs)
        if [result.size for result in results] != [math.prod(tensor.shape) for tensor in node.outputs]:
            raise HostError("this release of TOSA's reference model cannot give its type; upgrade tosa-tools")
        return [
            result.astype(tensor.dtype).reshape(tensor.shape)
            for tensor, result in zip(node.outputs, results, strict=True)
        ]

    def layer(self, node: CpuOperator, tensor: Tensor) -> Layer:
        return self._layers.get(tensor) or Layer(0, tensor.name, node.operator)

    def interpreter(self, node: CpuOperator, *, alternative: bool = False) -> str | None:
        return REFERENCE_MODEL if node in self._excerpts else None

    def rounding_limit(self, node: CpuOperator) -> RoundingLimit | None:
        return None

    def undecided(self, node: CpuOperator, inputs: Arrays, actual: Values) -> bool:
        return False

    def _program(self, number: int, source: DelegateSource) -> Program:
        """A constant is no layer, nor is an int48 sum, which some reference models cannot hand over."""
        graph = TosaGraph(source.tosa)
        shown = {name for name in graph.varying if not graph.tensors[name].is_int48}
        shown |= {tensor.name for tensor in (*graph.inputs, *graph.outputs)}
        tensors = {name: _tensor(tensor) for name, tensor in graph.tensors.items() if name in shown}
        self._layers |= {tensors[name]: layer for name, layer in source.layers.items() if name in tensors}
        nodes = [
            self._node(number, graph, operator, tensors)
            for operator in graph.needed
            if shown.issuperset(operator.outputs)
        ]
        outputs: list[Tensor] = []
        for output in graph.outputs:  # each is compared, even if it is an input or comes twice
            tensor = tensors[output.name]
            outputs.append(
                tensor if output.name in graph.writers and tensor not in outputs else _tensor(output)
            )
            nodes += copies([(tensor, outputs[-1])])
        inputs = tuple(tensors[tensor.name] for tensor in graph.inputs)
        return require_sound(Program(source.name, self._npu, tuple(nodes), inputs, tuple(outputs)))

    def _node(
        self, number: int, graph: TosaGraph, operator: TosaOperator, tensors: Mapping[str, Tensor]
    ) -> CpuOperator:
        reads = [name for name in operator.inputs if name in graph.varying]
        for name in reads:
            if name not in tensors and name in graph.writers:
                reads += (earlier for earlier in graph.writers[name].inputs if earlier in graph.varying)
        operands = [name for name in dict.fromkeys(reads) if name in tensors]
        inputs = [name for name in operands if not graph.tensors[name].is_variable]
        sides = (tuple(tensors[name] for name in side) for side in (inputs, operator.outputs))
        node = CpuOperator(operator.operator, operator.outputs[0], next(sides), next(sides))
        self._excerpts[node] = _Excerpt(number, graph.excerpt(operator, inputs), inputs != operands)
        return node


def _tensor(tensor: TosaTensor) -> Tensor:
    size = math.prod(tensor.shape) * tensor.dtype.itemsize
    return Tensor(tensor.name, tensor.shape, tensor.dtype, Buffer(Purpose.TENSOR, size))
