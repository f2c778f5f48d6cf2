"""The AXI ports and the memories behind them.

Each side of a port takes one request a cycle, the oldest first, while it and the memory have a slot free and
no timing adapter refuses. The beats of accepted bursts then move in that order, one a cycle or as fast as the
memory gives them, and the answer comes a latency after the last.
"""

from npusim.hardware.npu import MOST_PORTS
from npusim.jit import inline, kernel
from npusim.timing.engine.events import NEVER, divide, due, greater, post, sleep
from npusim.timing.engine.state import (
    AWAITS_PORT,
    BY_SRAM_BANDWIDTH,
    BY_SRAM_LATENCY,
    DMA_WRITE,
    Adapter,
    ChannelState,
    Engine,
    Slots,
)
from npusim.timing.engine.tables import ONE

STRIPE_BITS = 8  # the ports to one memory take turns of 256 bytes


@inline
def route(engine: Engine, unit: int, channel: ChannelState, memory: int, address: int) -> None:
    """Choose the port for a channel's burst."""
    timing, burst = engine.config.memories[memory], channel.burst
    stripe = address >> STRIPE_BITS
    port = stripe % 3 if timing.ports == 3 else stripe & timing.ports - 1
    burst.memory, burst.adapter = memory, memory * MOST_PORTS + port
    burst.lane = (timing.kind * MOST_PORTS + port) * 2 + (unit >= DMA_WRITE)


@inline
def request(engine: Engine, unit: int, channel: ChannelState) -> bool:
    """Join the line at the port. Unless the channel is first, it sleeps until it is."""
    lane = engine.lanes[channel.burst.lane]
    before, lane.last_in_line, channel.next_in_line = lane.last_in_line, unit + 1, 0
    sleep(engine, unit, AWAITS_PORT, NEVER)
    if lane.first_in_line:
        engine.channels[before - 1].next_in_line = unit + 1
        return False
    lane.first_in_line = unit + 1
    return True


@inline
def is_accepted(engine: Engine, unit: int, channel: ChannelState) -> bool:
    """Whether the port takes the request that is first in line. If not, the channel sleeps until it might."""
    lane, adapter = engine.lanes[channel.burst.lane], engine.adapters[channel.burst.adapter]
    time = _free_at(engine, channel, int(unit >= DMA_WRITE))
    if time <= engine.now:
        if not adapter.timing.period or _is_open(adapter, engine.now):
            return True
        time = lane.refused_until = adapter.period_end
    sleep(engine, unit, AWAITS_PORT, time)
    return False


@inline
def transfer(engine: Engine, unit: int, channel: ChannelState) -> tuple[int, int]:
    """Carry out an accepted request. Gives when its last beat has moved, and when it is answered."""
    beats, now, side = channel.burst.beats, engine.now, int(unit >= DMA_WRITE)
    lane, adapter = engine.lanes[channel.burst.lane], engine.adapters[channel.burst.adapter]
    timing, first = adapter.timing, greater(now, lane.data_free)
    moved = lane.data_free = first + beats
    if timing.beat_pace:
        cycles = beats * timing.beat_pace + adapter.fraction * (adapter.free >= first)
        adapter.free, adapter.fraction = greater(adapter.free, first) + (cycles >> 16), cycles & ONE - 1
        moved = greater(moved, adapter.free)
    answered = moved + timing.latency[side]
    adapter.spent += beats * ONE
    adapter.beats[unit] += beats
    adapter.bursts[unit] += 1
    lane.free = greater(_occupy(lane.slots, answered), now + 1)
    if timing.limits[side]:
        adapter.slot_free[side] = _occupy(adapter.slots[side], answered)
    if not side and lane.window:
        engine.sram_requested += beats
        post(engine, engine.sram_returned, engine.sram_requested, answered)

    is_starved = adapter.exhausted or moved - now >= timing.latency[side]
    channel.cause = (BY_SRAM_BANDWIDTH if is_starved else BY_SRAM_LATENCY) + 2 * timing.is_external
    channel.ready = now + 1
    lane.first_in_line = channel.next_in_line
    if lane.first_in_line:
        behind = lane.first_in_line - 1
        sleep(engine, behind, AWAITS_PORT, _free_at(engine, engine.channels[behind], side))
    return moved, answered


@kernel
def delay_cause(engine: Engine, unit: int) -> int:
    """Why a channel's data is not there yet: the bandwidth of its memory, or the latency."""
    channel = engine.channels[unit]
    if engine.lanes[channel.burst.lane].refused_until > engine.now:
        return BY_SRAM_BANDWIDTH + 2 * engine.config.memories[channel.burst.memory].is_external
    return channel.cause or BY_SRAM_LATENCY


@inline
def _free_at(engine: Engine, channel: ChannelState, side: int) -> int:
    """When the limits on what is outstanding let a burst go."""
    burst = channel.burst
    lane, adapter = engine.lanes[burst.lane], engine.adapters[burst.adapter]
    time = greater(greater(channel.ready, lane.free), adapter.slot_free[side])
    if not side and lane.window:
        returned = engine.sram_requested + burst.beats - lane.window
        time = greater(time, due(engine.sram_returned, returned, engine.now))
    return time


@inline
def _is_open(adapter: Adapter, now: int) -> bool:
    """A timing adapter is open for the first part of each period, until its allowance is spent."""
    timing = adapter.timing
    if now >= adapter.period_end:
        periods = divide(now - adapter.period_end, timing.period) + 1
        adapter.period_end += periods * timing.period
        adapter.exhausted = periods == 1 and adapter.spent >= timing.allowance
        adapter.spent = adapter.spent - timing.allowance if timing.repays and adapter.exhausted else 0
    return now < adapter.period_end - timing.period + timing.pulse_on and adapter.spent < timing.allowance


@inline
def _occupy(slots: Slots, until: int) -> int:
    """Take the slot that is free first. Gives when the next is free."""
    free_at, slot = slots.free_at, slots.turn
    turn = slots.turn = slot + 1 if slot + 1 < slots.limit else 0
    if until >= slots.latest:
        slots.latest = until
    else:  # a near memory answers before a far one that was asked first
        while slot != turn:
            before = (slot or slots.limit) - 1
            if free_at[before] <= until:
                break
            free_at[slot], slot = free_at[before], before
    free_at[slot] = until
    return free_at[turn]
