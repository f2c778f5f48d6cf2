"""The engine's entry: it does what the parser asks, gives units their turns, and names each cycle's cause."""

from collections.abc import Sequence

from npusim.hardware.npu import MOST_PORTS
from npusim.jit import inline, kernel
from npusim.operations.ranges import SLOT_BITS, SLOT_SPAN
from npusim.timing.engine.axi import delay_cause
from npusim.timing.engine.channels import (
    SHORT_BURST_BYTES,
    add_run,
    begin_transfer,
    has_moved,
    next_constants,
    next_copy,
)
from npusim.timing.engine.events import (
    NEVER,
    UNIT_BITS,
    ceil_div,
    greater,
    lesser,
    post,
    sleep,
    trace,
    waits,
    work,
)
from npusim.timing.engine.inputs import next_ifm_row, next_strip
from npusim.timing.engine.mac import run_decoder, run_mac
from npusim.timing.engine.output import next_ofm_row, run_output
from npusim.timing.engine.state import (
    AWAITS_BLOCKDEP,
    AWAITS_DMAS,
    AWAITS_INPUT,
    AWAITS_KERNELS,
    AWAITS_ROOM,
    AWAITS_SCALES,
    AWAITS_STREAM,
    AWAITS_WEIGHTS,
    BANKS,
    BY_COMMANDS,
    BY_DECODER,
    BY_DEPENDENCY,
    BY_DMA,
    BY_MAC,
    BY_OUTPUT,
    COMMANDS,
    DEADLOCK,
    DECODER,
    DMA,
    DMA_READ,
    GRANTED,
    IDLE,
    IFM,
    KERNEL,
    LOGGED,
    MAC,
    NOTHING,
    OF_COMMANDS,
    OF_IFM,
    OF_IFM2,
    OF_OFM,
    OFM,
    OUTPUT,
    OVERLONG_CHAIN,
    PARSER,
    PAUSED,
    SCALES,
    STREAM,
    STREAMED,
    UNITS,
    WEIGHTS,
    WORKING,
    Bank,
    Engine,
    LatchedMap,
    Tally,
    UnitState,
)
from npusim.timing.engine.tables import COMMAND_REGION, MEMORIES, SRAM, MapRecord, Work
from npusim.timing.engine.traversal import WHOLE, bank_of

WORD_BITS = 2  # the parser takes a word of four bytes a cycle
EVENTS_AT_ONCE = 1 << 22  # then Python can be interrupted


@kernel
def advance(
    engines: Sequence[Engine], templates: Sequence[Work], bases: Sequence[int], tallies: Sequence[Tally]
) -> int:
    """Run until the parser's request is granted, or there is a reason to pause.

    `bases` has a row for each operation, and `tallies` one more for the stop.
    """
    engine = engines[0]
    request, units = engine.request, engine.units
    if not engine.events:
        _reset(engine)
    if request.issue != NOTHING:
        row = (request.number - 1) * ceil_div(len(bases), len(tallies) - 1)
        if not _issues(engine, templates[request.template], bases, row):
            return OVERLONG_CHAIN
        tallies[request.number - 1].issued, request.issue = engine.now, NOTHING

    last_event = (engine.events | EVENTS_AT_ONCE - 1) + 1
    while engine.events < last_event and engine.logged < LOGGED - 2 * UNITS:
        alarm = lesser(lesser(_earliest(units, 0), _earliest(units, 4)), _earliest(units, 8))
        time, unit = alarm >> UNIT_BITS, alarm & (1 << UNIT_BITS) - 1
        if time > request.until:
            if time == NEVER:
                return DEADLOCK
            _pass_time(engine, request.until, tallies)
            break
        if time > engine.now:
            _pass_time(engine, time, tallies)
        engine.events += 1
        if _take_turn(engine, unit, tallies):
            return GRANTED
    return PAUSED


@inline
def _earliest(units: Sequence[UnitState], first: int) -> int:
    """Of four alarms. A tree of comparisons takes the CPU half the time of a loop."""
    one, other = units[first].alarm, units[first + 1].alarm
    return lesser(lesser(one, other), lesser(units[first + 2].alarm, units[first + 3].alarm))


