"""How units wait: for a time, or for a count that another unit raises."""

import numpy as np

from npusim.jit import inline, kernel
from npusim.timing.engine.state import SCHEDULED, WORKING, Engine, Progress

NEVER = 1 << 58
UNIT_BITS = 4  # of an alarm, so that of two units that are due together, the lower goes first


@inline
def lesser(a: int, b: int) -> int:
    return a if a < b else b


@inline
def greater(a: int, b: int) -> int:
    return a if a > b else b


@inline
def divide(a: int, b: int) -> int:
    """Of numbers that are not negative, which is quicker to compile and to run than `//`."""
    return np.int64(np.uint64(a) // np.uint64(b))  # type: ignore[return-value]


@inline
def ceil_div(a: int, b: int) -> int:
    return divide(a + b - 1, b)


@inline
def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b


@inline
def sleep(engine: Engine, unit: int, state: int, until: int) -> None:
    sleeper = engine.units[unit]
    sleeper.state, sleeper.alarm = state, until << UNIT_BITS | unit


@inline
def work(engine: Engine, unit: int, until: int) -> None:
    sleep(engine, unit, WORKING, until)


@inline
def post(engine: Engine, progress: Progress, level: int, time: int) -> None:
    """Have it rise to a level at a time, but no sooner than it reaches the levels below."""
    if progress.goal_time <= engine.now:  # start the ring afresh, which keeps it in the CPU's cache
        progress.level, progress.head, progress.tail = progress.goal, 0, 0
    time = greater(time, progress.goal_time)
    progress.goal, progress.goal_time = level, time
    changes, at = progress.changes, 2 * (progress.tail & SCHEDULED - 1)
    if progress.tail - progress.head == SCHEDULED:  # then the oldest change lies in the past
        progress.level = changes[at]
        progress.head += 1
    changes[at], changes[at + 1] = level, time
    progress.tail += 1
    while progress.waiter and level >= progress.wanted:
        waiter = engine.units[progress.waiter - 1]
        waiter.alarm = greater(time, engine.now) << UNIT_BITS | progress.waiter - 1
        progress.waiter = waiter.next_waiter


@inline
def due(progress: Progress, level: int, now: int) -> int:
    """When it reaches a level: at most `now` if it has, and NEVER if that is not scheduled yet."""
    if progress.level >= level:
        return now
    if progress.goal < level:
        return NEVER
    changes, change = progress.changes, progress.head
    while changes[2 * (change & SCHEDULED - 1)] < level:
        change += 1
    at = 2 * (change & SCHEDULED - 1)
    time = changes[at + 1]
    if time <= now:
        progress.level, progress.head = changes[at], change + 1
    return time


@inline
def waits(engine: Engine, unit: int, state: int, progress: Progress, level: int) -> bool:
    """Whether a level is still to be reached. If so, the unit sleeps in that state, and then looks again."""
    time = due(progress, level, engine.now)
    if time <= engine.now:
        return False
    sleep(engine, unit, state, time)
    if time == NEVER:
        progress.wanted = lesser(progress.wanted, level) if progress.waiter else level
        engine.units[unit].next_waiter, progress.waiter = progress.waiter, unit + 1
    return True


@kernel
def trace(engine: Engine, unit: int, number: int, detail: int, end: int, amount: int, longest: int) -> None:
    """Add the cycles from now until `end` to a unit's open span, or else log that and open another."""
    span = engine.spans[unit]
    if span.number != number or span.detail != detail or engine.now - span.start >= longest or not span.end:
        if span.end:
            engine.log[engine.logged] = span
            engine.logged += 1
        span.unit, span.number, span.detail, span.start, span.amount = unit, number, detail, engine.now, 0
    span.end = end
    span.amount += amount
