"""The cycles of an operator on a Cortex-M."""

from npusim.program import JUMP, CpuOperator


def cpu_cycles(node: CpuOperator, core: str) -> int | None:
    """None if npusim has no cost for it."""
    return 0 if node.operator == JUMP else None
