"""What lowering hands to the kernels: a record of integers for each launch, and tables that they point into.

A launch reads and writes `memory`, uses `work` as scratch, and finds its constants in `tables`.
All geometry is in tables of int32 offsets, so no kernel knows of tiles, strides, padding or transposition.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from npusim.jit import record
from npusim.operations import BRICK

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]

COPY = 0  # the function of a DMA; the others are values of Function
PADDING = -1  # the address of a pixel that is not in memory
TILE = 64  # pixels whose accumulators are held at once, at the start of `work`
STRIP = 8  # pixels whose sums a MAC kernel holds in registers, at most
TAP = 4  # bytes of staged IFM, and of each channel's weights, in one dot product
ACCUMULATOR = 8 * BRICK  # bytes for one pixel's brick
SLACK = 2 * ACCUMULATOR  # spare bytes after every array, so that a partial brick can be accessed whole
LINE = 64  # bytes in a cache line


def aligned_zeros(size: int) -> Bytes:
    """At least `size` bytes, starting on a cache line, with the slack that the kernels rely on."""
    raw = np.zeros(size + SLACK + LINE, np.uint8)
    return raw[-raw.ctypes.data % LINE :]


class Map(NamedTuple):
    """A box of a feature map. An element lies at its pixel's address plus its channel's offset."""

    pixels: int = 0  # table
    channels: int = 0  # table
    depth: int = 0
    size: int = 0  # bytes in an element
    contiguous: int = 0  # whether the channels of each brick adjoin


class Input(NamedTuple):
    """An operand, and the dense copy of it that is staged in `work`."""

    source: Map = Map()
    dense: int = 0  # whether all of a pixel's channels adjoin
    runs: int = 0  # if so, a table: for each pixel, where the run of pixels that adjoin it ends
    sign: int = 0  # a staged element is (its bits ^ sign) + offset
    offset: int = 0
    fill: int = 0  # what padding is staged as
    width: int = 0  # bytes in a staged element; 0 where the launch has no such operand
    at: int = 0  # where the staged pixels begin
    spans: int = 0  # table: for each band, the first pixel to stage and the end
    origins: int = 0  # table: for each output pixel, the first staged pixel that it reads
    brick_step: int = 0  # staged bytes from one output brick's inputs to the next's
    scaled: int = 0  # if so, a value becomes (value * multiplier + the nudge for its sign) >> shift
    multiplier: int = 1
    nudge: int = 0
    nudge_negative: int = 0
    shift: int = 0
    mask: int = -1


class Output(NamedTuple):
    ofm: Map = Map()
    scales: int = 0  # table: for each brick, lanes of bias, multiplier, both nudges, shift and correction
    scales_step: int = 0  # 0 where all bricks share one
    rounding: int = 0
    plain: int = 0  # whether values fit in 32 bits before and after scaling, and become contiguous bytes
    accumulator_bits: int = 64
    zero_point: int = 0
    sum_bits: int = 64  # of the sum with the zero point
    low: int = 0
    high: int = 0
    lookup: int = 0  # a value of Lookup, or 0
    fraction_bits: int = 0
    entries: int = 0  # the lookup table's place
    built_in: int = 0  # whether that is in `tables` rather than `memory`
    entry_size: int = 0
    first_index: int = 0
    least: int = 0  # the range of the result of tanh or sigmoid
    most: int = 0


class Copy(NamedTuple):
    sources: int = 0  # table
    destinations: int = 0  # table
    ranges: int = 0
    length: int = 0
    indices: int = 0  # table of their addresses
    limit: int = -1  # the highest index allowed; negative where there are no indices
    source_step: int = 0  # bytes for each unit of an index
    destination_step: int = 0


class Bands(NamedTuple):
    """A launch's output pixels, in runs whose inputs fit the CPU's cache."""

    pixels: int = 0
    pixels_each: int = 0


class Launch(NamedTuple):
    """A DMA, or a box of a kernel operation's result."""

    function: int
    bands: Bands = Bands()
    ifm: Input = Input()
    ifm2: Input = Input()
    start: Input = Input()  # the accumulators' starting values
    taps: int = 0  # table: staged bytes from an origin to each thing that is read
    tap_count: int = 0
    taps_per_sum: int = 0  # how many can be summed in 32 bits
    weights: int = 0  # table: lanes for each brick and tap, or for a pool, integers for each pixel
    output: Output = Output()
    copy: Copy = Copy()


class Call(NamedTuple):
    """A launch to run, with its feature maps moved by these many bytes."""

    launch: int
    ifm: int = 0
    ifm2: int = 0
    ofm: int = 0
    start: int = 0


LAUNCH, CALL = record(Launch), record(Call)
