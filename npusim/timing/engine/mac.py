"""The weight decoder and the MAC array."""

from collections.abc import Sequence

from npusim.jit import inline, kernel
from npusim.timing.engine.events import (
    NEVER,
    ceil_div,
    divide,
    due,
    greater,
    lesser,
    post,
    round_up,
    trace,
    waits,
    work,
)
from npusim.timing.engine.state import (
    AWAITS_INPUT,
    AWAITS_ROOM,
    AWAITS_WEIGHTS,
    DECODER,
    IFM,
    MAC,
    WEIGHTS,
    Engine,
    Tally,
)
from npusim.timing.engine.tables import ONE, Config, Work
from npusim.timing.engine.traversal import (
    WHOLE,
    accumulator_space,
    bank_of,
    first_job,
    input_at,
    next_job,
    share,
    step_rows,
    takes_operation,
)

WEIGHT_BUFFERS = 2  # the decoder fills one while the array uses the other
LEAST_CYCLES = 4  # that the array spends on a microblock with one weight block


@inline
def run_decoder(engine: Engine) -> None:
    """A step decodes what has arrived of a weight block. Bytes are taken to be spread evenly over those."""
    decoder, stream, config = engine.decoder, engine.buffers[WEIGHTS], engine.config
    while not decoder.blocks_left:
        if not takes_operation(engine, engine.kernels, DECODER):
            return
        operation = bank_of(engine, engine.kernels, DECODER).work
        if operation.weights.total:
            decoder.blocks_left = operation.patches * operation.weight_block.in_pass
            decoder.pace = _decode_pace(config, operation)
    operation = bank_of(engine, engine.kernels, DECODER).work
    total, in_pass = operation.weights.total, operation.weight_block.in_pass
    block_end = divide(total * (decoder.in_pass + 1), in_pass)
    end = lesser(decoder.position + config.decoder_step, block_end)
    if waits(engine, DECODER, AWAITS_ROOM, engine.decoded.freed, decoder.blocks + 1 - WEIGHT_BUFFERS):
        return
    if waits(engine, DECODER, AWAITS_INPUT, stream.filled, decoder.origin + end):
        return

    done = engine.now
    while True:  # a burst leaves the buffer as its decoding begins
        post(engine, stream.freed, decoder.origin + end, done)
        cycles = (end * decoder.pace >> 16) - (decoder.position * decoder.pace >> 16)
        # While some of several decoders lack input, the PMU counts about half of the cycles as stalls.
        others = decoder.origin + lesser(end + (operation.decoders - 1) * config.decoder_step, total)
        engine.units[DECODER].active += cycles >> (due(stream.filled, others, engine.now) > done)
        done += cycles
        decoder.position, end = end, lesser(end + config.decoder_step, block_end)
        if decoder.position == block_end or due(stream.filled, decoder.origin + end, engine.now) > done:
            break
    if decoder.position == block_end:
        decoder.blocks, decoder.blocks_left = decoder.blocks + 1, decoder.blocks_left - 1
        post(engine, engine.decoded.filled, decoder.blocks, done)
        decoder.in_pass += 1
        if decoder.in_pass == in_pass:
            decoder.origin, decoder.position, decoder.in_pass = decoder.origin + total, 0, 0
    if engine.trace_cycles:
        trace(engine, DECODER, engine.units[DECODER].number, -1, done, done - engine.now, engine.trace_cycles)
    work(engine, DECODER, done)


@kernel
def _decode_pace(config: Config, operation: Work) -> int:
    """Cycles for a byte. The fewer bits a weight has, the more of them are zeros, which are quicker."""
    weights, total = operation.weight_block.weights * operation.weight_block.in_pass, operation.weights.total
    if operation.fast_weights:
        return greater(config.fast_byte_pace, divide(weights * config.fast_weight_pace, total))
    least, most = divide(weights * config.zero_pace, total), divide(weights * config.weight_pace, total)
    return lesser(greater(divide(config.decode_pace, operation.decoders), least), most)


