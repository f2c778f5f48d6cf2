"""The cycle model: how long a stream takes, and why."""

from npusim.timing.result import Timing
from npusim.timing.simulation import simulate

__all__ = ["Timing", "simulate"]
