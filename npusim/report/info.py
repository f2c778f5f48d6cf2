"""What a Program holds, and what it gave, on the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from rich.console import RenderableType
from rich.table import Table

from npusim.checks.finding import Finding
from npusim.operations import Dma, Kernel, Operation
from npusim.program import Program, Stream, Tensor
from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import byte_size, counted, dimensions, short_name

if TYPE_CHECKING:
    from npusim.study.bundle import CaseResult

SHOWN = 12  # values


def show_program(program: Program) -> None:
    kernels = [op for stream in program.streams for op in _operations(stream) if isinstance(op, Kernel)]
    layers = {layer for stream in program.streams for layer in stream.layers.values()}
    lack = "they need --intermediates" if program.container == "pte" else "there is no debug database"
    summary = {
        "NPU": str(program.npu)
        if program.all_streams
        else f"none: {program.compiler} left every operator on the CPU",
        "method": program.method,
        "container": ", ".join([program.container, *_payload_forms(program)]),
        "memory mode": " or ".join([str(program.memory_mode), *program.other_memory_modes]),
        "layers": f"{len(layers):,}" if layers else f"not named, since {lack}",
        "fixed inputs": ", ".join(f"argument {n} is {value!r}" for n, value in program.fixed_inputs.items()),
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


def _operations(stream: Stream) -> Iterable[Operation]:
    """Each once, though branches may reach it in several ways."""
    return {operation.offset: operation for operation in stream.operations}.values()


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
                _shape(tensor),
                *quantisation,
            ]


def _shape(tensor: Tensor) -> str:
    order = f", in memory {dimensions(tensor.memory_shape)}" if tensor.dim_order else ""
    return "up to " * (tensor.is_dynamic and bool(tensor.shape)) + dimensions(tensor.shape) + order


def _memories(program: Program) -> Iterator[list[str]]:
    sizes: Counter[str] = Counter()
    for name, _, size in program.reservations:
        sizes[name] += size
    return ([purpose, byte_size(size), f"{size:,}"] for purpose, size in sizes.items() if size)


def _nodes(program: Program) -> Iterator[list[str]]:
    for index, node in enumerate(program.nodes):
        if isinstance(node, Stream):
            kinds = Counter(map(type, _operations(node)))
            yield [
                str(index),
                "NPU",
                f"{counted(kinds[Kernel], 'kernel operation')}, {counted(kinds[Dma], 'DMA')}"
                + ", with branches" * node.has_branches,
            ]
        else:
            yield [str(index), "CPU", f"{node.operator} for {short_name(node.name)}"]


def _functions(kernels: list[Kernel]) -> Iterator[list[str]]:
    for function, count in Counter(kernel.function for kernel in kernels).most_common():
        macs = sum(kernel.macs for kernel in kernels if kernel.function is function)
        yield [function.name, f"{count:,}", f"{macs:,}" if macs else ""]


def outputs_table(tensors: Sequence[Tensor], arrays: Sequence[NDArray[Any]]) -> Table:
    rows = (
        [
            f"output_{index}",
            short_name(tensor.name, 24),
            f"{array.dtype} {dimensions(array.shape)}",
            _values(tensor, array),
        ]
        for index, (tensor, array) in enumerate(zip(tensors, arrays, strict=True))
    )
    return table(["output", "name", "type", "values"], rows)


def _values(tensor: Tensor, array: NDArray[Any]) -> str:
    text = " ".join(map(_number, array.flat[:SHOWN])) + (" ..." if array.size > SHOWN else "")
    if array.size > 1:
        text += f"\nfrom {_number(array.min())} to {_number(array.max())}"
        if array.shape == tensor.shape:
            text += f", largest at index {np.argmax(array)}"
    return text


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, np.floating) else str(value)


def cases_parts(cases: Sequence["CaseResult"], atol: float, rtol: float) -> Iterator[RenderableType]:
    """The verdict on a bundle's test cases, and those that fail."""
    if not cases:
        return
    failed, within = [case for case in cases if case.failing], f"with --atol {atol:g} and --rtol {rtol:g}"
    verdict = f"{len(cases) - len(failed):,} of {counted(len(cases), 'bundled case')} passed, {within}"
    yield heading(verdict, "bold red" if failed else "bold green")
    if failed:
        rows = (
            [case.method, str(case.number), f"{case.failing:,} of {case.elements:,}", f"{case.largest:.4g}"]
            for case in failed[:SHOWN]
        )
        yield table(["method", ">case", ">wrong elements", ">by up to"], rows)


def excused(races: Sequence[Finding]) -> str:
    """A warning about races that did not stop a run."""
    if not races:
        return ""
    return (
        f"the outputs are those of running in order, but Vela left {counted(len(races), 'race')} that"
        f" hardware may lose: {races[0].message}. `npusim check` gives the details"
    )
