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

# A launch's function is a value of Function, or one of these.
COPY = 0  # moves bytes, as a DMA does
PASS = -1  # outputs its IFM as it is staged
PASS_BYTES = -2  # outputs its IFM's bytes as they are, or through a table
REDUCE_MAX = -3  # over depth

PADDING = -1  # the address of a pixel that is not in memory
SCATTERED, ADJOINING, REPEATED = range(3)  # how the channels of each brick lie; the last is a broadcast

# The form of an output stage: what becomes of its clamped values.
STORED = 0  # they go to adjoining channels of the OFM
TRANSLATED = 1  # the same, as bytes, through a table of bytes
GENERAL = 2  # any table, and any OFM

TILE = 64  # pixels whose accumulators are held at once, at the start of `work`
STRIP_PIXELS, STRIP_BRICKS = 8, 2  # those whose sums a MAC kernel holds in registers, at most
RUN_STEP = 4 * BRICK  # elements that are staged at once, where pixels adjoin
TAP = 4  # bytes of staged IFM, and of each channel's weights, in one dot product
NARROW, WIDE = 4 * BRICK, 8 * BRICK  # bytes in one pixel's brick of 32-bit values, and of 64-bit ones
SCRATCH = TILE * STRIP_BRICKS * (NARROW + WIDE)  # a spare brick in `work`, past the accumulators
STAGED = SCRATCH + WIDE  # where the operands begin
SLACK = 8 * RUN_STEP  # spare bytes after every array, since the kernels access whole bricks and steps
LINE = 64  # bytes in a cache line

# A brick's scale for 32-bit values, which `core.lower.scaling.narrow` explains.
NARROW_SCALE = np.dtype(
    [
        *((name, np.int32, BRICK) for name in ("left", "multiplier", "zero", "right")),
        ("addend", np.int64, BRICK),
    ]
)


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
    spacing: int = ADJOINING


class Input(NamedTuple):
    """An operand, and the copy of it that is staged in `work`, as a plane of pixels for each brick."""

    source: Map = Map()
    runs: int = -1  # table, if pixels adjoin as they are staged: for each, where its run of them ends
    sign: int = 0  # a staged element is ((its bits ^ sign) + offset) << left
    offset: int = 0
    left: int = 0
    fill: int = 0  # what padding is staged as
    width: int = 0  # bytes in a staged element; 0 for no operand, or for bytes that are read where they lie
    at: int = 0  # where the staged pixels begin
    lanes: int = 0  # elements in a staged pixel
    pitch: int = 0  # bytes from one staged pixel to the next
    plane: int = 0  # and from one plane to the next
    spans: int = 0  # table: for each band, the first pixel to stage and the end
    origins: int = 0  # table: for each output pixel, the first pixel that it reads
    brick_step: int = 0  # staged bytes from one output brick's inputs to the next's
    scale: int = -1  # table, if values are scaled: a NARROW_SCALE, or for 64 bits, a row of `wide`
    mask: int = -1


class Output(NamedTuple):
    ofm: Map = Map()
    scales: int = 0  # table: for each brick, a NARROW_SCALE, or the six rows of `wide_rows`
    scales_step: int = 0  # 0 where all bricks share one
    rounding: int = 0
    shifts: int = 0  # whether a narrow scale shifts to the left
    multiplies: int = 0  # whether a scale does more than shift
    form: int = GENERAL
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
    narrow: int = 0  # whether the accumulators have 32 bits, rather than 64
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
