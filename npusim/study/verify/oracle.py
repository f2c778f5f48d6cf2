"""What the comparison needs of a source model, whatever its format, and the record of one run of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from npusim.errors import HostError
from npusim.program import Arrays, CpuOperator, Layer, Program, Tensor

Values = NDArray[Any]

MAX_FUSED = 6  # how many layers in a row a compiler could fuse, or fold into addressing


class RoundingLimit(NamedTuple):
    """On what shares of its values a correct build of a layer may be one step from the oracle."""

    share: float
    one_way: float  # may be off in the same direction both above and below the zero point


class Oracle(Protocol):
    """Runs a source model one operator at a time. An `alternative` is a second interpreter's result."""

    has_lookalikes: bool  # Vela's scratch results can pass for its tensors, as a SELECT's masked operands do

    @property
    def source(self) -> Program: ...

    def run(self, node: CpuOperator, inputs: Arrays, *, alternative: bool = False) -> Arrays:
        """Raises HostError if there is no result that can be trusted."""

    def layer(self, node: CpuOperator, tensor: Tensor) -> Layer:
        """What users know an operator by, as the writer of this tensor."""

    def interpreter(self, node: CpuOperator, *, alternative: bool = False) -> str | None:
        """What has run the operator, if anything."""

    def rounding_limit(self, node: CpuOperator) -> RoundingLimit | None:
        """None where a correct build is exact."""

    def undecided(self, node: CpuOperator, inputs: Arrays, actual: Values) -> NDArray[np.bool_] | bool:
        """The elements of an output that the oracle's own arithmetic cannot show to be wrong."""

    def close(self) -> None: ...


def attempt(oracle: Oracle, node: CpuOperator, inputs: Arrays, *, alternative: bool = False) -> Arrays:
    """Nothing if it fails: values that the model never had may be refused, as bad indices are."""
    try:
        return oracle.run(node, inputs, alternative=alternative)
    except HostError:
        return []


@dataclass(eq=False)
class TensorValue:
    """A tensor's content at one point of a run."""

    tensor: Tensor
    array: Values
    node: CpuOperator | None = None  # which computed it; None for what the run starts from
    operands: Sequence["TensorValue"] = field(default=(), repr=False)
    position: int = -1  # among all that the run computes
    is_seen: bool = True  # the simulation is known to have had exactly these values
    is_alias: bool = False  # but only as those of another tensor, as a reshape's are

    def unseen_before(self, depth: int | None = None, *, aliases: bool = False) -> list["TensorValue"]:
        """Those between this one and the last values that are known to be right, the latest first."""
        depths, queue = {self: 0}, [self]
        for value in queue:
            for operand in value.operands if depths[value] != depth else ():
                if (not operand.is_seen or (aliases and operand.is_alias)) and operand not in depths:
                    depths[operand] = depths[value] + 1
                    queue.append(operand)
        return sorted(queue[1:], key=lambda value: -value.position)

    def recomputed(self, oracle: Oracle, operands: Arrays, *, alternative: bool = False) -> Values:
        """What it would be on other operands. It stays as it is if the oracle refuses them."""
        assert self.node
        results = attempt(oracle, self.node, operands, alternative=alternative)
        return results[self.node.outputs.index(self.tensor)] if results else self.array
