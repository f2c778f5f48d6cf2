"""Where a box of a kernel's result finds its inputs, and where it puts its output."""

from dataclasses import dataclass, replace

import numpy as np

from npusim.core import sampling
from npusim.core.address_space import AddressSpace, accumulators
from npusim.core.addresses import Addresses, addresses
from npusim.core.jobs import PADDING, Ints
from npusim.core.sampling import Sampling
from npusim.core.staging import Staged
from npusim.errors import StreamError
from npusim.geometry import Box
from npusim.operations import ChainBuffer, FeatureMap, Function, Kernel, Operand, OutputStage, Scalar, Start
from npusim.program import Stream

_INT32 = np.iinfo(np.int32)
_NEUTRAL = {  # padding never wins
    Function.MAX_POOL: _INT32.min,
    Function.MIN_POOL: _INT32.max,
    Function.ARGMAX_X: _INT32.min,
    Function.ARGMAX_Y: _INT32.min,
}
_UNUSED = Operand(Scalar(0, np.dtype(np.int32)))  # the second operand of a unary function


@dataclass(frozen=True)
class Operands:
    space: AddressSpace
    stream: Stream
    kernel: Kernel
    box: Box

    def ifm(self) -> Staged | None:
        kernel = self.kernel
        if kernel.ifm is None:
            return None
        how = sampling.sample_ifm(kernel, kernel.ifm.source.shape, self.box)
        return self._staged(kernel.ifm, how, fill=_NEUTRAL.get(kernel.function, 0))

    def ifm2(self) -> Staged | None:
        function, operand = self.kernel.function, self.kernel.ifm2 or _UNUSED
        if function is Function.MATMUL:
            how = sampling.sample_matrices(operand.source.shape, self.box)
            return self._staged(operand, how, axes=(0, 2, 1))
        return self._pointwise(operand) if function.is_elementwise else None

    def start(self) -> Staged | None:
        """The accumulators' starting values."""
        kernel, function = self.kernel, self.kernel.function
        if kernel.start is Start.ZERO:
            return None
        if function in (Function.ARGMAX_X, Function.ARGMAX_Y):
            raise StreamError(f"no rule is known for {function.name} with a starting value", kernel.offset)
        start = kernel.ifm2 if kernel.start is Start.IFM2 and kernel.ifm2 else Operand(accumulators(kernel))
        return replace(self._pointwise(start), width=8)

    def ofm(self, stage: OutputStage) -> Addresses:
        coordinates = [np.arange(*span) for span in (self.box.h, self.box.w, self.box.c)]
        if stage.reverse is not None:
            axis = stage.axes[stage.reverse]
            coordinates[axis] = self.kernel.shape[1 + axis] - 1 - coordinates[axis]
        return self._addresses(stage.ofm, tuple(coordinates), stage.axes)

    def _pointwise(self, operand: Operand) -> Staged:
        return self._staged(operand, sampling.sample_pointwise(operand.source.shape, self.box))

    def _staged(
        self, operand: Operand, how: Sampling, fill: int = 0, axes: tuple[int, ...] = (0, 1, 2)
    ) -> Staged:
        """As int32, less its zero point."""
        place, offset = operand.source, -operand.zero_point
        if isinstance(place, Scalar):  # it is all padding
            source, fill = Addresses(np.full(how.pixels, PADDING), how.channels, 1), place.value + offset
        else:
            source = self._addresses(place, (how.y.sources, how.x.sources, how.channels), axes)
        return Staged(how, source, place.dtype, 4, offset, fill, operand.scaler, operand.mask)

    def _addresses(
        self, place: FeatureMap | ChainBuffer, coordinates: tuple[Ints, ...], axes: tuple[int, ...]
    ) -> Addresses:
        feature_map = self.space.mapped(place)
        try:
            return addresses(feature_map, self.space.base(self.stream, feature_map.region), coordinates, axes)
        except ValueError as error:
            raise StreamError(str(error), self.kernel.offset) from None
