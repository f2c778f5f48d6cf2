"""The two channels that read feature maps: one for the MAC array, and one straight to the output stage."""

from npusim.jit import kernel
from npusim.operations import BRICK
from npusim.timing.engine.channels import add_row, begin_transfer
from npusim.timing.engine.events import divide, due, greater, lesser, post, waits
from npusim.timing.engine.state import (
    AWAITS_BLOCKDEP,
    AWAITS_ROOM,
    IFM,
    STREAM,
    Bank,
    Block,
    ChannelState,
    Engine,
    LatchedMap,
)
from npusim.timing.engine.tables import MATRIX, NHWC, SAME_BOX
from npusim.timing.engine.traversal import (
    WHOLE,
    bank_of,
    first_block,
    first_job,
    input_at,
    is_last_block,
    next_block,
    next_job,
    share,
    takes_operation,
)


@kernel
def _awaits_blockdep(engine: Engine, unit: int, bank: Bank, job: int) -> bool:
    """An operation's nth job waits for all but the last BLOCKDEP - n blocks of those before."""
    earlier, overlap = bank.earlier_blocks, bank.work.blockdep - job
    if bank.reconfigures and waits(engine, unit, AWAITS_BLOCKDEP, engine.drained, earlier):
        return True
    return overlap >= 0 and waits(engine, unit, AWAITS_BLOCKDEP, engine.written, earlier - overlap)


@kernel
def _note_dispatch(engine: Engine, unit: int, is_last: bool) -> None:
    operations = engine.units[unit].operations
    if engine.started.goal < operations:
        post(engine, engine.started, operations, engine.now)
    if is_last:
        post(engine, engine.dispatched, operations, engine.now)


@kernel
def next_ifm_row(engine: Engine) -> bool:
    channel = engine.channels[IFM]
    job = channel.job
    while True:
        bank = bank_of(engine, engine.kernels, IFM)
        is_read = channel.row == channel.rows
        if channel.is_ahead and (is_read or channel.requested - channel.requested_before >= channel.window):
            if not _has_room(engine, channel, bank):
                return False
        elif not is_read:
            break
        elif channel.is_begun:
            if job.loads:
                channel.end = channel.origin + job.space
                post(engine, engine.buffers[IFM].filled, channel.end, greater(channel.answered, engine.now))
            channel.row = channel.rows = channel.is_begun = 0
            next_job(engine, job, bank.work)
        elif job.block.height:
            if not _begins_job(engine, channel, bank):
                return False
        elif takes_operation(engine, engine.kernels, IFM):
            channel.jobs = 0
            first_job(engine, job, bank_of(engine, engine.kernels, IFM).work)
        else:
            return False
    channel.row += 1
    filled = lesser(divide(job.space * channel.row, channel.rows), job.space - 1)  # the rest when it is done
    begin_transfer(channel, channel.origin + filled)
    add_row(
        engine, channel, bank.ifm, job.top + channel.row - 1, job.left, job.right, job.c, job.c + job.depth
    )
    channel.job_bytes += channel.remaining
    return True


@kernel
def _begins_job(engine: Engine, channel: ChannelState, bank: Bank) -> bool:
    job, config = channel.job, engine.config
    if job.begins and _awaits_blockdep(engine, IFM, bank, channel.jobs):
        return False
    if job.loads:
        if waits(engine, IFM, AWAITS_ROOM, engine.jobs_freed, channel.loads + 1 - config.ifm_jobs):
            return False
        if job.left < job.right and bank.ifm.map.item:
            channel.rows = greater(job.bottom - job.top, 0)
        channel.origin, channel.requested_before, channel.job_bytes = channel.end, channel.requested, 0
        if not config.is_u85 or not channel.rows:  # otherwise each burst waits for its own room
            room = due(engine.buffers[IFM].freed, channel.end + job.space - WHOLE, engine.now)
            channel.is_ahead = room > engine.now
        channel.loads += 1
        channel.ready = greater(channel.ready, engine.now + config.fetch)
    channel.jobs += job.begins
    channel.is_begun = True
    _note_dispatch(engine, IFM, job.is_last > 0 and is_last_block(job.block, bank.work))
    return True


@kernel
def _has_room(engine: Engine, channel: ChannelState, bank: Bank) -> bool:
    """A U55 or U65 reads a job ahead, as far as the channel can hold it. That enters the buffer only now."""
    if waits(engine, IFM, AWAITS_ROOM, engine.buffers[IFM].freed, channel.origin + channel.job.space - WHOLE):
        return False
    channel.answered = greater(channel.answered, engine.now + (channel.job_bytes * bank.ifm.map.pace >> 16))
    channel.is_ahead = False
    return True


