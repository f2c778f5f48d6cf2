"""Running a compiled model and its source on the same inputs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from npusim.errors import UsageError
from npusim.formats.container import Container, is_source, model_bytes
from npusim.formats.limits import require_sound
from npusim.formats.vela_tflite import read_vela_tflite
from npusim.inputs import Inputs, checked, random_inputs
from npusim.program import Arrays, Program, Tensor
from npusim.simulator import Simulator
from npusim.storage import StrPath
from npusim.study.verify.judge import Judge
from npusim.study.verify.oracle import Oracle
from npusim.study.verify.result import Verification
from npusim.study.verify.sightings import Array, Piece, Pieces, observe
from npusim.study.verify.tally import Tally

SAMPLES = 4


def verify(
    source: StrPath,
    compiled: Program,
    inputs: Inputs | None = None,
    *,
    samples: int = SAMPLES,
    seed: int = 0,
    exact: bool = False,
    progress: Callable[[], object] | None = None,
) -> Verification:
    """Run both on the same inputs, one after another, up to the first mismatch.

    `inputs` have a leading axis of samples; without them there are `samples` seeded random ones.
    With `exact`, a rounding difference is a mismatch too.
    """
    model = read_source(source, compiled)
    simulator, oracle = Simulator(compiled), Oracle(model)
    tally = Tally(model, compiled, oracle)
    with closing(oracle):
        state = _initial_state(model, oracle)
        for arrays in _samples(model, inputs, samples, seed):
            fed = [_as(tensor, array) for tensor, array in zip(compiled.inputs, arrays, strict=True)]
            pieces = Pieces(observe(simulator.steps(fed, blocks=False)))
            given = state | dict(zip(model.inputs, arrays, strict=True))
            judge = Judge(oracle, pieces, given, _output_pieces(model, compiled, simulator.outputs()), exact)
            judge.follow(model.nodes)
            state = {tensor: judge.values[tensor].array for tensor in state if tensor in judge.values}
            tally.add(judge)
            if progress:
                progress()
            if tally.mismatch:
                break
    return tally.result(Path(source).name, seed if inputs is None else None)


def read_source(path: StrPath, compiled: Program) -> Program:
    """A source model as a program of CPU operators, which must take and give what the compiled one does."""
    data = model_bytes(path)
    if not is_source(data):
        raise UsageError(f"{path} is compiled; give its source model, and this file as --compiled")
    if Container.of(data) is not Container.TFLITE:
        raise UsageError(f"{path} is not a .tflite model, which is all that the reference interpreters run")
    source = require_sound(read_vela_tflite(data, Path(path).stem, compiled.npu))
    for side, wanted, found in (
        ("inputs", source.inputs, compiled.inputs),
        ("outputs", source.outputs, compiled.outputs),
    ):
        if list(map(_storage, wanted)) != list(map(_storage, found)):
            raise UsageError(
                f"{compiled.name} was not compiled from {path}, or its container drops or reorders tensors:"
                f" its {side} are {_listed(found)}, not {_listed(wanted)}"
            )
    return source


def _listed(tensors: Sequence[Tensor]) -> str:
    return ", ".join(f"{tensor.dtype} {tensor.shape}" for tensor in tensors) or "none"


def _storage(tensor: Tensor) -> tuple[int, int, bool]:
    """Raw containers keep neither rank nor signedness."""
    return tensor.nbytes, tensor.dtype.itemsize, tensor.dtype.kind == "f"


def _as(tensor: Tensor, array: Array) -> Array:
    return array.view(tensor.dtype).reshape(tensor.shape)


def _samples(model: Program, inputs: Inputs | None, count: int, seed: int) -> Iterator[Arrays]:
    stacks = None if inputs is None else checked(model, inputs, stacked=True)
    if stacks:
        count = len(stacks[0])
    if count < 1:
        raise UsageError(f"there are {count} samples; give 1 or more")
    for i in range(count):
        if stacks is None:
            yield random_inputs(model, seed + i)
        else:
            yield [
                np.array(stack[i], t.dtype, order="C") for stack, t in zip(stacks, model.inputs, strict=True)
            ]


def _initial_state(model: Program, oracle: Oracle) -> dict[Tensor, Array]:
    """What memory holds after a reset: constants that are operands, and variables."""
    operands = (t for node in model.all_nodes for t in node.inputs if t.buffer.content)
    values = {}
    for tensor in (*model.variables, *operands):
        content = np.frombuffer(tensor.buffer.content.ljust(tensor.nbytes, b"\0"), np.uint8, tensor.nbytes)
        values[tensor] = _as(tensor, content)
    judge = Judge(oracle, Pieces(()), values, {})
    judge.follow(model.setup)
    return {tensor: value.array for tensor, value in judge.values.items()}


def _output_pieces(model: Program, compiled: Program, outputs: Arrays) -> dict[Tensor, Piece]:
    writers = {tensor: node for node in compiled.nodes for tensor in node.outputs}
    return {
        ours: Piece(_as(ours, array), ours.name, writers.get(theirs), theirs)
        for ours, theirs, array in zip(model.outputs, compiled.outputs, outputs, strict=True)
    }
