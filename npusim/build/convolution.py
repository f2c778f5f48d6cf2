"""The operators that have weights."""

from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.build import windows
from npusim.build.arguments import HeightWidth, integers, whole
from npusim.build.filters import encode_filter
from npusim.build.graph import Graph, WeightOptions
from npusim.build.lowering import Lowering
from npusim.build.quantisation import require_narrow, scaler, scales
from npusim.build.task import Task, TaskInput
from npusim.build.tensor import GraphTensor, in_layout
from npusim.errors import UsageError
from npusim.geometry import UNIT_WINDOW, Window
from npusim.isa.u55_decoder import BIAS_BYTES
from npusim.operations import BRICK, Function, Kernel, Scaler, Traversal
from npusim.performance import replace
from npusim.weights.codec import LARGEST_WEIGHT
from npusim.weights.order import weight_order

_LARGEST_WEIGHT_SUM = 127 * 65536  # of one channel's magnitudes, so that its accumulator cannot overflow


class Convolutions(Graph):
    """Weights and biases are stored integers, laid out as TensorFlow Lite has them."""

    def conv(
        self,
        x: GraphTensor,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: HeightWidth = 1,
        padding: windows.Padding = "valid",
        dilation: HeightWidth = 1,
        upscale: str | None = None,
        **options: Unpack[WeightOptions],
    ) -> GraphTensor:
        """Convolve with weights of (output channels, height, width, input channels)."""
        self._check(x)
        kernel = _weights(weights, options)
        if kernel.ndim != 4 or kernel.shape[3] != x.nhwc[-1]:
            raise _wrong_weights(x, f"(output channels, height, width, {x.nhwc[-1]})", kernel)
        window, size = windows.slide_over(x, kernel.shape[1:3], stride, padding, dilation, upscale)
        return self._weighted("conv", x, kernel, bias, window, size, options)

    def depthwise(
        self,
        x: GraphTensor,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: HeightWidth = 1,
        padding: windows.Padding = "valid",
        dilation: HeightWidth = 1,
        upscale: str | None = None,
        **options: Unpack[WeightOptions],
    ) -> GraphTensor:
        """Convolve each channel by itself, with weights of (height, width, channels), or of (1, those)."""
        self._check(x)
        kernel = _weights(weights, options)
        if kernel.ndim < 3 or kernel.shape[:-3] not in ((), (1,)) or kernel.shape[-1] != x.nhwc[-1]:
            raise _wrong_weights(x, f"(height, width, {x.nhwc[-1]})", kernel)
        kernel = kernel.reshape(1, *kernel.shape[-3:]).swapaxes(0, 3)
        window, size = windows.slide_over(x, kernel.shape[1:3], stride, padding, dilation, upscale)
        return self._weighted("depthwise", x, kernel, bias, window, size, options)

    def fully_connected(
        self,
        x: GraphTensor,
        weights: ArrayLike,
        bias: ArrayLike | None = None,
        **options: Unpack[WeightOptions],
    ) -> GraphTensor:
        """Multiply the last axis by weights of (outputs, inputs). The other axes stay."""
        self._check(x)
        if x.layout == "NCHW":
            raise UsageError(
                f"the last axis of {x.name!r} is its width, not its channels; reshape or permute it"
            )
        matrix = _weights(weights, options)
        if matrix.ndim != 2 or matrix.shape[1] != x.shape[-1]:
            raise _wrong_weights(x, f"(outputs, {x.shape[-1]})", matrix)
        kernel = matrix[:, None, None]
        return self._weighted("fully_connected", x, kernel, bias, UNIT_WINDOW, x.shape[-3:-1], options)

    def _weighted(
        self,
        operator: str,
        x: GraphTensor,
        weights: NDArray[np.int64],  # OHWI, less their zero point
        bias: ArrayLike | None,
        window: Window,
        size: tuple[int, ...],
        options: WeightOptions,
    ) -> GraphTensor:
        require_narrow(x.quantisation, operator)
        windows.require_within(window, windows.CONVOLUTION)
        _require_no_overflow(weights)
        depth_slice = options.get("depth_slice")
        if depth_slice is not None and whole(depth_slice, "depth_slice") % BRICK:
            raise UsageError(f"depth_slice must be a multiple of {BRICK} channels, not {depth_slice}")

        shape = in_layout((*x.shape[:-3], *size, len(weights)), x.layout)
        result = self._result(operator, shape, x, options, WeightOptions)
        scalers = _channel_scalers(x, result, options, rounded_product=operator == "fully_connected")
        multipliers, shifts = [s.multiplier for s in scalers], [s.shift for s in scalers]
        records = np.stack(np.broadcast_arrays(_bias(bias, len(weights)), multipliers, shifts), axis=1)

        depthwise = operator == "depthwise"
        task = Task(
            Function.DEPTHWISE if depthwise else Function.CONV,
            result,
            (TaskInput(self._pixels(x), x.zero_point),),
            Scaler(rounding=scalers[0].rounding),
            result.zero_point,
            window=window,
            traversal=Traversal.DEPTHWISE if depthwise else None,
        )
        task = task if depthwise else self._with_best_traversal(task)
        kernel = self._first_kernel(self._configured(task, options), depth_slice)
        task = replace(task, filter=encode_filter(kernel, self.npu, weights, records, depth_slice))
        return self._run(operator, result, [task], options)

    def _with_best_traversal(self, task: Task) -> Task:
        """The one that needs less filler, and so wastes fewer of the MAC array's cycles."""

        def weights_with_filler(task: Task) -> int:
            return weight_order(self._first_kernel(task), self.npu).block_size(1)

        traversals = Traversal.PART_KERNEL, Traversal.DEPTH_FIRST
        return min((replace(task, traversal=traversal) for traversal in traversals), key=weights_with_filler)

    def _first_kernel(self, task: Task, depth_slice: int | None = None) -> Kernel:
        piece = next(task.pieces(self._first_stripe(task.ofm)))
        return Lowering(self.npu).kernel(task, task.channels(piece, slice(depth_slice)))


