"""The elementwise operators. Two operands broadcast as numpy's do."""

import math
from typing import Unpack

import numpy as np

from npusim.build.arguments import numbers, whole
from npusim.build.graph import Graph, Options, ScaleOptions
from npusim.build.quantisation import Quantisation, scaler, shifter
from npusim.build.task import Task, TaskInput, copy_task
from npusim.build.tensor import GraphTensor, Storage, has_int32
from npusim.errors import UsageError
from npusim.isa.u55_decoder import INPUT_SHIFTS
from npusim.operations import Function, Scalar, Scaler
from npusim.performance import replace

TensorOrReal = GraphTensor | float  # a number is a real value

_SCALAR_LIMIT = 1 << 15  # the register has 16 bits


class Elementwise(Graph):
    def add(self, a: TensorOrReal, b: TensorOrReal, **options: Unpack[ScaleOptions]) -> GraphTensor:
        return self._sum("add", Function.ADD, a, b, options)

    def sub(self, a: TensorOrReal, b: TensorOrReal, **options: Unpack[ScaleOptions]) -> GraphTensor:
        return self._sum("sub", Function.SUB, a, b, options)

    def mul(self, a: TensorOrReal, b: TensorOrReal, **options: Unpack[ScaleOptions]) -> GraphTensor:
        a, b, result = self._operands("mul", a, b, options, ScaleOptions)
        rescale = _rescaler(a.scale * b.scale / result.scale, a, result)
        inputs = TaskInput(a, a.zero_point), TaskInput(b, b.zero_point)
        return self._binary("mul", Task(Function.MUL, result, inputs, rescale, result.zero_point), options)

    def minimum(self, a: TensorOrReal, b: TensorOrReal, **options: Unpack[Options]) -> GraphTensor:
        return self._extreme("minimum", Function.MIN, a, b, options)

    def maximum(self, a: TensorOrReal, b: TensorOrReal, **options: Unpack[Options]) -> GraphTensor:
        return self._extreme("maximum", Function.MAX, a, b, options)

    def shift_left(self, x: GraphTensor, bits: GraphTensor | int, **options: Unpack[Options]) -> GraphTensor:
        """Shift stored int32 values up by 0 to 31 bits."""
        return self._shift("shift_left", Function.SHL, x, bits, options)

    def shift_right(self, x: GraphTensor, bits: GraphTensor | int, **options: Unpack[Options]) -> GraphTensor:
        """Shift stored int32 values down by 0 to 31 bits, rounding to the nearest, with ties upwards."""
        return self._shift("shift_right", Function.SHR, x, bits, options)

    def clz(self, x: GraphTensor, **options: Unpack[Options]) -> GraphTensor:
        """The leading zero bits of each stored int32 value."""
        x, result = self._operand("clz", x, options, Options)
        _require_int32(x, "clz")
        result.quantisation = replace(result.quantisation, scale=1.0)
        return self._run("clz", result, [Task(Function.CLZ, result, (TaskInput(x),))], options)

    def abs(self, x: GraphTensor, **options: Unpack[ScaleOptions]) -> GraphTensor:
        x, result = self._operand("abs", x, options, ScaleOptions)
        return self._run("abs", result, [_rescaling(Task(Function.ABS, result, (TaskInput(x),)), x)], options)

    def copy(self, x: GraphTensor, **options: Unpack[ScaleOptions]) -> GraphTensor:
        """The same real values, stored or quantised as the options say."""
        x, result = self._operand("copy", x, options, ScaleOptions)
        task = copy_task(x, result)
        if result.quantisation != x.quantisation:
            task = _rescaling(task, x)
        return self._run("copy", result, [task], options)

    def _sum(
        self, operator: str, function: Function, a: TensorOrReal, b: TensorOrReal, options: ScaleOptions
    ) -> GraphTensor:
        """As in TensorFlow Lite, both inputs move up to a common scale, twice the larger of their own."""
        a, b, result = self._operands(operator, a, b, options, ScaleOptions)
        if has_int32(a, result):
            if a.scale != b.scale:
                raise UsageError(
                    f"the NPU cannot {operator} two scales in int32, here {a.scale} and {b.scale}"
                )
            scalers, rescale = [Scaler(), Scaler()], shifter(a.scale / result.scale)
        else:
            up, common = INPUT_SHIFTS[a.dtype.itemsize], 2 * max(a.scale, b.scale)
            finer = scaler(min(a.scale, b.scale) / common)
            scalers = [replace(finer, shift=finer.shift - up, dbl_rnd=up), Scaler(1 << up - 1)]
            scalers = scalers if a.scale <= b.scale else scalers[::-1]
            rescale = scaler(common / (2**up * result.scale))
        inputs = TaskInput(a, a.zero_point, scalers[0]), TaskInput(b, b.zero_point, scalers[1])
        return self._binary(operator, Task(function, result, inputs, rescale, result.zero_point), options)

    def _extreme(
        self, operator: str, function: Function, a: TensorOrReal, b: TensorOrReal, options: Options
    ) -> GraphTensor:
        a, b, result = self._operands(operator, a, b, options, Options)
        if a.quantisation != b.quantisation:
            raise UsageError(
                f"{operator}() compares stored values, and one operand is {a.quantisation}, the other"
                f" {b.quantisation}; requantise one with copy()"
            )
        return self._binary(operator, Task(function, result, (TaskInput(a), TaskInput(b))), options)

    def _shift(
        self, operator: str, function: Function, x: GraphTensor, bits: GraphTensor | int, options: Options
    ) -> GraphTensor:
        self._check(x)
        _require_int32(x, operator)
        if not isinstance(bits, GraphTensor):
            bits = self.constant(whole(bits, "the shift", 0, 31), "int32")
        x, bits, result = self._operands(operator, x, bits, options, Options)
        return self._binary(operator, Task(function, result, (TaskInput(x), TaskInput(bits))), options)

    def _operand(
        self, operator: str, x: GraphTensor, options: Options, allowed: type
    ) -> tuple[GraphTensor, GraphTensor]:
        """The input, ready to be read, and the result."""
        self._check(x)
        x = self._row_by_row(x)
        return x, self._result(operator, x.shape, x, options, allowed, storage=x.plain_storage)

    def _operands(
        self, operator: str, a: TensorOrReal, b: TensorOrReal, options: Options, allowed: type
    ) -> tuple[GraphTensor, GraphTensor, GraphTensor]:
        """Both inputs, ready to be read, and the result, which is quantised as the first tensor is."""
        like = a if isinstance(a, GraphTensor) else b
        self._check(like)
        assert isinstance(like, GraphTensor)
        a, b = (x if isinstance(x, GraphTensor) else self._number(x, like, operator == "mul") for x in (a, b))
        self._check(a, b)
        if a.dtype != b.dtype:
            raise UsageError(
                f"{operator}() takes one type, not {a.dtype} and {b.dtype}; convert one with copy()"
            )
        try:
            shape = np.broadcast_shapes(a.shape, b.shape)
        except ValueError:
            raise UsageError(f"the shapes {a.shape} and {b.shape} do not broadcast together") from None
        a, b = self._row_by_row(a), self._row_by_row(b)
        larger = max(a, b, key=lambda x: (x.rank, math.prod(x.shape)))
        result = self._result(
            operator, shape, like, options, allowed, layout=larger.layout, storage=larger.plain_storage
        )
        if self._first_stripe(result):
            a, b = (x if x.layout == result.layout else self._relaid(x, result) for x in (a, b))
        return a, b, result

    def _relaid(self, x: GraphTensor, result: GraphTensor) -> GraphTensor:
        """A copy of an operand whose innermost axis is the one that the result has as its channels."""
        shape = (1,) * (result.rank - x.rank) + x.shape
        return self._stored(
            replace(x.part(lambda view: view.broadcast(shape)), layout=result.layout), Storage.PIXELS
        )

    def _number(self, value: float, like: GraphTensor, is_factor: bool) -> GraphTensor:
        """A factor is kept exactly. Any other number is rounded to the steps of the other operand."""
        if np.ndim(array := numbers(value, "an operand that is no tensor")) or not np.isfinite(array):
            raise UsageError(
                "an operand must be a tensor or one finite number; pass an array to constant() first"
            )
        to, (low, high) = like.quantisation, like.quantisation.limits
        if is_factor:
            whole_number = value == int(value) and low <= value <= high
            to = Quantisation(to.dtype, 1.0 if whole_number else abs(value), int(value < low))
        if not low <= (stored := int(to.nearest(value))) <= high:
            raise UsageError(f"{value} lies outside {to}; pass it to constant() with a scale that holds it")
        return self.constant(stored, to.dtype, scale=to.scale, zero_point=to.zero_point)

    def _binary(self, operator: str, task: Task, options: Options) -> GraphTensor:
        """The NPU broadcasts one operand, or takes it from a register. The other repeats by strides of 0."""
        views, inputs = task.views(), list(task.inputs)
        sizes = [math.prod(source.shape) for source in task.sources]
        lesser = min((1, 0), key=lambda n: (views[1 + n].strides[-1] != 0, sizes[n]))
        view = views[1 + lesser]
        if sizes[lesser] == 1 and view.home.content is not None:
            value = np.frombuffer(view.home.content, view.dtype, 1, view.offset).item()
            if -_SCALAR_LIMIT <= value < _SCALAR_LIMIT:
                inputs[lesser] = inputs[lesser]._replace(source=Scalar(value, view.dtype))
                return self._run(operator, task.ofm, [replace(task, inputs=tuple(inputs))], options)
        return self._run(operator, task.ofm, [replace(task, repeated=1 + lesser)], options)


def _require_int32(x: GraphTensor, operator: str) -> None:
    if x.dtype.itemsize != 4:
        raise UsageError(f"{operator}() takes int32, not {x.dtype}; convert it with copy(x, dtype='int32')")


def _rescaler(ratio: float, x: GraphTensor, result: GraphTensor) -> Scaler:
    return shifter(ratio) if has_int32(x, result) else scaler(ratio)


def _rescaling(task: Task, x: GraphTensor) -> Task:
    """The task, taking its first input from that one's quantisation to the result's."""
    return replace(
        task,
        inputs=(TaskInput(x, x.zero_point), *task.inputs[1:]),
        scaler=_rescaler(x.scale / task.ofm.scale, x, task.ofm),
        zero_point=task.ofm.zero_point,
    )
