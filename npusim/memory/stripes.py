"""Which operations are stripes of one layer. A stream does not say, so it is read from what they share."""

from collections.abc import Hashable, Iterable

from npusim.memory.touch import Touch


def series(touches: Iterable[Touch]) -> dict[Touch, int]:
    """A number for each write, shared by kernels that do the same work on other rows of the same inputs."""
    numbers: dict[Hashable, int] = {}
    found: dict[Touch, int] = {}
    for touch in touches:
        if touch.writes:
            work = _work(touch, found) if touch.role == "OFM" else touch
            found[touch] = numbers.setdefault(work, len(numbers))
    return found


def _work(write: Touch, found: dict[Touch, int]) -> Hashable:
    kernel = write.kernel
    assert kernel and kernel.output
    operands: list[Hashable] = []
    for touch in write.siblings:
        if source := touch.feature_map:
            writers = None if touch.writes else frozenset(found.get(w, w.node) for w in touch.links)
            operands.append((touch.space, source.stride_y, source.stride_x, source.shape[2:], writers))
        elif not touch.writes:
            operands.append(_origin(touch))
    operands += ((operand.zero_point, operand.scaler) for operand in (kernel.ifm, kernel.ifm2) if operand)
    output = kernel.output.scaler, kernel.output.zero_point, kernel.output.clamp
    motion = kernel.window.x, kernel.window.y.taps, kernel.window.y.stride
    return write.node, write.layer, kernel.function, *motion, *output, *operands


def _origin(read: Touch) -> int:
    """The address that parameters have, or had before a DMA staged them."""
    if read.links and (copy := read.links[-1]).role == "destination":
        return copy.siblings[-2].low + read.low - copy.low
    return read.low
