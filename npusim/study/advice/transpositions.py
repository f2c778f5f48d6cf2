"""Layers that only transpose, and whether another order of the model's inputs or outputs would spare them."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from npusim.operations import FeatureMap, Function, Kernel
from npusim.program import CpuOperator, Framework, Program, Tensor
from npusim.study.advice.cpu import only_passes_on
from npusim.study.advice.flow import Stage, stages
from npusim.study.advice.loss import LayerKernels, Loss, LossKind, tensor_depth
from npusim.timing.result import Timing

_POOLS = Function.SUM_POOL, Function.AVERAGE_POOL, Function.MAX_POOL, Function.MIN_POOL
_AROUND_THE_CPU = (
    "Tensors are transposed on their way to and from the CPU",
    "Replace the CPU's operators with ones that the NPU runs, so that the channels stay last",
)
_BETWEEN_LAYERS = (
    "Tensors are transposed between layers",
    "Keep the channels last, and fold any channel shuffle or flattening order into the next layer's weights",
)


class _Path(NamedTuple):
    """What lies between a tensor of the host's and the layers that compute with its values."""

    layers: Collection[int] = ()  # that transpose it
    depths: Collection[int] = ()  # of the feature maps of those that compute


def transposition_losses(timing: Timing, kernels: LayerKernels, least: float) -> Iterator[Loss]:
    """Nothing is followed unless more than the `least` cycles are at stake."""
    copying = {index for index, own in enumerate(kernels) if all(_copies(kernel) for kernel, _ in own)}
    transposing = {index for index in copying if any(_transposes(kernel) for kernel, _ in kernels[index])}
    lost = {index: timing.layers[index].cycles for index in sorted(transposing)}
    if not lost or sum(lost.values()) < least:
        return

    def passes_on(stage: Stage) -> bool:
        subject = stage.subject
        return only_passes_on(subject) if isinstance(subject, CpuOperator) else subject in copying

    def follow(end: Stage, forwards: bool) -> _Path:
        """Empty if something needs the values in the order that they have."""
        waiting, seen, depths = [(end, False)], set[tuple[Stage, bool]](), set[int]()
        while waiting:
            stage, is_transposed = waiting.pop()
            for other in stage.readers if forwards else stage.sources:
                if passes_on(other):
                    state = other, is_transposed or other.subject in transposing
                    waiting += [state] * (state not in seen)
                    seen.add(state)
                elif not is_transposed:
                    return _Path()
                elif isinstance(other.subject, int):
                    side = 0 if forwards else 2
                    depths.update(tensor_depth(kernel.places[side]) for kernel, _ in kernels[other.subject])
        passed = {stage.subject for stage, _ in seen}
        return _Path([index for index in transposing if index in passed], depths)

    def taken(paths: Iterable[_Path]) -> dict[int, int]:
        """The layers on these paths, which no later loss will count again."""
        return {index: lost.pop(index) for path in paths for index in path.layers if index in lost}

    graph = stages(timing.program)
    for is_input in True, False:
        ends = (s for s in graph if isinstance(s.subject, Tensor) and bool(s.writes) == is_input)
        paths = [(end.subject, path) for end in ends if (path := follow(end, is_input)).layers]
        if found := taken(path for _, path in paths):
            channels_first = all(_is_channels_first(tensor, path.depths) for tensor, path in paths)
            what, change = _at_the_edge(timing.program, is_input, channels_first)
            yield Loss.in_layers(LossKind.TRANSPOSITION, what, change, timing, found)
    if timing.program.deployment.framework is Framework.EXECUTORCH:  # whose kernels are channels-first
        on_the_cpu = [s for s in graph if isinstance(s.subject, CpuOperator) and not passes_on(s)]
        if found := taken(follow(stage, forwards) for stage in on_the_cpu for forwards in (True, False)):
            yield Loss.in_layers(LossKind.TRANSPOSITION, *_AROUND_THE_CPU, timing, found)
    if lost:
        yield Loss.in_layers(LossKind.TRANSPOSITION, *_BETWEEN_LAYERS, timing, lost)


def _is_channels_first(tensor: object, depths: Collection[int]) -> bool:
    """Whether the layers that compute take a tensor's second axis for their depth."""
    assert isinstance(tensor, Tensor)
    return len(tensor.shape) == 4 and not tensor.dim_order and tensor.shape[1] in depths


def _at_the_edge(program: Program, is_input: bool, channels_first: bool) -> tuple[str, str]:
    side = "input" if is_input else "output"
    if not channels_first:
        verb = "Give it" if is_input else "Read it"
        return (
            f"The {side} is transposed on the NPU",
            f"{verb} in the other order, and drop the transposition",
        )
    what = f"The {side} is channels-first, so the NPU transposes it"
    if is_input and program.deployment.framework is Framework.EXECUTORCH:
        return what, "Export it channels-last, as x.to(memory_format=torch.channels_last)"
    return what, f"Make the {side} channels-last"


def _copies(kernel: Kernel) -> bool:
    return kernel.function in _POOLS and kernel.window.is_unit and not (kernel.output and kernel.output.table)


def _transposes(kernel: Kernel) -> bool:
    """A U85 has a field for it. The others write the OFM with its strides exchanged."""
    if not kernel.output or not isinstance(ofm := kernel.output.ofm, FeatureMap):
        return False
    exchanged = min(ofm.shape.h, ofm.shape.w) > 1 and 0 < ofm.stride_y < ofm.stride_x
    return exchanged or kernel.output.axes != (0, 1, 2)
