"""The memory map. A compiled file has no inner tensors, so they are recovered from who reads whose bytes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from npusim.analysis.dataflow import PARAMETERS, Moment, Touch, stripe_numbers, trace
from npusim.analysis.layers import layering
from npusim.performance import collector_paused, replace
from npusim.program import Buffer, Program, Purpose, Stream, Tensor


class Content(StrEnum):
    STATE = "state"
    INPUT = "input"
    OUTPUT = "output"
    ACTIVATION = "activation"
    ROLLING_BUFFER = "rolling buffer"
    WEIGHTS = "weights"
    SCALES = "scales"
    TABLE = "table"
    CONSTANT = "constant"


@dataclass(frozen=True)
class Allocation:
    """Bytes of a buffer that hold one thing, from the start of `first` to the end of `last`."""

    name: str
    kind: Content
    buffer: Buffer
    start: int
    end: int
    size: int  # less than end - start for a sub-tensor that interleaves with others
    first: Moment
    last: Moment
    parts: tuple["Allocation", ...] = ()  # the sub-tensors of a concatenation or a split
    layer: int | None = None  # in Timing.layers: the one that writes it, or whose parameters it holds


@dataclass(frozen=True)
class MemoryMap:
    activations: tuple[Allocation, ...]  # all that is in writable memory, staged weights too
    constants: tuple[Allocation, ...]
    moments: tuple[Moment, ...]  # all at which memory is touched, in order

    def live(self, buffers: Collection[Buffer]) -> dict[Moment, int]:
        """How many bytes of these buffers are needed at each moment. Constants are needed throughout."""
        constant = sum(buffer.size for buffer in buffers if buffer.purpose is Purpose.CONSTANTS)
        born, spent = defaultdict(list), set()
        for allocation in self.activations:
            if allocation.buffer in buffers:
                born[allocation.first].append(allocation)
                spent.add(allocation.last)
        alive: list[Allocation] = []
        sizes, size = {}, constant
        for now in self.moments:
            if now in born:
                alive += born[now]
                size = constant + _covered(alive)
            sizes[now] = size
            if now in spent:
                alive = [allocation for allocation in alive if allocation.last != now]
                size = constant + _covered(alive)
        return sizes

    def alive(self, moment: Moment, buffers: Collection[Buffer]) -> list[Allocation]:
        """What these buffers hold at a moment, apart from constants, the largest first."""
        order = {each: number for number, each in enumerate(self.moments)}
        held = (a for a in self.activations if a.buffer in buffers)
        found = (a for a in held if order[a.first] <= order[moment] <= order[a.last])
        return sorted(found, key=lambda allocation: -allocation.size)

    def peak(self, buffers: Collection[Buffer]) -> int:
        return max(self.live(buffers).values(), default=0)


def memory_map(program: Program) -> MemoryMap:
    """Everything that a run keeps in memory, in order of first use."""
    return program.memo(_memory_map)


@collector_paused()
def _memory_map(program: Program) -> MemoryMap:
    touches = [touch for touch in trace(program) if isinstance(touch.space, Buffer)]
    tensors = _Tensors(program, touches)
    constants = _grouped((t for t in touches if t.is_constant), lambda t: (t.space, t.low, t.high))
    moments = dict.fromkeys(touch.moment for touch in touches)
    chains = _chains(program, moments)

    def through_chains(each: Allocation) -> Allocation:
        first, last = chains.get(each.first, [each.first])[0], chains.get(each.last, [each.last])[-1]
        return each if (first, last) == (each.first, each.last) else replace(each, first=first, last=last)

    return MemoryMap(
        tuple(through_chains(tensors.allocation(writes)) for writes in tensors.groups),
        tuple(tensors.constant(reads) for reads in constants),
        tuple(moments),
    )


def _chains(program: Program, moments: Collection[Moment]) -> dict[Moment, list[Moment]]:
    """The moments of each link's chain. Links run together, so what one needs is needed throughout."""
    found: dict[Moment, list[Moment]] = {}
    for number, node in enumerate(program.nodes):
        if isinstance(node, Stream):
            for links in (links for links in node.decoded.chains.values() if len(links) > 1):
                chain = [
                    at for link in links if (at := Moment(number, node.decoded.offsets[link])) in moments
                ]
                found |= dict.fromkeys(chain, chain)
    return found


def layers_by_moment(program: Program) -> dict[Moment, int]:
    """The index in Timing.layers of each operation."""
    numbers = (number for number, node in enumerate(program.nodes) if isinstance(node, Stream))
    return {
        Moment(number, offset): layer
        for number, stream, owner in zip(numbers, program.streams, layering(program).owners, strict=True)
        for offset, layer in zip(stream.decoded.offsets, owner.tolist(), strict=False)
    }


