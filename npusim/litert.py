"""LiteRT's `Interpreter` over a Simulator, so that an evaluation script changes only its import."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from enum import Enum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.errors import NpusimError, UsageError
from npusim.formats.container import Container, is_source, model_bytes
from npusim.formats.tflite import unpack
from npusim.loading import load
from npusim.program import Program, Tensor
from npusim.simulator import Simulator
from npusim.storage import StrPath

NPU_VARIABLE = "NPUSIM_NPU"
ANY_SIZE = -1  # in a shape's signature

TensorDetails = dict[str, Any]


class InterpreterError(NpusimError, RuntimeError):
    """What LiteRT would raise as a RuntimeError."""


class OpResolverType(Enum):
    """Accepted, and of no effect: the NPU has one set of kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def load_delegate(library: str, options: Mapping[str, Any] | None = None) -> None:
    """Loads nothing, since the simulator takes the place of the NPU's delegate."""


class _Signature(NamedTuple):
    subgraph: int
    inputs: dict[str, int]
    outputs: dict[str, int]


class Interpreter:
    """Takes LiteRT's arguments, and by keyword those of `npusim.load`.

    A source model is compiled for `npu`, or else for the one that NPUSIM_NPU names.
    """

    def __init__(
        self,
        model_path: StrPath | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = None,
        experimental_preserve_all_tensors: bool = False,
        **options: Any,
    ) -> None:
        if bool(model_path) == bool(model_content):
            raise UsageError("give either model_path or model_content")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise UsageError(f"num_threads is {num_threads!r}; give an int from 1 up")
        options = {key: value for key, value in options.items() if not key.startswith("experimental_")}
        if model_content:
            with TemporaryDirectory() as folder:
                (path := Path(folder, "model_content")).write_bytes(model_content)
                program, data = _open(path, options)
        else:
            program, data = _open(Path(model_path or ""), options)
        self.simulator = Simulator(program)
        self._workers = num_threads
        self._read_tensors(program, data)
        self._arrays: dict[int, NDArray[Any]] | None = None  # by index, once they are allocated

    def _read_tensors(self, program: Program, data: bytes) -> None:
        """Their numbers are those of the file that was given, which a script may have written into it."""
        tensors, count = (*program.inputs, *program.outputs), len(program.inputs)
        indices, shapes = list(range(len(tensors))), [tensor.shape for tensor in tensors]
        self._signatures: dict[str, _Signature] = {}
        if Container.of(data) is Container.TFLITE:
            model = unpack(data)
            graph = model.subgraphs[0]
            indices = [int(i) for side in (graph.inputs, graph.outputs) if side is not None for i in side]
            stored = (graph.tensors[index].shapeSignature for index in indices)
            shapes = [own if given is None else given for own, given in zip(shapes, stored, strict=True)]
            for each in model.signatureDefs or ():
                sides = (sorted(side or (), key=lambda t: t.name) for side in (each.inputs, each.outputs))
                named = ({t.name.decode(): t.tensorIndex for t in side} for side in sides)
                self._signatures[each.signatureKey.decode()] = _Signature(each.subgraphIndex, *named)
        self._inputs, self._outputs = indices[:count], indices[count:]
        self._tensors = dict(zip(indices, tensors, strict=True))
        self._details = dict(zip(indices, map(_details, indices, tensors, shapes), strict=True))

    def get_input_details(self) -> list[TensorDetails]:
        return [self._described(index) for index in self._inputs]

    def get_output_details(self) -> list[TensorDetails]:
        return [self._described(index) for index in self._outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[TensorDetails]:
        """Only the inputs and outputs, since the compiler keeps no other tensor whole."""
        _require_main(subgraph_index)
        return [self._described(index) for index in sorted(self._details)]

    def num_subgraphs(self) -> int:
        """Those that can be listed."""
        return 1

    def _described(self, index: int) -> TensorDetails:
        return deepcopy(self._details[index])

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Compiled shapes are fixed. Only a batch that the model leaves open can change."""
        if input_index not in self._inputs:
            raise InterpreterError(f"tensor {input_index} is not an input; those are {self._inputs}")
        tensor, shape = self._tensors[input_index], np.array(tensor_size, np.int32)
        is_batch = self._takes_batches and shape.ndim == 1 and tuple(shape[1:]) == tensor.shape[1:]
        if shape.tolist() != list(tensor.shape) and not (is_batch and shape[0] > 0):
            raise InterpreterError(
                f"input {tensor.name!r} was compiled with the shape {list(tensor.shape)}, so it cannot take "
                f"{shape.tolist()}; convert and compile the model with that shape"
            )
        if not np.array_equal(shape, self._details[input_index]["shape"]):
            self._details[input_index]["shape"], self._arrays = shape, None

    @property
    def _takes_batches(self) -> bool:
        return not self.simulator.program.keeps_state and all(
            tensor.shape[:1] == (1,) and self._details[index]["shape_signature"][0] == ANY_SIZE
            for index, tensor in self._tensors.items()
        )

    def allocate_tensors(self) -> None:
        if self._arrays is not None:
            return
        if self._takes_batches and self._inputs:
            batch, *others = {int(self._details[index]["shape"][0]) for index in self._inputs}
            if others:
                raise InterpreterError("the inputs have different batch sizes; resize them all alike")
            for index in self._outputs:
                self._details[index]["shape"][0] = batch
        self._arrays = {i: np.zeros(each["shape"], each["dtype"]) for i, each in self._details.items()}

    def _array(self, index: int) -> NDArray[Any]:
        if index not in self._tensors:
            raise UsageError(
                f"tensor {index} is neither an input {self._inputs} nor an output {self._outputs}, and a "
                "compiled model keeps no other; make it an output, or compare layers with npusim.verify"
            )
        if self._arrays is None:
            raise UsageError("the tensors are not allocated; call allocate_tensors() first")
        return self._arrays[index]

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        array, value = self._array(tensor_index), np.asarray(value)
        if (value.dtype.name, value.shape) != (array.dtype.name, array.shape):
            raise UsageError(
                f"tensor {self._tensors[tensor_index].name!r} takes {array.dtype} {array.shape}, not "
                f"{value.dtype} {value.shape}; nothing is cast or reshaped"
            )
        array[...] = value

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy."""
        _require_main(subgraph_index)
        return self._array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives a view, which can be written."""
        return lambda: self._array(tensor_index).view()

    def invoke(self) -> None:
        if (arrays := self._arrays) is None:
            raise InterpreterError("the tensors are not allocated; call allocate_tensors() first")
        inputs = [arrays[index] for index in self._inputs]
        if all(arrays[index].shape == self._tensors[index].shape for index in self._inputs):
            outputs = self.simulator.run(inputs)
        else:
            outputs = [stack[:, 0] for stack in self.simulator.run_many(inputs, workers=self._workers)]
        for index, output in zip(self._outputs, outputs, strict=True):
            if output.shape == arrays[index].shape:
                arrays[index][...] = output
            else:  # a dynamic output
                arrays[index], self._details[index]["shape"] = output, np.array(output.shape, np.int32)

    def reset_all_variables(self) -> None:
        self.simulator.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> "SignatureRunner":
        keys = list(self._signatures)
        if signature_key is None and len(keys) == 1:
            signature_key = keys[0]
        if signature_key is None or signature_key not in keys:
            raise UsageError(f"signature_key is {signature_key!r}, and the model's signatures are {keys}")
        _require_main(self._signatures[signature_key].subgraph)
        return SignatureRunner(self, self._signatures[signature_key])


class SignatureRunner:
    """Runs a model on inputs that are given by name."""

    def __init__(self, interpreter: Interpreter, signature: _Signature) -> None:
        self._interpreter, self._signature = interpreter, signature

    def __call__(self, **inputs: ArrayLike) -> dict[str, NDArray[Any]]:
        interpreter, indices = self._interpreter, self._signature.inputs
        if inputs.keys() != indices.keys():
            raise UsageError(f"the signature takes {list(indices)}, not {list(inputs)}")
        for name, value in inputs.items():
            interpreter.resize_tensor_input(indices[name], np.shape(value))
        interpreter.allocate_tensors()
        for name, value in inputs.items():
            interpreter.set_tensor(indices[name], value)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in self._signature.outputs.items()}

    def get_input_details(self) -> dict[str, TensorDetails]:
        return {name: self._interpreter._described(i) for name, i in self._signature.inputs.items()}

    def get_output_details(self) -> dict[str, TensorDetails]:
        return {name: self._interpreter._described(i) for name, i in self._signature.outputs.items()}


def _open(path: Path, options: dict[str, Any]) -> tuple[Program, bytes]:
    data = model_bytes(path, options.get("array"))
    if is_source(data) and not (options.get("npu") or options.get("board")):
        if not (npu := os.environ.get(NPU_VARIABLE)):
            raise UsageError(
                f"{path.name} is not compiled; give the file that Vela wrote, or name an NPU to compile it "
                f'for, with npu="ethos-u55-128" or the environment variable {NPU_VARIABLE}'
            )
        options["npu"] = npu
    return load(path, **options), data


def _details(index: int, tensor: Tensor, signature: ArrayLike) -> TensorDetails:
    count = tensor.scale is not None
    return {
        "name": tensor.name,
        "index": index,
        "shape": np.array(tensor.shape, np.int32),
        "shape_signature": np.array(signature, np.int32),
        "dtype": tensor.dtype.type,
        "quantization": (tensor.scale or 0.0, tensor.zero_point),
        "quantization_parameters": {
            "scales": np.array([tensor.scale] * count, np.float32),
            "zero_points": np.array([tensor.zero_point] * count, np.int32),
            "quantized_dimension": 0,
            "block_size": 0,
        },
        "sparsity_parameters": {},
    }


def _require_main(subgraph: int) -> None:
    if subgraph:
        raise UsageError(f"that is in subgraph {subgraph}, and a board runs only a model's first")
