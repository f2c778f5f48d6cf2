"""The files that `-i` names."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, UsageError
from npusim.program import Tensor
from npusim.report.text import counted, dimensions


def read_inputs(paths: Sequence[Path], tensors: Sequence[Tensor]) -> list[NDArray[Any]]:
    """A .npy file is mapped, since a data set may not fit in memory. Nothing is cast."""
    if len(paths) != len(tensors):
        wanted = ", ".join(map(_described, tensors))
        raise UsageError(f"-i gave {counted(len(paths), 'file')}; give one for each input: {wanted}")
    return [_read(path, tensor) for path, tensor in zip(paths, tensors, strict=True)]


def is_data_set(arrays: Sequence[NDArray[Any]], tensors: Sequence[Tensor]) -> bool:
    """Whether there is a leading axis of samples: before a batch axis of one, or in its place."""
    return any(
        array.ndim == len(tensor.shape) + 1
        or array.size > math.prod(array.shape[1:]) == math.prod(tensor.shape)
        for array, tensor in zip(arrays, tensors, strict=True)
    )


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
        array: NDArray[Any] = np.lib.format.open_memmap(path, mode="r")  # type: ignore[no-untyped-call]
    except OSError:
        raise
    except Exception as error:  # numpy evaluates the header, which can fail in any way that Python can
        raise FormatError(f"{path} is not a whole .npy file of numbers: {error}") from None
    return array


def _read_raw(path: Path, tensor: Tensor) -> NDArray[Any]:
    # Several times the size is no data set: it is as likely to be a wider type.
    if (size := path.stat().st_size) != tensor.nbytes:
        raise UsageError(f"{path} has {size:,} bytes, but input {_described(tensor)} takes {tensor.nbytes:,}")
    return np.fromfile(path, tensor.dtype).reshape(tensor.shape)


def _described(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.dtype} {dimensions(tensor.shape)})"
