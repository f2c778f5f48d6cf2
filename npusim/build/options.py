"""The keyword options that operators share."""

from collections.abc import Sequence
from typing import TypedDict

from numpy.typing import ArrayLike, DTypeLike

from npusim.build.quantisation import Activation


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
