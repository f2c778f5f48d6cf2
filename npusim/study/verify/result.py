"""What `verify` finds."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Difference:
    """A tensor of the source model on which the two sides differ, and the element that differs most."""

    layer: str  # the name of its output tensor
    operator: str
    interpreter: str | None  # None for an operator that only copies
    sample: int
    element: tuple[int, ...]
    expected: float
    actual: float
    differing: int
    elements: int
    stream: int | None  # which of the program's streams wrote the element; None if the CPU did
    stream_offset: int | None
    includes: tuple[str, ...] = ()  # earlier layers that memory never showed, so the cause may be in them

    @property
    def largest(self) -> float:
        return abs(self.actual - self.expected)


@dataclass(frozen=True)
class Unchecked:
    layer: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Verification:
    source: str
    npu: str
    samples: int
    seed: int | None  # None if the inputs were given
    interpreters: tuple[str, ...]
    tensors: int  # that the source model computes
    compared: int  # of those, how many were found in the simulation
    first_mismatch: Difference | None
    rounding: tuple[
        Difference, ...
    ]  # layers that are one step off, each judged on the simulation's own inputs
    unchecked: tuple[Unchecked, ...]
    constant_outputs: tuple[str, ...]  # these inputs say little about them
