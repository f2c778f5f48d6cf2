"""How often each loop of a CPU kernel goes round. configs/kernels/ has the instructions of one round.

A function here takes an operator's signature and the bytes of an element. It names the variant of the kernel
that the library would choose, and counts that variant's work.
"""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby, zip_longest
from math import prod
from typing import NamedTuple

from npusim.geometry import ceil_div
from npusim.program import Signature

VECTOR = 16  # bytes of a Helium register
ROWS = 4  # that CMSIS-NN's matrix kernels take at once
ANY = "any"  # the variant of a kernel that has only one

OperandShape = Sequence[int]
Terms = Mapping[str, float]


class LoopCounts(NamedTuple):
    variant: str
    terms: Terms


def element_bytes(types: str) -> int:
    """Of the first type in the text."""
    bits = re.search(r"\d+", types.split()[0])
    return ceil_div(int(bits[0]), 8) if bits else 1


# Shapes


def _vectors(elements: int, size: int) -> int:
    return ceil_div(elements * size, VECTOR)


def _nest(shape: OperandShape, name: str = "") -> Terms:
    """The rounds of a loop over the last axis, and of those around it."""
    names = "elements", "pixels", "rows", "planes"
    return {name + loop: prod(shape[: max(len(shape) - depth, 0)]) for depth, loop in enumerate(names)}