class _Tensors:
    """Writes belong to one tensor if a read takes them together, or if they are adjoining stripes."""

    def __init__(self, program: Program, touches: list[Touch]) -> None:
        self._program, self._layers = program, program.memo(layers_by_moment)
        self._parents = {touch: touch for touch in touches if touch.writes}
        self._rolling: set[Touch] = set()
        numbers = stripe_numbers(touches)
        runs: dict[int, tuple[Touch, int, int]] = {}  # a layer's latest stripe, and their hull so far
        for touch in touches:
            if not touch.writes:
                for writer in touch.links[1:]:
                    self._join(touch.links[0], writer)
            elif (ofm := touch.feature_map) and ofm.shape.h * ofm.shape.w > 1:
                key = numbers[touch]
                last, low, high = runs.get(key, (touch, touch.low, touch.high))
                gap = abs(ofm.stride_y)
                if touch.low - gap > high or touch.high + gap < low:
                    last, low, high = touch, touch.low, touch.high
                elif last is not touch and low <= touch.low <= last.low:
                    self._rolling.add(touch)
                self._join(last, touch)
                runs[key] = touch, min(low, touch.low), max(high, touch.high)
        self.groups = _grouped(self._parents, self._root)

    def _root(self, write: Touch) -> Touch:
        while (parent := self._parents[write]) is not write:
            self._parents[write] = self._parents[parent]
            write = parent
        return write

    def _join(self, one: Touch, other: Touch) -> None:
        self._parents[self._root(other)] = self._root(one)

    def _task(self, touch: Touch) -> Hashable:
        """A value that is equal for the stripes and depth slices of one layer."""
        if not (kernel := touch.kernel):
            return touch
        inputs = (t for t in touch.siblings if t.role in ("IFM", "IFM2"))
        sources = frozenset(self._root(writer) for read in inputs for writer in read.links)
        results = frozenset(self._root(t) for t in touch.siblings if t.role == "OFM")
        return kernel.function, kernel.window.x, sources, results

    def _name(self, touch: Touch) -> str:
        layer = self._layers.get(touch.moment)
        return touch.name if layer is None else layering(self._program).layers[layer].name

    def _of_layer(
        self, owner: Touch, kind: Content, touches: list[Touch], others: Iterable[Touch]
    ) -> Allocation:
        return replace(
            _spanning(self._name(owner), kind, touches, others), layer=self._layers.get(owner.moment)
        )

    def constant(self, reads: list[Touch]) -> Allocation:
        """What a DMA stages is known by those who read the copy."""
        copied = reads[0].siblings[-1].links if reads[0].role == "source" else []
        user = _parameter([reads[0], *copied])
        return self._of_layer(
            user or reads[0], Content(str(user.role)) if user else Content.CONSTANT, reads, ()
        )

    def allocation(self, writes: list[Touch]) -> Allocation:
        program = self._program
        reads = sorted({read for write in writes for read in write.links}, key=lambda read: read.time)
        hosted = [touch.subject for touch in (*writes, *reads) if isinstance(touch.subject, Tensor)]
        ends = {
            Content.STATE: program.variables,
            Content.INPUT: program.inputs,
            Content.OUTPUT: program.outputs,
        }
        kind = next((kind for kind, tensors in ends.items() if any(t in tensors for t in hosted)), None)
        if staged := _parameter(reads):
            return self._of_layer(staged, Content(str(staged.role)), writes, reads)
        if not self._rolling.isdisjoint(writes):
            return self._of_layer(writes[-1], kind or Content.ROLLING_BUFFER, writes, reads)
        whole = self._of_layer(writes[-1], kind or Content.ACTIVATION, writes, reads)
        return replace(whole, name=hosted[0].name if hosted else whole.name, parts=self._parts(writes, reads))

    def _parts(self, writes: list[Touch], reads: list[Touch]) -> tuple[Allocation, ...]:
        """The pieces that different layers write, and those that different layers read."""
        parts: list[Allocation] = []
        for label, touches in (("{}", writes), ("input of {}", reads)):
            if len(touches) > 1 and len(groups := _grouped(touches, self._task)) > 1:
                whole = _distinct_bytes(writes)
                pieces = [(group, size) for group in groups if (size := _distinct_bytes(group)) < whole]
                if len(pieces) > 1:
                    parts += (
                        _part(label.format(self._name(group[-1])), group, size) for group, size in pieces
                    )
        return tuple(parts)


def _part(name: str, touches: list[Touch], size: int) -> Allocation:
    partners = [partner for touch in touches for partner in touch.links]
    return replace(_spanning(name, Content.ACTIVATION, touches, partners), size=size)


def _parameter(reads: list[Touch]) -> Touch | None:
    """The read that tells best what some bytes are, if they are weights, scales or a table."""
    return next((read for role in PARAMETERS for read in reads if read.role == role), None)


def _spanning(name: str, kind: Content, touches: list[Touch], others: Iterable[Touch] = ()) -> Allocation:
    """The hull of `touches`, for as long as they and `others` last."""
    buffer, by_time = touches[0].space, sorted((*touches, *others), key=lambda touch: touch.time)
    assert isinstance(buffer, Buffer)
    start, end = min(touch.low for touch in touches), max(touch.high for touch in touches)
    return Allocation(name, kind, buffer, start, end, end - start, by_time[0].moment, by_time[-1].moment)


def _grouped(touches: Iterable[Touch], key: Callable[[Touch], Hashable]) -> list[list[Touch]]:
    groups = defaultdict(list)
    for touch in touches:
        groups[key(touch)].append(touch)
    return list(groups.values())


def _distinct_bytes(touches: list[Touch]) -> int:
    origin = min(touch.low for touch in touches)
    touched = np.zeros(max(touch.high for touch in touches) - origin, bool)
    for touch in touches:
        for view in touch.views(touched, origin):
            view[...] = True
    return int(np.count_nonzero(touched))


def _covered(allocations: list[Allocation]) -> int:
    """An OFM that is written over its IFM takes no more room."""
    total, reached = 0, defaultdict[Buffer, int](int)
    for a in sorted(allocations, key=lambda a: a.start):
        total += max(a.end - max(a.start, reached[a.buffer]), 0)
        reached[a.buffer] = max(a.end, reached[a.buffer])
    return total