@inline
def run_mac(engine: Engine, tallies: Sequence[Tally]) -> None:
    """A step takes one weight block over a block's microblocks. A U85 meets its buffers row by row."""
    mac, config, ifm = engine.mac, engine.config, engine.buffers[IFM]
    job, block = mac.job, mac.job.block
    while not block.height:
        if not takes_operation(engine, engine.kernels, MAC):
            return
        first_job(engine, job, bank_of(engine, engine.kernels, MAC).work)
    operation = bank_of(engine, engine.kernels, MAC).work
    micro, weights = operation.microblock, operation.weight_block
    depth = job.depth - mac.c if operation.ifm_depth else 1
    opens_group = mac.tap + mac.c == 0
    closes_group = mac.tap + weights.taps >= job.taps and depth <= weights.depth
    closes_job = closes_group and mac.group + micro.depth >= block.depth
    fills_ifm, frees_ifm = job.loads and opens_group and mac.group == 0, job.frees and closes_job
    meets_output = (job.is_first and opens_group) or (job.is_last and closes_group)
    end_row = block.height
    if config.is_u85 and (fills_ifm or frees_ifm or meets_output):
        end_row = lesser(mac.row + step_rows(block, operation), end_row)

    if fills_ifm:
        rows = input_at(operation.y, block.y + end_row - 1, operation.y.taps - 1) + 1 - job.top
        is_whole = end_row == block.height or rows >= job.bottom - job.top or job.bottom <= job.top
        needed = job.space if is_whole else divide(job.space * rows, job.bottom - job.top)
        if waits(engine, MAC, AWAITS_INPUT, ifm.filled, mac.ifm_filled + needed):
            return
    accumulated = 0  # the place that this step reaches in the accumulators
    if meets_output:
        c = mac.group & -operation.piece
        piece, space = lesser(operation.piece, block.depth - c), accumulator_space(engine, block, operation)
        accumulated = mac.accumulated + share(space, block, c, piece, end_row * block.width)
        if waits(engine, MAC, AWAITS_ROOM, engine.accumulators.freed, accumulated - WHOLE):
            return
        closes_group = closes_group and mac.group + micro.depth >= c + piece  # as the output stage sees it
    if mac.row == 0:
        if operation.weights.total and waits(
            engine, MAC, AWAITS_WEIGHTS, engine.decoded.filled, mac.weight_blocks + 1
        ):
            return
        products = lesser(weights.taps, job.taps - mac.tap) * ceil_div(
            lesser(depth, weights.depth), weights.lanes
        )
        each = greater(round_up(products * weights.tap_cycles, weights.cycle_multiple), LEAST_CYCLES)
        mac.row_cycles = each * ceil_div(block.width, micro.width)

    nominal = mac.row_cycles
    if end_row - mac.row > micro.height:
        nominal *= ceil_div(end_row - mac.row, micro.height)
    cycles, number = nominal * config.mac_pace + ONE - 1 >> 16, engine.units[MAC].number
    done = engine.now + cycles
    tallies[number].mac_active += nominal
    engine.units[MAC].active += cycles
    if engine.trace_cycles:
        trace(engine, MAC, number, block.index, done, cycles, NEVER)
    if job.is_last and closes_group:
        post(engine, engine.accumulators.filled, accumulated, done + config.drain)
    if frees_ifm:
        freed = mac.ifm_freed + divide(job.space * end_row, block.height)
        post(engine, ifm.freed, freed, done + config.release)
    mac.row = end_row
    if end_row == block.height:
        done += _next_weight_block(engine, operation, done, accumulated)
    work(engine, MAC, done)


@inline
def _next_weight_block(engine: Engine, operation: Work, done: int, accumulated: int) -> int:
    """In taps, then OFM channels, then IFM channels. Gives the cycles that the array loses on the way."""
    mac, job, weights = engine.mac, engine.mac.job, operation.weight_block
    if operation.weights.total:
        mac.weight_blocks += 1
        post(engine, engine.decoded.freed, mac.weight_blocks, done)
    if job.loads and mac.tap + mac.c + mac.group == 0:
        mac.ifm_filled += job.space
    mac.row, mac.tap = 0, mac.tap + weights.taps
    if mac.tap < job.taps:
        return 0
    mac.tap, mac.group = 0, mac.group + operation.microblock.depth
    if mac.group < job.block.depth:
        return 0
    mac.group, mac.c = 0, mac.c + weights.depth
    if operation.ifm_depth and mac.c < job.depth:
        return 0
    mac.c = 0
    if job.frees:
        mac.ifm_freed += job.space
        post(engine, engine.jobs_freed, engine.jobs_freed.goal + 1, done)
    if job.is_last:
        mac.accumulated = accumulated
    next_job(engine, job, operation)
    return engine.config.job + (0 if job.block.height else engine.config.operation)
