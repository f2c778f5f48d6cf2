"""The cycle model: how long a stream takes, and why.

What runs for every job compares instead of calling `max` and `min`, which cost more than all its arithmetic.
"""

from npusim.timing.result import Timing
from npusim.timing.simulation import simulate

__all__ = ["Timing", "simulate"]
