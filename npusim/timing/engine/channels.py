"""The channels of the DMA controller, which cut transfers into bursts; and those that need no geometry."""

from collections.abc import Sequence

from npusim.jit import inline, kernel
from npusim.operations import BRICK
from npusim.timing.engine import axi
from npusim.timing.engine.events import greater, lesser, post, sleep, trace, waits
from npusim.timing.engine.state import (
    AWAITS_ANSWERS,
    AWAITS_BLOCKDEP,
    AWAITS_INPUT,
    AWAITS_PORT,
    AWAITS_ROOM,
    COMMANDS,
    DMA_WRITE,
    OF_SCALES,
    OF_WEIGHTS,
    SCALES,
    WEIGHTS,
    WORKING,
    ChannelState,
    Engine,
    LatchedMap,
    Tally,
)
from npusim.timing.engine.tables import BRICKS, ONE, RANGES
from npusim.timing.engine.traversal import bank_of, takes_operation
from npusim.weights.scales import RECORD_BYTES

SHORT_BURST_BYTES = 64  # of commands and scales


@inline
def has_moved(engine: Engine, unit: int, tallies: Sequence[Tally]) -> bool:
    """Request the bursts of a channel's transfer, one a cycle. Tells whether none is left."""
    channel, buffer = engine.channels[unit], engine.buffers[unit - (unit == DMA_WRITE)]
    burst, writes = channel.burst, unit >= DMA_WRITE
    while True:
        if engine.units[unit].state != AWAITS_PORT:
            if not burst.length:
                if not channel.remaining:
                    return True
                _cut_burst(engine, unit, channel)
            if writes:
                if waits(engine, unit, AWAITS_INPUT, buffer.filled, burst.position):
                    return False
            elif waits(engine, unit, AWAITS_ROOM, buffer.freed, burst.position - buffer.capacity):
                return False
            returned = channel.requested + burst.beats - channel.window
            if channel.window and waits(engine, unit, AWAITS_ANSWERS, channel.returned, returned):
                return False
            if channel.ready > engine.now + 1:
                sleep(engine, unit, AWAITS_ANSWERS, channel.ready)
                return False
            if not axi.request(engine, unit, channel):
                return False
        if not axi.is_accepted(engine, unit, channel):
            return False

        moved, answered = axi.transfer(engine, unit, channel)
        walk = channel.walks[burst.walk]
        if not writes:  # data enters the buffer in order, and no faster than the channel's pace
            taken_in = channel.answered + (burst.length * walk.pace + ONE - 1 >> 16)
            answered = greater(answered + engine.config.delay, taken_in)
        channel.answered = greater(channel.answered, answered)
        post(engine, buffer.freed if writes else buffer.filled, burst.position, moved if writes else answered)
        if channel.window:
            channel.requested += burst.beats
            post(engine, channel.returned, channel.requested, answered)

        tallies[walk.number].beats[walk.kind] += burst.beats
        if engine.trace_cycles:
            trace(engine, unit, walk.number, burst.memory, moved, burst.beats, engine.trace_cycles)
        burst.length, engine.units[unit].state = 0, WORKING


@inline
def _cut_burst(engine: Engine, unit: int, channel: ChannelState) -> None:
    """No burst crosses a boundary, and no two runs share a beat."""
    config, burst = engine.config, channel.burst
    while not channel.walks[channel.turn].left:
        channel.turn = channel.turn + 1 if channel.turn + 1 < channel.walk_count else 0
    walk, burst.walk = channel.walks[channel.turn], channel.turn
    if unit <= SCALES:  # the streams of the cores or decoders take turns
        channel.turn = channel.turn + 1 if channel.turn + 1 < channel.walk_count else 0

    timing, address = config.memories[walk.memory], walk.address
    if walk.memory != burst.memory and timing.kind != config.memories[burst.memory].kind:
        channel.ready = greater(channel.ready, channel.answered)  # AXI keeps order only in one kind of port
    boundary = SHORT_BURST_BYTES if unit == COMMANDS or unit == SCALES else timing.burst_bytes  # noqa: SIM109
    burst.length = length = lesser(walk.left, boundary - (address & boundary - 1))
    burst.beats = (address + length - 1 >> config.beat_shift) - (address >> config.beat_shift) + 1
    axi.route(engine, unit, channel, walk.memory, address)

    walk.address += length
    walk.left -= length
    if not walk.left and walk.runs > 1:
        walk.address, walk.left, walk.runs = walk.address + walk.gap, walk.length, walk.runs - 1
    channel.remaining -= length
    burst.position = greater(channel.end - channel.remaining, lesser(channel.start + 1, channel.end))


