"""Reads that find another tensor's bytes, as it was written over theirs or theirs was written elsewhere.

A stream does not name its tensors, so this shows only where bytes cannot be what a read takes them for.
"""

from collections.abc import Iterator
from itertools import pairwise

from npusim.memory.touch import PARAMETERS, Touch
from npusim.operations import BRICK, Layout


def strangers(touches: list[Touch]) -> dict[Touch, Touch]:
    """Each such read, with a write that it was not meant to see."""
    return {
        read: write
        for write in touches
        if write.writes and write.links
        for read in (*_of_another_width(write), *_for_another_purpose(write))
    }


def _of_another_width(write: Touch) -> Iterator[Touch]:
    """However a tensor in bricks is cut, its bricks stay the same distance apart."""
    if (ofm := write.feature_map) and ofm.shape.c > BRICK:
        for read in write.links:
            source = read.feature_map
            deep_bricks = source and source.shape.c > BRICK and Layout.NHCWB16 in (source.layout, ofm.layout)
            if source and deep_bricks and source.stride_c != ofm.stride_c:
                yield read


def _for_another_purpose(write: Touch) -> Iterator[Touch]:
    """What has served as weights, scales or a table is nothing else, nor is it part of other weights."""
    if not any(read.role in PARAMETERS for read in write.links):
        return
    firsts = {(read.low, read.high, read.role): read for read in reversed(write.links) if read.kernel}
    for lower, upper in pairwise(firsts[key] for key in sorted(firsts)):
        alike = (lower.feature_map and upper.feature_map) or lower.role == upper.role != "weights"
        if upper.low < lower.high and not alike:
            yield max(lower, upper, key=lambda read: read.time)
