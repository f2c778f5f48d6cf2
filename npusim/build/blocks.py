"""The shape of an operation's OFM block: the user's if it is legal, or else a sensible one."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import product

from npusim import isa
from npusim.errors import UsageError
from npusim.geometry import Shape4D, ceil_div, round_up
from npusim.hardware.npu import Npu
from npusim.isa.buffers import MAX_U55_BLOCK
from npusim.operations import BRICK, FeatureMap, Kernel, Layout
from npusim.performance import replace

_BLOCK_OVERHEAD = 256  # what starting a block is taken to cost, in bytes fetched
_BURST_OVERHEAD = 16  # and what a pixel costs more if it is read in part, with a burst of its own


def require_legal_block(kernel: Kernel, npu: Npu) -> None:
    if fault := isa.block_fault(kernel, npu):
        raise UsageError(f"{fault}; leave `block` out for one that fits")
    if kernel.block.c < kernel.shape.c and kernel.block.c % BRICK:
        raise UsageError(
            f"a block depth of {kernel.block.c} cuts {kernel.shape.c} channels inside a brick;"
            f" make it a multiple of {BRICK}, or let it hold them all"
        )


def default_block(kernel: Kernel, npu: Npu, depth: int | None = None) -> Shape4D:
    """Of the blocks that fit and cut the OFM evenly, the one that fetches least. `depth` fixes that axis."""
    return min(_widest_blocks(kernel, npu, depth), key=lambda block: _bytes_fetched(kernel, block))


def _widest_blocks(kernel: Kernel, npu: Npu, depth: int | None) -> Iterator[Shape4D]:
    def is_too_large(block: Shape4D) -> bool:
        return isa.block_fault(replace(kernel, block=block), npu) is not None

    shape, microblock, factor = kernel.shape, kernel.microblock, kernel.window.y.factor
    heights = _even_cuts(shape.h, max(microblock.h, factor), MAX_U55_BLOCK.h)
    widths = _even_cuts(shape.w, max(microblock.w, factor), MAX_U55_BLOCK.w)
    whole = round_up(shape.c, microblock.c if npu.cores == 1 else BRICK)
    depths = [depth] if depth else [min(cut, whole) for cut in _even_cuts(shape.c, BRICK, MAX_U55_BLOCK.c)]
    for c, h in product(depths, heights):
        blocks = [Shape4D(1, h, w, c) for w in widths]
        if fitting := bisect_left(blocks, True, key=is_too_large):
            yield blocks[fitting - 1]


def _even_cuts(size: int, step: int, most: int) -> list[int]:
    """For each number of pieces that an axis can be cut into, the least multiple of `step` that does it."""
    pieces = {ceil_div(size, cut) for cut in range(step, most + 1, step)}
    return sorted({round_up(ceil_div(size, count), step) for count in pieces})


def _bytes_fetched(kernel: Kernel, block: Shape4D) -> int:
    """Each block reads its input with the halo, and the weights of its channels."""
    assert kernel.ifm is not None
    ifm, (y, x) = kernel.ifm.source, (kernel.window.y, kernel.window.x)
    _, rows, columns, slices = map(ceil_div, kernel.shape, block)
    reduced = ifm.shape.c if kernel.function.reduces_depth else 0
    pixels = len(range(*y.input_range(0, block.h))) * len(range(*x.input_range(0, block.w)))
    weights = kernel.window.taps * (reduced or 1) * block.c if kernel.weights else 0
    scattered = slices > 1 and not reduced and isinstance(ifm, FeatureMap) and ifm.layout is Layout.NHWC
    inputs = pixels * ((reduced or block.c) * ifm.dtype.itemsize + (_BURST_OVERHEAD if scattered else 0))
    return rows * columns * slices * (inputs + weights + _BLOCK_OVERHEAD)
