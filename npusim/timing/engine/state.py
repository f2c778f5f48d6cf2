"""All that changes while the engine runs. Each class is a record of integers that starts as zeros."""

from typing import Annotated

from npusim.hardware.npu import MOST_OUTSTANDING, MOST_PORTS
from npusim.timing.engine.tables import MEMORIES, Config, MapRecord, MemoryTiming, Work

# The units. Those up to the OFM are the channels of the DMA controller, and the last two of these write.
COMMANDS, WEIGHTS, SCALES, IFM, STREAM, DMA_READ, DMA_WRITE, OFM, PARSER, DECODER, MAC, OUTPUT = range(12)
CHANNELS, UNITS = OFM + 1, OUTPUT + 1

# Their states.
(
    IDLE,  # has no operation
    WORKING,
    AWAITS_INPUT,  # the buffer that it reads from is empty
    AWAITS_ROOM,  # the buffer that it fills is full
    AWAITS_ANSWERS,  # a channel has as many beats outstanding as it may, or must see them all answered
    AWAITS_PORT,  # a channel has a request at a port
    AWAITS_BLOCKDEP,  # a job reads what an earlier operation has yet to write
    AWAITS_WEIGHTS,
    AWAITS_SCALES,
    AWAITS_STREAM,
    AWAITS_KERNELS,  # the parser is held by a wait or a full queue
    AWAITS_DMAS,
) = range(12)

# What a cycle can be spent on, in the order of `Cause`.
(
    BY_MAC,
    BY_OUTPUT,
    BY_DECODER,
    BY_SRAM_BANDWIDTH,
    BY_SRAM_LATENCY,
    BY_EXT_BANDWIDTH,
    BY_EXT_LATENCY,
    BY_DMA,
    BY_DEPENDENCY,
    BY_COMMANDS,
    CAUSES,
) = range(11)

# An operation's operands, as its traffic is counted.
OF_IFM, OF_IFM2, OF_OFM, OF_WEIGHTS, OF_SCALES, OF_COMMANDS, OPERANDS = range(7)

# What the parser can hand over, and why the engine returns to it.
NOTHING, LINK, KERNEL, DMA = range(4)  # a link is a kernel that a later one of its chain completes
GRANTED, PAUSED, DEADLOCK, OVERLONG_CHAIN = range(4)

# Sizes of arrays, none of which changes a result.
SCHEDULED = MOST_OUTSTANDING * MOST_PORTS  # changes of one Progress that lie in the future
BANKS = 8  # twice the operations that either queue can have
STREAMED = 8  # inputs of a chain: two for each of its four links
WALKS = 128  # in a strip of all those inputs
LOGGED = 4096  # spans that are kept until Python takes them


class Progress:
    """A count that only rises, with the changes to it that are already scheduled."""

    level: int  # that it is known to have reached
    goal: int  # that it will have reached after the last change,
    goal_time: int  # and when
    head: int
    tail: int
    waiter: int  # one more than the first unit that waits for more than the goal; 0 for none
    wanted: int
    changes: Annotated[list[int], 2 * SCHEDULED]  # a ring of levels, each with its time


class Fifo:
    """Counts all that has ever been put in and taken out."""

    capacity: int
    filled: Progress
    freed: Progress


class UnitState:
    state: int
    alarm: int  # when its next turn is, with its number in the low bits
    next_waiter: int
    operations: int  # how many it has begun, of its queue
    number: int  # of the last of these, among the stream's operations
    active: int  # cycles, as the PMU counts them


class LatchedMap:
    """A map of an operation that has been issued."""

    map: MapRecord
    tiles: Annotated[list[int], 4]
    number: int
    kind: int


class Bank:
    """The registers of an operation or a chain, from its issue to its end."""

    number: int
    work: Work  # of its first link
    last: Work
    ifm: LatchedMap
    ofm: LatchedMap
    streamed: Annotated[list[LatchedMap], STREAMED]
    streamed_count: int
    streamed_item: int  # bytes that are streamed for each element of the result
    output_pace: int
    weights: Annotated[list[int], 4]
    scales: Annotated[list[int], 4]
    earlier_blocks: int
    reconfigures: int  # whether it takes banks of the SHRAM that the operation before has another use for


class OperationQueue:
    issued: Progress
    finished: Progress
    banks: Annotated[list[Bank], BANKS]


class Block:
    """A unit's place among the blocks of an operation. It has none while `height` is 0."""

    index: int
    y: int
    x: int
    c: int
    height: int
    width: int
    depth: int
    space: int  # in the accumulators, once that has been worked out


class BlockJob:
    """A unit's place among the jobs of an operation: one slice of the IFM's depth under one sub-kernel."""

    block: Block
    slice: int
    slices: int
    tap_y: int
    tap_x: int
    kept: int  # slices that the block before left in the IFM buffer,
    keeping: int  # and those that this one leaves
    taps: int
    c: int
    depth: int
    top: int
    bottom: int
    left: int
    right: int
    space: int  # in the IFM buffer
    is_first: int  # of its block
    is_last: int
    begins: int  # whether BLOCKDEP counts it
    loads: int  # whether it brings its IFM into the buffer,
    frees: int  # and whether it is the last to use that


class Walk:
    """Runs of bytes at a constant distance, which a channel has yet to cut into bursts."""

    address: int
    left: int  # of the run in hand
    length: int
    runs: int
    gap: int
    memory: int
    pace: int
    number: int
    kind: int


