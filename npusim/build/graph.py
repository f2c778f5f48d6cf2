"""What all of the builder's operators share: their options, its tensors, and the steps recorded so far."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from npusim import isa
from npusim.build.arguments import choice, integers, numbers, whole, wholes
from npusim.build.axes import LONGEST_AXIS
from npusim.build.cascade import cascade
from npusim.build.lowering import Lowering
from npusim.build.quantisation import Activation, Quantisation, stored_type
from npusim.build.task import GraphStep, Stripe, Task, copy_task
from npusim.build.tensor import LAYOUTS, MAX_RANK, GraphTensor, Storage, host_storage
from npusim.errors import UsageError
from npusim.geometry import Shape4D
from npusim.hardware.npu import Npu
from npusim.isa.limits import LIMITS
from npusim.operations import BRICK, Kernel
from npusim.performance import replace
from npusim.program import Layer


class Options(TypedDict, total=False):
    """Those of every operator that runs on the NPU."""

    name: str
    bricks: bool  # store the result as NHCWB16
    block: Sequence[int] | None  # the OFM block's height, width and depth


class PoolOptions(Options, total=False):
    activation: Activation | None


class TableOptions(Options, total=False):
    scale: float
    zero_point: int


class ScaleOptions(PoolOptions, TableOptions, total=False):
    """Those of operators that requantise. By default the input's quantisation is kept."""

    dtype: DTypeLike


class WeightOptions(ScaleOptions, total=False):
    weight_scale: ArrayLike  # one, or one for each output channel
    weight_zero_point: int
    depth_slice: int | None  # stream the weights through a double buffer, this many output channels at a time


