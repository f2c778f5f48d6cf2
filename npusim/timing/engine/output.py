"""The output stage, and the channel that writes what it makes."""

from collections.abc import Sequence

from npusim.jit import inline, kernel
from npusim.operations import BRICK
from npusim.timing.engine.channels import add_row, begin_transfer
from npusim.timing.engine.events import (
    NEVER,
    ceil_div,
    divide,
    greater,
    lesser,
    post,
    round_up,
    trace,
    waits,
    work,
)
from npusim.timing.engine.inputs import stream_space
from npusim.timing.engine.state import (
    AWAITS_ANSWERS,
    AWAITS_INPUT,
    AWAITS_ROOM,
    AWAITS_SCALES,
    AWAITS_STREAM,
    OFM,
    OUTPUT,
    SCALES,
    STREAM,
    Bank,
    ChannelState,
    Engine,
    Tally,
)
from npusim.timing.engine.tables import BRICKS, ONE
from npusim.timing.engine.traversal import (
    accumulator_space,
    bank_of,
    first_block,
    is_last_block,
    next_block,
    share,
    step_rows,
    takes_operation,
)
from npusim.weights.scales import RECORD_BYTES


@inline
def run_output(engine: Engine) -> None:
    """A step takes some pixels of one piece of a block's depth.

    A U85 follows its inputs row by row of microblocks. The others take and give back whole blocks.
    """
    stage, config, block = engine.output, engine.config, engine.output.block
    if not block.height:
        if not takes_operation(engine, engine.kernels, OUTPUT):
            return
        first_block(block, bank_of(engine, engine.kernels, OUTPUT).work)
    bank, stream, scales = (
        bank_of(engine, engine.kernels, OUTPUT),
        engine.buffers[STREAM],
        engine.buffers[SCALES],
    )
    operation, item, area = bank.work, bank.ofm.map.item, block.height * block.width
    depth = lesser(operation.piece, block.depth - stage.c)
    pixel_bytes = round_up(depth, BRICK) * greater(greater(item, bank.streamed_item >> 1), 1)
    end = stage.pixel + greater(divide(config.output_step, pixel_bytes), 1)
    if config.is_u85:
        end = lesser(end, round_up(stage.pixel + 1, step_rows(block, operation) * block.width))
    end = lesser(end, area)
    closes_block = end == area and stage.c + depth == block.depth

    accumulated, streamed = stage.accumulated, stage.streamed
    if operation.uses_array:
        space = accumulator_space(engine, block, operation)
        accumulated += share(space, block, stage.c, depth, end) if config.is_u85 else space
        if waits(engine, OUTPUT, AWAITS_INPUT, engine.accumulators.filled, accumulated):
            return
    if bank.streamed_item:
        space = stream_space(engine, block, bank)
        streamed += share(space, block, stage.c, depth, end) if config.is_u85 else space
        if waits(engine, OUTPUT, AWAITS_STREAM, stream.filled, streamed):
            return
    records = lesser((block.c + stage.c + depth) * RECORD_BYTES, operation.scales.total)
    if waits(engine, OUTPUT, AWAITS_SCALES, scales.filled, stage.scales + records if records else 0):
        return
    produced = stage.produced + (end - stage.pixel) * depth * item
    if waits(engine, OUTPUT, AWAITS_ROOM, engine.buffers[OFM].freed, produced - config.output_buffer):
        return

    width = round_up(block.width, config.output_width) if block.width > 1 else 1
    elements = (end - stage.pixel) * round_up(depth, config.output_depth)
    cycles = ceil_div(elements * width * bank.output_pace, block.width * ONE)
    done = engine.now + cycles
    engine.units[OUTPUT].active += cycles
    if engine.trace_cycles:
        trace(engine, OUTPUT, engine.units[OUTPUT].number, block.index, done, cycles, NEVER)
    post(engine, engine.buffers[OFM].filled, produced, done)
    if config.is_u85 or closes_block:
        if operation.uses_array:
            post(engine, engine.accumulators.freed, accumulated, done)
        if bank.streamed_item:
            post(engine, stream.freed, streamed, done)
    stage.pixel, stage.produced = end, produced
    if end == area:
        stage.pixel, stage.c = 0, stage.c + depth
        if block.c + stage.c == operation.shape.depth:  # what follows only fills out the last microblock
            stage.scales, records = stage.scales + operation.scales.total, 0
        post(engine, scales.freed, stage.scales + records, done)
    if closes_block:
        stage.c, stage.accumulated, stage.streamed = 0, accumulated, streamed
        post(engine, engine.drained, engine.drained.goal + 1, done)
        next_block(block, operation)
        done += config.block
    work(engine, OUTPUT, done)


@kernel
def next_ofm_row(engine: Engine, tallies: Sequence[Tally]) -> bool:
    """A block is written a few channels at a time, once memory has answered for the block before."""
    channel = engine.channels[OFM]
    block, box = channel.job.block, channel.box
    while not channel.rows or channel.c == box[5]:
        bank = bank_of(engine, engine.kernels, OFM)
        if channel.rows:
            if not _ends_block(engine, channel, bank, tallies):
                return False
        elif block.height:
            if waits(engine, OFM, AWAITS_ANSWERS, engine.written, engine.written.goal):
                return False
            _place_block(channel, bank)
        elif takes_operation(engine, engine.kernels, OFM):
            first_block(block, bank_of(engine, engine.kernels, OFM).work)
        else:
            return False
    bank = bank_of(engine, engine.kernels, OFM)
    ofm = bank.ofm.map
    end = lesser(
        channel.c + (bank.work.piece if ofm.layout == BRICKS else BRICK * engine.config.cores), box[5]
    )
    begin_transfer(channel, channel.end + (box[3] - box[2]) * (end - channel.c) * ofm.item)
    add_row(engine, channel, bank.ofm, box[0] + channel.row, box[2], box[3], channel.c, end)
    channel.row += 1
    if channel.row == channel.rows:
        channel.row, channel.c = 0, end
    return True


@kernel
def _place_block(channel: ChannelState, bank: Bank) -> None:
    """Where it lands in the OFM, which can be transposed or reversed: a start and an end for each axis."""
    block, ofm, box = channel.job.block, bank.ofm.map, channel.box
    for axis in range(3):
        source = bank.last.axes[axis]
        start = block.y if source == 0 else block.x if source == 1 else block.c
        size = block.height if source == 0 else block.width if source == 1 else block.depth
        if axis == bank.last.reverse:
            start = (ofm.height if axis == 0 else ofm.width if axis == 1 else ofm.depth) - start - size
        box[2 * axis], box[2 * axis + 1] = start, start + size
    channel.rows, channel.c = box[1] - box[0], box[4] if ofm.item else box[5]


@kernel
def _ends_block(engine: Engine, channel: ChannelState, bank: Bank, tallies: Sequence[Tally]) -> bool:
    block, operation, count = channel.job.block, bank.work, engine.written.goal + 1
    if not bank.ofm.map.item and waits(engine, OFM, AWAITS_INPUT, engine.drained, count):
        return False
    done = greater(channel.answered + engine.config.delay, engine.now)
    if is_last_block(block, operation):  # an operation ends only when it has no reads outstanding
        scales = channel.origin + operation.scales.total * operation.patches
        if waits(engine, OFM, AWAITS_SCALES, engine.buffers[SCALES].filled, scales):
            return False
        channel.origin, tallies[bank.number].finished = scales, done
        post(engine, engine.kernels.finished, engine.units[OFM].operations, done)
    post(engine, engine.written, count, done)
    channel.rows = 0
    next_block(block, operation)
    return True
