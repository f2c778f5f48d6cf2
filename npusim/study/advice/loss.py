"""What a model loses on its system, and how a layer's work and waiting are read from a timing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Self

from npusim.operations import BRICK, FeatureMap, Kernel, Place
from npusim.timing.result import Cause, Channel, LayerTiming, Timing


class LossKind(StrEnum):
    TRANSPOSITION = "transposition"
    DEPTH = "depth"
    CPU = "CPU operator"
    WEIGHTS = "weights"
    SPILLING = "spilling"
    PEAK = "peak"


@dataclass(frozen=True)
class Loss:
    """Something in the model that costs time or memory. Its figures are upper bounds on what is saved."""

    kind: LossKind
    what: str
    change: str
    saving: float | None = None  # as a share of the latency. None if it is not timed, or saves only memory
    ms: float | None = None
    cycles: int | None = None  # the NPU's
    memory_bytes: int = 0
    is_needed: bool = False  # the model does not fit as it is
    layers: tuple[int, ...] = ()  # indices in Timing.layers, with the most at stake first
    tensors: tuple[tuple[str, int], ...] = ()  # names and sizes, the largest first

    @classmethod
    def in_layers(
        cls, kind: LossKind, what: str, change: str, timing: Timing, lost: Mapping[int, float]
    ) -> Self:
        """`lost` has the cycles at stake in each layer."""
        cycles = round(sum(lost.values()))
        ms = cycles / timing.system.clock_mhz / 1e3
        layers = tuple(sorted(filter(lost.get, lost), key=lambda layer: -lost[layer]))
        return cls(kind, what, change, ms / timing.latency_ms, ms, cycles, layers=layers)


class Repeated(NamedTuple):
    """A template, and how many of a layer's operations use it."""

    kernel: Kernel
    times: int


LayerKernels = list[list[Repeated]]  # by the layer's index


def layer_kernels(timing: Timing) -> LayerKernels:
    streams = [stream.decoded for stream in timing.program.streams]
    templates = [dict(zip(stream.offsets, stream.template_of, strict=True)) for stream in streams]

    def kernels(layer: LayerTiming) -> list[Repeated]:
        uses = Counter([(stream, templates[stream][offset]) for stream, offset in layer.operations])
        found = ((streams[stream].templates[template], times) for (stream, template), times in uses.items())
        return [Repeated(kernel, times) for kernel, times in found if isinstance(kernel, Kernel)]

    return list(map(kernels, timing.layers))


def tensor_depth(place: Place | None) -> int:
    """Of the whole tensor. Vela slices one at multiples of 16, so only the last slice shows any remainder."""
    if not isinstance(place, FeatureMap):
        return place.shape.c if place else 0
    own = place.shape.c
    if place.is_bricked:
        whole = place.stride_y // (place.stride_c or 1) * BRICK - -own % BRICK
    else:
        whole = place.stride_x // place.dtype.itemsize
    return whole if whole > own and (whole - own) % BRICK == 0 else own


def external_waits(layer: LayerTiming) -> int:
    """The cycles that a layer spends waiting for external memory, itself or through a DMA."""
    causes = [Cause.EXT_BANDWIDTH, Cause.EXT_LATENCY]
    if Channel.DMA in (*layer.ports.ext.reads, *layer.ports.ext.writes):
        causes.append(Cause.DMA_WAIT)
    return sum(layer.causes.get(cause, 0) for cause in causes)


def streams_weights(layer: LayerTiming) -> bool:
    """Whether most of a layer's external traffic is its weights, and not its feature maps."""
    traffic = layer.ports.ext
    weights = sum(traffic.reads.get(each, 0) for each in (Channel.WEIGHTS, Channel.SCALES, Channel.DMA))
    return bool(layer.macs) and 2 * weights > traffic.read_beats + traffic.write_beats