@kernel
def stream_space(engine: Engine, block: Block, bank: Bank) -> int:
    """A U55 or U65 puts a whole block's inputs in half of its IFM buffer. A U85 streams them through."""
    if not engine.config.is_u85:
        return WHOLE >> 1
    return block.height * block.width * block.depth * bank.streamed_item


@kernel
def next_strip(engine: Engine) -> bool:
    """On a U85, a strip is as much of a row of microblocks as a chain buffer holds. Otherwise it is a row."""
    channel, config = engine.channels[STREAM], engine.config
    block = channel.job.block
    while not block.height:
        if not takes_operation(engine, engine.kernels, STREAM):
            return False
        bank = bank_of(engine, engine.kernels, STREAM)
        if bank.streamed_item:
            first_block(block, bank.work)
    bank = bank_of(engine, engine.kernels, STREAM)
    work = bank.work
    if channel.c + channel.row + channel.column == 0:
        if _awaits_blockdep(engine, STREAM, bank, block.index):
            return False
        freed = engine.buffers[STREAM].freed
        if not config.is_u85 and waits(engine, STREAM, AWAITS_ROOM, freed, channel.end - (WHOLE >> 1)):
            return False
        channel.origin = channel.end
        if not work.uses_array:
            _note_dispatch(engine, STREAM, is_last_block(block, work))

    rows, columns, depth = 1, block.width - channel.column, block.depth - channel.c
    if config.is_u85:
        rows, depth = lesser(work.microblock.height, block.height - channel.row), lesser(work.piece, depth)
        if bank.streamed[0].map.role == SAME_BOX:
            column_bytes = work.microblock.height * work.piece * work.ifm_item
            columns = lesser(columns, greater(divide(config.strip, column_bytes), 1))
    pixels = channel.row * block.width + rows * (channel.column + columns)
    space = stream_space(engine, block, bank)
    begin_transfer(channel, channel.origin + share(space, block, channel.c, depth, pixels))
    if config.is_u85:  # however small the buffer, it holds two strips
        engine.buffers[STREAM].capacity = greater(config.stream_buffer, 2 * (channel.end - channel.start))
    for index in range(bank.streamed_count):
        for row in range(channel.row, channel.row + rows):
            _add_input(engine, channel, bank, bank.streamed[index], row, columns, depth)
    if not channel.remaining:
        post(engine, engine.buffers[STREAM].filled, channel.end, engine.now)

    channel.column += columns
    if channel.column == block.width:
        channel.column, channel.row = 0, channel.row + rows
        if channel.row == block.height:
            channel.row, channel.c = 0, channel.c + depth
            if channel.c == block.depth:
                channel.c = 0
                next_block(block, work)
    return True


@kernel
def _add_input(
    engine: Engine, channel: ChannelState, bank: Bank, operand: LatchedMap, row: int, columns: int, depth: int
) -> None:
    """What an input gives for one row of a strip. What is broadcast is read once for each block."""
    block, source, work = channel.job.block, operand.map, bank.work
    top, left, first = block.y + row, block.x + channel.column, block.c + channel.c
    bottom, right, end = top + 1, left + columns, first + depth
    if source.role == SAME_BOX or source.role == MATRIX:
        if source.height == 1:
            top, bottom = 0, int(row == 0)
        if source.role == MATRIX:
            left, right, first, end = first, end, 0, source.depth
        else:
            if source.width == 1:
                left, right = 0, int(channel.column == 0)
            if source.depth == 1:
                first, end = 0, int(channel.c == 0)
    else:
        top, bottom = _sampled(input_at(work.y, top, 0), input_at(work.y, top, 0), source.height)
        left, right = _sampled(input_at(work.x, left, 0), input_at(work.x, right - 1, 0), source.width)
    is_cut = engine.config.is_u85 and source.layout == NHWC and source.role != MATRIX
    step = BRICK if is_cut else greater(end - first, 1)
    for y in range(top, bottom):
        c = first
        while c < end:
            add_row(engine, channel, operand, y, left, right, c, lesser(c + step, end))
            c += step


@kernel
def _sampled(first: int, last: int, size: int) -> tuple[int, int]:
    """The positions that a resize reads: those that it samples, and the next."""
    return lesser(greater(first, 0), size - 1), lesser(greater(last + 2, 1), size)
