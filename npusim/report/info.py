"""What a Program holds, on the terminal."""

from collections import Counter
from collections.abc import Iterator

from npusim.operations import Dma, Kernel
from npusim.program import Program, Stream
from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import byte_size, counted, dimensions, short_name


def show_program(program: Program) -> None:
    kernels = [op for stream in program.streams for op in stream.operations if isinstance(op, Kernel)]
    layers = {layer for stream in program.streams for layer in stream.layers.values()}
    summary = {
        "NPU": str(program.npu) if program.all_streams else "none: Vela left every operator on the CPU",
        "container": ", ".join([program.container, *_payload_forms(program)]),
        "memory mode": " or ".join([str(program.memory_mode), *program.other_memory_modes]),
        "layers": f"{len(layers):,}" if layers else "not named, since there is no debug database",
        "MACs": f"{sum(kernel.macs for kernel in kernels):,}",
        "weights": "not given" if any(buffer.is_missing for buffer in program.buffers) else "",
        "assumed": "; ".join(program.assumed),
    }
    show(
        heading(program.name),
        facts(summary),
        table(["tensor", "name", "type", "shape", ">scale", ">zero point"], _tensors(program)),
        table(["memory", ">size", ">bytes"], _memories(program)),
        table([">step", "runs on", "work"], _nodes(program)),
        table(["operation", ">count", ">MACs"], _functions(kernels)) if kernels else None,
    )


def _payload_forms(program: Program) -> list[str]:
    headers = (stream.header for stream in program.streams)
    return sorted({(h.format or "no header") + " with separate I/O regions" * h.separate_io for h in headers})


def _tensors(program: Program) -> Iterator[list[str]]:
    for role, tensors in (
        ("input", program.inputs),
        ("output", program.outputs),
        ("state", program.variables),
    ):
        for index, tensor in enumerate(tensors):
            quantisation = [f"{tensor.scale:.6g}", str(tensor.zero_point)] if tensor.scale else ["", ""]
            yield [
                f"{role} {index}",
                short_name(tensor.name),
                str(tensor.dtype),
                dimensions(tensor.shape),
                *quantisation,
            ]


def _memories(program: Program) -> Iterator[list[str]]:
    sizes: Counter[str] = Counter()
    for name, _, size in program.reservations:
        sizes[name] += size
    return ([purpose, byte_size(size), f"{size:,}"] for purpose, size in sizes.items() if size)


def _nodes(program: Program) -> Iterator[list[str]]:
    for index, node in enumerate(program.nodes):
        if isinstance(node, Stream):
            kinds = Counter(map(type, node.operations))
            yield [
                str(index),
                "NPU",
                f"{counted(kinds[Kernel], 'kernel operation')}, {counted(kinds[Dma], 'DMA')}",
            ]
        else:
            yield [str(index), "CPU", f"{node.operator} for {short_name(node.name)} (untimed)"]


def _functions(kernels: list[Kernel]) -> Iterator[list[str]]:
    for function, count in Counter(kernel.function for kernel in kernels).most_common():
        macs = sum(kernel.macs for kernel in kernels if kernel.function is function)
        yield [function.name, f"{count:,}", f"{macs:,}" if macs else ""]
