"""Results that depend on bytes which nothing wrote, or which belong to another tensor.

Merely reading such bytes is common and harmless, as when a DMA rounds its length up. So they are followed,
element by element, and reported only if they reach the host.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.dataflow import Touch
from npusim.analysis.footprint import Use
from npusim.analysis.overlap import select
from npusim.checks.finding import (
    Finding,
    Kind,
    box_of,
    bytes_of,
    clash,
    element_addresses,
    marked_elements,
    mask,
    site,
)
from npusim.checks.heuristics import misreads
from npusim.geometry import Resample, Slide
from npusim.operations import INTERNAL, ChainBuffer, Dma, Function, Kernel, Operand, Scalar, Start
from npusim.program import Program, Purpose

Mask = NDArray[np.bool_]


def undefined(program: Program, touches: list[Touch]) -> Iterator[Finding]:
    """`touches` must be linked."""
    wrong = misreads(touches)
    if not (wrong or any(touch.unwritten for touch in touches)):
        return
    taint = _Taint(program, wrong)
    reported = set()
    for touch in touches:
        if isinstance(use := touch.subject, Use):
            if touch is touch.siblings[0]:
                taint.operation(use.operation, touch.siblings)
        elif touch.writes:
            taint.fill(touch, False)
        elif touch.node and touch.subject in touch.node.outputs:
            continue  # the CPU fills it piece by piece
        elif (cause := taint.cause(touch)) and cause not in reported:
            reported.add(cause)
            yield taint.finding(cause, touch)


class _Taint:
    """Which bytes hold values that depend on what was in memory before the run."""

    def __init__(self, program: Program, misreads: Mapping[Touch, Touch]) -> None:
        self._misreads = misreads
        self._bytes: dict[Hashable, Mask] = {INTERNAL: np.ones(program.npu.internal_bytes, bool)}
        for buffer in program.buffers:
            if buffer.purpose is not Purpose.CONSTANTS:
                self._bytes[buffer] = np.ones(buffer.size, bool)
                self._bytes[buffer][: len(buffer.content)] = False
        self._held: dict[int | None, tuple[Mask, Touch]] = {}  # by chain buffer; None is the accumulators
        self._causes: dict[Touch, Touch] = {}  # for a tainted write, the read that began it
        self._seen: dict[Touch, Mask] = {}  # for such a read, the bytes of its hull that it found tainted

    def cause(self, read: Touch) -> Touch | None:
        """The first read of unwritten bytes that this one depends on, if any."""
        if read in self._misreads:
            self._bytes[read.space][read.low : read.high] |= self._misread_bytes(read)
            return read
        inherited = [self._causes[writer] for writer in read.links if writer in self._causes]
        if not (inherited or read.unwritten):
            return None
        if not any(view.any() for view in read.views(self._bytes[read.space])):
            return None
        if not read.unwritten:
            return inherited[0]
        self._seen[read] = self._bytes[read.space][read.low : read.high] & mask(read, read.low, read.high)
        return read

    def _misread_bytes(self, read: Touch) -> Mask:
        """Those of a misread's hull that it takes from the other tensor."""
        other = self._misreads[read]
        low, high = min(touch.low for touch in (read, *read.links)), max(t.high for t in (read, *read.links))
        taken = mask(other, low, high) & mask(read, low, high)
        for newer in read.links[read.links.index(other) + 1 :]:
            taken &= ~mask(newer, low, high)
        return taken[read.low - low : read.high - low]

    def fill(self, write: Touch, value: bool) -> None:
        for view in write.views(self._bytes[write.space]):
            view[...] = value

    def finding(self, cause: Touch, sink: Touch) -> Finding:
        if other := self._misreads.get(cause):
            message = "{1} takes bytes of {0}, which were meant for something else"
            fix = "move one clear of the other, or correct the address of what should have written them"
            return clash(Kind.WRONG_TENSOR, other, cause, message, fix)
        seen = self._seen[cause]
        first = site(cause, box_of(cause, seen, cause.low))
        message = f"{first} has bytes that nothing wrote"
        if cause is not sink:
            message += f", and {site(sink)} depends on them"
        sites = (first,) if cause is sink else (first, site(sink))
        fix = "write them first, or correct the address"
        return Finding(Kind.NEVER_WRITTEN, message, fix, sites, bytes_of(cause, seen, cause.low))

    def operation(self, operation: Kernel | Dma, touches: Sequence[Touch]) -> None:
        causes = {read: cause for read in touches if not read.writes and (cause := self.cause(read))}
        if isinstance(operation, Kernel):
            self._kernel(operation, touches, causes)
            return
        source, destination = touches[-2:]
        if not causes:
            self.fill(destination, False)
            return
        self._causes[destination] = next(iter(causes.values()))
        if operation.indices:  # which ranges are taken is not known, so only certain harm counts
            hopeless = source in causes and all(
                view.all() for view in source.views(self._bytes[source.space])
            )
            self.fill(destination, hopeless or touches[0] in causes)
        else:
            self._copied(destination)[...] = self._copied(source)

    def _copied(self, side: Touch) -> Mask:
        assert isinstance(side.subject, Use)
        return select(self._bytes[side.space], side.subject.parts[0], -side.subject.origin)

    def _kernel(self, kernel: Kernel, touches: Sequence[Touch], causes: dict[Touch, Touch]) -> None:
        spoiled = [(self._elements(kernel, read), cause) for read, cause in causes.items()]
        for operand in (kernel.ifm, kernel.ifm2):
            if operand and isinstance(operand.source, ChainBuffer) and operand.source.index in self._held:
                spoiled.append(self._held[operand.source.index])
        if kernel.start is Start.KEEP and None in self._held:
            spoiled.append(self._held[None])
        for touch in touches:
            if touch.writes:
                self.fill(touch, False)
        ofm = kernel.output.ofm if kernel.output else None
        holder = ofm.index if isinstance(ofm, ChainBuffer) else None
        self._held.pop(holder, None)
        if not spoiled or _is_annulled(kernel):
            return
        result = np.zeros(kernel.shape[1:], bool)
        for elements, _ in spoiled:
            result |= elements if _broadcasts(elements, result) else elements.any()
        written = next((touch for touch in touches if touch.role == "OFM"), None)
        if not (written and written.feature_map and kernel.output):
            self._held[holder] = result, spoiled[0][1]
            return
        stored = result.transpose(kernel.output.axes)
        if kernel.output.reverse is not None:
            stored = np.flip(stored, kernel.output.reverse)
        for byte in range(written.feature_map.dtype.itemsize):
            self._bytes[written.space][element_addresses(written)[stored] + byte] = True
        self._causes[written] = spoiled[0][1]

    def _elements(self, kernel: Kernel, read: Touch) -> Mask:
        """Which elements of the result a read spoils, in a shape that broadcasts to it."""
        if not read.feature_map:
            return np.ones((1, 1, 1), bool)
        hit = marked_elements(read, self._bytes[read.space], 0)
        if read.role == "IFM2" and kernel.function is Function.MATMUL:
            return np.asarray(hit.any(axis=2))[:, None, :]
        if read.role == "IFM2" or kernel.function.is_elementwise:
            return hit
        if kernel.function.reduces_depth:
            hit = np.asarray(hit.any(axis=2, keepdims=True))
        motion = kernel.resize or kernel.window
        return _spread(_spread(hit, motion.y, kernel.shape.h, 0), motion.x, kernel.shape.w, 1)


def _spread(hit: Mask, motion: Slide | Resample, outputs: int, axis: int) -> Mask:
    """Along one axis, the outputs whose window holds a marked input."""
    first, last = np.clip([motion.input_range(i, i + 1) for i in range(outputs)], 0, hit.shape[axis]).T
    counts = np.insert(hit.cumsum(axis, np.int32), 0, 0, axis)
    return np.asarray(counts.take(last, axis) > counts.take(first, axis))


def _broadcasts(elements: Mask, result: Mask) -> bool:
    return all(size in (1, full) for size, full in zip(elements.shape, result.shape, strict=True))


def _is_annulled(kernel: Kernel) -> bool:
    """Multiplying by zero is a way to fill a tensor, whatever it held."""
    return kernel.function in (Function.MUL, Function.AND) and any(map(_is_zero, (kernel.ifm, kernel.ifm2)))


def _is_zero(operand: Operand | None) -> bool:
    return bool(operand and isinstance(operand.source, Scalar) and operand.source.value == operand.zero_point)
