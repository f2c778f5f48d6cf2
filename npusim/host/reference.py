"""A whole source model on a reference interpreter: the oracle that a simulation should equal."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from npusim.errors import HostError
from npusim.formats.limits import parsing, read_file
from npusim.formats.tflite import unpack
from npusim.host.child import Child, installed_interpreters
from npusim.host.excerpts import whole_model
from npusim.host.worker import LITERT, MICRO
from npusim.program import Arrays
from npusim.storage import StrPath

__all__ = ["LITERT", "MICRO", "Reference", "installed_interpreters"]


class Reference(AbstractContextManager["Reference"]):
    """Runs a model in a child process, keeping its state from one input to the next.

    Unless an `interpreter` is named, it is the first that can run the model. `tensors` are the numbers of
    inner tensors to give after the outputs. Many models can share one `child`, to save starting it.
    """

    def __init__(
        self,
        model: bytes | StrPath,
        interpreter: str | None = None,
        tensors: Sequence[int] = (),
        child: Child | None = None,
    ) -> None:
        data = model if isinstance(model, bytes) else read_file(Path(model))
        with parsing("the .tflite file", AttributeError):
            self._excerpt = whole_model(unpack(data), tensors)
        self.interpreter = interpreter
        self._child = self._shared = child
        self._is_open = False

    def run(self, inputs: Sequence[ArrayLike]) -> Arrays:
        arrays = [np.asarray(array, order="C") for array in inputs]
        refusals = []
        for interpreter in [self.interpreter] if self.interpreter else installed_interpreters():
            try:
                outputs = self._run_on(interpreter, arrays)
            except HostError as error:
                refusals.append(f"{interpreter}: {error}")
                self.reset()
            else:
                self.interpreter = interpreter
                return outputs
        raise HostError(f"cannot run the model. {'. '.join(refusals)}")

    def reset(self) -> None:
        self._is_open = False

    def close(self) -> None:
        self.reset()
        if self._child and self._child is not self._shared:
            self._child.close()
        elif self._child and self._child.is_alive:
            self._child.call("close", id(self))

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run_on(self, interpreter: str, inputs: Arrays) -> Arrays:
        if self._child is None or not self._child.is_alive:
            if self._is_open:
                raise HostError("its process ended, and the model's state with it")
            self._child = Child()
        if not self._is_open:
            self._child.call("open", id(self), interpreter, *self._excerpt)
            self._is_open = True
        outputs: Arrays = self._child.call("run", id(self), inputs)
        return outputs
