"""How views of any rank map onto the NPU's three axes, in as few operations as their strides allow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from npusim.build.view import View
from npusim.geometry import ceil_div
from npusim.operations import BRICK
from npusim.performance import replace

LONGEST_AXIS = 1 << 16


@dataclass(frozen=True, slots=True)
class AxisMap:
    """Three axes of some views become height, width and depth. The rest are loops of operations."""

    views: tuple[View, ...]  # the OFM first
    axes: tuple[int | None, int | None, int | None]
    steps: tuple[int, ...]  # how much of each axis one operation takes

    @property
    def operations(self) -> int:
        return math.prod(map(ceil_div, self.views[0].shape, self.steps))

    def __iter__(self) -> Iterator[list[View]]:
        """The (height, width, depth) views of each operation."""
        loops = (
            [slice(at, at + step) for at in range(0, size, step)]
            for size, step in zip(self.views[0].shape, self.steps, strict=True)
        )
        for cuts in product(*loops):
            yield [view[cuts].transposed(self.axes) for view in self.views]


def map_axes(views: Sequence[View], *, whole_depth: bool = False, repeated: int | None = None) -> AxisMap:
    """The best mapping for an operation that treats all pixels alike.

    The views have one shape, with its channels last; with `whole_depth`, those may differ, and stay whole.
    The NPU can broadcast one view, number `repeated`, along any axis whose stride is 0.
    """
    best = None
    for folded in _foldings(tuple(views), whole_depth):
        for mapping in _mappings(folded, whole_depth, repeated):
            if best is None or mapping.operations < best.operations:
                best = mapping
            if best.operations == 1:
                return best
    assert best is not None
    return best


def _foldings(views: tuple[View, ...], whole_depth: bool) -> Iterator[tuple[View, ...]]:
    """The views as they are, then in the order that the OFM is stored, with ever more axes folded."""
    yield views
    ofm, last = views[0], len(views[0].shape) - 1
    fixed = [last] if whole_depth or ofm.bricks is not None else []
    free = [axis for axis, size in enumerate(ofm.shape) if size > 1 and axis not in fixed]
    free.sort(key=lambda axis: -ofm.strides[axis])
    views = tuple(view.transposed(free + fixed or [None]) for view in views)
    yield views
    axis = 0
    while axis + 1 < len(views[0].shape) - len(fixed):
        if all(_folds(view, axis) for view in views):
            yield (views := tuple(_folded(view, axis) for view in views))
        else:
            axis += 1


def _folds(view: View, axis: int) -> bool:
    (outer, inner), (outer_stride, inner_stride) = view.shape[axis : axis + 2], view.strides[axis : axis + 2]
    fits = outer * inner <= LONGEST_AXIS and view.bricks not in (axis, axis + 1)
    return fits and outer_stride == inner * inner_stride


def _folded(view: View, axis: int) -> View:
    shape = (*view.shape[:axis], view.shape[axis] * view.shape[axis + 1], *view.shape[axis + 2 :])
    return replace(view.transposed([other for other in range(len(view.shape)) if other != axis]), shape=shape)


def _mappings(views: tuple[View, ...], whole_depth: bool, repeated: int | None) -> Iterator[AxisMap]:
    """Each choice of height and width, the innermost first. Depth is the last axis, if that is contiguous."""
    rank = len(views[0].shape)

    def stepping(axis: int | None) -> list[View]:
        """The views that move along an axis, rather than being broadcast along it."""
        return [view for n, view in enumerate(views) if n != repeated or axis is None or view.strides[axis]]

    contiguous = all(
        view.bricks == rank - 1 or view.shape[-1] == 1 or view.strides[-1] == view.dtype.itemsize
        for view in stepping(rank - 1)
    )
    c = rank - 1 if contiguous else None
    taken = {c, *(view.bricks for view in views)}
    for x, y in combinations([*(axis for axis in reversed(range(rank)) if axis not in taken), None, None], 2):
        steps = [LONGEST_AXIS if axis in (y, x, c) else 1 for axis in range(rank)]
        if c is not None and any(view.bricks == c and not view.keeps_bricks(x) for view in stepping(x)):
            if whole_depth:
                continue
            steps[c] = BRICK  # a single brick is plain
        elif whole_depth:
            steps[-1] = max(view.shape[-1] for view in views)
        yield AxisMap(views, (y, x, c), tuple(steps))
