"""What the engine is given, as records of integers: the hardware, and a record for each template."""

from typing import Annotated, NamedTuple

ONE = 1 << 16  # in fixed point, which is how paces and fractions of a beat are held

Four = Annotated[tuple[int, ...], 4]
Pair = Annotated[tuple[int, int], 2]  # for reads, then for writes

NHWC, BRICKS, RANGES = range(3)  # layouts; in the last, nothing travels together with its neighbour
SAME_BOX, RESAMPLED, MATRIX = range(3)  # what a streamed input has to give for a box of the result
SRAM, EXT, INSIDE = range(3)  # kinds of port; the last leads to the NPU's own memory

COMMAND_REGION = 9  # follows the eight regions of a stream and the internal one
MEMORIES = COMMAND_REGION + 1  # at most, in one run


class MapRecord:
    """A feature map, or one side of a DMA, whose ranges are its pixels."""

    item: int  # bytes in an element; 0 where the operation has no such map in memory
    region: int
    layout: int
    height: int
    width: int
    depth: int
    stride_y: int
    stride_x: int
    stride_c: int
    left_width: int  # of tiles 0 and 2
    top_heights: Pair  # of tiles 0 and 1
    tiles: Four  # their addresses, relative to slots
    pace: int  # the fewest cycles in which a byte can be taken in
    role: int  # of a streamed input


class Streams:
    """Weights or scales, which are read from start to end for each patch of pixels."""

    total: int  # bytes
    region: int
    addresses: Four  # relative to slots
    lengths: Four


class AxisRecord(NamedTuple):
    """Tap t of output i reads the input at (i * step + offset + t * dilation) // unit."""

    step: int = 1
    offset: int = 0
    unit: int = 1
    taps: int = 1
    dilation: int = 1
    sub_taps: int = 1  # in a whole sub-kernel


class Shape3D:
    height: int
    width: int
    depth: int


class WeightBlock(NamedTuple):
    """What the MAC array holds while it sweeps a block's microblocks: some taps of some IFM channels."""

    taps: int = 1
    depth: int = 1
    lanes: int = 1  # IFM channels that are multiplied at once
    tap_cycles: int = 1
    cycle_multiple: int = 1
    weights: int = 0  # with filler
    in_pass: int = 0  # how many of these the weight streams hold


class Work:
    """A template. A DMA has only its maps: the source, the indices and the destination."""

    ifm: MapRecord
    ifm2: MapRecord
    ofm: MapRecord
    weights: Streams
    scales: Streams
    uses_array: int
    shape: Shape3D
    block: Shape3D
    microblock: Shape3D  # of all cores together
    patches: int  # of pixels, each with a block for every part of the depth
    blockdep: int
    y: AxisRecord
    x: AxisRecord
    ifm_depth: int  # 0 unless the operation sums over it
    ifm_slice: int
    ifm_item: int
    accumulator_item: int
    weight_block: WeightBlock
    fast_weights: int
    decoders: int  # that have a stream
    piece: int  # channels that the output stage finishes for a whole block before it takes the next
    output_pace: int  # cycles for an element
    axes: Annotated[tuple[int, int, int], 3]
    reverse: int  # an axis, or -1
    ifm_end: int  # in banks of a U55's or U65's SHRAM
    accumulator_start: int


class MemoryTiming(NamedTuple):
    kind: int = INSIDE
    is_external: int = 0  # as a cause names it, which is its port's kind unless a U55 writes to external RAM
    ports: int = 1
    burst_bytes: int = 64
    latency: Pair = (0, 0)
    limits: Pair = (0, 0)  # on the bursts outstanding at each port; 0 for none
    beat_pace: int = 0  # the cycles that it takes over a beat; 0 if it keeps up with the bus
    period: int = 0  # of a timing adapter's pulse; 0 for none
    pulse_on: int = 0
    phase: int = 0  # cycles of the first period that pass before the NPU starts
    allowance: int = 0  # beats for each period
    repays: int = 0  # whether beats beyond the allowance are taken from the next period's


class Config(NamedTuple):
    """Sizes are bytes, unless they say beats. `constants.py` says what the delays are."""

    is_u85: int
    cores: int
    beat_shift: int
    limits: Annotated[tuple[int, ...], 6]  # on the reads and the writes outstanding, at each kind of port
    sram_window_beats: int  # that the SRAM ports together can have outstanding; 0 for no limit
    command_buffer: int
    weight_buffer: int
    fast_weight_buffer: int
    scale_beats: int
    scale_store: int
    ifm_beats: int
    ifm_buffer: int
    ifm_unit_bricks: int
    ifm_jobs: int
    stream_beats: int
    stream_buffer: int
    strip: int
    dma_buffer: int
    accumulators: int
    output_buffer: int
    output_step: int
    output_width: int
    output_depth: int
    decoder_step: int
    decode_pace: int  # the fewest cycles in which one standard decoder takes in a byte,
    zero_pace: int  # and the fewest and the most in which it gives a weight
    weight_pace: int
    fast_byte_pace: int
    fast_weight_pace: int
    mac_pace: int  # cycles for each of those that the hardware takes
    issue: int
    delay: int
    job: int
    release: int
    operation: int
    drain: int
    block: int
    fetch: int
    homes: Annotated[tuple[int, ...], MEMORIES]  # the memory of each region
    memories: Annotated[list[MemoryTiming], MEMORIES]
