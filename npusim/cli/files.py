"""A command's files: the inputs that `-i` names, and outputs that are written whole or not at all."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, UsageError
from npusim.program import Buffer, Program, Purpose, Tensor
from npusim.report.text import counted, dimensions
from npusim.runtime.inputs import require_as_fixed, without_fixed
from npusim.storage import replacing

FileContent = str | Callable[[Path], object]  # text, or a function that writes the file

STANDARD_OUTPUT = Path("-")


def read_inputs(
    paths: Sequence[Path], program: Program, read: Callable[[Path, Tensor], NDArray[Any]] | None = None
) -> list[NDArray[Any]]:
    """An array for each of the program's inputs, which `read` may make of its file."""
    tensors, fixed = program.inputs, program.fixed_inputs
    if fixed and len(paths) == len(tensors) + len(fixed):
        require_as_fixed(
            program, {position: read_array(paths[position], _scalar(v)) for position, v in fixed.items()}
        )
        paths = without_fixed(program, paths)
    if len(paths) != len(tensors):
        wanted = ", ".join(map(_described, tensors))
        raise UsageError(f"-i gave {counted(len(paths), 'file')}; give one for each input: {wanted}")
    return [(read or read_array)(path, tensor) for path, tensor in zip(paths, tensors, strict=True)]


def _scalar(value: object) -> Tensor:
    dtype = np.asarray(value).dtype
    return Tensor(repr(value), (), dtype, Buffer(Purpose.TENSOR, dtype.itemsize))


def is_data_set(arrays: Sequence[NDArray[Any]], tensors: Sequence[Tensor]) -> bool:
    """Whether there is a leading axis of samples: before a batch axis of one, or in its place."""
    return any(
        array.ndim == len(tensor.shape) + 1
        or array.size > math.prod(array.shape[1:]) == math.prod(tensor.shape)
        for array, tensor in zip(arrays, tensors, strict=True)
    )


def read_array(path: Path, tensor: Tensor) -> NDArray[Any]:
    """A .npy file is mapped, since a data set may not fit in memory. Nothing is cast."""
    reader = {".npy": _read_npy, ".bin": _read_raw, ".raw": _read_raw}.get(path.suffix.lower())
    if reader is None:
        fault = "" if path.exists() else " does not exist"
        raise UsageError(
            f"{path}{fault}: an input is a .npy file or a raw .bin file; run and verify take images too"
        )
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
    return tensor.from_memory(np.fromfile(path, np.uint8))


def _described(tensor: Tensor) -> str:
    return f"{tensor.name!r} ({tensor.dtype} {dimensions(tensor.shape)})"


def check_destinations(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None]) -> None:
    """Refuse, before any work, an output that could not be written or would replace another file in use."""
    inputs, taken = list(inputs), set()
    for path in filter(None, outputs):
        try:
            if not path.parent.is_dir():
                raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
            if path.exists() and not path.is_file():
                raise UsageError(f"cannot write {path}: it is not a regular file")
        except OSError as error:
            raise UsageError(f"cannot write {path}: {error.strerror}") from None
        if any(_same_file(path, source) for source in inputs if source):
            raise UsageError(f"{path} is an input; choose another name for the output")
        if (real := os.path.realpath(path)) in taken:
            raise UsageError(f"two outputs would both be written to {path}")
        taken.add(real)


def _same_file(path: Path, other: Path | str) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):
        return False


def save(files: Mapping[Path, FileContent]) -> str | None:
    """Gives a line that says what was written, if anything was."""
    with ExitStack() as drafts:
        for path, content in files.items():
            if path == STANDARD_OUTPUT:
                continue
            draft = drafts.enter_context(replacing(path))
            if isinstance(content, str):
                draft.write_text(content, "utf-8")
            else:
                content(draft)
    if isinstance(text := files.get(STANDARD_OUTPUT), str):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        sys.stdout = sys.stderr  # for the rest of the command, so that a pipe gets only this
    written = [str(path) for path in files if path != STANDARD_OUTPUT]
    return f"Wrote {', '.join(written)}" if written else None