@inline
def _take_turn(engine: Engine, unit: int, tallies: Sequence[Tally]) -> bool:
    """Tells whether that grants the parser's request. The busiest channels are compiled on their own."""
    if unit == IFM:
        while has_moved(engine, IFM, tallies) and next_ifm_row(engine):
            pass
    elif unit == OFM:
        while has_moved(engine, OFM, tallies) and next_ofm_row(engine, tallies):
            pass
    elif unit == DECODER:
        run_decoder(engine)
    elif unit == WEIGHTS:
        while has_moved(engine, WEIGHTS, tallies) and next_constants(engine, WEIGHTS):
            pass
    elif unit == MAC:
        run_mac(engine, tallies)
    elif unit == OUTPUT:
        run_output(engine)
    elif unit == PARSER:
        return _has_parsed(engine)
    else:
        while has_moved(engine, unit, tallies) and _next_transfer(engine, unit, tallies):
            pass
    return False


@inline
def _next_transfer(engine: Engine, unit: int, tallies: Sequence[Tally]) -> bool:
    """Whether a channel has another. If not, it sleeps until it might."""
    if unit == STREAM:
        return next_strip(engine)
    if unit == SCALES:
        return next_constants(engine, unit)
    if unit != COMMANDS:
        return next_copy(engine, unit, tallies)
    sleep(engine, unit, IDLE, NEVER)  # the stream is one transfer
    return False


@kernel
def _reset(engine: Engine) -> None:
    config, channels, buffers = engine.config, engine.channels, engine.buffers
    for unit in range(UNITS):
        sleep(engine, unit, IDLE, 0)
    channels[IFM].window, channels[STREAM].window = config.ifm_beats, config.stream_beats
    channels[SCALES].window = config.scale_beats
    buffers[COMMANDS].capacity, buffers[DMA_READ].capacity = config.command_buffer, config.dma_buffer
    buffers[IFM].capacity, buffers[STREAM].capacity = WHOLE if config.is_u85 else NEVER, WHOLE
    for index in range(len(engine.lanes)):
        lane, kind = engine.lanes[index], index >> 3
        lane.slots.limit = config.limits[kind * 2 + (index & 1)]
        lane.window = config.sram_window_beats * (kind == SRAM)
    for memory in range(MEMORIES):
        timing = config.memories[memory]
        for port in range(timing.ports):
            adapter = engine.adapters[memory * MOST_PORTS + port]
            adapter.timing, adapter.period_end = timing, timing.period - timing.phase
            adapter.slots[0].limit, adapter.slots[1].limit = timing.limits[0], timing.limits[1]
    begin_transfer(channels[COMMANDS], engine.command_bytes)
    add_run(engine, channels[COMMANDS], COMMAND_REGION, 0, engine.command_bytes, 0, OF_COMMANDS)


@kernel
def _has_parsed(engine: Engine) -> bool:
    """Read commands up to the requested position, then wait there for the requested operations to end."""
    request, commands = engine.request, engine.buffers[COMMANDS]
    if engine.position < request.position:
        end = lesser(request.position, (engine.position | SHORT_BURST_BYTES - 1) + 1)
        if not waits(engine, PARSER, AWAITS_INPUT, commands.filled, end):
            done, engine.position = engine.now + (end - engine.position >> WORD_BITS), end
            post(engine, commands.freed, end, done)
            work(engine, PARSER, done)
        return False
    if (
        waits(engine, PARSER, AWAITS_KERNELS, engine.kernels.finished, request.kernels_finished)
        or waits(engine, PARSER, AWAITS_KERNELS, engine.dispatched, request.kernels_dispatched)
        or waits(engine, PARSER, AWAITS_DMAS, engine.dmas.finished, request.dmas_finished)
    ):
        return False
    work(engine, PARSER, engine.now)
    return True