class _Axis(NamedTuple):
    """A kernel that slides along one axis."""

    inputs: int
    outputs: int
    kernel: int
    stride: int
    dilation: int

    @property
    def padding(self) -> int:
        return max((self.outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1 - self.inputs, 0)

    @property
    def inside(self) -> float:
        """The taps of all outputs that do not fall on the padding."""
        outside = 0.0
        for side in self.padding // 2, ceil_div(self.padding, 2):
            count = min(ceil_div(side, self.stride), self.outputs)
            outside += count * (side - self.stride * (count - 1) / 2) / self.dilation
        return max(self.outputs * self.kernel - outside, 0)


def _axes(s: Signature, ifm: OperandShape, ofm: OperandShape, kernel: OperandShape) -> tuple[_Axis, _Axis]:
    y, x = (
        _Axis(ifm[n], ofm[n], taps, s.options[f"stride{axis}"], s.options.get(f"dilation{axis}Factor", 1))
        for n, axis, taps in zip((1, 2), "HW", kernel, strict=True)
    )
    return y, x


# Products


def _matrix_product(rows: int, columns: int, depth: int, size: int, calls: int = 1) -> Terms:
    """CMSIS-NN takes four rows at a time against each column, and then those that are left one by one."""
    groups, left = (calls * n for n in divmod(rows, ROWS))
    return {
        "products": calls,
        "groups": groups,
        "group_outputs": groups * columns,
        "group_vectors": groups * columns * _vectors(depth, size),
        "single_outputs": left * columns,
        "single_vectors": left * columns * _vectors(depth, size),
    }


def _vector_products(count: int, columns: int, depth: int, size: int) -> Terms:
    """For one row at a time, it takes the columns in fours."""
    return _matrix_product(columns, 1, depth, size, count)


def _plain_window(y: _Axis, x: _Axis, batches: int, channels: int, depth: int = 1) -> Terms:
    """A loop for each axis of the output, and within those for each axis of the kernel."""
    pixels = batches * y.outputs * x.outputs
    inside = batches * y.inside * x.inside * channels
    return {
        "pixels": pixels,
        "outputs": pixels * channels,
        "kernel_rows": pixels * channels * y.kernel,
        "taps": pixels * channels * y.kernel * x.kernel,
        "taps_inside": inside,
        "macs": inside * depth,
    }


def _gathered(y: _Axis, x: _Axis, batches: int, depth: int) -> Terms:
    """Copying each pixel's patch into a row (im2col). `depth` is in vectors."""
    pixels = batches * y.outputs * x.outputs
    taps = pixels * y.kernel * x.kernel
    return {"pixels": pixels, "kernel_rows": pixels * y.kernel, "taps": taps, "tap_vectors": taps * depth}


def convolution(s: Signature, size: int) -> LoopCounts:
    ifm, (channels, *kernel, depth), ofm = s.inputs[0].shape, s.inputs[1].shape, s.outputs[0].shape
    (y, x), batches, groups = _axes(s, ifm, ofm, kernel), ofm[0], ifm[3] // depth
    pixels, patch = y.outputs * x.outputs, prod(kernel) * depth
    if size > 2:
        return LoopCounts(ANY, _plain_window(y, x, batches, channels, depth))
    if size == 1 and groups == 1 and y.dilation == x.dilation == 1:
        if prod(kernel) == 1 and y.stride == x.stride == 1:
            return LoopCounts("1x1", _matrix_product(batches * pixels, channels, depth, size))
        if prod(kernel) == 1:
            return LoopCounts("1x1", _matrix_product(x.outputs, channels, depth, size, batches * y.outputs))
        if y.inputs == y.kernel == 1 and x.stride * depth % 4 == 0:
            edge = ceil_div(x.padding // 2, x.stride), ceil_div(ceil_div(x.padding, 2), x.stride)
            pieces = [_matrix_product(n, channels, patch, size, batches) for n in (*edge, pixels - sum(edge))]
            if sum(edge) <= pixels:
                return LoopCounts("1xn", {term: sum(piece[term] for piece in pieces) for term in pieces[0]})
    product = _matrix_product(pixels, channels // groups, patch, size, batches * groups)
    return LoopCounts("im2col", {**_gathered(y, x, batches * groups, _vectors(depth, size)), **product})


def depthwise_convolution(s: Signature, size: int) -> LoopCounts:
    ifm, (_, *kernel, channels), ofm = s.inputs[0].shape, s.inputs[1].shape, s.outputs[0].shape
    (y, x), batches, multiplier = _axes(s, ifm, ofm, kernel), ofm[0], channels // ifm[3]
    pixels, taps, is_dense = y.outputs * x.outputs, prod(kernel), y.dilation == x.dilation == 1
    if size == 1 and ifm[3] == 1 and channels > 1:
        weights = s.inputs[1]._replace(shape=(channels, *kernel, 1))
        variant, terms = convolution(s._replace(inputs=(s.inputs[0], weights)), size)
        return LoopCounts(f"one channel, {variant}", {**terms, "weights": weights.size})
    if size == 1 and multiplier == batches == 1 and is_dense:
        blocks, quads = ceil_div(channels, 124), ceil_div(channels, 4)  # it buffers 124 channels at a time
        gathered = {**_gathered(y, x, blocks, 0), "tap_vectors": pixels * taps * _vectors(channels, size)}
        return LoopCounts("im2col", {**gathered, **_matrix_product(pixels, quads, taps * VECTOR, size)})
    terms = {**_plain_window(y, x, batches, channels), "input_channels": batches * pixels * ifm[3]}
    return LoopCounts("by fours" if size == 1 and multiplier % 4 == 0 and is_dense else ANY, terms)


def transpose_convolution(s: Signature, size: int) -> LoopCounts:
    (channels, *kernel, depth), ifm, ofm = s.inputs[1].shape, s.inputs[2].shape, s.outputs[0].shape
    (y, x), batches = _axes(s, ofm, ifm, kernel), ofm[0]
    if size == 1 and max(y.stride, x.stride) <= 2 and depth > 16:  # as a convolution of the upscaled input
        y, x = (axis._replace(outputs=axis.inputs) for axis in (y, x))
        product = _matrix_product(y.outputs * x.outputs, channels, prod(kernel) * depth, size, batches)
        gathered = _gathered(y, x, batches, _vectors(depth, size))
        return LoopCounts("im2col", {**gathered, **product, "weight_rows": channels * prod(kernel)})
    inside, outputs = batches * y.inside * x.inside * channels, prod(ofm)
    if size == 1:
        taps = prod(ifm[:3]) * prod(kernel) * channels
        terms = {"taps": taps, "tap_vectors": taps * _vectors(depth, size), "taps_inside": inside}
        rows = {"kernel_rows": taps // x.kernel, "input_outputs": taps // prod(kernel)}
        return LoopCounts(
            ANY, {**terms, **rows, "vectors_inside": inside * _vectors(depth, size), **_nest(ofm)}
        )
    taps = prod(ifm) * prod(kernel)
    scattered = {"inputs": prod(ifm), "taps": taps, "tap_outputs": taps * channels, "macs": inside * depth}
    return LoopCounts(ANY, {**scattered, "outputs": outputs})


def fully_connected(s: Signature, size: int) -> LoopCounts:
    weights, ofm = s.inputs[1], s.outputs[0]
    channels, depth = weights.shape[-2:]
    rows = ofm.size // channels
    if size > 2:
        return LoopCounts(ANY, {"rows": rows, "outputs": ofm.size, "macs": ofm.size * depth})
    unsummed = 0 if weights.constant_bytes else channels  # the rows of constant weights are summed beforehand
    summed = {"summed_rows": unsummed, "summed_vectors": unsummed * _vectors(depth, size)}
    if size == 1 and len(ofm.shape) > 2 and depth % 4 == 0:
        return LoopCounts("1x1", {**_matrix_product(rows, channels, depth, size), "channels": channels})
    variant = "per channel" if weights.is_per_channel else ANY
    return LoopCounts(variant, {**_vector_products(rows, channels, depth, size), **summed})


def batch_matmul(s: Signature, size: int) -> LoopCounts:
    (left, right), ofm = s.inputs, s.outputs[0]
    depth, columns = left.shape[-2 if s.options.get("adjX", 0) else -1], ofm.shape[-1]
    transposed = left.size * s.options.get("adjX", 0) + right.size * (not s.options.get("adjY", 0))
    if size > 2:
        return LoopCounts(ANY, {"outputs": ofm.size, "macs": ofm.size * depth, "transposed": transposed})
    summed = prod(ofm.shape[:-2]) * columns
    sums = {"summed_rows": summed, "summed_vectors": summed * _vectors(depth, size)}
    terms = _vector_products(ofm.size // columns, columns, depth, size)
    return LoopCounts(ANY, {**terms, **sums, "transposed": transposed})


def lstm(s: Signature, size: int) -> LoopCounts:
    (*steps, depth), cells = s.inputs[0].shape, s.outputs[0].shape[-1]
    width = depth + cells if size > 2 else _vectors(depth, size) + _vectors(cells, size)
    terms = {"steps": prod(steps), "cells": prod(steps) * cells, "vectors": prod(steps) * cells * width}
    left = prod(steps) * (cells % ROWS)
    return LoopCounts(ANY, {**terms, "single_outputs": left, "single_vectors": left * width})


def svdf(s: Signature, size: int) -> LoopCounts:
    (batches, depth), (filters, memory) = s.inputs[0].shape, s.inputs[2].shape
    count, width = batches * filters, depth if size > 2 else _vectors(depth, size)
    terms = {"filters": count, "vectors": count * width, "states": count * memory}
    return LoopCounts(f"{s.inputs[2].type} state", {**terms, "outputs": s.outputs[0].size})


# Reductions


def pool(s: Signature, size: int) -> LoopCounts:
    ifm, ofm = s.inputs[0].shape, s.outputs[0].shape
    y, x = _axes(s, ifm, ofm, (s.options["filterHeight"], s.options["filterWidth"]))
    pixels, taps, channels = prod(ofm[:3]), ofm[0] * y.inside * x.inside, ofm[3]
    rows, width = ofm[0] * y.inside * x.outputs, channels if size > 2 else _vectors(channels, size)
    terms = {"pixels": pixels, "outputs": pixels * channels, "vectors": pixels * width, "taps": taps}
    return LoopCounts(ANY, {**terms, "row_vectors": rows * width, "tap_vectors": taps * width})


def reduce(s: Signature, size: int) -> LoopCounts:
    """The plain kernel works out each element's offsets axis by axis."""
    ifm, axes = s.inputs[0], s.inputs[1].size
    rank = len(ifm.shape)
    terms = {"elements": ifm.size, "axes": ifm.size * rank, "axis_pairs": ifm.size * rank * axes}
    is_spatial = (
        size > 2 and rank == 4 and sorted(s.inputs[1].values) == [1, 2] and s.options.get("keepDims", 0)
    )
    carries = ifm.size // ifm.shape[-1] if rank else 0
    return LoopCounts(
        "spatial" if is_spatial else ANY, {**terms, "pixels": carries, "outputs": s.outputs[0].size}
    )


def arg_max(s: Signature, size: int) -> LoopCounts:
    shape, (axis,) = s.inputs[0].shape, s.inputs[1].values or (-1,)
    return LoopCounts(
        ANY, {"elements": prod(shape), "outputs": s.outputs[0].size, "outer": prod(shape[:axis])}
    )


def along_rows(s: Signature, size: int) -> LoopCounts:
    """Softmax and its like. The int8 kernel takes four elements at a time, and then the rest."""
    *outer, depth = s.inputs[0].shape or (1,)
    rows = prod(outer)
    return LoopCounts(ANY, {"rows": rows, "fours": rows * (depth // 4), "singles": rows * (depth % 4)})


def detection(s: Signature, size: int) -> LoopCounts:
    _, boxes, classes = s.inputs[1].shape
    variant = "regular" if s.options.get("use_regular_nms") else "fast"
    return LoopCounts(variant, {"boxes": boxes, "scores": boxes * classes, "classes": classes})


# Elementwise


def elementwise(s: Signature, size: int) -> LoopCounts:
    ofm = s.outputs[0].shape if s.outputs else ()
    shapes = [operand.shape for operand in s.inputs]
    if all(prod(shape) == prod(ofm) for shape in shapes):
        return LoopCounts(ANY, _nest(ofm))
    # Neighbouring axes that broadcast alike may share a loop.
    columns = zip_longest(*(reversed(shape) for shape in (ofm, *shapes)), fillvalue=1)
    alike = groupby((c for c in columns if c[0] > 1), lambda column: [n == 1 for n in column])
    merged = [prod(column[0] for column in run) for _, run in alike][::-1]
    is_per_pixel = any(prod(shape[-1:]) < ofm[-1] for shape in shapes)
    variant = "scalar" if len(merged) == 1 else "per pixel" if is_per_pixel else "per channel"
    return LoopCounts(variant, {**_nest(ofm), "runs": prod(merged[:-1])})


def unary(s: Signature, size: int) -> LoopCounts:
    return LoopCounts(ANY, {"elements": sum(operand.size for operand in s.outputs)})


def each_axis(s: Signature, size: int) -> LoopCounts:
    """It works out each element's offset axis by axis."""
    ofm = s.outputs[0]
    return LoopCounts(
        ANY, {**_nest(ofm.shape), "axes": ofm.size * len(ofm.shape), "slices": prod(ofm.shape[:1])}
    )


def add_n(s: Signature, size: int) -> LoopCounts:
    return LoopCounts(ANY, {"elements": s.outputs[0].size, "addends": s.outputs[0].size * len(s.inputs)})


# Moving data


def _copies(count: int, elements: int, size: int) -> Terms:
    """`memcpy` moves 64 bytes a round, then 16, then 4. A loop that was vectorised has a tail instead."""
    length = elements * size // max(count, 1)
    parts = {"vectors": length % 64 // VECTOR, "words": length % VECTOR // 4, "unaligned": min(length % 4, 1)}
    terms = {name: count * n for name, n in (parts | {"tail": length % VECTOR // size}).items()}
    return {"copies": count, "elements": elements, **terms}


def copy(s: Signature, size: int) -> LoopCounts:
    return LoopCounts(ANY, _copies(1, sum(operand.size for operand in s.outputs), size))


def join(s: Signature, size: int) -> LoopCounts:
    ofm = s.outputs[0]
    count = prod(ofm.shape[: s.options.get("axis", 0)]) * len(s.inputs)
    return LoopCounts(ANY, {**_copies(count, ofm.size, size), "parts": len(s.inputs)})


def split(s: Signature, size: int) -> LoopCounts:
    """SPLIT has its axis first, SPLIT_V has it last, and UNPACK has it as an option."""
    ifm, axis = s.inputs[::-1] if len(s.inputs) == 2 else (s.inputs[0], s.inputs[-1])
    count = prod(ifm.shape[: s.options.get("axis", 0) if ifm is axis else axis.values[0]]) * len(s.outputs)
    return LoopCounts(ANY, {**_copies(count, ifm.size, size), "parts": len(s.outputs)})


def gather(s: Signature, size: int) -> LoopCounts:
    shape, elements = s.inputs[0].shape, s.outputs[0].size
    axis = s.options.get("axis", 0) % len(shape)
    terms = _copies(elements // prod(shape[axis + 1 :]), elements, size)
    return LoopCounts(ANY, {**terms, "outer": prod(shape[:axis])})


def gather_nd(s: Signature, size: int) -> LoopCounts:
    indices = s.inputs[1]
    terms = _copies(prod(indices.shape[:-1]), s.outputs[0].size, size)
    return LoopCounts(ANY, {**terms, "indices": indices.size})


def by_pixels(s: Signature, size: int) -> LoopCounts:
    """A loop for each axis of the output, of which the innermost takes the channels of a pixel at once."""
    ofm = s.outputs[0].shape
    return LoopCounts(ANY, {**_nest(ofm), **_copies(prod(ofm[:-1]), prod(ofm), size)})


def space_to_depth(s: Signature, size: int) -> LoopCounts:
    return by_pixels(s._replace(outputs=s.inputs), size)


def strided_slice(s: Signature, size: int) -> LoopCounts:
    ofm, (*_, step) = s.outputs[0], s.inputs[3].values or (1,)
    if step != 1:
        return LoopCounts("strided", _nest(ofm.shape))
    is_shrunk = s.options.get("shrinkAxisMask", 0) >> len(s.inputs[0].shape) - 1 & 1
    shape = (*ofm.shape, 1) if is_shrunk else ofm.shape
    return LoopCounts(ANY, {**_nest(shape), **_copies(prod(shape[:-1]), ofm.size, size)})


def pad(s: Signature, size: int) -> LoopCounts:
    """The plain kernel, which vendors' kits have, and not the far quicker one of recent CMSIS-NN."""
    ifm, ofm = s.inputs[0].shape, s.outputs[0].shape
    return LoopCounts(ANY if ifm[-1] == ofm[-1] else "channels", {**_nest(ofm), **_nest(ifm, "input_")})


def transpose(s: Signature, size: int) -> LoopCounts:
    ifm, ofm, order = s.inputs[0].shape, s.outputs[0].shape, s.inputs[1].values
    if size > 1 or len(ifm) > 4:
        return LoopCounts(ANY, _nest(ofm))
    if order in ((1, 0), (0, 1, 3, 2)):
        return LoopCounts("matrices", {**_nest(ofm), "vectors": prod(ofm[:-1]) * ceil_div(ofm[-1], 8)})
    if prod(ofm[order.index(len(order) - 1) + 1 :]) == 1:  # the last axis stays innermost
        return LoopCounts("pixels", {**_nest(ifm), **_copies(prod(ifm[:-1]), prod(ifm), size)})
    return LoopCounts("elements", _nest(ifm))


# ExecuTorch's portable kernels, where they are not like those above


def call_only(s: Signature, size: int) -> LoopCounts:
    return LoopCounts(ANY, {})


def aten_reduce(s: Signature, size: int) -> LoopCounts:
    ifm, outputs = s.inputs[0], s.outputs[0].size
    terms = {"elements": ifm.size, "outputs": outputs, "output_axes": outputs * len(ifm.shape)}
    is_last = outputs * ifm.shape[-1] == ifm.size
    return LoopCounts("last axis" if is_last else ANY, {**terms, "pixels": prod(ifm.shape[:-1])})


def aten_matmul(s: Signature, size: int) -> LoopCounts:
    outputs = s.outputs[0].size
    return LoopCounts(ANY, {"outputs": outputs, "macs": outputs * s.inputs[-1].shape[-2]})


def aten_convolution(s: Signature, size: int) -> LoopCounts:
    """A transposed one goes through its input, where the other goes through its output."""
    (_, depth, *kernel), is_transposed = s.inputs[1].shape, s.options["6"]
    pairs = (s.inputs[0] if is_transposed else s.outputs[0]).size * depth
    terms = {"outputs": s.outputs[0].size, "channel_pairs": pairs, "macs": pairs * prod(kernel)}
    return LoopCounts(
        "transposed" if is_transposed else ANY, {**terms, "kernel_rows": pairs * prod(kernel[:-1])}
    )


def aten_pool(s: Signature, size: int) -> LoopCounts:
    rows, outputs = s.options["1.0"], s.outputs[0].size
    taps = rows * s.options.get("1.1", rows)
    return LoopCounts(ANY, {"outputs": outputs, "kernel_rows": outputs * rows, "taps": outputs * taps})


def aten_index(s: Signature, size: int) -> LoopCounts:
    """It works out the place of each element that it takes or puts, axis by axis."""
    ofm, moved = s.outputs[0], s.inputs[-1] if s.inputs[-1].type == s.outputs[0].type else s.outputs[0]
    return LoopCounts(ANY, {"outputs": ofm.size, "elements": moved.size, "axes": moved.size * len(ofm.shape)})


def aten_cat(s: Signature, size: int) -> LoopCounts:
    return join(s._replace(options={"axis": s.options["1"]}), size)


def aten_slice(s: Signature, size: int) -> LoopCounts:
    """It copies all that lies within the axis at once."""
    shape, elements = s.inputs[0].shape, s.outputs[0].size
    inner = prod(shape[s.options["1"] % len(shape) + 1 :])
    return LoopCounts(ANY, _copies(elements // inner, elements, size))
