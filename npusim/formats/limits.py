"""How much a file may ask for, and what becomes of one that is damaged."""

import math
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from npusim.errors import FormatError, NpusimError
from npusim.program import CpuOperator, Program, Purpose

MAX_FILE_BYTES = 1 << 30
MAX_MEMORY_BYTES = 1 << 30  # all regions and tensors of a program together
MAX_STREAM_BYTES = 1 << 24  # the hardware's own limit
MAX_ENTRIES = 100_000  # tensors or operators in a container
MAX_RANK = 8

_SIGNS_OF_DAMAGE = (struct.error, LookupError, TypeError, ValueError, OverflowError, RecursionError)


def require_within(what: str, amount: int, limit: int) -> int:
    if not 0 <= amount <= limit:
        raise FormatError(f"{what} is {amount:,}, and npusim takes 0 to {limit:,}")
    return amount


def require_shape(name: str, shape: Sequence[int]) -> None:
    require_within(f"the rank of {name!r}", len(shape), MAX_RANK)
    for size in shape:
        require_within(f"a dimension of {name!r}", size, MAX_MEMORY_BYTES)
    # numpy refuses even an empty array whose other axes are too large.
    require_within(f"the size of {name!r}", math.prod(filter(None, shape)), MAX_MEMORY_BYTES)


def read_file(path: Path) -> bytes:
    try:
        if "\0" in str(path) or (path.exists() and not path.is_file()):
            raise FormatError(f"cannot read {path}: it is not a regular file")
        require_within(f"the size of {path}", path.stat().st_size, MAX_FILE_BYTES)
        return path.read_bytes()
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from error


@contextmanager
def parsing(what: str, *also: type[Exception]) -> Iterator[None]:
    """Report the errors that come of following a bad offset, length or index as what they are."""
    errors: tuple[type[Exception], ...] = _SIGNS_OF_DAMAGE + also
    try:
        yield
    except NpusimError:
        raise
    except errors as error:
        raise FormatError(f"{what} is cut short or damaged ({error})") from error


def require_sound(program: Program) -> Program:
    """Refuse a program that is too large, or that has a tensor where it cannot be. Nothing is allocated."""
    for buffer in program.buffers:
        require_within(f"the size of the {buffer.purpose.value}", buffer.size, MAX_MEMORY_BYTES)
    require_within("the memory needed", sum(buffer.size for buffer in program.buffers), MAX_MEMORY_BYTES)
    for stream in program.all_streams:
        if stream.npu != program.npu:
            raise FormatError(f"it has streams for both {program.npu} and {stream.npu}")
    for tensor in program.tensors:
        require_shape(tensor.name, tensor.shape)
        if tensor.dim_order and sorted(tensor.dim_order) != list(range(len(tensor.shape))):
            raise FormatError(
                f"tensor {tensor.name!r} has the dim order {tensor.dim_order}, which is damaged"
            )
        if tensor.offset < 0 or tensor.offset + tensor.nbytes > tensor.buffer.size:
            raise FormatError(
                f"tensor {tensor.name!r} takes {tensor.nbytes} bytes at offset {tensor.offset},"
                f" in a region of {tensor.buffer.size}"
            )
    results = (node.outputs for node in program.all_nodes if isinstance(node, CpuOperator))
    for tensor in chain(program.inputs, program.variables, *results):  # a stream's writes are checked later
        if tensor.buffer.purpose is Purpose.CONSTANTS:
            raise FormatError(f"tensor {tensor.name!r} is written, but lies in a region that holds constants")
    return program
