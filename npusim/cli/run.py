"""`npusim run`."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Exit, Option

from npusim.cli.app import FINDING
from npusim.cli.data import Data, Samples
from npusim.cli.files import STANDARD_OUTPUT, FileContent, check_destinations, is_data_set, save
from npusim.cli.options import ModelPath, Seed, Target
from npusim.cli.results import Results
from npusim.dataset.quantisation import dequantised
from npusim.dataset.scores import TOP, ClassRanking
from npusim.errors import UsageError
from npusim.performance import replace
from npusim.program import Arrays, Program
from npusim.report.info import cases_parts, excused, outputs_table
from npusim.report.scores import ranking_parts
from npusim.report.terminal import facts, heading, progress, show
from npusim.report.text import counted
from npusim.report.timing_text import title
from npusim.runtime.inputs import random_inputs, without_fixed
from npusim.simulator import Simulator
from npusim.study.bundle import TOLERANCE, CaseResult, run_cases

_NO_OUTPUTS = "The file does not say where its outputs are. Give --output-at REGION:OFFSET:SHAPE for each."
_STATE_CARRIES_OVER = " They ran in order, and the model's state carried over from each to the next."
_STATE_MAY_CARRY_OVER = " They ran in order, so any state that the stream keeps carried over."


def run(
    model: ModelPath,
    target: Target,
    results: Results,
    data: Data,
    seed: Seed = 0,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the outputs: all to .npz, or the only one to .npy or raw .bin.",
        ),
    ] = None,
    dequantise: Annotated[
        bool, Option("--dequantise", "--dequantize", help="Show and write the outputs as real values.")
    ] = False,
    top: Annotated[
        int | None, Option(min=1, metavar="K", help="Show the K best classes; 5 with labels.")
    ] = None,
    check: Annotated[bool, Option(help="Refuse a stream that hardware would not reliably run.")] = True,
    atol: Annotated[float, Option(min=0, help="The absolute tolerance of a bundle's cases.")] = TOLERANCE,
    rtol: Annotated[float, Option(min=0, help="Their relative tolerance.")] = TOLERANCE,
) -> None:
    """Run a model: its bit-exact outputs, and its cycles."""
    check_destinations([output, *results.paths], [*target.files(model), *data.paths])
    program, system = target.open(model)
    write_outputs = _writer(output, program) if output else None
    simulator, samples = Simulator(program, system, check=check), data.read(program)
    task = data.classification(program, samples, asked=top is not None)
    cases = [] if samples else _bundled_cases(simulator, model, target, atol, rtol)
    shown = next((case for case in reversed(cases) if case.method == program.method), None)
    if shown:
        inputs, outputs = without_fixed(program, shown.inputs), shown.outputs
        origin = f"the bundle's own; these outputs are of case {shown.number}"
    else:
        inputs, outputs, origin = run_on(simulator, samples, seed)
    timing = simulator.time()
    timing = replace(timing, system=timing.system.assuming(*simulator.assumed))

    given = list(map(dequantised, outputs, program.outputs)) if dequantise else outputs
    names = samples.files if samples else []
    ranking = ClassRanking.of(outputs, program.outputs, task, top or TOP) if task else None
    record = None
    if results.json_file:
        from npusim.study.result import Run

        drawn, warnings = None if samples or shown else seed, map(str, simulator.warnings)
        record = Run.of(program, inputs, outputs, drawn, warnings, ranking.accuracy if ranking else None)
    files: dict[Path, FileContent] = (
        {output: partial(write_outputs, given, names)} if output and write_outputs else {}
    )
    texts, parts = results.render(timing, model, target, record)
    written = save(files | texts)
    notes = samples.notes if samples else []
    show(
        heading(title(timing)),
        facts({"input": origin, "check": notes, "warning": excused(simulator.warnings)}),
        outputs_table(program.outputs, given) if outputs else _NO_OUTPUTS,
        *(ranking_parts(ranking, names) if ranking else ()),
        *parts,
        *cases_parts(cases, atol, rtol),
        written,
    )
    if any(case.failing for case in cases):
        raise Exit(FINDING)


def run_on(simulator: Simulator, samples: Samples | None, seed: int = 0) -> tuple[Arrays, Arrays, str]:
    """The inputs, the outputs, and where the inputs came from."""
    program = simulator.program
    if samples:
        inputs, origin = samples.arrays, samples.origin
    elif not program.inputs and not program.method:
        inputs, origin = [], "none, as the file names none; give --input-at REGION:OFFSET:SHAPE for each"
    else:
        inputs, origin = random_inputs(program, seed), f"random, from seed {seed}; give your own with -i"
    if not is_data_set(inputs, program.inputs):
        return inputs, simulator.run(inputs), origin
    with progress("Running", len(inputs[0])) as advance:
        outputs = simulator.run_many(inputs, advance)
    origin += f": a data set of {counted(len(inputs[0]), 'sample')}. Cycles are for one."
    if program.keeps_state:
        origin += _STATE_CARRIES_OVER if program.variables else _STATE_MAY_CARRY_OVER
    return inputs, outputs, origin


def _bundled_cases(
    simulator: Simulator, model: Path, target: Target, atol: float, rtol: float
) -> list[CaseResult]:
    """Of every method, unless one is named."""
    program = simulator.program
    others = () if target.method else (method for method in program.cases if method != program.method)
    simulators = [
        Simulator(
            replace(target, method=method, intermediates=None, vela=None, vela_executable=None).load(model),
            check=False,
        )
        for method in others
    ]
    return [case for each in (simulator, *simulators) for case in run_cases(each, atol, rtol)]


def _writer(path: Path, program: Program) -> Callable[[Arrays, Sequence[object], Path], None]:
    suffix, count = path.suffix.lower() or ".npz", len(program.outputs)
    if not count:
        raise UsageError("the file does not say where its outputs are; give --output-at REGION:OFFSET:SHAPE")
    if suffix not in (".npz", ".npy", ".bin", ".raw") or path == STANDARD_OUTPUT:
        raise UsageError(f"-o writes a .npz, .npy or raw .bin file, not {path}")
    if suffix != ".npz" and count != 1:
        raise UsageError(f"a {suffix} file holds one array, and the model has {count} outputs; use .npz")

    def write(arrays: Arrays, files: Sequence[object], draft: Path) -> None:
        with draft.open("wb") as file:  # given a name, numpy would add its own suffix
            if suffix == ".npz":
                named: dict[str, Any] = {f"output_{index}": array for index, array in enumerate(arrays)}
                np.savez(file, **named, **({"files": list(map(str, files))} if files else {}))
            elif suffix == ".npy":
                np.save(file, arrays[0])
            else:
                program.outputs[0].to_memory(arrays[0]).tofile(file)

    return write
