"""The child process in which interpreters run, since they abort on what they do not like.

It is run as a script, and imports nothing of npusim so as to start quickly. It answers pickled
calls of `Worker`'s methods on its standard input and output, until its parent goes away.
"""

from __future__ import annotations

import io
import mmap
import os
import pickle
import signal
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from functools import lru_cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from npusim.program import Arrays

MICRO = "tflite-micro"
LITERT = "litert-reference"
TIME_LIMIT_SECONDS = 300
KEPT_ARENA_BYTES = 1 << 29  # past this, an operator's interpreter is made anew for each run

SharedLayout = Sequence[tuple[tuple[int, ...], str, int]]  # each array's shape, type and offset


class _Micro:
    def __init__(self, model: bytes, outputs: int, arena_bytes: int) -> None:
        from tflite_micro.python.tflite_micro import runtime

        self.model = model  # the interpreter reads it in place
        self.outputs = range(outputs)
        self.interpreter = runtime.Interpreter.from_bytes(model, arena_size=arena_bytes)

    def run(self, inputs: Arrays) -> Arrays:
        for index, array in enumerate(inputs):
            self.interpreter.set_input(array, index)
        if self.interpreter.invoke():
            raise RuntimeError("an operator failed")
        return [self.interpreter.get_output(index) for index in self.outputs]


class _LiteRt:
    def __init__(self, model: bytes) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        self.interpreter = Interpreter(
            model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF, num_threads=1
        )
        self.interpreter.allocate_tensors()
        self.inputs = [details["index"] for details in self.interpreter.get_input_details()]
        self.outputs = [details["index"] for details in self.interpreter.get_output_details()]

    def run(self, inputs: Arrays) -> Arrays:
        for index, array in zip(self.inputs, inputs, strict=True):
            self.interpreter.set_tensor(index, array)
        self.interpreter.invoke()
        return [self.interpreter.get_tensor(index) for index in self.outputs]


def views(memory: mmap.mmap, layout: SharedLayout) -> Arrays:
    return [np.ndarray(shape, dtype, memory, offset) for shape, dtype, offset in layout]


def _interpreter(name: str, model: bytes, outputs: int, arena_bytes: int) -> _Micro | _LiteRt:
    return _Micro(model, outputs, arena_bytes) if name == MICRO else _LiteRt(model)


@lru_cache(256)
def _executorch_method(program: bytes) -> Any:
    with redirect_stderr(io.StringIO()):  # warnings on import would be taken for the cause of an error
        from executorch.runtime import Runtime, Verification

        import_module("executorch.kernels.quantized")  # second, as it adds its kernels to that runtime
    return Runtime.get().load_program(program, verification=Verification.Minimal).load_method("forward")


def tosa_reference_model() -> str | None:
    """The name of its module, if it is installed. ExecuTorch pins a tosa-tools from before that moved."""
    if find_spec("tosa_tools"):
        return "tosa_tools.tosa_reference_model"
    return "tosa_reference_model" if find_spec("tosa_reference_model") else None


class Worker:
    def __init__(self) -> None:
        self.models: dict[int, _Micro | _LiteRt] = {}
        self.operators: dict[int, tuple[Callable[[Arrays], Arrays], Arrays, Arrays]] = {}
        self.memory: mmap.mmap | None = None
        self.kept_bytes = 0
        self.graphs: Sequence[bytes] = ()

    def open(self, key: int, interpreter: str, model: bytes, outputs: int, arena_bytes: int) -> None:
        self.models[key] = _interpreter(interpreter, model, outputs, arena_bytes)

    def close(self, key: int) -> None:
        self.models.pop(key, None)

    def run(self, key: int, inputs: Arrays) -> Arrays:
        return self.models[key].run(inputs)

    def attach(self, path: str) -> None:
        with Path(path).open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

    def open_operator(
        self, key: int, interpreter: str, excerpt: tuple[bytes, int, int], *layouts: SharedLayout
    ) -> None:
        """An operator has no state but its inputs and outputs, which lie in the shared memory.

        Operators run in a cycle, so those that are kept are the first ones and not the latest.
        """
        assert self.memory is not None
        inputs, outputs = (views(self.memory, layout) for layout in layouts)
        *_, arena_bytes = excerpt
        create = partial(_interpreter, interpreter, *excerpt)
        if self.kept_bytes and self.kept_bytes + arena_bytes > KEPT_ARENA_BYTES:
            self.operators[key] = lambda arrays: create().run(arrays), inputs, outputs
        else:
            self.operators[key] = create().run, inputs, outputs
            self.kept_bytes += arena_bytes

    def run_operator(self, key: int) -> None:
        run, inputs, outputs = self.operators[key]
        for output, result in zip(outputs, run(inputs), strict=True):
            output[...] = result.reshape(output.shape)

    def run_executorch(self, program: bytes, memory: bytes) -> list[object]:
        """For a program that takes and gives its memory. Of further outputs that are tensors, only shapes."""
        method = _executorch_method(program)
        import torch

        whole, *others = method.execute([torch.frombuffer(bytearray(memory), dtype=torch.uint8)])
        return [whole.numpy().tobytes(), *(tuple(x.shape) if torch.is_tensor(x) else x for x in others)]

    def open_tosa(self, graphs: Sequence[bytes]) -> None:
        self.graphs = graphs

    def run_tosa(self, graph: int, excerpt: bytes, inputs: Arrays) -> Arrays:
        """An excerpt refers to the tables of the graph that follows it."""
        reference = import_module(tosa_reference_model() or "")
        arrays = [np.array(array, order="C") for array in inputs]
        outputs, status = reference.run(excerpt + self.graphs[graph], arrays)
        if status == reference.GraphStatus.TOSA_UNPREDICTABLE:
            raise RuntimeError("TOSA does not define its result for these values")
        if status != reference.GraphStatus.TOSA_VALID:
            raise RuntimeError("TOSA's reference model refuses it")
        return list(outputs)


def serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the interpreters print from C
    alarm = getattr(signal, "alarm", int)  # ends a kernel that never returns; Windows has none
    worker = Worker()
    reply: tuple[object, str | None]
    while size := requests.read(8):
        method, arguments = pickle.loads(requests.read(int.from_bytes(size, "little")))
        alarm(TIME_LIMIT_SECONDS)
        try:
            reply = getattr(worker, method)(*arguments), None
        except Exception as error:
            reply = None, str(error) or type(error).__name__
        alarm(0)
        replies.write(framed(reply))
        replies.flush()


def framed(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return len(data).to_bytes(8, "little") + data


if __name__ == "__main__":
    serve()
