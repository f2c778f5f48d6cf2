"""The cycle model: how long a stream takes, and why."""

from npusim.timing.pipeline import StreamTiming, time_stream
from npusim.timing.result import Timing
from npusim.timing.simulation import simulate

__all__ = ["StreamTiming", "Timing", "simulate", "time_stream"]
