"""The cycle model: how long a stream takes, and why.

What runs for every job compares instead of calling `max` and `min`, which cost more than all its arithmetic.
"""

from npusim.timing.result import Timing
from npusim.timing.simulation import StreamTiming, simulate, time_stream

__all__ = ["StreamTiming", "Timing", "simulate", "time_stream"]
