"""What a model loses on a fixed board. It is read from one timing, so nothing is compiled or simulated."""

from npusim.study.advice.cpu import cpu_losses
from npusim.study.advice.depths import depth_losses
from npusim.study.advice.loss import Loss, layer_kernels
from npusim.study.advice.memories import peak_losses, waiting_losses
from npusim.study.advice.transpositions import transposition_losses
from npusim.timing.accuracy import tie_margin
from npusim.timing.result import Timing


def losses(timing: Timing, *, peak: bool = True) -> tuple[Loss, ...]:
    """The most time at stake first, leaving out what is within the cycle model's error.

    The peak needs the memory map, which takes longer than all the rest. Without `peak`, it is looked for
    only if the arena does not fit.
    """
    tie, found = tie_margin(timing.npu), list(cpu_losses(timing))
    if timing.cycles:
        kernels = layer_kernels(timing)
        found += transposition_losses(
            timing, kernels, tie * timing.latency_ms * timing.system.clock_mhz * 1e3
        )
        found += depth_losses(timing, kernels)
        found += waiting_losses(timing, kernels)
        found += peak_losses(timing, only_if_needed=not peak)
    kept = (loss for loss in found if loss.saving is None or loss.saving >= tie)
    return tuple(sorted(kept, key=lambda loss: (not loss.is_needed, -(loss.saving or 0))))
