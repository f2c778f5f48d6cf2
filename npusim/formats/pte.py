"""ExecuTorch's .pte, and the bundle that holds one with its test cases."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from npusim.errors import FormatError, UsageError
from npusim.formats.flatbuffer import FlatTable
from npusim.formats.limits import parsing
from npusim.formats.pte_data import BulkData
from npusim.formats.pte_method import BACKEND, CHAINS, DELEGATES, NAME, VALUES, Method, Quantisations
from npusim.formats.pte_values import dtype_of, literal, unusual
from npusim.hardware.npu import Npu
from npusim.program import BundledCase, Compilation, Deployment, Framework, Program, Purpose, Reservation
from npusim.program.tensors import from_memory

_BUNDLED_TENSOR = 1  # a kind of bundled value. The others are numbers, of these types:
_BUNDLED_NUMBERS = {2: "q", 3: "?", 4: "d"}

Plans = Mapping[str, FlatTable]  # by the method's name


def read_pte(
    data: bytes, name: str, npu: Npu | None, method: str | None = None, data_files: Sequence[Path] = ()
) -> Program:
    """`data_files` are the .ptd files to look in, for any weights that are not inside."""
    with parsing("the .pte file", AttributeError):
        bundle = FlatTable.root(data) if data[4:8] == b"BP08" else None
        root = FlatTable.root(bundle.blob(2) if bundle else data)
        plans = {plan.text(NAME): plan for plan in root.tables(1)}
        delegating = [each for each, plan in plans.items() if _has_backend(plan)]
        if not (delegating or npu):
            raise FormatError(
                "it has no Ethos-U delegate; export it with ExecuTorch's EthosUPartitioner,"
                " or name any --npu to run it on the CPU alone"
            )
        chosen, assumed = (method, []) if method else _default_method(plans)
        if chosen not in plans:
            raise UsageError(f"{name} has no method {chosen!r}; give --method one of {', '.join(plans)}")
        bulk = BulkData(root, data_files)
        read = Method(plans[chosen], bulk, npu, _quantisations(plans))
        streams = read.streams or [
            s for other in delegating[:1] for s in Method(plans[other], bulk, npu, {}).streams
        ]
        cases = (
            {suite.text(0): tuple(map(_case, suite.tables(1))) for suite in bundle.tables(1)}
            if bundle
            else {}
        )
        files = [Reservation("model file", Purpose.CONSTANTS, len(data))]
        files += (Reservation("weight files", Purpose.CONSTANTS, size) for size in bulk.used.values())
        if read.uninitialised:
            names = ", ".join(tensor.name for tensor in read.uninitialised)
            assumed.append(f"zeros as the first state of {names}, for which the file has no data")
        return Program(
            name,
            streams[0].npu if streams or not npu else npu,
            read.nodes,
            read.inputs,
            read.outputs,
            read.variables,
            container="pte",
            compilation=Compilation(flags=read.flags),
            deployment=Deployment(
                Framework.EXECUTORCH, (*files, *read.reservations()), (*read.refusals,), read.uninitialised
            ),
            assumed=tuple(assumed),
            fixed_inputs=read.fixed_inputs,
            cases=cases,
            method=chosen,
        )


def _has_backend(plan: FlatTable) -> bool:
    return any(delegate.text(0) == BACKEND for delegate in plan.tables(DELEGATES))


def _default_method(plans: Plans) -> tuple[str, list[str]]:
    """`forward`, or else the only one that computes anything; and what to say of that choice."""
    working = [name for name, plan in plans.items() if any(chain.tables(2) for chain in plan.tables(CHAINS))]
    if "forward" in plans:
        others = ", ".join(name for name in working if name != "forward")
        return "forward", [f"the method forward; give --method for {others}"] if others else []
    if len(choices := working or list(plans)) != 1:
        raise UsageError(f"the program has no method `forward`; give --method one of {', '.join(choices)}")
    return choices[0], [f"the method {choices[0]}, as there is no other"]


def _quantisations(plans: Plans) -> Quantisations:
    """An export without the edge steps records their parameters as methods, such as `input0_scale`."""

    def returned(method: str) -> Any:
        return literal(plans[method].tables(VALUES)[0])

    ends = filter(None, (re.fullmatch(r"((input|output)(\d+))_scale", name) for name in plans))
    return {
        f"{end[2]}_{end[3]}": (float(returned(end[0])), int(returned(f"{end[1]}_zp")))
        for end in ends
        if f"{end[1]}_zp" in plans
    }


def _case(case: FlatTable) -> BundledCase:
    """Field numbers are those of bundled_program_schema.fbs."""
    return BundledCase(*(list(_arrays(case.tables(side))) for side in (0, 1)))


def _arrays(values: list[FlatTable]) -> Iterator[NDArray[Any]]:
    for kind, table in ((value.scalar(0, "B"), value.table(1)) for value in values):
        if kind != _BUNDLED_TENSOR:
            yield np.array(table.scalar(0, _BUNDLED_NUMBERS[kind]), _BUNDLED_NUMBERS[kind])
            continue
        data, sizes = np.frombuffer(table.blob(2), np.uint8), table.numbers(1, "i")
        yield from_memory(
            data, dtype_of(table.scalar(0, "b")), sizes, unusual(table.numbers(3, "B"), len(sizes))
        )
