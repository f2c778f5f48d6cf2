"""The record of one input's way through the source model: which call made each value, and which read it."""

from dataclasses import dataclass, field

from npusim.program import CpuOperator, Tensor
from npusim.study.verify.sightings import Array


@dataclass(eq=False)
class Value:
    """A tensor's content at one point of a run."""

    tensor: Tensor
    array: Array
    call: "Call | None" = None  # None for what the run starts from
    is_seen: bool = True  # the simulation is known to have had exactly these values
    readers: list["Call"] = field(default_factory=list)

    def unseen_before(self) -> list["Value"]:
        """Those between this one and the last values that are known to be right."""
        found = [self]
        for value in found:
            operands = value.call.inputs if value.call else []
            found += (operand for operand in operands if not operand.is_seen and operand not in found)
        return found[1:]


@dataclass(eq=False)
class Call:
    node: CpuOperator
    inputs: list[Value]
    outputs: list[Value] = field(default_factory=list)
