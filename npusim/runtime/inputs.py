"""What a program is fed: checked arrays, or seeded random ones."""

from collections.abc import Mapping, Sequence
from operator import le
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from npusim.errors import UsageError
from npusim.program import Arrays, Framework, Program, Tensor

T = TypeVar("T")

Inputs = Sequence[NDArray[Any]] | NDArray[Any]


def random_inputs(program: Program, seed: int = 0) -> Arrays:
    """Integers over their type's whole range, and floats from -1 to 1.

    ExecuTorch's integers of 32 bits and more are mostly indices, so they are 0 or 1.
    """
    if seed < 0:
        raise UsageError(f"the seed is {seed}; give one from 0 up")
    random = np.random.default_rng(seed)

    def draw(tensor: Tensor) -> NDArray[Any]:
        if tensor.dtype.kind not in "iu":
            values = random.uniform(-1, 1, tensor.shape)
            return np.asarray(values > 0 if tensor.dtype.kind == "b" else values, tensor.dtype)
        if program.deployment.framework is Framework.EXECUTORCH and tensor.dtype.itemsize >= 4:
            return random.integers(0, 2, tensor.shape, tensor.dtype)
        limits = np.iinfo(tensor.dtype)
        return random.integers(limits.min, limits.max, tensor.shape, tensor.dtype, endpoint=True)

    return [draw(tensor) for tensor in program.inputs]


def checked(program: Program, inputs: Inputs, *, stacked: bool = False) -> Arrays:
    """The inputs in their tensors' shapes; with `stacked`, behind one more axis of equal length."""
    arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
    if not isinstance(arrays, Sequence):
        raise UsageError(f"the inputs are a {type(arrays).__name__}; give a list of numpy arrays, in order")
    if program.fixed_inputs and len(arrays) == len(program.inputs) + len(program.fixed_inputs):
        require_as_fixed(program, dict(enumerate(arrays)))
        arrays = without_fixed(program, arrays)
    if len(arrays) != len(program.inputs):
        wanted = ", ".join(f"{t.name!r} {t.dtype} {t.shape}" for t in program.inputs)
        raise UsageError(f"the model takes {len(program.inputs)} input(s), not {len(arrays)}: {wanted}")
    found = [_checked(array, tensor, stacked) for array, tensor in zip(arrays, program.inputs, strict=True)]
    lengths = [len(array) for array in found] if stacked else []
    if len(set(lengths)) > 1:
        raise UsageError(
            f"the inputs hold different numbers of samples, {lengths}; give each the same number"
        )
    return found


def without_fixed(program: Program, arguments: Sequence[T]) -> list[T]:
    """Of one item for each of the model's arguments, those for its tensors."""
    return [item for position, item in enumerate(arguments) if position not in program.fixed_inputs]


def require_as_fixed(program: Program, arguments: Mapping[int, Any]) -> None:
    """ExecuTorch's runtime asks the same."""
    for position, value in program.fixed_inputs.items():
        if not np.all(np.asarray(given := arguments[position]) == value):
            raise UsageError(
                f"argument {position} is {given}, but the export fixed it at {value!r}"
                "; give that, or only the tensors"
            )


def _checked(array: NDArray[Any], tensor: Tensor, stacked: bool) -> NDArray[Any]:
    if not isinstance(array, np.ndarray | np.generic):
        raise UsageError(
            f"input {tensor.name!r} is a {type(array).__name__}; give a numpy array of {tensor.dtype}"
        )
    if array.dtype != tensor.dtype and array.dtype.newbyteorder() != tensor.dtype:
        fix = "convert it yourself"
        if array.dtype.kind == "f" and tensor.scale:
            fix = f"quantise it: round(x / {tensor.scale:.9g}) + {tensor.zero_point}, clipped"
        raise UsageError(
            f"input {tensor.name!r} must be {tensor.dtype}, not {array.dtype}; nothing is cast, so {fix}"
        )
    samples, shape = array.shape[:stacked], array.shape[stacked:]
    if len(samples) == stacked and (shape == tensor.shape or _is_within_bounds(shape, tensor)):
        return array
    if len(samples) == stacked and _unbatched(shape) == _unbatched(tensor.shape):
        return array.reshape(samples + tensor.shape)
    wanted = f"{'up to ' * tensor.is_dynamic}{tensor.shape}{', behind an axis of samples' * stacked}"
    fix = ""
    if tensor.dim_order and _unbatched(shape) == _unbatched(tensor.memory_shape):
        fix = "; give its axes in the model's order, as PyTorch has them, and not as they lie in memory"
    raise UsageError(f"input {tensor.name!r} must have shape {wanted}, not {array.shape}{fix}")


def _is_within_bounds(shape: tuple[int, ...], tensor: Tensor) -> bool:
    return tensor.is_dynamic and len(shape) == len(tensor.shape) and all(map(le, shape, tensor.shape))


def _unbatched(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Raw containers pad shapes with leading ones, and users leave the batch axis out."""
    while shape[:1] == (1,):
        shape = shape[1:]
    return shape
