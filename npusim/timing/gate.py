"""The timing adapter's gate, which pauses a memory in each period and rations its beats."""

from collections import defaultdict
from math import ceil, floor


class Gate:
    """Open for the first `on` cycles of each `period`, until `allowance` beats have been asked for."""

    def __init__(self, on: float, period: float, phase: float, allowance: float) -> None:
        self.on, self.period, self.phase, self.allowance = on, period, phase, allowance
        self.used: defaultdict[int, float] = defaultdict(float)  # beats, by period

    def admit(
        self, time: float, bursts: int, size: float, window: int, round_cycles: float
    ) -> tuple[int, float, float, bool]:
        """How many bursts the next open stretch takes, its start and end, and whether the gate binds."""
        used, allowance, first = self.used, self.allowance, time
        period = floor((time + self.phase) / self.period + 1e-9)
        start = period * self.period - self.phase
        while first >= (close := start + self.on) or (spent := used[period]) >= allowance:
            period += 1
            first = start = start + self.period
        wanted, left = bursts * size, allowance - spent
        starved = first > time or wanted >= left or used[period - 1] >= allowance
        if wanted > left:
            bursts = ceil(left / size)
            wanted = bursts * size
        if bursts > window and (in_time := ceil((close - first) / round_cycles) * window) < bursts:
            bursts, wanted = in_time, in_time * size
        used[period] = spent + wanted
        return bursts, first, close, starved

    def opening(self, time: float) -> float:
        """When a request of this time is let in."""
        return self.admit(time, 0, 0.0, 0, 0.0)[1]
