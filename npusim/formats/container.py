"""The kinds of file that hold a model. They are told by their content, never by their names."""

import re
from enum import Enum
from pathlib import Path

from npusim.errors import FormatError, UsageError
from npusim.formats.c_array import looks_like_c, pick_array
from npusim.formats.limits import read_file
from npusim.hardware.npu import Npu
from npusim.program import Program
from npusim.storage import StrPath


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


def read_compiled(data: bytes, name: str, npu: Npu | None) -> Program:
    """Readers are imported as they are needed: most of a short command's time goes in imports."""
    match Container.of(data):
        case Container.PTE:
            from npusim.formats.pte import read_pte as read
        case Container.NPZ:
            from npusim.formats.npz import read_npz as read
        case _:
            from npusim.formats.vela_tflite import read_vela_tflite as read
    return read(data, name, npu)


def model_bytes(path: StrPath, array: str | None = None) -> bytes:
    """The model that a file holds, as it is or as a C array."""
    data = read_file(Path(path))
    if Container.of(data):
        if array:
            raise UsageError(f"{path} is not C source, so it has no array {array!r}")
        return data
    if not looks_like_c(data):
        raise FormatError(f"{path} is not a .tflite, .tosa, .npz or .pte model, a driver payload or C source")
    try:
        return pick_array(data, array, lambda content: Container.of(content) is not None, "the model")
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from error


def is_source(model: bytes) -> bool:
    """Whether a model has yet to be compiled."""
    if Container.of(model) is not Container.TFLITE:
        return Container.of(model) is Container.TOSA
    from npusim.formats.tflite import is_compiled

    return not is_compiled(model)
