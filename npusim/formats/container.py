"""The kinds of file that hold a model. They are told by their content, never by their names."""

import re
import struct
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from npusim.errors import FormatError, UsageError
from npusim.formats.c_array import CSource, looks_like_c
from npusim.formats.limits import read_file
from npusim.formats.payload import looks_like_commands
from npusim.hardware.npu import Npu
from npusim.program import Program
from npusim.storage import StrPath

_EMBEDDED = re.compile(rb"[\x08-\xff][\x00-\x0f]\0\0(?:TFL3|ET12)")  # a near root table, then an identifier
_ERASED = b"\xff" * 4096  # flash, after a model
_FULLEST_END = 256  # of those, as many as might be the model's own


class Container(Enum):
    """The value is a pattern for the first bytes."""

    TFLITE = b"....TFL3"
    TOSA = b"....TOSA"
    PTE = b"....(ET12|BP08)"
    NPZ = b"PK\x03\x04"
    PAYLOAD = b"COP[12]"

    @staticmethod
    def of(data: bytes) -> "Container | None":
        return next((kind for kind in Container if re.match(kind.value, data, re.DOTALL)), None)


class ModelFile(NamedTuple):
    """A model, or commands with no header, and what they were found in."""

    data: bytes
    offset: int = 0  # the bytes before it, such as a vendor's header
    c_source: CSource | None = None


def read_compiled(data: bytes, name: str, npu: Npu | None) -> Program:
    """What Vela writes. Readers are imported as they are needed, which keeps a short command short."""
    if Container.of(data) is Container.NPZ:
        from npusim.formats.npz import read_npz as read
    else:
        from npusim.formats.vela_tflite import read_vela_tflite as read
    return read(data, name, npu)


def open_model(path: StrPath, array: str | None = None) -> ModelFile:
    """`array` chooses among several models: by name or line in C source, or else by offset."""
    data = read_file(Path(path))
    if looks_like_c(data) and not _is_model(data):
        source = CSource(data)
        try:
            content = source.pick(array, lambda content: bool(_offsets(content)), "the model", "--array")
        except FormatError as error:
            raise FormatError(f"{path}: {error}") from error
        return _model_in(content, path, None)._replace(c_source=source)
    return _model_in(data, path, array)


def _model_in(data: bytes, path: StrPath, wanted: str | None) -> ModelFile:
    offsets = _offsets(data)
    if not offsets:
        raise FormatError(f"{path} is not a .tflite, .tosa, .npz or .pte model, a driver payload or C source")
    if wanted and offsets == [0]:
        raise UsageError(f"{path} is not C source, so it has no array {wanted!r}")
    chosen = [offset for offset in offsets if wanted in (None, str(offset), hex(offset))]
    if len(chosen) != 1:
        places = ", ".join(map(hex, offsets[:20]))
        raise UsageError(f"{path} has models at the offsets {places}; give --array one of them")
    model = data[chosen[0] : next((offset for offset in offsets if offset > chosen[0]), None)]
    if Container.of(model) is Container.TFLITE and model.endswith(_ERASED):
        model = model.rstrip(_ERASED[:1]) + _ERASED[:_FULLEST_END]
    return ModelFile(model, chosen[0] if len(offsets) == 1 else 0)


def _offsets(data: bytes) -> list[int]:
    """Where each model begins. Only a .tflite is followed by others: a bundle holds its own program."""
    first = [0] if _is_model(data) else []
    if first and (Container.of(data) is not Container.TFLITE or data.find(b"TFL3", 8) < 0):
        return first
    found = (match.start() for match in _EMBEDDED.finditer(data, 8 * len(first)))
    return first + [offset for offset in found if _has_root_table(data, offset)]


def model_bytes(path: StrPath, array: str | None = None) -> bytes:
    return open_model(path, array).data


def is_source(model: bytes) -> bool:
    """Whether a model has yet to be compiled."""
    if Container.of(model) is not Container.TFLITE:
        return Container.of(model) is Container.TOSA
    from npusim.formats.tflite import is_compiled

    return not is_compiled(model)


def _is_model(data: bytes) -> bool:
    return Container.of(data) is not None or looks_like_commands(data)


def _has_root_table(data: bytes, start: int) -> bool:
    """Whether a flatbuffer begins here. Code that checks identifiers holds them too."""
    try:
        table = start + struct.unpack_from("<I", data, start)[0]
        vtable = table - struct.unpack_from("<i", data, table)[0]
        return vtable > start and struct.unpack_from("<H", data, vtable)[0] in range(6, 64, 2)
    except struct.error:
        return False
