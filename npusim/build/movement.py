"""The operators that rearrange elements: by strided copies, or by sharing bytes."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise, product
from typing import NamedTuple, Unpack

import numpy as np

from npusim.build.arguments import HeightWidth, Margins, axis_index, margins, pair, several, whole, wholes
from npusim.build.graph import Graph, Options
from npusim.build.task import copy_task
from npusim.build.tensor import GraphTensor, Storage, channels_last, host_storage, in_layout
from npusim.errors import UsageError
from npusim.operations import BRICK
from npusim.performance import replace

_NO_MARGINS = ((0, 0), (0, 0))
_LARGEST_IMAGE_BLOCK = 1 << 16  # pixels, each of which takes an operation


class Movements(Graph):
    def permute(
        self, x: GraphTensor, axes: Sequence[int], *, layout: str | None = None, **options: Unpack[Options]
    ) -> GraphTensor:
        """Reorder the axes, as `numpy.transpose` does.

        The result has the layout of `x`, unless `layout` is given or these axes turn one into the other.
        """
        self._check(x)
        self._outside_cascade("permute()")
        order = [axis_index(axis, x.rank) for axis in several(axes, "the permutation")]
        if sorted(order) != list(range(x.rank)):
            raise UsageError(
                f"a permutation of {x.shape} must name each of its {x.rank} axes once, unlike {axes}"
            )
        other = "NCHW" if x.layout == "NHWC" else "NHWC"
        converts = x.rank >= 3 and [order[axis] for axis in channels_last(x.rank, other)] == x.axes
        source = x.part(lambda view: view.transposed(order))
        layout = layout or (other if converts else x.layout)
        result = self._result("permute", source.shape, x, options, layout=layout, storage=None)
        return self._run("permute", result, [copy_task(source, result)], options)

    def reshape(self, x: GraphTensor, shape: Sequence[int], *, layout: str = "NHWC") -> GraphTensor:
        """The same elements under another shape, where one size may be -1. A dense tensor is not copied."""
        self._check(x)
        self._outside_cascade("reshape()")
        sizes, count = list(wholes(shape, "the sizes in a shape", least=-1)), math.prod(x.shape)
        if sizes.count(-1) == 1 and all(sizes):
            sizes[sizes.index(-1)] = max(count // -math.prod(sizes), 1)
        result = self._tensor(x.name, sizes, x.quantisation, layout)
        if math.prod(sizes) != count:
            raise UsageError(f"cannot reshape the {count} elements of {x.shape} to {tuple(shape)}")
        dense = x if x.view.is_dense else self._stored(x, host_storage(x.layout))
        dense.view.home.rigid = True
        result.parent = dense, lambda view: view.reshaped(result.shape)
        return result

    def split(self, x: GraphTensor, sizes: int | Sequence[int], axis: int) -> list[GraphTensor]:
        """Cut into this many equal parts, or into parts of these sizes. They share the bytes of `x`."""
        self._check(x)
        self._outside_cascade("split()")
        length = x.shape[axis := axis_index(axis, x.rank)]
        if np.isscalar(sizes):
            if length % (count := whole(sizes, "the number of parts")):
                raise UsageError(f"axis {axis} of {x.shape} does not split into {count} equal parts")
            sizes = [length // count] * count
        if sum(lengths := wholes(sizes, "the sizes of the parts")) != length:
            raise UsageError(f"the sizes {lengths} do not add up to the {length} of axis {axis} of {x.shape}")
        return [replace(part, name=f"{x.name}:{n}") for n, part in enumerate(_parts(x, lengths, axis))]

    def concatenate(self, parts: Sequence[GraphTensor], axis: int, *, name: str | None = None) -> GraphTensor:
        """Join tensors along an axis. The result is stored as the first part is.

        Each part moves into the result, so that its operator writes it there. Only one that cannot is copied.
        """
        parts = several(parts, "the parts")
        self._check(*parts)
        self._outside_cascade("concatenate()")
        if not parts:
            raise UsageError("there must be at least one tensor to concatenate")
        first = parts[0]
        axis = axis_index(axis, first.rank)
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for part in parts:
            if (part.rank, part.shape[:axis], part.shape[axis + 1 :]) != (first.rank, before, after):
                raise UsageError(f"the shapes {first.shape} and {part.shape} differ in more than axis {axis}")
            if part.quantisation != first.quantisation:
                raise UsageError(
                    f"one part is {first.quantisation}, another {part.quantisation}; give their operators the"
                    " same options, or requantise one with copy()"
                )
        lengths, options = [part.shape[axis] for part in parts], {"name": name}
        result = self._result(
            "concatenate", (*before, sum(lengths), *after), first, options, storage=first.storage
        )
        slots = zip(parts, _parts(result, lengths, axis), strict=True)
        copies = [copy_task(part, slot) for part, slot in slots if not part.move_into(slot)]
        return self._run("concatenate", result, copies, options)

    def batch_to_space(
        self,
        x: GraphTensor,
        block: HeightWidth,
        crops: Margins = _NO_MARGINS,
        *,
        bricks: bool = False,
        name: str | None = None,
    ) -> GraphTensor:
        """Interleave each `block` of images into one, and crop it by ((top, bottom), (left, right))."""
        block = self._image_block("batch_to_space", x, block)
        (images, *size, depth), crops = x.nhwc, margins(crops, "the crops")
        if images % math.prod(block):
            raise UsageError(
                f"a batch of {images} is no multiple of the {math.prod(block)} images in a block of {block}"
            )
        spread = [length * step for length, step in zip(size, block, strict=True)]
        kept = [length - sum(crop) for length, crop in zip(spread, crops, strict=True)]
        if min(kept) < 1:
            raise UsageError(f"the crops {crops} leave nothing of {spread[0]}x{spread[1]} pixels")
        shape, options = (images // math.prod(block), *kept, depth), {"bricks": bricks, "name": name}
        result = self._result(
            "batch_to_space", in_layout(shape, x.layout), x, options, storage=x.plain_storage
        )
        copies = [
            copy_task(_window(phase.images, phase.rows, phase.columns), phase.pixels)
            for phase in _phases(result, x, block, crops)
            if phase.rows and phase.columns
        ]
        return self._run("batch_to_space", result, copies, options)

    def space_to_batch(
        self,
        x: GraphTensor,
        block: HeightWidth,
        padding: Margins = _NO_MARGINS,
        *,
        bricks: bool = False,
        name: str | None = None,
    ) -> GraphTensor:
        """Pad with real zeros by ((top, bottom), (left, right)), and deal pixels out to `block` images."""
        block = self._image_block("space_to_batch", x, block)
        (images, *size, depth), padding = x.nhwc, margins(padding, "the padding")
        padded = [length + sum(pad) for length, pad in zip(size, padding, strict=True)]
        if padded[0] % block[0] or padded[1] % block[1]:
            raise UsageError(
                f"the {padded[0]}x{padded[1]} padded pixels do not divide into blocks of {block}"
            )
        height, width = padded[0] // block[0], padded[1] // block[1]
        shape, options = (images * math.prod(block), height, width, depth), {"bricks": bricks, "name": name}
        result = self._result(
            "space_to_batch", in_layout(shape, x.layout), x, options, storage=x.plain_storage
        )
        line = self._zeros_along_innermost_axis(result)
        copies = []
        for pixels, images_of_phase, rows, columns in _phases(x, result, block, padding):
            if rows and columns:
                copies.append(copy_task(pixels, _window(images_of_phase, rows, columns)))
            for border in _borders(rows, columns, height, width):
                margin = _window(images_of_phase, *border)
                copies.append(copy_task(_repeated(line, margin.shape), margin))
        return self._run("space_to_batch", result, copies, options)

    def _image_block(self, operator: str, x: GraphTensor, block: HeightWidth) -> tuple[int, int]:
        self._check(x)
        self._outside_cascade(f"{operator}()")
        if x.rank != 4:
            raise UsageError(
                f"{operator}() takes a batch of images, with 4 axes, and {x.name!r} is {x.shape}"
            )
        block = pair(block, "the block")
        whole(math.prod(block), "the area of the block", most=_LARGEST_IMAGE_BLOCK)
        return block

    def _zeros_along_innermost_axis(self, like: GraphTensor) -> GraphTensor:
        """What padding is copied from. The NPU can repeat it along any axis but its depth."""
        innermost = 3 if like.storage is Storage.PLANES else like.axes[-1]
        shape = [size if axis == innermost else 1 for axis, size in enumerate(like.shape)]
        return self.constant(np.full(shape, like.zero_point), like.dtype, name="padding")


def _parts(x: GraphTensor, lengths: Sequence[int], axis: int) -> list[GraphTensor]:
    edges = list(accumulate(lengths, initial=0))
    if x.bricks and axis == x.axes[-1] and (inside := [edge for edge in edges[:-1] if edge % BRICK]):
        raise UsageError(
            f"a part cannot begin at channel {inside[0]} of a tensor in bricks, only at a multiple of"
            f" {BRICK}; store it plain"
        )
    return [x.sliced({axis: slice(start, end)}) for start, end in pairwise(edges)]


class _Phase(NamedTuple):
    """The pixels that have one position within the block."""

    pixels: GraphTensor  # where they are in the large images
    images: GraphTensor  # the small images that hold them
    rows: range  # and where they are in those: the rest is margin
    columns: range


def _phases(
    space: GraphTensor, batch: GraphTensor, block: tuple[int, int], edges: tuple[tuple[int, int], ...]
) -> Iterator[_Phase]:
    (n, h, w, _), ((top, _), (left, _)), count = space.axes, edges, space.shape[0]
    for number, (i, j) in enumerate(product(range(block[0]), range(block[1]))):
        y, x = (i - top) % block[0], (j - left) % block[1]
        pixels = space.sliced({h: slice(y, None, block[0]), w: slice(x, None, block[1])})
        row, column = (y + top) // block[0], (x + left) // block[1]
        images = batch.sliced({n: slice(number * count, (number + 1) * count)})
        yield _Phase(
            pixels, images, range(row, row + pixels.shape[h]), range(column, column + pixels.shape[w])
        )


def _window(images: GraphTensor, rows: range, columns: range) -> GraphTensor:
    _, h, w, _ = images.axes
    return images.sliced({h: slice(rows.start, rows.stop), w: slice(columns.start, columns.stop)})


def _borders(rows: range, columns: range, height: int, width: int) -> list[tuple[range, range]]:
    """The rectangles of an image that lie around an inner one."""
    if not (rows and columns):
        return [(range(height), range(width))]
    bands = [(band, range(width)) for band in (range(rows.start), range(rows.stop, height))]
    sides = [(rows, side) for side in (range(columns.start), range(columns.stop, width))]
    return [border for border in bands + sides if all(border)]


def _repeated(line: GraphTensor, shape: tuple[int, ...]) -> GraphTensor:
    return line.part(lambda view: view[[slice(size) for size in shape]].broadcast(shape))