class Graph:
    def __init__(self, npu: Npu) -> None:
        self.npu = npu
        self._inputs: list[GraphTensor] = []
        self._steps: list[GraphStep] = []
        self._layers = 0
        self._copies: dict[
            tuple[GraphTensor, Storage], GraphTensor
        ] = {}  # those that the user did not ask for
        self._cascaded: list[Task] = []
        self._stripe_height = 0  # while a cascade is open

    def input(
        self,
        shape: Sequence[int],
        dtype: DTypeLike = "int8",
        *,
        scale: float = 1.0,
        zero_point: int = 0,
        layout: str = "NHWC",
        name: str | None = None,
    ) -> GraphTensor:
        """A tensor that the host fills. The program takes its inputs in the order that they are declared."""
        quantisation = Quantisation.checked(dtype, scale, zero_point)
        tensor = self._tensor(name or f"input_{len(self._inputs)}", shape, quantisation, layout)
        tensor.own.home.rigid = True
        self._inputs.append(tensor)
        return tensor

    def constant(
        self,
        values: ArrayLike,
        dtype: DTypeLike | None = None,
        *,
        scale: float = 1.0,
        zero_point: int = 0,
        layout: str = "NHWC",
        bricks: bool = False,
        name: str = "constant",
    ) -> GraphTensor:
        """A tensor of these stored values, among the constants. By default it has their type."""
        array = np.atleast_1d(numbers(values, "a constant"))
        quantisation = Quantisation.checked(array.dtype if dtype is None else dtype, scale, zero_point)
        array = integers(array, f"the values of an {quantisation.dtype} constant", *quantisation.limits)
        tensor = self._tensor(name, array.shape, quantisation, layout, Storage.BRICKS if bricks else None)
        if bricks:
            rows = array.transpose(tensor.axes).reshape(-1, *(1, *tensor.nhwc)[-2:])
            rows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % BRICK)])
            array = rows.reshape(*rows.shape[:2], -1, BRICK).swapaxes(1, 2)
        tensor.own.home.content = array.astype(tensor.dtype).tobytes()
        return tensor

    @contextmanager
    def cascade(self, stripe_height: int) -> Iterator[None]:
        """Run the layers of a `with` block in stripes of this many rows of the last one's result.

        The others' results pass through rolling buffers, and cannot be used after the block.
        """
        self._outside_cascade("another cascade")
        self._stripe_height = whole(stripe_height, "the stripe height")
        steps = None
        try:
            yield
            steps = [cascade(self._cascaded, self._stripe_height)] if self._cascaded else []
        finally:  # after an error, the layers still stand, one by one
            self._steps += steps or (GraphStep((task,)) for task in self._cascaded)
            self._cascaded, self._stripe_height = [], 0

    def _outside_cascade(self, what: str) -> None:
        if self._stripe_height:
            raise UsageError(f"a cascade runs row by row, and cannot hold {what}; end the `with` block first")

    def _check(self, *tensors: object) -> None:
        for tensor in tensors:
            if not isinstance(tensor, GraphTensor):
                kind = type(tensor).__name__
                raise UsageError(f"expected a tensor from input(), constant() or an operator, not a {kind}")
            if tensor.owner is not self:
                raise UsageError(f"{tensor.name!r} belongs to another builder")
            if tensor.view.home.staging:
                raise UsageError(
                    f"{tensor.name!r} only ever exists as a few rows in a rolling buffer;"
                    " end the cascade with it, or use it inside the cascade"
                )

    def _tensor(
        self,
        name: str,
        shape: Sequence[int],
        quantisation: Quantisation,
        layout: str,
        storage: Storage | None = None,
    ) -> GraphTensor:
        shape, layout = wholes(shape, "the sizes in a shape"), choice(layout, "the layout", *LAYOUTS)
        least = 3 if layout == "NCHW" else 1
        if not least <= len(shape) <= MAX_RANK:
            raise UsageError(
                f"an {layout} tensor has {least} to {MAX_RANK} axes, and {shape} has {len(shape)}"
            )
        if math.prod(shape) > LIMITS.elements:
            raise UsageError(
                f"a tensor can have {LIMITS.elements:,} elements, and {shape} has {math.prod(shape):,}"
            )
        return GraphTensor(str(name), shape, quantisation, layout, storage or host_storage(layout), self)

    def _result(
        self,
        operator: str,
        shape: Sequence[int],
        like: GraphTensor,
        options: Mapping[str, Any],
        allowed: type = Options,
        *,
        layout: str | None = None,
        storage: Storage | None = Storage.PIXELS,
    ) -> GraphTensor:
        """A new tensor, which is as `like` is wherever the options do not say otherwise."""
        if unknown := [option for option in options if option not in allowed.__annotations__]:
            known = ", ".join(allowed.__annotations__)
            raise UsageError(f"{operator}() has no option {unknown[0]!r}; it has {known}")
        dtype = stored_type(options.get("dtype", like.dtype))
        zero_point = options.get("zero_point", like.zero_point if dtype == like.dtype else 0)
        quantisation = Quantisation.checked(dtype, options.get("scale", like.scale), zero_point)
        name = options.get("name") or f"{operator}_{self._layers}"
        storage = Storage.BRICKS if options.get("bricks") else storage
        return self._tensor(name, shape, quantisation, layout or like.layout, storage)

    def _run(
        self, operator: str, result: GraphTensor, tasks: Sequence[Task], options: Mapping[str, Any]
    ) -> GraphTensor:
        """Record an operator's tasks, once it is certain that the NPU can do them."""
        layer = Layer(self._layers, result.name, operator.upper())
        tasks = [replace(self._configured(task, options), layer=layer) for task in tasks]
        for task in tasks:
            self._try(task)
        self._layers += 1
        if self._stripe_height:
            self._cascaded += tasks
        elif tasks:
            self._steps.append(GraphStep(tuple(tasks)))
        return result

    def _configured(self, task: Task, options: Mapping[str, Any]) -> Task:
        if (block := options.get("block")) is not None:
            block = Shape4D(1, *wholes(block, "the block's height, width and depth", 3))
        return replace(task, clamp=task.ofm.quantisation.clamp(options.get("activation")), block=block)

    def _first_stripe(self, ofm: GraphTensor) -> Stripe | None:
        """None outside a cascade. Inside one, the result must suit it."""
        if not self._stripe_height:
            return None
        first = self._cascaded[0].ofm if self._cascaded else ofm
        if ofm.rank < 3 or (ofm.shape[:-3], ofm.layout) != (first.shape[:-3], first.layout):
            raise UsageError(
                f"the layers of a cascade must give images of one layout and batch, unlike {ofm}"
            )
        return Stripe((0,) * (ofm.rank - 3), (0, min(self._stripe_height, ofm.nhwc[-3])))

    def _try(self, task: Task) -> None:
        """Assemble a task's first operation, so that what no register can hold is refused now."""
        operations = Lowering(self.npu).task(task, self._first_stripe(task.ofm))
        kernel = next(operation for operation in operations if isinstance(operation, Kernel))
        for role, feature_map, _ in kernel.maps():
            if max(feature_map.shape) > LONGEST_AXIS:
                raise UsageError(
                    f"one operation can take {LONGEST_AXIS:,} rows, columns and channels, and this {role} is"
                    f" {feature_map.shape}; split() it"
                )
        isa.assemble([kernel], self.npu)

    def _stored(self, x: GraphTensor, storage: Storage) -> GraphTensor:
        """A copy of a tensor, made once. An open cascade runs after it."""
        if (x, storage) not in self._copies:
            self._copies[x, storage], step = self._copy_step(x, storage, self._layers)
            self._steps.append(step)
            self._layers += 1
        return self._copies[x, storage]

    def _copy_step(self, x: GraphTensor, storage: Storage, layer: int) -> tuple[GraphTensor, GraphStep]:
        """A copy that the user did not ask for, and the step that makes it."""
        copy = self._tensor(x.name, x.shape, x.quantisation, x.layout, storage)
        return copy, GraphStep((replace(copy_task(x, copy), layer=Layer(layer, x.name, "COPY")),))

    def _pixels(self, x: GraphTensor) -> GraphTensor:
        """The tensor with its channels innermost, as a window needs them."""
        return self._stored(x, Storage.PIXELS) if x.storage is Storage.PLANES else x

    def _row_by_row(self, x: GraphTensor) -> GraphTensor:
        """The input of an operator that needs its channels innermost only in a cascade."""
        return self._pixels(x) if self._stripe_height else x
