"""Which operations are stripes of one layer. A stream does not say, so it is read from what they share."""

from collections.abc import Hashable

from npusim.memory.dataflow import Touch
from npusim.memory.footprint import Use
from npusim.program import Stream


def series(write: Touch) -> Hashable:
    """A value that is equal for the OFMs of kernels that do the same work on different rows."""
    kernel, stream = write.kernel, write.node
    if not (kernel and kernel.output and isinstance(stream, Stream)):
        return write
    operands = [
        (use.role, use.region, *_row_layout(use)) if use.feature_map else _origin(touch)
        for touch in write.siblings
        if isinstance(use := touch.subject, Use)
    ]
    inputs = [(operand.zero_point, operand.scaler) for operand in (kernel.ifm, kernel.ifm2) if operand]
    output = kernel.output.scaler, kernel.output.zero_point, kernel.output.clamp
    motion = kernel.window.x, kernel.window.y.taps, kernel.window.y.stride
    return stream, stream.layers.get(kernel.offset), kernel.function, motion, *operands, *inputs, *output


def _row_layout(use: Use) -> tuple[int, ...]:
    assert use.feature_map
    return (
        use.feature_map.stride_y,
        use.feature_map.stride_x,
        use.feature_map.shape.w,
        use.feature_map.shape.c,
    )


def _origin(read: Touch) -> int:
    """The address that parameters have, or had before a DMA staged them."""
    if not read.writes and read.links and (copy := read.links[-1]).role == "destination":
        return copy.siblings[-2].low + read.low - copy.low
    return read.low
