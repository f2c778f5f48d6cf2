"""The files that `-i` names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, UsageError
from npusim.program import Tensor
from npusim.report.text import counted, dimensions


def read_inputs(paths: Sequence[Path], tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """Map the files into memory, since a data set may not fit in it. Nothing is cast."""
    if len(paths) != len(tensors):
        wanted = ", ".join(map(_described, tensors))
        raise UsageError(f"-i gave {counted(len(paths), 'file')}; give one for each input: {wanted}")
    return [_read(path, tensor) for path, tensor in zip(paths, tensors, strict=True)]


def is_data_set(arrays: Sequence[NDArray[Any]], tensors: Sequence[Tensor]) -> bool:
    """Whether the arrays have one more leading axis than the model's inputs."""
    return any(array.ndim == len(tensor.shape) + 1 for array, tensor in zip(arrays, tensors, strict=True))


def _read(path: Path, tensor: Tensor) -> NDArray[Any]:
    reader = {".npy": _read_npy, ".bin": _read_raw, ".raw": _read_raw}.get(path.suffix.lower())
    if reader is None:
        raise UsageError(f"{path}: an input is a .npy file or a raw .bin file")
    try:
        return reader(path, tensor)
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror or error}") from None


def _read_npy(path: Path, tensor: Tensor) -> NDArray[Any]:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # numpy evaluates the header, which can fail in any way that Python can
        raise FormatError(f"{path} is not a whole .npy file of numbers: {error}") from None


def _read_raw(path: Path, tensor: Tensor) -> NDArray[Any]:
    size = path.stat().st_size
    count, rest = divmod(size, tensor.nbytes or 1)
    if rest or not count:
        raise UsageError(f"{path} has {size:,} bytes, but input {_described(tensor)} takes {tensor.nbytes:,}")
    shape = tensor.shape if count == 1 else (count, *tensor.shape)
    return np.memmap(path, np.dtype(tensor.dtype), "r", shape=shape)


def _described(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.dtype} {dimensions(tensor.shape)})"
