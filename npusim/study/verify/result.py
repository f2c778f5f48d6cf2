"""What `verify` finds."""

from dataclasses import dataclass

from npusim.dataset.scores import TopClass


@dataclass(frozen=True)
class Difference:
    """A tensor of the source model on which the two sides differ, and the element that differs most."""

    layer: str  # the name of its output tensor, or PyTorch's for it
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
    cause: str | None = None  # why a difference of one step is not put down to rounding
    tensor: str | None = None  # in a delegate's TOSA graph, whose shape `element` is an index of
    source: str | None = None  # FILE:LINE, where an export recorded it

    @property
    def largest(self) -> float:
        return abs(self.actual - self.expected)


@dataclass(frozen=True)
class BuildFault:
    """A hazard in a command stream, or an operation that cannot be executed."""

    layer: str
    operator: str
    is_inferred: bool  # from the operation's shape and place, for want of a debug database
    cause: str
    stream: int | None  # None if it shows only as the CPU reads a tensor
    stream_offset: int | None


@dataclass(frozen=True)
class Disagreement:
    """A layer on which the interpreters differ, and the build does not follow the preferred one."""

    layer: str
    operator: str
    agrees: str
    differs: str
    differing: int  # elements, between the two interpreters
    elements: int
    largest: float


@dataclass(frozen=True)
class Unchecked:
    layer: str
    operator: str
    reason: str
    samples: int  # on which it was not checked


@dataclass(frozen=True)
class Verification:
    source: str
    npu: str
    uses_npu: bool  # False if Vela left every operator on the CPU
    samples: int
    seed: int | None  # None if the inputs were given
    interpreters: tuple[str, ...]
    tensors: int  # that the source model computes
    compared: int  # of those, how many were found in the simulation
    first_mismatch: Difference | BuildFault | None  # the first wrong tensor, or else the first of `faults`
    faults: tuple[BuildFault, ...]
    warnings: tuple[BuildFault, ...]  # races that are excused as Vela's
    rounding: tuple[Difference, ...]  # each found on the simulation's own inputs to the layer
    disagreements: tuple[Disagreement, ...]
    unchecked: tuple[Unchecked, ...]
    constant_outputs: tuple[str, ...]  # these inputs say little about them
    top_class: TopClass | None = None  # for a classifier on given inputs, if both sides can run whole
    uncertain_sources: tuple[str, ...] = ()  # intermediates that did not compile to their delegates again

    @property
    def never_checked(self) -> tuple[Unchecked, ...]:
        return tuple(layer for layer in self.unchecked if layer.samples == self.samples)

    @property
    def passed(self) -> bool:
        """Whether every layer was checked, and none is wrong."""
        return not (self.first_mismatch or self.never_checked)
