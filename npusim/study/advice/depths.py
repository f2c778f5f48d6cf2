"""Depths that leave part of the MAC array idle, or of the last brick empty."""

from collections.abc import Iterator, Mapping

from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import Npu
from npusim.operations import BRICK, FeatureMap, Function, Kernel, Place, Traversal
from npusim.program import Framework, Program
from npusim.study.advice.loss import (
    LayerKernels,
    Loss,
    LossKind,
    Repeated,
    external_waits,
    streams_weights,
    tensor_depth,
)
from npusim.timing.result import Cause, LayerTiming, Timing
from npusim.timing.templates import DOT

MOST_CUT = 0.2  # of a layer's channels
LEAST_GAIN = 1.5  # the cycles that a cut must save, as a multiple of what its share of the work would
MOST_LEFT = 0.75  # of the array's work, for folding an input to be worth it

Cuts = Mapping[int, int]  # depths, and what each becomes


def depth_losses(timing: Timing, kernels: LayerKernels) -> Iterator[Loss]:
    yield from _ragged_depths(timing, kernels)
    yield from _shallow_input(timing, kernels)


def _ragged_depths(timing: Timing, kernels: LayerKernels) -> Iterator[Loss]:
    """A depth just over a multiple of 8, 16 or 32 takes a whole further pass or brick for a few channels."""
    layers = {
        index: _Layer(timing.layers[index], own, timing.npu)
        for index, own in enumerate(kernels)
        if any(kernel.macs or kernel.shape.c > DOT for kernel, _ in own)
    }
    cuts, gains = dict[int, int](), dict[int, float]()
    for depth in _free_depths(timing.program, kernels):
        users = [layer for layer in layers.values() if depth in layer.depths]
        for target in sorted({depth // step * step for step in (DOT, BRICK, 2 * BRICK)}, reverse=True):
            if depth * (1 - MOST_CUT) <= target < depth:
                cut = {depth: target}
                gain = sum(layer.saved(cut) - LEAST_GAIN * layer.in_proportion(cut) for layer in users)
                if gain > gains.get(depth, 0):
                    cuts[depth], gains[depth] = target, gain
    if not cuts:
        return
    # Those that matter, so that the advice stays short.
    cuts = {depth: cuts[depth] for depth in sorted(cuts) if gains[depth] >= max(gains.values()) / 10}
    lost = {index: layer.saved(cuts) for index, layer in layers.items() if cuts.keys() & layer.depths}
    what = f"{_listed(list(map(str, cuts)))} channels leave the MAC array part idle"
    if len(cuts) == 1 and (depth := min(cuts)) % BRICK and any(layers[i].has_bricks_of(depth) for i in lost):
        what += f", and are stored as {round_up(depth, BRICK)}"
    change = _listed([f"{target} in place of {depth}" for depth, target in cuts.items()])
    yield Loss.in_layers(LossKind.DEPTH, what, f"Train with {change}", timing, lost)


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _free_depths(program: Program, kernels: LayerKernels) -> list[int]:
    """Those that one convolution makes and another takes, unless the inputs or outputs have them too."""
    convolutions = [k for own in kernels for k, _ in own if k.function is Function.CONV and k.weights]
    taken = {kernel.ifm.source.shape.c for kernel in convolutions if kernel.ifm}
    shapes = [tensor.shape for tensor in (*program.inputs, *program.outputs)]
    fixed = {size for shape in shapes for size in shape[-1:]}
    if program.deployment.framework is Framework.EXECUTORCH:
        fixed.update(size for shape in shapes for size in shape[1:2])
    return sorted(taken.intersection(tensor_depth(kernel.places[2]) for kernel in convolutions) - fixed)


class _Layer:
    """What a layer's cycles would come to with fewer channels, if each cause shrank with its own work."""

    def __init__(self, timing: LayerTiming, kernels: list[Repeated], npu: Npu) -> None:
        self.timing, self.kernels, self.npu = timing, kernels, npu
        self._maps = [
            (place, tensor_depth(place)) for kernel, _ in self.kernels for place in kernel.places if place
        ]
        made = {tensor_depth(kernel.places[2]) for kernel, _ in self.kernels}
        self._made = max(made, key=lambda depth: (depth % BRICK > 0, depth))
        self._taken = max(_taken(kernel) for kernel, _ in self.kernels)
        self.depths = {self._made, self._taken}

    def has_bricks_of(self, depth: int) -> bool:
        return any(isinstance(p, FeatureMap) and p.is_bricked and own == depth for p, own in self._maps)

    def in_proportion(self, cuts: Cuts) -> float:
        """What would be saved if cycles followed the useful work."""
        made, taken = (cuts[d] / d if d in cuts else 1 for d in (self._made, self._taken))
        return self.timing.cycles * (1 - made * taken)

    def saved(self, cuts: Cuts) -> float:
        layer, kernel = self.timing, max(self.kernels, key=lambda each: each.kernel.macs).kernel
        group = kernel.microblock.c * self.npu.cores
        made, taken = (cuts.get(depth, depth) for depth in (self._made, self._taken))
        outputs = 1.0
        if made != self._made:  # for which Vela may take another microblock
            least = min(round_up(made, each.c * self.npu.cores) for each in self.npu.microblocks)
            outputs = least / round_up(self._made, group)
        array = outputs
        if taken != self._taken:
            taps = kernel.window.taps
            array *= min(_array_cycles(kernel, self.npu, taken, taps).values()) / _as_built(kernel, self.npu)
        stored = min(_stored(place, cuts.get(d, d)) / _stored(place, d) for place, d in self._maps)

        on_weights = layer.causes.get(Cause.WEIGHT_DECODE, 0)
        on_weights += external_waits(layer) if streams_weights(layer) else 0
        on_array = layer.causes.get(Cause.MAC, 0)
        others = layer.cycles - on_array - on_weights
        saved = on_array * (1 - array) + others * (1 - min(outputs, stored))
        saved += on_weights * self.in_proportion(cuts) / (layer.cycles or 1)
        floor = _output_cycles(self.kernels, self.npu) * made / (self._made or 1)
        return min(saved, max(layer.cycles - floor, 0))


def _output_cycles(kernels: list[Repeated], npu: Npu) -> float:
    """The least that the output stage needs for a layer's convolutions, however little the array does."""
    u55, u85 = npu.timing.u55_output_cycles, npu.timing.u85_output_cycles
    rate = u55.other if u55 else u85.to8 if u85 else 0
    return rate * sum(kernel.shape.size * times for kernel, times in kernels if kernel.macs and kernel.output)


def _taken(kernel: Kernel) -> int:
    """The depth that a convolution sums over, or 0."""
    return kernel.ifm.source.shape.c if kernel.ifm and kernel.function is Function.CONV else 0


def _stored(place: Place, depth: int) -> int:
    return round_up(depth, BRICK) if isinstance(place, FeatureMap) and place.is_bricked else depth


def _array_cycles(kernel: Kernel, npu: Npu, depth: int, taps: int) -> dict[Traversal, int]:
    """For one microblock of a convolution, in each traversal that Vela can choose."""
    assert kernel.ifm
    width = kernel.ifm.source.dtype.itemsize
    of_depth, of_taps = (2, 1) if npu.is_u85 else (4, 4)  # cycles come in multiples of these
    whole, rest = divmod(ceil_div(depth * width, DOT), 8)  # a step of the array takes up to eight cycles
    return {
        Traversal.DEPTH_FIRST: taps * (8 * whole + (rest and max(round_up(rest, of_depth), 4))),
        Traversal.PART_KERNEL: max(
            ceil_div(depth, DOT) * round_up(taps * width, of_taps), 4 * ceil_div(depth, BRICK)
        ),
    }


def _as_built(kernel: Kernel, npu: Npu) -> int:
    traversal = kernel.weights.traversal if kernel.weights else Traversal.DEPTH_FIRST
    return _array_cycles(kernel, npu, _taken(kernel), kernel.window.taps)[traversal]


def _shallow_input(timing: Timing, kernels: LayerKernels) -> Iterator[Loss]:
    """A strided first layer gives the same result on an input whose pixels are folded into its channels."""
    first = next((index for index, layer in enumerate(timing.layers) if layer.macs), None)
    if first is None:
        return
    kernel = max(kernels[first], key=lambda each: each.kernel.macs).kernel
    y, x, depth = kernel.window.y, kernel.window.x, _taken(kernel)
    is_input = any(depth in tensor.shape for tensor in timing.program.inputs)
    if not (is_input and 0 < depth < DOT and y.stride * x.stride > 1 and y.dilation == x.dilation == 1):
        return
    folded, taps = depth * y.stride * x.stride, ceil_div(y.taps, y.stride) * ceil_div(x.taps, x.stride)
    left = min(_array_cycles(kernel, timing.npu, folded, taps).values()) / _as_built(kernel, timing.npu)
    if left > MOST_LEFT:
        return
    layer = timing.layers[first]
    floor = max(layer.causes.get(Cause.MAC, 0) * left, _output_cycles(kernels[first], timing.npu))
    yield Loss.in_layers(
        LossKind.DEPTH,
        f"The first convolution fills {depth} of the MAC array's {DOT} lanes",
        f"Fold each {y.stride}x{x.stride} pixels of the input into {folded} channels (space-to-depth), "
        "and give that layer a stride of 1",
        timing,
        {first: max(layer.cycles - floor, 0)},
    )
