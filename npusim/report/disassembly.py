"""A program's command streams as a listing: one line for each command, so that it can be searched."""

from collections.abc import Iterator
from itertools import count

from npusim import isa
from npusim.geometry import Upscale, Window
from npusim.operations import (
    INTERNAL,
    ChainBuffer,
    Dma,
    Function,
    Kernel,
    Operation,
    OutputStage,
    Place,
    Ranges,
    Scalar,
    Start,
)
from npusim.program import Program, Stream
from npusim.report.text import counted, dimensions, printable, short_name


def listing(program: Program, *, registers: bool = True) -> Iterator[str]:
    """A stream that cannot be decoded is listed as far as it can be read, and then raises StreamError."""
    numbers = count()
    for node in (*program.nodes, *program.setup):
        if program.setup and node is program.setup[0]:
            yield "# the rest runs once after each reset, before all of the above"
        if isinstance(node, Stream):
            yield f"# stream {next(numbers)}: {node.npu}, {counted(len(node.commands), 'byte')}"
            yield from _stream_listing(node, registers)
        else:
            yield f"# on the CPU: {printable(node.operator)} [{short_name(node.name)}]"


def _stream_listing(stream: Stream, registers: bool) -> Iterator[str]:
    summaries, decoded = {}, stream.decoded_so_far
    for operation in decoded.operations:
        layer = stream.layers.get(operation.offset)
        summaries[operation.offset] = summary(operation) + (f" [{short_name(layer.name)}]" if layer else "")
    for line in isa.disassemble(stream.commands, stream.npu):
        meaning = summaries.get(line.offset)
        if registers:
            text = f"{line.offset:#08x}  {line.words:17}  {line.mnemonic:27} {line.fields}".rstrip()
            yield f"{text}  # {meaning}" if meaning else text
        elif meaning:
            yield f"{line.offset:#08x}  {meaning}"
        elif line.mnemonic == "NPU_OP_BRANCH":
            yield f"{line.offset:#08x}  branch {line.fields}"
    decoded.whole()


def summary(operation: Operation) -> str:
    """What an operation does, in one line. `r1+0x40` is byte 0x40 of region 1."""
    if isinstance(operation, Kernel):
        return _kernel(operation)
    if isinstance(operation, Dma):
        source, indices = operation.source, operation.indices
        verb = "copy" if indices is None else "scatter" if indices.scatter else "gather"
        size = dimensions([*(times for times, _ in reversed(source.repeats)), source.length])
        text = f"{verb} {size} bytes {_start(source)} -> {_start(operation.destination)}"
        return f"{text}, indices {_start(indices.ranges)}" if indices else text
    return f"wait for all but {operation.outstanding} of the {operation.queue.name} queue"


def _kernel(kernel: Kernel) -> str:
    operands = (kernel.ifm, None if kernel.function is Function.SELECT_SIGN else kernel.ifm2)
    inputs = ", ".join(_place(operand.source) for operand in operands if operand)
    output = _place(kernel.output.ofm) if kernel.output else f"{dimensions(kernel.shape[1:])} accumulators"
    parts = [f"{kernel.function.name} {inputs} -> {output}", *_window(kernel.window)]
    if weights := kernel.weights:
        form = "fast " * weights.fast + "sparse " * weights.sparse
        parts.append(
            f"{form}weights {sum(s.length for s in weights.streams)} bytes {_start(weights.streams[0])}"
        )
    if kernel.start is Start.KEEP:
        parts.append("adding to the accumulators")
    if kernel.output:
        parts += _output_stage(kernel.output)
    return ", ".join([*parts, f"block {dimensions(kernel.block[1:])}"])


def _window(window: Window) -> Iterator[str]:
    """Only what differs from a 1x1 kernel."""
    y, x = window.y, window.x
    for name, pair in (
        ("kernel", (y.taps, x.taps)),
        ("stride", (y.stride, x.stride)),
        ("dilation", (y.dilation, x.dilation)),
    ):
        if pair != (1, 1):
            yield f"{name} {dimensions(pair)}"
    if window.is_padded:
        yield f"padding {y.pad_before}+{y.pad_after}x{x.pad_before}+{x.pad_after}"
    if y.upscale is not Upscale.NONE:
        yield f"upscale {y.upscale.value}"


def _output_stage(output: OutputStage) -> Iterator[str]:
    if output.table:
        yield f"{output.table.lookup.name.lower()} table"
    if output.axes != (0, 1, 2):
        yield "transposed to " + "".join("HWC"[axis] for axis in output.axes)
    if output.reverse is not None:
        yield f"reversed in {'HWC'[output.reverse]}"


def _place(source: Place) -> str:
    if isinstance(source, Scalar):
        return f"scalar {source.value}"
    tensor = f"{dimensions(source.shape[1:])} {source.dtype}"
    if isinstance(source, ChainBuffer):
        return f"{tensor} chain{source.index}"
    bricks = " bricks" * source.is_bricked
    return f"{tensor}{bricks} r{source.region}+{'/'.join(f'{tile.base:#x}' for tile in source.tiles)}"


def _start(ranges: Ranges) -> str:
    return f"{'internal' if ranges.region == INTERNAL else f'r{ranges.region}'}+{ranges.address:#x}"
