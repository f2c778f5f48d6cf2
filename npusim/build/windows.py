"""From a kernel size, strides and padding to a window that the NPU can slide over an image."""

import math
from typing import Any, NamedTuple

from npusim.build.arguments import HeightWidth, Margins, choice, margins, pair, two
from npusim.build.tensor import GraphTensor
from npusim.errors import UsageError
from npusim.geometry import Slide, Upscale, Window, ceil_div

Padding = str | HeightWidth | Margins  # "valid" or "same", or numbers that hold for both sides, or for each

UPSCALINGS = ("nearest", "zeros")
_LONGEST_STRIDE = 3
_LARGEST_DILATION = 2


class KernelLimit(NamedTuple):
    """On the kernel with its dilation."""

    what: str
    height: int
    width: int
    area: int


CONVOLUTION = KernelLimit("a convolution", 64, 4096, 4096)
POOL = KernelLimit("a pool", 256, 65536, 65536)
PADDED_AVERAGE = KernelLimit("an average with padding", 8, 8, 64)


def slide_over(
    x: GraphTensor,
    kernel: HeightWidth,
    stride: HeightWidth = 1,
    padding: Padding = "valid",
    dilation: HeightWidth = 1,
    upscale: str | None = None,
) -> tuple[Window, tuple[int, int]]:
    """The window, and the height and width of its result."""
    if x.rank < 3:
        raise UsageError(f"a window needs a height, a width and channels, and {x.name!r} is {x.shape}")
    same = isinstance(padding, str) and choice(padding, "named padding", "valid", "same") == "same"
    doubling = Upscale.NONE if upscale is None else Upscale(choice(upscale, "upscaling", *UPSCALINGS))
    motions = pair(kernel, "the kernel size"), pair(stride, "the stride"), pair(dilation, "the dilation")
    y, across = (
        Slide(taps, step, spread if taps > 1 else 1, before, after, doubling)
        for taps, step, spread, (before, after) in zip(*motions, _pads(padding), strict=True)
    )
    y, height = _fitted("height", x.nhwc[-3], y, same)
    across, width = _fitted("width", x.nhwc[-2], across, same)
    return Window(y, across), (height, width)


def _pads(padding: Padding) -> tuple[tuple[int, int], tuple[int, int]]:
    axes: list[Any] = [0, 0] if isinstance(padding, str) else two(padding, "the padding")
    return margins([two(sides, "the padding of an axis") for sides in axes], "the padding")


def _fitted(axis: str, size: int, slide: Slide, same: bool) -> tuple[Slide, int]:
    """The slide as the NPU must be given it for an input of this size, and how many outputs it has."""
    size, extent, stride = size * slide.factor, slide.extent, slide.stride
    before, after = slide.pad_before, slide.pad_after
    if same:
        missing = max((ceil_div(size, stride) - 1) * stride + extent - size, 0)
        before, after = missing // 2, missing - missing // 2
    outputs = (before + size + after - extent) // stride + 1
    if outputs < 1:
        raise UsageError(
            f"the kernel's {axis} of {extent} exceeds the padded input's of {before + size + after}"
        )
    if max(before, after) >= extent:
        raise UsageError(f"padding of {max(before, after)} must be less than the kernel's {axis} of {extent}")
    if outputs == 1:
        stride = 1  # it takes no step
    if stride > (longest := _LONGEST_STRIDE if slide.upscale is Upscale.NONE else 1):
        upscaled = "" if slide.upscale is Upscale.NONE else " over an upscaled input"
        raise UsageError(f"the NPU's stride{upscaled} is at most {longest}, not {stride}")
    if slide.dilation > _LARGEST_DILATION:
        raise UsageError(
            f"the NPU's dilation is at most {_LARGEST_DILATION}, not {slide.dilation};"
            " put the convolution between space_to_batch() and batch_to_space()"
        )
    after = max((outputs - 1) * stride + extent - before - size, 0)  # only what the last output meets
    return Slide(slide.taps, stride, slide.dilation, before, after, slide.upscale), outputs


def require_within(window: Window, limit: KernelLimit) -> None:
    height, width = size = window.y.extent, window.x.extent
    if height > limit.height or width > limit.width or math.prod(size) > limit.area:
        raise UsageError(
            f"the kernel of {limit.what} can be {limit.height} high, {limit.width} wide and"
            f" {limit.area} in area, not {height}x{width}"
        )
