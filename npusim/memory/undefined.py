"""Results that depend on bytes which nothing wrote.

Merely reading such bytes is common and harmless, as when a DMA rounds its length up. So they are followed,
element by element, and reported only if they reach the host.
"""

from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from npusim.geometry import Resample, Slide
from npusim.memory.dataflow import Touch
from npusim.memory.evidence import box_of, bytes_of, element_addresses, marked_elements, mask, site
from npusim.memory.finding import Finding, Kind
from npusim.memory.footprint import Use
from npusim.memory.overlap import select
from npusim.operations import INTERNAL, ChainBuffer, Dma, Function, Kernel, Operand, Scalar, Start
from npusim.program import Program, Purpose

Mask = NDArray[np.bool_]


def undefined(program: Program, touches: list[Touch]) -> Iterator[Finding]:
    """`touches` must be linked."""
    if not any(touch.unwritten for touch in touches):
        return
    taint = _Taint(program)
    reported = set()
    for touch in touches:
        if isinstance(use := touch.subject, Use):
            if touch is touch.siblings[0]:
                taint.operation(use.operation, touch.siblings)
        elif touch.writes:
            taint.fill(touch, False)
        elif (cause := taint.cause(touch)) and cause not in reported:
            reported.add(cause)
            yield taint.finding(cause, touch)


class _Taint:
    """Which bytes hold values that depend on what was in memory before the run."""

    def __init__(self, program: Program) -> None:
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
        inherited = [self._causes[writer] for writer in read.links if writer in self._causes]
        if not (inherited or read.unwritten):
            return None
        if not any(view.any() for view in read.views(self._bytes[read.space])):
            return None
        if not read.unwritten:
            return inherited[0]
        self._seen[read] = self._bytes[read.space][read.low : read.high] & mask(read, read.low, read.high)
        return read

    def fill(self, write: Touch, value: bool) -> None:
        for view in write.views(self._bytes[write.space]):
            view[...] = value

    def finding(self, cause: Touch, sink: Touch) -> Finding:
        seen = self._seen[cause]
        first = site(cause, box_of(cause, seen, cause.low))
        message = f"{first} has bytes that nothing wrote"
        if cause is not sink:
            message += f", and {site(sink)} depends on them"
        sites = (first,) if cause is sink else (first, site(sink))
        fix = "write them first, or correct the address"
        return Finding(Kind.NEVER_WRITTEN, message, fix, sites, bytes_of(cause, seen, cause.low))

    def operation(self, operation: Kernel | Dma, touches: list[Touch]) -> None:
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

    def _kernel(self, kernel: Kernel, touches: list[Touch], causes: dict[Touch, Touch]) -> None:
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
        stored = np.flip(
            result.transpose(kernel.output.axes), () if (r := kernel.output.reverse) is None else r
        )
        addresses = element_addresses(written)[stored]
        self._bytes[written.space][np.add.outer(addresses, np.arange(written.feature_map.dtype.itemsize))] = (
            True
        )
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
