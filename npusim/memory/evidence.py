"""The particulars of a finding: which operations, which boxes and which bytes."""

import numpy as np
from numpy.typing import NDArray

from npusim.geometry import Box
from npusim.memory.finding import Bytes, Finding, Kind, Site
from npusim.memory.footprint import Use, mnemonic
from npusim.memory.touch import BEFORE, Touch
from npusim.program import CpuOperator, Tensor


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


def bytes_of(touch: Touch, marked: NDArray[np.bool_], origin: int) -> Bytes | None:
    """Marked bytes, as addresses in the region that a touch uses."""
    if not (isinstance(use := touch.subject, Use) and marked.any()):
        return None
    base = origin - use.origin
    start, end = int(marked.argmax()), len(marked) - int(marked[::-1].argmax())
    return Bytes(use.region, base + start, base + end, int(np.count_nonzero(marked)))
