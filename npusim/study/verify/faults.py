"""Builds that are unsafe or cannot run to their end: running what can be, and naming the faulty layer."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from npusim import isa
from npusim.checks.finding import Finding
from npusim.errors import ParameterError, StreamError
from npusim.operations import Kernel
from npusim.performance import replace
from npusim.program import Arrays, CpuOperator, Node, Program, Stream, Tensor
from npusim.runtime.interpreter import Runtime
from npusim.study.verify.comparison import LayerComparison
from npusim.study.verify.matching import Observation, observe
from npusim.study.verify.oracle import Oracle
from npusim.study.verify.result import BuildFault


class FaultSite(NamedTuple):
    node: int  # an index into Program.nodes, which may be before the first or after the last
    offset: int | None
    cause: str
    layer: str | None = None

    @staticmethod
    def of(finding: Finding) -> "FaultSite":
        site = next((site for site in finding.sites[::-1] if site.offset is not None), finding.sites[-1])
        return FaultSite(site.node, site.offset, f"{finding.title}: {finding.message}", site.layer)


class Visit(NamedTuple):
    """One run of a node."""

    node: Node
    inputs: Arrays
    written: list[Observation]  # by its kernels
    outputs: list[Observation]  # none if it stopped before them


class Execution:
    """Runs a build up to its first operation that cannot be executed, if it has one."""

    def __init__(self, compiled: Program) -> None:
        self.program = compiled
        self.stop: FaultSite | None = None
        for number, node in enumerate(compiled.nodes):
            try:
                if isinstance(node, Stream):
                    node.require_in_bounds()
            except StreamError as error:
                self._stop_at(number, error)
                self.program = replace(compiled, nodes=(*compiled.nodes[:number], _cut(node, error.offset)))
                break
        compiled.require_weights()
        self._runtime = Runtime(self.program, compiled.system())

    def run(self, inputs: Arrays) -> tuple[list[Visit], Arrays | None]:
        """All that was written, and the outputs, unless it stopped before them."""
        visits, view = list[Visit](), self._runtime.view
        for node, steps in self._runtime.nodes(inputs, blocks=False):
            visits.append(visit := Visit(node, [view(tensor).copy() for tensor in node.inputs], [], []))
            try:
                visit.written.extend(observe(steps))
            except ParameterError as error:  # any other is that of an input, or beyond npusim
                self._stop_at(self.program.nodes.index(node), error)
                break
            visit.outputs.extend(Observation(view(t).copy(), t.name, node, t) for t in node.outputs)
        return visits, None if self.stop else self._runtime.outputs()

    def _stop_at(self, node: int, error: StreamError) -> None:
        self.stop = FaultSite(node, error.offset, error.message.partition("; ")[0])  # the rest is advice


def _cut(stream: Node, offset: int) -> Stream:
    """The stream up to an offset, less any chain of operations that this leaves unfinished."""
    assert isinstance(stream, Stream)
    kernels = (kernel for kernel in _kernels(stream) if kernel.offset < offset)
    end = max((k.offset + 4 for k in kernels if k.output and not k.continues_chain), default=0)
    stop = isa.command_set(stream.npu)["OP_STOP"].encode(0xFFFF)
    return replace(stream, commands=stream.commands[:end] + stop, outputs=())


def _kernels(node: Node, start: int = 0) -> Iterator[Kernel]:
    """From an offset on, as far as they can be decoded."""
    for operation in node.decoded_so_far.operations if isinstance(node, Stream) else ():
        if isinstance(operation, Kernel) and operation.offset >= start:
            yield operation


class FaultNamer:
    """Finds a fault's layer in the debug database, or else by what the operations from it on write."""

    def __init__(self, compiled: Program, oracle: Oracle, comparisons: Sequence[LayerComparison]) -> None:
        self._compiled = compiled
        matches = {value: match for each in comparisons for value, match in each.matches.items()}
        nodes = (node for node in oracle.source.nodes if isinstance(node, CpuOperator))
        self._layers = {tensor: oracle.layer(node, tensor) for node in nodes for tensor in node.outputs}
        self._operators = {layer.name: layer.operator for layer in self._layers.values()}
        self._written_by = {
            part.place: [each.tensor for each in (value, *value.unseen_before())]
            for value, match in reversed(matches.items())
            for part in match.parts
            if isinstance(part.place, Kernel)
        }
        right = {x.tensor for value in matches for x in (value, *value.unseen_before())}
        self._unconfirmed = [tensor for tensor in self._layers if tensor not in right]

    def fault(self, site: FaultSite) -> BuildFault:
        nodes = self._compiled.nodes
        node = nodes[site.node] if 0 <= site.node < len(nodes) else None
        stream = node if isinstance(node, Stream) else None
        number = self._compiled.streams.index(stream) if stream else None
        name, is_inferred = (site.layer, False) if site.layer else self._layer(stream, site.offset or 0)
        operator = self._operators.get(name, "unknown")
        return BuildFault(name, operator, is_inferred, site.cause, number, site.offset)

    def _layer(self, stream: Stream | None, offset: int) -> tuple[str, bool]:
        """A DMA, or a kernel that writes a scratch result, serves the next kernel that writes a tensor.

        If unseen layers lead up to that tensor, the depth that is written tells them apart.
        """
        depth = None
        for kernel in _kernels(stream, offset) if stream else ():
            if stream and (layer := stream.layers.get(kernel.offset)):
                return layer.name, False
            depth = depth or kernel.shape.c
            fitting = [tensor for tensor in self._unconfirmed if _could_write(kernel, tensor)]
            if served := self._written_by.get(kernel) or fitting[:1]:
                as_deep = (t for t in served if kernel.offset > offset and t.shape[-1:] == (depth,))
                return self._layers[next(as_deep, served[0])].name, True
        tensors = (*self._unconfirmed, *reversed(self._layers))
        return self._layers[tensors[0]].name if tensors else "unknown", True


def _could_write(kernel: Kernel, tensor: Tensor) -> bool:
    """Whether its OFM looks like the tensor, or like a stripe or a depth slice of it."""
    if not (output := kernel.output) or output.ofm.dtype.itemsize != tensor.dtype.itemsize:
        return False
    shape, (width, depth) = output.ofm.shape, (1, 1, *tensor.shape)[-2:]
    is_whole = shape.size * tensor.dtype.itemsize == tensor.nbytes
    is_part = shape.w == width and shape.c <= depth
    return (is_whole or is_part) and (output.table is not None or output.zero_point == tensor.zero_point)
