"""Write command streams from Python. The user picks the schedule; addresses and waits follow from it."""

from npusim.build.builder import Builder
from npusim.build.tensor import GraphTensor

__all__ = ["Builder", "GraphTensor"]
