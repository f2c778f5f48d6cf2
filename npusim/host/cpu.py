"""The operators that the compiler left for the CPU."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

from npusim.errors import HostError
from npusim.formats.limits import parsing
from npusim.formats.tflite import unpack
from npusim.geometry import round_up
from npusim.host.child import Child, installed_interpreters
from npusim.host.excerpts import one_operator
from npusim.host.plain import plain_kernel
from npusim.host.worker import LITERT, views
from npusim.program import Arrays, CpuOperator, ExecutorchOperator, Program, TfliteOperator
from npusim.storage import scratch_folder

_ALIGNMENT = 64

# LiteRT accepts these, but takes the SVDF's state to be int16, overrunning it, and gives nonsense for PRELU.
_LITERT_FAULTS = (("SVDF", "int8"), ("PRELU", "int16"))


class _Opened(NamedTuple):
    """An operator that the child is ready to run, with its tensors in the memory that both sides map."""

    key: int
    inputs: Arrays
    outputs: Arrays


@dataclass
class _Session:
    child: Child
    memory: mmap.mmap
    opened: dict[tuple[CpuOperator, str], _Opened]


class CpuRuntime:
    """Runs a program's CPU operators one at a time, for one thread.

    Each runs on the first of `interpreters` that can run it, in a child process that starts when it is
    first needed. An operator's state is among its inputs and outputs, so a child that dies takes none along.
    With `in_process`, numpy runs those that it can.
    """

    def __init__(
        self, program: Program, interpreters: Sequence[str] | None = None, *, in_process: bool = False
    ) -> None:
        self.interpreters = tuple(interpreters or installed_interpreters())
        self.ran_on: dict[CpuOperator, str] = {}
        nodes = (node for node in program.all_nodes if isinstance(node, CpuOperator))
        self._shared_bytes = max((_offsets(node)[-1] for node in nodes), default=0) + _ALIGNMENT
        self._unpack = cache(unpack)
        self._plain_kernel = cache(partial(plain_kernel, unpack=self._unpack)) if in_process else None
        self._executorch_kernel = cache(_executorch_kernel)
        self._session: _Session | None = None

    def run(self, node: CpuOperator, inputs: Arrays) -> Arrays:
        """The results may be views, which hold only until the next call."""
        if node.kernel is None:
            raise HostError(f"cannot run the CPU operator {node.operator}: npusim has no kernel for it")
        if isinstance(node.kernel, ExecutorchOperator):
            return self._executorch_kernel(node, node.kernel)(inputs)
        if not isinstance(node.kernel, TfliteOperator):
            assert callable(node.kernel)
            return node.kernel(inputs)
        plain = self._plain_kernel and self._plain_kernel(node, node.kernel)
        if plain and (results := plain(inputs)):
            return results
        refusals = []
        chosen = self.ran_on.get(node)
        for interpreter in self.interpreters[self.interpreters.index(chosen) if chosen else 0 :]:
            try:
                outputs = self._interpret(node, node.kernel, interpreter, inputs)
            except HostError as error:
                refusals.append(f"{interpreter}: {error}")
            else:
                self.ran_on.setdefault(node, interpreter)
                return outputs
        raise HostError(f"cannot run the CPU operator {node.operator} ({node.name}). {'. '.join(refusals)}")

    def close(self) -> None:
        if self._session:
            self._session.child.close()
        self._session = None

    def _interpret(
        self, node: CpuOperator, kernel: TfliteOperator, interpreter: str, inputs: Arrays
    ) -> Arrays:
        session = self._session if self._session and self._session.child.is_alive else self._start()
        opened = session.opened.get((node, interpreter)) or self._open(session, node, kernel, interpreter)
        for shared, array in zip(opened.inputs, inputs, strict=True):
            shared[...] = array
        session.child.call("run_operator", opened.key)
        return opened.outputs

    def _start(self) -> _Session:
        child = Child()
        with scratch_folder() as folder:
            path = folder / "tensors"
            path.write_bytes(bytes(self._shared_bytes))  # not sparse, or a full disk would be a crash later
            with path.open("r+b") as file:
                memory = mmap.mmap(file.fileno(), 0)
            child.call("attach", str(path))
        self._session = _Session(child, memory, {})
        return self._session

    def _open(
        self, session: _Session, node: CpuOperator, kernel: TfliteOperator, interpreter: str
    ) -> _Opened:
        types = {tensor.dtype.name for tensor in node.inputs}
        if interpreter == LITERT and any(
            node.operator == name and types == {t} for name, t in _LITERT_FAULTS
        ):
            raise HostError(f"its kernel is wrong for {types.pop()} data")
        with parsing("the .tflite file", AttributeError):
            excerpt = one_operator(self._unpack(kernel.model), kernel)
        tensors = zip((*node.inputs, *node.outputs), _offsets(node), strict=False)
        layout = [(tensor.shape, tensor.dtype.str, offset) for tensor, offset in tensors]
        inputs, outputs = layout[: len(node.inputs)], layout[len(node.inputs) :]
        key = len(session.opened)
        session.child.call("open_operator", key, interpreter, tuple(excerpt), inputs, outputs)
        opened = _Opened(key, views(session.memory, inputs), views(session.memory, outputs))
        session.opened[node, interpreter] = opened
        return opened


def _executorch_kernel(node: CpuOperator, call: ExecutorchOperator) -> Callable[[Arrays], Arrays]:
    from npusim.host.executorch import ExecutorchKernel

    return ExecutorchKernel(node, call)


def _offsets(node: CpuOperator) -> list[int]:
    """Where each input and output starts in shared memory, and where the last one ends."""
    offsets = [0]
    for tensor in (*node.inputs, *node.outputs):
        offsets.append(offsets[-1] + round_up(tensor.nbytes, _ALIGNMENT))
    return offsets
