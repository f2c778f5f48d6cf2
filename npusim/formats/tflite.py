"""The .tflite flatbuffer, through LiteRT's schema."""

from types import SimpleNamespace
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from msgspec import Struct

from npusim.errors import FormatError
from npusim.formats.limits import MAX_ENTRIES, MAX_FILE_BYTES, MAX_RANK, parsing, require_within
from npusim.operations import DType
from npusim.program import OperandType, Signature

NPU_OPERATOR = "ethos-u"
DETECTION = "TFLite_Detection_PostProcess"
OFFLINE_PLAN = "OfflineMemoryAllocation"  # the metadata in which Vela places tensors

Key = tuple[int, int]  # a subgraph, and a tensor in it


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


_OPERATORS = _names(schema.BuiltinOperator)
_TYPES = _names(schema.TensorType)


class TensorInfo(Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    type: str
    scale: float | None  # None unless one scale holds for the whole tensor
    zero_point: int
    content: bytes  # empty unless it is a constant
    is_variable: bool
    position: int  # of its content, in the file
    is_per_channel: bool = False  # it has a scale for each channel

    @property
    def operand(self) -> OperandType:
        is_small = self.type in ("INT32", "INT64") and len(self.content) <= 8 * MAX_RANK
        values = _ints(np.frombuffer(self.content, self.dtype)) if is_small else ()
        return OperandType(self.shape, self.type.lower(), len(self.content), values, self.is_per_channel)

    @property
    def dtype(self) -> DType:
        if not self.type.endswith(("8", "16", "32", "64", "BOOL")) or self.type == "BFLOAT16":
            raise FormatError(f"tensor {self.name!r} has the type {self.type}, which npusim cannot hold")
        return np.dtype(self.type.lower())


class OperatorInfo(Struct, frozen=True, eq=False):
    name: str
    inputs: tuple[int, ...]  # -1 for one that is left out
    outputs: tuple[int, ...]
    options: Any


class Subgraph(Struct, frozen=True):
    tensors: tuple[TensorInfo, ...]
    operators: tuple[OperatorInfo, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


class Model(Struct, frozen=True):
    subgraphs: tuple[Subgraph, ...]
    metadata: dict[str, bytes]

    def tensor(self, subgraph: int, index: int) -> TensorInfo:
        if index < 0:  # Python would count from the end
            raise IndexError(f"tensor number {index}")
        return self.subgraphs[subgraph].tensors[index]

    def signature(self, subgraph: int, operator: OperatorInfo) -> Signature:
        inputs, outputs = (
            tuple(self.tensor(subgraph, i).operand for i in side if i != -1)
            for side in (operator.inputs, operator.outputs)
        )
        options = vars(operator.options) if operator.options else {}
        return Signature(inputs, outputs, {key: n for key, n in options.items() if isinstance(n, int)})


def is_compiled(data: bytes) -> bool:
    """Whether Vela wrote this file, even if it left every operator on the CPU."""
    with parsing("the .tflite file"):
        model = schema.Model.GetRootAs(data)
        codes = (model.OperatorCodes(i).CustomCode() for i in range(model.OperatorCodesLength()))
        return NPU_OPERATOR.encode() in codes or _text(model.Description()).startswith("Vela ")


def unpack(data: bytes) -> Any:
    """The file as the schema's objects, which can be edited and packed again."""
    root = schema.Model.GetRootAs(data)
    graphs = map(
        root.Subgraphs, range(require_within("the subgraph count", root.SubgraphsLength(), MAX_ENTRIES))
    )
    entries = sum(graph.TensorsLength() + graph.OperatorsLength() for graph in graphs)
    require_within("the count of tensors and operators", entries, MAX_ENTRIES)
    model = schema.ModelT.InitFromObj(root)
    for buffer in model.buffers:
        if buffer.offset > 1:  # the data lies after the flatbuffer
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    for graph in model.subgraphs:
        for operator in graph.operators or ():
            if model.operatorCodes[operator.opcodeIndex].customCode == DETECTION.encode():
                _shape_detections(operator, graph.tensors)
    return model


def read_model(data: bytes) -> Model:
    with parsing("the .tflite file", AttributeError):
        model = unpack(data)
        stored = sum(buffer.data.size for buffer in model.buffers if buffer.data is not None)
        require_within("the size of its constants", stored, MAX_FILE_BYTES)  # buffers can share their bytes
        contents = [b"" if buffer.data is None else buffer.data.tobytes() for buffer in model.buffers]
        origin = np.frombuffer(data, np.uint8).ctypes.data  # the schema's arrays are views of the file
        positions = [
            0 if buffer.data is None else buffer.data.ctypes.data - origin for buffer in model.buffers
        ]
        names = [_operator_name(code) for code in model.operatorCodes or ()]
        subgraphs = tuple(
            Subgraph(
                tuple(
                    _tensor(i, tensor, contents, positions) for i, tensor in enumerate(graph.tensors or ())
                ),
                tuple(
                    OperatorInfo(
                        names[op.opcodeIndex],
                        _ints(op.inputs),
                        _ints(op.outputs),
                        _options(op, names[op.opcodeIndex]),
                    )
                    for op in graph.operators or ()
                ),
                _ints(graph.inputs),
                _ints(graph.outputs),
            )
            for graph in model.subgraphs
        )
        if not subgraphs:
            raise FormatError("the .tflite file has no graph")
        return Model(subgraphs, {_text(entry.name): contents[entry.buffer] for entry in model.metadata or ()})


def _tensor(index: int, tensor: Any, contents: list[bytes], positions: list[int]) -> TensorInfo:
    scales = zero_points = None
    if tensor.quantization:
        scales, zero_points = tensor.quantization.scale, tensor.quantization.zeroPoint
    uniform = scales is not None and len(scales) == 1
    name = _text(tensor.name)
    require_within(f"the rank of {name!r}", 0 if tensor.shape is None else len(tensor.shape), MAX_RANK)
    return TensorInfo(
        name if name not in ("", "<unnamed>") else f"tensor_{index}",
        _ints(tensor.shape),
        _TYPES[tensor.type],
        float(scales[0]) if scales is not None and uniform else None,
        int(zero_points[0]) if zero_points is not None and len(zero_points) and uniform else 0,
        contents[tensor.buffer],
        bool(tensor.isVariable),
        positions[tensor.buffer],
        scales is not None and len(scales) > 1,
    )


def _operator_name(code: Any) -> str:
    builtin = max(code.builtinCode, code.deprecatedBuiltinCode)
    if builtin == schema.BuiltinOperator.CUSTOM:
        return _text(code.customCode)
    return _OPERATORS.get(builtin, f"BUILTIN_{builtin}")


def _options(operator: Any, name: str) -> Any:
    if name == DETECTION:
        return SimpleNamespace(**_custom_options(operator).Value)
    return operator.builtinOptions


def _custom_options(operator: Any) -> Any:
    from flatbuffers import flexbuffers

    return flexbuffers.GetRoot(operator.customOptions.tobytes())


def _shape_detections(operator: Any, tensors: list[Any]) -> None:
    """Converters leave these outputs without shapes, which follow from the operator's options."""
    options = _custom_options(operator).AsMap
    count = options["max_detections"].AsInt * options["max_classes_per_detection"].AsInt
    for index, shape in zip(operator.outputs, ([1, count, 4], [1, count], [1, count], [1]), strict=True):
        tensors[index].shape = np.array(shape, np.int32)


def _ints(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(vector.tolist())


def _text(string: bytes | None) -> str:
    return (string or b"").decode(errors="replace")
