"""What a check reports, with its particulars: which operations, which boxes and which bytes."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.dataflow import BEFORE, Touch
from npusim.analysis.footprint import Use, mnemonic
from npusim.geometry import Box
from npusim.operations import region_name
from npusim.program import CpuOperator, Tensor


class Kind(StrEnum):
    READ_AFTER_WRITE = "read-after-write"
    WRITE_AFTER_READ = "write-after-read"
    WRITE_AFTER_WRITE = "write-after-write"
    OVERRUN = "in-place overrun"
    OVERWRITTEN = "overwritten while needed"
    WRONG_TENSOR = "another tensor's bytes"
    NEVER_WRITTEN = "never written"
    OUT_OF_BOUNDS = "out of bounds"
    READ_ONLY = "write to read-only memory"
    MISALIGNED = "misaligned"
    REGISTER_UNSET = "register never set"
    BLOCK_FIT = "block does not fit"
    MANY_PATHS = "too many paths"
    DRIVER = "refused by the driver"
    RUNTIME = "refused by the runtime"
    NPU_UNUSED = "NPU not used"
    MEMORY_MODE = "memory mode"
    TOO_BIG = "memory too small"
    NPU_FAULT = "fault of the NPU"
    CPU_FAULT = "fault of the CPU"

    @property
    def is_suspected(self) -> bool:
        """Whether it rests on a guess at what the stream was meant to do, not on a rule of the hardware."""
        return self in (Kind.OVERWRITTEN, Kind.WRONG_TENSOR)


@dataclass(frozen=True)
class Site:
    """An operation's part in a finding."""

    node: int  # an index into Program.nodes
    offset: int | None  # in the node's stream; None for the host
    operation: str
    layer: str | None = None
    role: str | None = None  # IFM, weights, destination...
    box: Box | None = None  # of that role's feature map

    def __str__(self) -> str:
        """Without the layer, whose name may run to pages."""
        part = " ".join(str(detail) for detail in (self.role, self.box) if detail)
        where = self.operation + ("" if self.offset is None else f" at {self.offset:#x}")
        return f"the {part} of {where}" if part else where


@dataclass(frozen=True)
class ByteSpan:
    """`size` bytes of a region, which lie from `start` up to `end`."""

    region: int
    start: int
    end: int
    size: int

    def __str__(self) -> str:
        return f"{self.size:,} in {region_name(self.region)}, from {self.start:#x} up to {self.end:#x}"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    fix: str
    sites: tuple[Site, ...] = ()  # in the order that they run
    bytes: ByteSpan | None = None
    tolerated: bool = False  # only a warning, such as a race that products ship with

    def __str__(self) -> str:
        return f"{self.title}: {self.message}; {self.fix}"

    @property
    def title(self) -> str:
        return f"{self.kind} (suspected)" if self.kind.is_suspected else self.kind


def site(touch: Touch, box: Box | None = None) -> Site:
    node, offset = touch.moment
    if isinstance(touch.subject, Tensor):
        if isinstance(touch.node, CpuOperator):
            role = "output" if touch.writes else "input"
            return Site(node, None, f"the CPU's {touch.node.operator}", touch.name, role)
        return Site(node, None, "the model's " + ("input" if node == BEFORE else "output"), touch.name)
    layer = touch.layer
    return Site(
        node, offset, mnemonic(touch.subject.operation), layer.name if layer else None, touch.role, box
    )


def clash(
    kind: Kind, earlier: Touch, later: Touch, message: str, fix: str, boxes: tuple[Box, Box] | None = None
) -> Finding:
    """A finding about two touches that share bytes. In `message`, {0} and {1} stand for them."""
    origin, end = min(earlier.low, later.low), max(earlier.high, later.high)
    first, second = boxes or (None, None)
    shared = mask(earlier, origin, end, first) & mask(later, origin, end, second)
    sites = (
        site(earlier, first or box_of(earlier, shared, origin)),
        site(later, second or box_of(later, shared, origin)),
    )
    located = later if isinstance(later.subject, Use) else earlier
    return Finding(kind, message.format(*sites), fix, sites, bytes_of(located, shared, origin))


def mask(touch: Touch, origin: int, end: int, box: Box | None = None) -> NDArray[np.bool_]:
    """Which bytes of its space, from `origin` up to `end`, a touch or a box of its feature map covers."""
    cells = np.zeros(end - origin, bool)
    for view in touch.views(cells, origin, box):
        view[...] = True
    return cells


def box_of(touch: Touch, marked: NDArray[np.bool_], origin: int) -> Box | None:
    """The box around the elements of a touch's feature map that have a marked byte."""
    if not touch.feature_map or not (hit := marked_elements(touch, marked, origin)).any():
        return None
    spans = (np.flatnonzero(hit.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return Box.spanning(*((int(span[0]), int(span[-1]) + 1) for span in spans))


def marked_elements(touch: Touch, marked: NDArray[np.bool_], origin: int) -> NDArray[np.bool_]:
    assert touch.feature_map
    addresses = element_addresses(touch) - origin
    hit = np.zeros(addresses.shape, bool)
    for byte in range(touch.feature_map.dtype.itemsize):
        hit |= marked.take(addresses + byte, mode="clip")
    return hit


def element_addresses(touch: Touch) -> NDArray[np.int64]:
    """Where each element of a touch's feature map lies in its space, as (height, width, depth)."""
    assert isinstance(touch.subject, Use) and touch.feature_map
    y, x, c = np.ogrid[Box.of(touch.feature_map.shape).slices[1:]]
    return touch.feature_map.address(y, x, c) + touch.subject.origin


def bytes_of(touch: Touch, marked: NDArray[np.bool_], origin: int) -> ByteSpan | None:
    """Marked bytes, as addresses in the region that a touch uses."""
    if not (isinstance(use := touch.subject, Use) and marked.any()):
        return None
    base = origin - use.origin
    start, end = int(marked.argmax()), len(marked) - int(marked[::-1].argmax())
    return ByteSpan(use.region, base + start, base + end, int(np.count_nonzero(marked)))