class Burst:
    length: int  # bytes; 0 if the channel has none in hand
    beats: int
    walk: int
    memory: int
    lane: int
    adapter: int
    position: int  # in the channel's buffer, of its end


class ChannelState:
    """Moves one transfer after another between a memory and a buffer."""

    burst: Burst
    start: int  # of the transfer, in the buffer
    end: int
    remaining: int  # bytes of the transfer
    walk_count: int
    turn: int
    next_in_line: int  # one more than the channel behind it at a port
    ready: int  # when it may make its next request
    answered: int  # when all its requests so far will be
    requested: int  # beats
    window: int  # beats that it can have outstanding; 0 if only its buffer limits them
    cause: int  # of the last burst's delay
    # Its place in the operation, as far as each channel needs these.
    job: BlockJob
    jobs: int  # of the operation, as BLOCKDEP counts them
    loads: int  # jobs that have ever brought an IFM
    is_begun: int  # whether the job is
    is_ahead: int  # whether it is being read before the IFM buffer has room for it
    requested_before: int  # beats, when it began
    job_bytes: int  # that it has asked for
    passes: int  # over the weights or scales
    row: int
    rows: int
    column: int
    c: int
    origin: int  # in the buffer, of the job or block
    box: Annotated[list[int], 6]
    walks: Annotated[list[Walk], WALKS]
    returned: Progress  # beats


class Slots:
    """For outstanding bursts. They come free in the order of the ring."""

    limit: int
    turn: int
    latest: int  # when all are free
    free_at: Annotated[list[int], MOST_OUTSTANDING]


class Lane:
    """The read or the write side of an AXI port."""

    first_in_line: int  # one more than the channel whose request is the oldest; 0 for none
    last_in_line: int
    window: int  # beats that it and its like together can have outstanding; 0 for no limit
    free: int  # when it can take another request,
    data_free: int  # and move another beat
    refused_until: int
    slots: Slots


class Adapter:
    """Where one AXI port meets one memory."""

    timing: MemoryTiming
    period_end: int
    spent: int  # of this period's allowance
    exhausted: int  # whether the period before had none to spare
    free: int  # when the memory has moved all the beats that it has accepted,
    fraction: int  # and the part of a cycle beyond that
    slot_free: Annotated[list[int], 2]  # when it can take another read, and another write
    beats: Annotated[list[int], CHANNELS]
    bursts: Annotated[list[int], CHANNELS]
    slots: Annotated[list[Slots], 2]


class Request:
    """From the parser: what to issue now, how far to read on, and what to wait for there."""

    issue: int
    template: int
    number: int  # of the operation that it reads up to, which follows any that it issues
    position: int  # in the commands
    kernels_finished: int
    kernels_dispatched: int
    dmas_finished: int
    until: int  # the engine pauses here at the latest


class DecoderState:
    blocks_left: int  # weight blocks, of the operation
    blocks: int  # ever decoded
    in_pass: int
    origin: int  # in the weight buffer, of the pass
    position: int
    pace: int


class MacState:
    job: BlockJob
    c: int  # of the weight block: the first of its channels within the job's slice of the IFM,
    group: int  # the first of its channels within the OFM block,
    tap: int  # and the first of its taps
    row: int
    row_cycles: int
    ifm_filled: int
    ifm_freed: int
    accumulated: int  # before this block
    weight_blocks: int


class OutputState:
    block: Block
    c: int  # of the piece, within the block
    pixel: int
    accumulated: int  # before this block
    streamed: int
    scales: int  # before this patch
    produced: int


class Span:
    """Some cycles of one unit on one operation, for the trace."""

    unit: int  # UNITS where it tells a cause
    number: int
    detail: int  # a block, a memory or a cause
    start: int
    end: int
    amount: int  # cycles of work, or beats


class Engine:
    request: Request
    now: int
    events: int
    command_bytes: int
    trace_cycles: int  # the longest span of transfers; 0 if nothing is traced
    logged: int
    config: Config
    units: Annotated[list[UnitState], UNITS]
    position: int  # that the parser has reached
    is_chaining: int
    blocks: int  # of all the kernels issued
    sram_requested: int  # beats
    decoder: DecoderState
    mac: MacState
    output: OutputState
    spans: Annotated[list[Span], UNITS + 1]
    channels: Annotated[list[ChannelState], CHANNELS]
    buffers: Annotated[list[Fifo], CHANNELS]  # the DMA's writes use that of its reads
    decoded: Fifo  # in weight blocks
    accumulators: Fifo
    started: Progress  # kernels whose first job has been let through,
    dispatched: Progress  # and those whose last job has
    jobs_freed: Progress
    drained: Progress  # blocks that have left the output stage,
    written: Progress  # and those that memory has answered
    sram_returned: Progress  # beats
    kernels: OperationQueue
    dmas: OperationQueue
    lanes: Annotated[list[Lane], 3 * MOST_PORTS * 2]
    adapters: Annotated[list[Adapter], MEMORIES * MOST_PORTS]
    log: Annotated[list[Span], LOGGED]


class Tally:
    """What became of one operation."""

    causes: Annotated[list[int], CAUSES]
    beats: Annotated[list[int], OPERANDS]
    mac_active: int
    issued: int
    finished: int
