"""The builder's tensors: what they mean, and how they are stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import reduce

from npusim.build.quantisation import Quantisation
from npusim.build.view import View
from npusim.operations import DType
from npusim.performance import replace

LAYOUTS = ("NHWC", "NCHW")
MAX_RANK = 6


class Storage(Enum):
    PIXELS = auto()  # channels innermost, which is how the NPU reads an image
    PLANES = auto()  # an NCHW tensor in the order of its axes, which is how the host has it
    BRICKS = auto()


Cut = Callable[[View], View]


def host_storage(layout: str) -> Storage:
    """The storage that follows the order of the axes, as numpy's does."""
    return Storage.PLANES if layout == "NCHW" else Storage.PIXELS


def channels_last(rank: int, layout: str) -> list[int]:
    """The permutation that puts a tensor's axes in NHWC order. All but the last three are its batch."""
    axes = list(range(rank))
    return axes if layout == "NHWC" else [*axes[:-3], *axes[-2:], axes[-3]]


def in_layout(nhwc: Sequence[int], layout: str) -> tuple[int, ...]:
    """The inverse: a shape, or anything else that has an entry for each axis, from NHWC to this layout."""
    return tuple(nhwc) if layout == "NHWC" else (*nhwc[:-3], nhwc[-1], *nhwc[-3:-1])


@dataclass(eq=False, repr=False)
class GraphTensor:
    """A value in a stream that is being built. It is written once, and then only read.

    Its place is settled late, since a concatenation may still move it into a larger tensor.
    """

    name: str
    shape: tuple[int, ...]
    quantisation: Quantisation
    layout: str
    storage: Storage
    owner: object  # the builder
    parent: "tuple[GraphTensor, Cut] | None" = None  # the tensor that it is a part of, and which part
    own: View = field(init=False)  # where it lies if it has no parent

    def __post_init__(self) -> None:
        if self.parent:
            return
        if self.storage is Storage.PLANES:
            self.own = View.plain(self.shape, self.dtype)
        else:
            new = View.bricked if self.bricks else View.plain
            self.own = new(self.nhwc, self.dtype).transposed(in_layout(range(self.rank), self.layout))

    @property
    def dtype(self) -> DType:
        return self.quantisation.dtype

    @property
    def scale(self) -> float:
        return self.quantisation.scale

    @property
    def zero_point(self) -> int:
        return self.quantisation.zero_point

    @property
    def bricks(self) -> bool:
        return self.storage is Storage.BRICKS

    @property
    def plain_storage(self) -> Storage:
        """That of a result that follows this tensor, but was not asked to be in bricks."""
        return Storage.PIXELS if self.bricks else self.storage

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def axes(self) -> list[int]:
        """Its batch axes, then its height, width and channel axes."""
        return channels_last(self.rank, self.layout)

    @property
    def nhwc(self) -> tuple[int, ...]:
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def view(self) -> View:
        whole, cuts = self, []
        while whole.parent:
            whole, cut = whole.parent
            cuts.append(cut)
        return reduce(lambda view, cut: cut(view), reversed(cuts), whole.own)

    def part(self, cut: Cut) -> "GraphTensor":
        """A tensor that shares this one's bytes."""
        return replace(self, shape=cut(self.view).shape, parent=(self, cut))

    def sliced(self, cuts: dict[int, slice]) -> "GraphTensor":
        """The part that these slices select, each given under the number of its axis."""
        every = [cuts.get(axis, slice(None)) for axis in range(self.rank)]
        return self.part(lambda view: view[every])

    def move_into(self, slot: "GraphTensor") -> bool:
        """Become part of a larger tensor, if whatever writes or reads this one could do so there."""
        if self.parent or (self.storage, self.layout) != (slot.storage, slot.layout):
            return False
        home = self.own.home
        if home.content is not None or (home.rigid and not self.own.lies_like(slot.view)):
            return False
        slot.view.home.rigid |= home.rigid
        self.parent = slot.parent
        return True

    def __repr__(self) -> str:
        stored = " in bricks" if self.bricks else ""
        return f"<GraphTensor {self.name!r}: {self.shape} {self.layout}{stored}, {self.quantisation}>"


def has_int32(*tensors: GraphTensor) -> bool:
    return any(tensor.dtype.itemsize == 4 for tensor in tensors)
