"""Times that remember what they waited for, and the ledger that turns them into causes."""

from collections.abc import Iterator
from itertools import compress
from math import floor
from typing import Any

from npusim.timing.result import Cause

# (cycle, account, the moment before): the cycles since the moment before are the account's doing.
# Plain tuples, so that `max` picks whichever constraint binds, with its whole history.
Moment = tuple[float, int, Any]
DAWN: Moment = (0.0, 0, ())
Span = tuple[Moment, Moment]  # of the first and the last of something

# An account is one cause of one piece of work. A unit charges `accounts(work) + MAC`, and so on.
CAUSES = tuple(Cause)
MAC = CAUSES.index(Cause.MAC)
OUTPUT = CAUSES.index(Cause.OUTPUT)
WEIGHT_DECODE = CAUSES.index(Cause.WEIGHT_DECODE)
DMA_WAIT = CAUSES.index(Cause.DMA_WAIT)
DEPENDENCY = CAUSES.index(Cause.DEPENDENCY)
COMMAND_ISSUE = CAUSES.index(Cause.COMMAND_ISSUE)
PORT_CAUSES = {  # for latency, and for bandwidth
    "sram": (CAUSES.index(Cause.SRAM_LATENCY), CAUSES.index(Cause.SRAM_BANDWIDTH)),
    "ext": (CAUSES.index(Cause.EXT_LATENCY), CAUSES.index(Cause.EXT_BANDWIDTH)),
}


def accounts(work: int) -> int:
    """The first account of the plan's nth piece of work. Add a cause's index to it."""
    return work * len(CAUSES)


def later(moment: Moment, time: float, account: int) -> Moment:
    """The moment, put off until this time if that is later, with the account to blame."""
    return (time, account, moment) if time > moment[0] else moment


def dependent(done: Moment, account: int, delay: float = 0.0) -> Moment:
    """The end of a wait for an earlier block.

    Its write and its own output cycles count as dependency, since an overlap would hide them. Whatever
    stalled it keeps the blame.
    """
    before = done[2]
    if before and before[1] % len(CAUSES) == OUTPUT:
        before = before[2]
    return done[0] + delay, account + DEPENDENCY, before


def work_of(account: int) -> int:
    return account // len(CAUSES)


class Ledger:
    """Gives every cycle to one account: that of the unit at work, or else of what it was waiting for."""

    def __init__(self, works: int) -> None:
        self.cycles = [0] * accounts(works)
        self.settled = 0

    def settle(self, moment: Moment) -> Moment:
        """Charge the cycles up to this moment that nobody has answered for yet. It then needs no history."""
        time, account, before = moment
        settled, end, bare = self.settled, floor(time), (time, account, ())
        if end > settled:
            self.settled = end
            while before and (start := floor(before[0])) > settled:
                if start < end:
                    self.cycles[account] += end - start
                    end = start
                _, account, before = before
            self.cycles[account] += end - settled
        return bare

    def causes(self, work: int) -> Iterator[tuple[Cause, int]]:
        """Those that took any cycles."""
        first = accounts(work)
        spent = self.cycles[first : first + len(CAUSES)]
        return compress(zip(CAUSES, spent, strict=True), spent)