@inline
def begin_transfer(channel: ChannelState, end: int) -> None:
    """It will have brought the channel's buffer up to `end`."""
    channel.start, channel.end, channel.walk_count, channel.turn = channel.end, end, 0, 0


@kernel
def add_run(
    engine: Engine, channel: ChannelState, region: int, address: int, length: int, number: int, kind: int
) -> None:
    walk = channel.walks[channel.walk_count]
    walk.address, walk.left, walk.length, walk.runs, walk.pace = address, length, length, 1, 0
    walk.memory, walk.number, walk.kind = engine.config.homes[region], number, kind
    channel.walk_count += 1
    channel.remaining += length


@kernel
def add_row(
    engine: Engine,
    channel: ChannelState,
    operand: LatchedMap,
    y: int,
    left: int,
    right: int,
    first: int,
    end: int,
) -> None:
    """Channels `first` to `end` of part of a row, from each tile that has any. What adjoins is one run."""
    source = operand.map
    if source.layout == BRICKS:  # which always travel whole
        first, end = first & -BRICK, end + BRICK - 1 & -BRICK
    for side in range(2):
        origin = source.left_width * side
        x, stop = greater(left, origin), lesser(right, source.width if side else source.left_width)
        if x < stop:
            top = source.top_heights[side] * (y >= source.top_heights[side])
            address = operand.tiles[side + 2 * (top > 0)] + (y - top) * source.stride_y
            address += (x - origin) * source.stride_x + (first >> 4) * source.stride_c
            length, runs, stride = (end - first) * source.item, stop - x, source.stride_x
            if source.layout == BRICKS:
                length, runs, stride = runs * stride, end - first >> 4, source.stride_c
            if length == stride and source.layout != RANGES:
                length, runs = length * runs, 1
            address += (first & BRICK - 1) * source.item
            add_run(engine, channel, source.region, address, length, operand.number, operand.kind)
            walk = channel.walks[channel.walk_count - 1]
            walk.runs, walk.gap, walk.pace = runs, stride - length, source.pace
            channel.remaining += length * (runs - 1)


@kernel
def next_constants(engine: Engine, unit: int) -> bool:
    """The weights are read ahead from an operation's issue on, and the scales from its first job."""
    channel, buffer, config = engine.channels[unit], engine.buffers[unit], engine.config
    while True:
        bank = bank_of(engine, engine.kernels, unit)
        streams = bank.work.weights if unit == WEIGHTS else bank.work.scales
        if streams.total and channel.passes < bank.work.patches:
            break
        if not takes_operation(engine, engine.kernels, unit):
            return False
        channel.passes = 0
    if unit == WEIGHTS:
        buffer.capacity = config.fast_weight_buffer if bank.work.fast_weights else config.weight_buffer
    elif waits(engine, unit, AWAITS_BLOCKDEP, engine.started, engine.units[unit].operations):
        return False
    else:  # the output stage holds the records of the piece in hand, and more if they are few
        held = greater(config.scale_store, bank.work.piece * RECORD_BYTES)
        buffer.capacity = (config.scale_beats << config.beat_shift) + held
    channel.passes += 1
    begin_transfer(channel, channel.end + streams.total)
    addresses, kind = (bank.weights, OF_WEIGHTS) if unit == WEIGHTS else (bank.scales, OF_SCALES)
    for index in range(4):
        if streams.lengths[index]:
            add_run(
                engine, channel, streams.region, addresses[index], streams.lengths[index], bank.number, kind
            )
    return True


@kernel
def next_copy(engine: Engine, unit: int, tallies: Sequence[Tally]) -> bool:
    """A DMA's reads run ahead of its writes as far as their buffer allows, into the next DMA too."""
    channel, queue = engine.channels[unit], engine.dmas
    if channel.row == channel.rows:
        if unit == DMA_WRITE and queue.finished.goal < engine.units[unit].operations:
            post(engine, queue.finished, queue.finished.goal + 1, channel.answered)
            tallies[engine.units[unit].number].finished = channel.answered
        if not takes_operation(engine, queue, unit):
            return False
        work = bank_of(engine, queue, unit).work
        channel.row, channel.rows = -work.ifm2.height * (unit != DMA_WRITE), work.ifm.height
    bank, row = bank_of(engine, queue, unit), channel.row
    if row < 0:  # the indices
        side, size = bank.streamed[0], 0
        row += side.map.height
    else:
        side = bank.ofm if unit == DMA_WRITE else bank.ifm
        size = side.map.width * side.map.depth
        if row == 0 and bank.work.ifm2.item:  # no address is known before its index
            channel.ready = greater(channel.ready, channel.answered)
    begin_transfer(channel, channel.end + size)
    add_row(engine, channel, side, row, 0, side.map.width, 0, side.map.depth)
    channel.row += 1
    return True
