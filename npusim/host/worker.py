"""The child process in which interpreters run, since they abort on what they do not like.

It is run as a script, and imports nothing of npusim so as to start quickly. It answers pickled
calls of `Worker`'s methods on its standard input and output, until its parent goes away.
"""

import mmap
import os
import pickle
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MICRO = "tflite-micro"
LITERT = "litert-reference"
TIME_LIMIT_SECONDS = 300

Arrays = list[NDArray[Any]]
Layout = Sequence[tuple[tuple[int, ...], str, int]]  # the shape, type and offset of arrays in shared memory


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


def views(memory: mmap.mmap, layout: Layout) -> Arrays:
    return [np.ndarray(shape, dtype, memory, offset) for shape, dtype, offset in layout]


class Worker:
    def __init__(self) -> None:
        self.models: dict[int, _Micro | _LiteRt] = {}
        self.shared: dict[int, tuple[Arrays, Arrays]] = {}
        self.memory: mmap.mmap | None = None

    def open(self, key: int, interpreter: str, model: bytes, outputs: int, arena_bytes: int) -> None:
        self.models[key] = _Micro(model, outputs, arena_bytes) if interpreter == MICRO else _LiteRt(model)

    def close(self, key: int) -> None:
        self.models.pop(key, None)

    def run(self, key: int, inputs: Arrays) -> Arrays:
        return self.models[key].run(inputs)

    def attach(self, path: str) -> None:
        with Path(path).open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)

    def share(self, key: int, inputs: Layout, outputs: Layout) -> None:
        assert self.memory is not None
        self.shared[key] = views(self.memory, inputs), views(self.memory, outputs)

    def run_shared(self, key: int) -> None:
        inputs, outputs = self.shared[key]
        for output, result in zip(outputs, self.models[key].run(inputs), strict=True):
            output[...] = result.reshape(output.shape)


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
