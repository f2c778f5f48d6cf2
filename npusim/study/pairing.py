"""Which layer of one build is which of another, with or without a debug database."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from npusim.geometry import round_up
from npusim.operations import BRICK, FeatureMap, Kernel, Place
from npusim.study.result import LayerRecord
from npusim.timing.result import Timing

LayerPair = tuple[LayerRecord | None, LayerRecord | None]  # a layer of A and of B


class OfmDepth(NamedTuple):
    channels: int
    stored: int  # more, if they are stored in bricks and do not fill the last one


def ofm_depths(timing: Timing) -> dict[str, OfmDepth]:
    """Of each layer that writes to memory, by name."""
    streams = [{op.offset: op for op in stream.operations} for stream in timing.program.streams]
    depths = {}
    for layer in timing.layers:
        operations = (streams[stream][offset] for stream, offset in layer.operations)
        for slices in _depth_slices(op for op in operations if isinstance(op, Kernel)):
            if isinstance(ofm := slices[0].places[2], FeatureMap):
                channels = sum(kernel.output.ofm.shape.c for kernel in slices if kernel.output)
                depths[layer.name] = OfmDepth(channels, round_up(channels, BRICK if ofm.is_bricked else 1))
    return depths


def _depth_slices(kernels: Iterable[Kernel]) -> Iterator[list[Kernel]]:
    """Runs of kernels in which each computes the channels after those of the one before."""
    run: list[Kernel] = []
    for kernel in kernels:
        if run and not _is_next_slice(run[-1], kernel):
            yield run
            run = []
        run.append(kernel)
    if run:
        yield run


def _is_next_slice(first: Kernel, second: Kernel) -> bool:
    (ifm, _, ofm), (next_ifm, _, next_ofm) = first.places, second.places
    is_alike = (first.function, first.window) == (second.function, second.window)
    return is_alike and _follows(ofm, next_ofm) and (ifm == next_ifm or _follows(ifm, next_ifm))


def _follows(first: Place | None, second: Place | None) -> bool:
    return (
        isinstance(first, FeatureMap)
        and isinstance(second, FeatureMap)
        and (first.region, first.shape[:3], first.stride_y)
        == (second.region, second.shape[:3], second.stride_y)
        and first.address(0, 0, first.shape.c) == second.address(0, 0, 0)
    )


def paired(a: Sequence[LayerRecord], b: Sequence[LayerRecord]) -> list[LayerPair]:
    """In A's order: by name, or else by the work done, and what that leaves over by operator and place."""
    named = [not all(re.search(r" at 0x[0-9a-f]+", layer.name) for layer in side) for side in (a, b)]

    def kind(layer: LayerRecord) -> Hashable:  # a database has its own words for operators
        return layer.operator if named[0] == named[1] else bool(layer.macs)

    if not all(named) and list(map(kind, a)) == list(map(kind, b)) and _macs(a) != _macs(b):
        return list(zip(a, b, strict=True))  # one network in two sizes, where equal work would be chance
    partners = _matched(a, b, lambda layer: layer.name if all(named) else (layer.macs, kind(layer)))
    taken = set(partners.values())
    extras: dict[int, list[LayerRecord]] = defaultdict(list)  # of B alone, by the layer of A that they follow
    pairs: dict[int, LayerRecord] = {}
    place = -1
    for index, layer in enumerate(b):
        found = partners.get(index)
        if found is None and (found := _next_free(a, place, taken, kind, kind(layer))) is None:
            extras[place].append(layer)
        else:
            place, pairs[found] = found, layer
            taken.add(found)
    result: list[LayerPair] = [(None, layer) for layer in extras[-1]]
    for place, layer in enumerate(a):
        result += [(layer, pairs.get(place)), *((None, extra) for extra in extras[place])]
    return result


def _macs(layers: Sequence[LayerRecord]) -> list[int]:
    return sorted(layer.macs for layer in layers)


def _matched(
    a: Sequence[LayerRecord], b: Sequence[LayerRecord], key: Callable[[LayerRecord], Hashable]
) -> dict[int, int]:
    """For each layer of B, the place of the first one of A that has its key and no partner yet."""
    places = defaultdict[Hashable, deque[int]](deque)
    for place, layer in enumerate(a):
        places[key(layer)].append(place)
    return {index: places[key(layer)].popleft() for index, layer in enumerate(b) if places[key(layer)]}


def _next_free(
    a: Sequence[LayerRecord],
    after: int,
    taken: set[int],
    kind: Callable[[LayerRecord], Hashable],
    wanted: Hashable,
) -> int | None:
    """A layer of this kind, among those of A that lie between one place and the next that has a partner."""
    for place in range(after + 1, len(a)):
        if place in taken:
            break
        if kind(a[place]) == wanted:
            return place
    return None