@kernel
def _issues(engine: Engine, template: Work, bases: Sequence[int], row: int) -> bool:
    """Latch an operation's registers. The links of a chain share one bank, which the last hands over."""
    kind, number, config = engine.request.issue, engine.request.number - 1, engine.config
    queue = engine.dmas if kind == DMA else engine.kernels
    bank = queue.banks[queue.issued.goal & BANKS - 1]
    is_first = kind == DMA or not engine.is_chaining
    if is_first:
        bank.number, bank.work = number, template
        bank.streamed_count = bank.streamed_item = bank.output_pace = 0
        for index in range(4):
            bank.weights[index] = _address(template.weights.addresses[index], bases, row)
            bank.scales[index] = _address(template.scales.addresses[index], bases, row)
    if bank.streamed_count + 2 > STREAMED:
        return False
    if is_first and (kind == DMA or template.uses_array):
        _latch(bank.ifm, template.ifm, bases, row, number, OF_IFM)
    else:
        _latch_streamed(bank, template.ifm, bases, row, number, OF_IFM)
    _latch_streamed(bank, template.ifm2, bases, row, number, OF_IFM2)
    _latch(bank.ofm, template.ofm, bases, row, number, OF_OFM)
    bank.last = template
    bank.output_pace += template.output_pace

    if kind == KERNEL:
        first, before = bank.work, queue.banks[queue.issued.goal - 1 & BANKS - 1].work
        bank.streamed_item = greater(bank.streamed_item, bank.streamed_count > 0 or not first.uses_array)
        takes_accumulators = 0 < before.accumulator_start < first.ifm_end
        bank.reconfigures = takes_accumulators or (first.accumulator_start > 0 and not before.uses_array)
        bank.earlier_blocks = engine.blocks
        engine.blocks += first.patches * ceil_div(first.shape.depth, first.block.depth)
        work(engine, PARSER, engine.now + config.issue)
    if kind != DMA:
        engine.is_chaining = kind != KERNEL
    if kind == DMA or kind == KERNEL:  # noqa: SIM109
        post(engine, queue.issued, queue.issued.goal + 1, engine.now)
    return True


@kernel
def _address(relative: int, bases: Sequence[int], row: int) -> int:
    return bases[row + (relative >> SLOT_BITS)] + (relative & SLOT_SPAN - 1)


@kernel
def _latch(
    operand: LatchedMap, source: MapRecord, bases: Sequence[int], row: int, number: int, kind: int
) -> None:
    operand.map, operand.number, operand.kind = source, number, kind
    for index in range(4):
        operand.tiles[index] = _address(source.tiles[index], bases, row)


@kernel
def _latch_streamed(
    bank: Bank, source: MapRecord, bases: Sequence[int], row: int, number: int, kind: int
) -> None:
    if source.item:
        _latch(bank.streamed[bank.streamed_count], source, bases, row, number, kind)
        bank.streamed_count += 1
        shape = bank.work.shape
        if source.height * source.width * source.depth == shape.height * shape.width * shape.depth:
            bank.streamed_item += source.item


@inline
def _pass_time(engine: Engine, time: int, tallies: Sequence[Tally]) -> None:
    """Between two events nothing changes, so all the cycles up to the next have one cause."""
    cause, number = BY_MAC, engine.units[MAC].number
    if engine.units[MAC].state != WORKING:
        cause, number = _stall(engine)
    tallies[number].causes[cause] += time - engine.now
    if engine.trace_cycles:
        trace(engine, UNITS, number, cause, time, 0, NEVER)
    engine.now = time


@inline
def _stall(engine: Engine) -> tuple[int, int]:
    """While the MAC array is not at work: what holds the NPU up, and the operation that it holds up."""
    units = engine.units
    mac, output, parser = units[MAC], units[OUTPUT], units[PARSER].state
    is_elementwise = output.state != IDLE and not bank_of(engine, engine.kernels, OUTPUT).work.uses_array
    if not is_elementwise:
        if mac.state == AWAITS_WEIGHTS:
            is_starved = units[DECODER].state == AWAITS_INPUT
            return delay_cause(engine, WEIGHTS) if is_starved else BY_DECODER, mac.number
        if mac.state == AWAITS_INPUT and units[IFM].state != AWAITS_BLOCKDEP:
            return delay_cause(engine, IFM), mac.number
        if mac.state == IDLE and parser == AWAITS_DMAS:
            return BY_DMA, engine.request.number
        if output.state == IDLE:
            return BY_DEPENDENCY if parser == AWAITS_KERNELS else BY_COMMANDS, engine.request.number

    # It is up to the output stage. Its own cycles count as dependency if an overlap would have hidden them.
    if output.state == AWAITS_SCALES:
        return delay_cause(engine, SCALES), output.number
    if output.state == AWAITS_ROOM:
        return delay_cause(engine, OFM), output.number
    if output.state == AWAITS_STREAM:
        is_dependent = units[STREAM].state == AWAITS_BLOCKDEP
        return BY_DEPENDENCY if is_dependent else delay_cause(engine, STREAM), output.number
    is_dependent = not is_elementwise and mac.state != AWAITS_ROOM and mac.operations > output.operations
    is_dependent = is_dependent and (mac.state != IDLE or parser == AWAITS_KERNELS)
    return BY_DEPENDENCY if is_dependent else BY_OUTPUT, output.number
