"""What a model loses to its memories: waits for weights and feature maps, and the peak of its arena."""

from collections import Counter
from collections.abc import Iterator

from npusim.operations import Kernel
from npusim.study.advice.loss import LayerKernels, Loss, LossKind, external_waits, streams_weights
from npusim.study.conditions import Occupancy, memory_title
from npusim.timing.result import Cause, Timing
from npusim.units import KIB

COMPRESSED_BITS = 4.5  # a weight that takes fewer has been pruned or clustered already
PADDED_BITS = 16  # layers whose weights take more are so small that they wait for padding
LEAST_PEAK = 0.1  # how far a peak must stand out, as a share of the memory needed
SMALL_ARENA = 32 * KIB  # which any board has room for
MOST_TENSORS = 3


def waiting_losses(timing: Timing, kernels: LayerKernels) -> Iterator[Loss]:
    constants, arena = timing.system.home("constants"), timing.system.home("arena")
    fetching, decoding, for_maps = Counter[int](), Counter[int](), Counter[int]()
    for index, layer in enumerate(timing.layers):
        is_for_weights = streams_weights(layer) and not constants.is_sram
        (fetching if is_for_weights else for_maps)[index] = external_waits(layer)
        decoding[index] = layer.causes.get(Cause.WEIGHT_DECODE, 0)
    for_weights = fetching + decoding
    bits = _bits([kernel for index in for_weights for kernel, _ in kernels[index]])
    if 0 < bits < PADDED_BITS:
        source = (
            f"from {memory_title(constants.name)}" if fetching.total() > decoding.total() else "to be decoded"
        )
        change = "Prune or cluster them, which Vela compresses, or narrow these layers"
        yield Loss.in_layers(
            LossKind.WEIGHTS,
            f"The NPU waits for weights {source}, at {bits:.1f} bits each",
            change if bits > COMPRESSED_BITS else "They compress well already, so narrow these layers",
            timing,
            for_weights,
        )
    if for_maps.total() and not arena.is_sram:
        yield Loss.in_layers(
            LossKind.SPILLING,
            f"The NPU waits for feature maps in {memory_title(arena.name)}",
            "Put the arena in SRAM, if it fits, or shrink these layers' feature maps"
            if _may_fit_sram(timing)
            else "Shrink these layers' feature maps",
            timing,
            for_maps,
        )


def _may_fit_sram(timing: Timing) -> bool:
    """Inputs and outputs are whole, whatever the schedule. On a board, it would be there if it fitted."""
    if timing.system.is_board:
        return False
    program = timing.program
    least = max(sum(tensor.nbytes for tensor in side) for side in (program.inputs, program.outputs))
    return any(m.is_sram and (m.size is None or m.size > least) for m in timing.system.memories)


def _bits(kernels: list[Kernel]) -> float:
    """What a weight takes once it is compressed."""
    size = sum(stream.length for kernel in kernels if kernel.weights for stream in kernel.weights.streams)
    count = sum(kernel.macs // (kernel.shape.h * kernel.shape.w) for kernel in kernels if kernel.weights)
    return 8 * size / (count or 1)


def peak_losses(timing: Timing, *, only_if_needed: bool) -> Iterator[Loss]:
    """The largest tensors at the arena's peak. Without them, some other moment would be the peak."""
    occupancy, arena = Occupancy(timing), timing.system.home("arena")
    use = occupancy.use[arena.name]
    lacking = 0 if use.size is None else use.needed - use.size
    overflows = lacking > 0
    matters = overflows or (not only_if_needed and arena.is_sram and use.needed >= SMALL_ARENA)
    if not (matters and (live := occupancy.live(arena.name))):
        return
    from npusim.analysis.lifetimes import Content

    order = {moment: number for number, moment in enumerate(occupancy.map.moments)}
    peak = max(live, key=live.__getitem__)
    staged = Content.WEIGHTS, Content.SCALES, Content.TABLE
    largest = [each for each in occupancy.map.alive(peak, use.buffers) if each.kind not in staged][
        :MOST_TENSORS
    ]
    largest = [each for each in largest if each.size >= largest[0].size / 10]
    left = list(live.values())
    for each in largest:
        for number in range(order[each.first], order[each.last] + 1):
            left[number] -= each.size
    freed = live[peak] - max(left)
    if freed and (overflows or freed >= LEAST_PEAK * use.needed):
        how, change = timing.program.compilation, "Lower their resolution or depth, as with an earlier stride"
        if freed < lacking:
            change += f". That alone is too little, as {lacking:,} bytes must go"
        if overflows and how.source and not timing.system.is_board and "Size" not in " ".join(how.flags):
            change += ". Having Vela schedule for less memory may free more"
        yield Loss(
            LossKind.PEAK,
            f"These tensors make the peak in {memory_title(arena.name)}",
            change,
            memory_bytes=freed,
            is_needed=overflows,
            tensors=tuple((each.name, each.size) for each in largest),
        )
