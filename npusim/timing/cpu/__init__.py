"""The cycles of the operators that are left to a Cortex-M."""

from npusim.timing.cpu.cost import CORES, cpu_cycles, cpu_instructions

__all__ = ["CORES", "cpu_cycles", "cpu_instructions"]
