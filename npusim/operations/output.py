"""The output stage: add the bias, scale, add the zero point, clamp, look up, store."""

from enum import Enum, auto

from msgspec import Struct

from npusim.geometry import Box
from npusim.operations.feature_map import ChainBuffer, DType, FeatureMap
from npusim.operations.ranges import Ranges


class Rounding(Enum):
    DOUBLE = auto()  # TFLite's two steps; the second takes ties away from zero
    DOUBLE_ASYMMETRIC = auto()  # two steps, both taking ties upwards
    NATURAL = auto()  # ties upwards
    SYMMETRIC = auto()  # ties away from zero
    TOWARD_ZERO = auto()
    FLOOR = auto()


class Scaler(Struct, frozen=True):
    """value * multiplier / 2^shift, rounded. Double rounding first rounds at bit 31 - `dbl_rnd`."""

    multiplier: int = 1  # unsigned, up to 32 bits
    shift: int = 0
    rounding: Rounding = Rounding.NATURAL
    dbl_rnd: int = 0


class ScaleRecords(Struct, frozen=True):
    """A bias, a multiplier and a shift for each output channel. Streams take the channels in turn."""

    streams: tuple[Ranges, ...]
    bias_bytes: int  # of the 10 in a record: 5 on U55 and U65, and 4 or 6 on U85
    bias_only: bool = False  # the stage's own scaler applies, not the records'


class Lookup(Enum):
    DIRECT = auto()  # 256 entries, the first for the lowest 8-bit value
    LINEAR = auto()  # 512 int16 pairs (base, slope), with 7 fraction bits, rounded back to 16 bits
    LINEAR_WIDE = auto()  # the same, keeping the fraction bits
    TANH = auto()  # 512 pairs, with 8 fraction bits
    SIGMOID = auto()  # 512 pairs, with 9 fraction bits


class Table(Struct, frozen=True):
    lookup: Lookup
    entries: Ranges | bytes  # in the internal region, or built into the hardware
    entry_type: DType
    first_index: int  # the value that selects entry 0 of a direct table: -128 or 0
    clamp: tuple[int, int] | None = None  # of the result, for tanh and sigmoid


class OutputStage(Struct, frozen=True):
    """Whatever the clamp and table leave is truncated to the OFM's type: saturation is a clamp."""

    ofm: FeatureMap | ChainBuffer
    scaler: Scaler = Scaler()
    records: ScaleRecords | None = None
    zero_point: int = 0
    clamp: tuple[int, int] | None = None
    table: Table | None = None
    axes: tuple[int, int, int] = (0, 1, 2)  # which of the result's H, W and C lies along each axis of the OFM
    reverse: int | None = None  # the axis of the OFM that is stored backwards
    wraps: bool = False  # whether only 32 bits of the sum with the zero point reach the clamp

    @property
    def reorders(self) -> bool:
        """Whether the result is transposed or reversed as it is stored."""
        return self.axes != (0, 1, 2) or self.reverse is not None

    def ofm_box(self, box: Box) -> Box:
        """Where a box of the result lands in the OFM."""
        if not self.reorders:
            return box
        spans = [(box.h, box.w, box.c)[axis] for axis in self.axes]
        if self.reverse is not None:
            size, (start, end) = self.ofm.shape[1 + self.reverse], spans[self.reverse]
            spans[self.reverse] = size - end, size - start
        return Box.spanning(*spans)
