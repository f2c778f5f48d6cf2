"""An OFM that shares bytes with an input: whether the order of the blocks keeps it behind the reading."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from npusim.analysis.footprint import Use
from npusim.analysis.overlap import any_overlap, displacement, hull, overlaps_itself, select, simplified
from npusim.geometry import Box
from npusim.operations import APART, FeatureMap, Kernel, Origins

_UNLIMITED = 1 << 48  # beyond any address


class Overrun(NamedTuple):
    """A block that writes bytes which a later block has yet to read."""

    written: Box  # of the OFM
    reader: Kernel
    role: str
    read: Box  # of the input in that role


def writes_apart(uses: list[Use]) -> bool:
    """Whether an OFM shares no byte with what is read, and none among its own elements."""
    for ofm in uses:
        if ofm.role == "OFM":
            shared = [use for use in uses if not use.writes and use.meets(ofm)]
            return not (shared or overlaps_itself(ofm.parts))
    return True


def block_order_matters(kernel: Kernel, uses: list[Use]) -> bool:
    """Whether computing block after block could differ from reading everything first."""
    ofm = next((use for use in uses if use.role == "OFM"), None)
    if ofm is None:
        return False
    shared = [use for use in uses if not use.writes and use.meets(ofm)]
    if overlaps_itself(ofm.parts) or any(use.feature_map is None for use in shared):
        return True
    return bool(shared) and first_overrun([kernel], ofm.origins) is not None


def first_overrun(chain: Sequence[Kernel], origins: Origins = APART) -> Overrun | None:
    """Where a kernel, or the last of a chain that shares its blocks, destroys an input in place."""
    writer = chain[-1]
    if not (writer.output and isinstance(ofm := writer.output.ofm, FeatureMap)):
        return None
    for reader in chain:
        for role, source in reader.inputs():
            if source == ofm and reader.is_pointwise and not writer.output.reorders:
                continue
            if overrun := _overrun(writer, reader, role, source, origins):
                return overrun
    return None


def _overrun(
    writer: Kernel, reader: Kernel, role: str, source: FeatureMap, origins: Origins
) -> Overrun | None:
    """Go through the blocks, noting for each byte the number of the last one that wrote it."""
    assert writer.output and isinstance(writer.output.ofm, FeatureMap)
    ofm = writer.output.ofm
    shift = displacement(ofm.region, source.region, origins)
    if shift is None or not any_overlap(ofm.ranges(), source.ranges(), origins):
        return None
    (low, high), (ofm_low, ofm_high) = hull(source.ranges()), hull(ofm.ranges())
    origin = min(low + shift, ofm_low)
    writers = np.zeros(max(high + shift, ofm_high) - origin, np.int32)
    done: list[Box] = []
    for block in writer.blocks():
        part = reader.input_box(role, block)
        for ranges in source.ranges(part):
            if number := select(writers, simplified(ranges), origin - shift).max():
                return Overrun(done[number - 1], reader, role, part)
        done.append(writer.output.ofm_box(block))
        for ranges in ofm.ranges(done[-1]):
            select(writers, simplified(ranges), origin)[...] = len(done)
    return None


def headroom(kernel: Kernel, role: str = "IFM") -> int:
    """How far the OFM may move up and still trail the reading of an input; negative if it must move down.

    The two are taken to share a region. Every lower place is safe too.
    """
    room = unread = _UNLIMITED  # the lowest byte that later blocks need
    for block in reversed(list(kernel.blocks())):
        touched = {name: source.ranges(box) for name, source, box in kernel.maps(block)}
        room = min(room, unread - hull(touched["OFM"])[1])
        if touched[role]:
            unread = min(unread, hull(touched[role])[0])
    return room
