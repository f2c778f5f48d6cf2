"""The operators that the NPU does by pooling."""

from collections.abc import Callable
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from npusim.build import windows
from npusim.build.arguments import HeightWidth, choice, integers, numbers
from npusim.build.graph import Graph, Options, PoolOptions, ScaleOptions, TableOptions
from npusim.build.quantisation import Quantisation, divider, require_narrow, scaler
from npusim.build.task import Task, TaskInput
from npusim.build.tensor import GraphTensor, in_layout
from npusim.build.view import Home
from npusim.errors import UsageError
from npusim.operations import Function, Scaler

Curve = Callable[[NDArray[np.float64]], ArrayLike]


class Pools(Graph):
    def max_pool(
        self,
        x: GraphTensor,
        kernel: HeightWidth,
        *,
        stride: HeightWidth | None = None,
        padding: windows.Padding = "valid",
        **options: Unpack[PoolOptions],
    ) -> GraphTensor:
        """The largest value under the kernel. By default the stride is the kernel's size."""
        return self._pool("max_pool", Function.MAX_POOL, x, kernel, stride, padding, options)

    def average_pool(
        self,
        x: GraphTensor,
        kernel: HeightWidth,
        *,
        stride: HeightWidth | None = None,
        padding: windows.Padding = "valid",
        **options: Unpack[PoolOptions],
    ) -> GraphTensor:
        """The mean of the stored values under the kernel, not counting padding, with ties away from zero."""
        return self._pool("average_pool", Function.SUM_POOL, x, kernel, stride, padding, options)

    def reduce_sum(self, x: GraphTensor, **options: Unpack[ScaleOptions]) -> GraphTensor:
        """The sum over the channels, whose axis stays, with size 1."""
        self._check(x)
        if x.bricks and (x.dtype.itemsize == 4 or self.npu.cores > 1):
            raise UsageError(
                f"the {self.npu} cannot sum {x.dtype} channels in bricks; store {x.name!r} plain"
            )
        result = self._result("reduce_sum", in_layout((*x.nhwc[:-1], 1), x.layout), x, options, ScaleOptions)
        inputs = (TaskInput(self._pixels(x), x.zero_point),)
        task = Task(Function.REDUCE_SUM, result, inputs, scaler(x.scale / result.scale), result.zero_point)
        return self._run("reduce_sum", result, [task], options)

    def upscale(self, x: GraphTensor, mode: str = "nearest", **options: Unpack[Options]) -> GraphTensor:
        """Double the height and width: repeat each pixel, or with mode "zeros" put real zeros after it."""
        self._check(x)
        require_narrow(x.quantisation, "upscale")
        window, size = windows.slide_over(x, 1, upscale=choice(mode, "the mode", *windows.UPSCALINGS))
        result = self._result("upscale", in_layout((*x.shape[:-3], *size, x.nhwc[-1]), x.layout), x, options)
        inputs = (TaskInput(self._pixels(x), x.zero_point),)
        task = Task(Function.SUM_POOL, result, inputs, zero_point=x.zero_point, window=window)
        return self._run("upscale", result, [task], options)

    def table(
        self, x: GraphTensor, entries: ArrayLike | Curve, **options: Unpack[TableOptions]
    ) -> GraphTensor:
        """Look each value up in a table, given as stored values or as a function of real ones.

        An 8-bit table has 256 entries, from the lowest value up. An int16 one has 513, one for every 128th
        value, and the NPU interpolates between them.
        """
        self._check(x)
        require_narrow(x.quantisation, "table")
        x = self._row_by_row(x)
        result = self._result("table", x.shape, x, options, TableOptions, storage=x.plain_storage)
        content = _table_bytes(entries, x.quantisation, result.quantisation)
        task = Task(Function.SUM_POOL, result, (TaskInput(x),), table=Home(len(content), content))
        return self._run("table", result, [task], options)

    def _pool(
        self,
        operator: str,
        function: Function,
        x: GraphTensor,
        kernel: HeightWidth,
        stride: HeightWidth | None,
        padding: windows.Padding,
        options: PoolOptions,
    ) -> GraphTensor:
        self._check(x)
        require_narrow(x.quantisation, operator)
        window, size = windows.slide_over(x, kernel, kernel if stride is None else stride, padding)
        averages = function is Function.SUM_POOL
        limit = windows.PADDED_AVERAGE if averages and window.is_padded else windows.POOL
        windows.require_within(window, limit)
        shape = in_layout((*x.shape[:-3], *size, x.nhwc[-1]), x.layout)
        result = self._result(operator, shape, x, options, PoolOptions)
        divide = divider(window.taps) if averages else Scaler()
        task = Task(function, result, (TaskInput(self._pixels(x)),), divide, window=window)
        return self._run(operator, result, [task], options)


def _table_bytes(entries: ArrayLike | Curve, index: Quantisation, result: Quantisation) -> bytes:
    low, high = index.limits
    wide = index.dtype.itemsize == 2
    points = np.arange(low, high + 2, 128) if wide else np.arange(low, high + 1)
    values: NDArray[Any]
    if callable(entries):
        values = result.saturated(numbers(entries(index.real(points)), "the values of the table's function"))
    else:
        values = integers(entries, "the table's entries", low, high)
    if values.shape != points.shape:
        raise UsageError(f"a table for {index.dtype} has {points.size} entries, not {values.shape}")
    if wide:
        slopes = integers(np.diff(values), "the steps between a table's entries", low, high)
        values = np.stack([values[:-1], slopes], axis=1)
    return values.astype(index.dtype).tobytes()