def _weights(weights: ArrayLike, options: WeightOptions) -> NDArray[np.int64]:
    zero_point = whole(options.get("weight_zero_point", 0), "the weights' zero point", -128, 255)
    stored = integers(weights, "the weights", zero_point - LARGEST_WEIGHT, zero_point + LARGEST_WEIGHT)
    return stored - zero_point


def _require_no_overflow(weights: NDArray[np.int64]) -> None:
    if (largest := np.abs(weights).sum(axis=(1, 2, 3)).max()) > _LARGEST_WEIGHT_SUM:
        raise UsageError(
            f"one channel's weights add up to {largest:,} in magnitude, and past {_LARGEST_WEIGHT_SUM:,}"
            " its accumulator could overflow"
        )


def _wrong_weights(x: GraphTensor, expected: str, weights: NDArray[np.int64]) -> UsageError:
    return UsageError(
        f"the weights for an {x.layout} input of {x.shape} must be {expected}, not {weights.shape}"
    )


def _bias(bias: ArrayLike | None, channels: int) -> NDArray[np.int64]:
    if bias is None:
        return np.zeros(channels, np.int64)
    limit = 1 << 8 * BIAS_BYTES - 1
    values = integers(bias, "the biases", -limit, limit - 1)
    if values.shape != (channels,):
        raise UsageError(f"there must be a bias for each of {channels} output channels, not {values.shape}")
    return values


def _channel_scalers(
    x: GraphTensor, result: GraphTensor, options: WeightOptions, rounded_product: bool
) -> list[Scaler]:
    """One, or one for each channel. TensorFlow Lite multiplies some scales in single precision; so do we."""
    products = x.scale * scales(options.get("weight_scale", 1.0), "the weight scale", result.nhwc[-1])
    if products.size == 1 and (rounded_product or x.dtype == np.uint8):
        products = products.astype(np.float32)
    return [scaler(product / result.scale, short=x.dtype == np.int16) for product in products.tolist()]
