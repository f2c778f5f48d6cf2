"""`npusim run` and `npusim time`, and how they show and save what they found."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np
from typer import Exit, Option

from npusim.cli.app import FINDING
from npusim.cli.files import STANDARD_OUTPUT, FileContent, check_destinations, is_data_set, read_inputs, save
from npusim.cli.options import CsvFile, InputFiles, JsonFile, ModelPath, ReportFile, Seed, Target, TraceFile
from npusim.errors import UsageError
from npusim.program import Arrays, Program
from npusim.report.info import cases_parts, excused, outputs_table
from npusim.report.terminal import facts, heading, progress, show
from npusim.report.text import counted
from npusim.report.timing import timing_parts
from npusim.report.timing_text import title
from npusim.runtime.inputs import random_inputs, without_fixed
from npusim.simulator import Simulator
from npusim.study.bundle import TOLERANCE, CaseResult, run_cases
from npusim.timing.result import Timing

_NO_OUTPUTS = "The file does not say where its outputs are. Give --output-at REGION:OFFSET:SHAPE for each."
_STATE_CARRIES_OVER = " They ran in order, and the model's state carried over from each to the next."
_STATE_MAY_CARRY_OVER = " They ran in order, so any state that the stream keeps carried over."


if TYPE_CHECKING:
    from npusim.study.result import Run


@dataclass(frozen=True)
class Results:
    """Each format is imported only if it is asked for."""

    json_file: JsonFile = None
    csv_file: CsvFile = None
    report_file: ReportFile = None
    trace_file: TraceFile = None
    layers: Annotated[int, Option(min=0, metavar="N", help="How many of the costliest layers to show.")] = 8

    @property
    def paths(self) -> list[Path | None]:
        return [self.json_file, self.csv_file, self.report_file, self.trace_file]

    def render(
        self, timing: Timing, model: Path, target: Target, run: "Run | None" = None
    ) -> dict[Path, str]:
        texts = {}
        if self.json_file:
            from npusim.study.result import Result

            texts[self.json_file] = Result.of(timing, run).to_json()
        if self.csv_file:
            from npusim.report.spreadsheets import layers_csv

            texts[self.csv_file] = layers_csv(timing)
        if self.report_file:
            from npusim.report.pages import timing_page
            from npusim.study.advice import advise

            with progress("Trying changes, and drawing"):
                advice = advise(timing, target.source(model), target.vela_flags)
                texts[self.report_file] = timing_page(timing, advice)
        if self.trace_file:
            from npusim.report.chrome_trace import chrome_trace

            texts[self.trace_file] = chrome_trace(timing)
        return texts


def run(
    model: ModelPath,
    target: Target,
    results: Results,
    input_files: InputFiles = None,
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
    check: Annotated[bool, Option(help="Refuse a stream that hardware would not reliably run.")] = True,
    atol: Annotated[float, Option(min=0, help="The absolute tolerance of a bundle's cases.")] = TOLERANCE,
    rtol: Annotated[float, Option(min=0, help="Their relative tolerance.")] = TOLERANCE,
) -> None:
    """Run a model: its bit-exact outputs, and its cycles."""
    check_destinations([output, *results.paths], [*target.files(model), *(input_files or ())])
    program, system = target.open(model)
    write_outputs = _writer(output, program) if output else None
    simulator = Simulator(program, system, check=check)
    cases = [] if input_files else _bundled_cases(simulator, model, target, atol, rtol)
    shown = next((case for case in reversed(cases) if case.method == program.method), None)
    if shown:
        inputs, outputs = without_fixed(program, shown.inputs), shown.outputs
        origin = f"the bundle's own; these outputs are of case {shown.number}"
    else:
        inputs, outputs, origin = _run_inputs(simulator, input_files, seed)
    timing = simulator.time()
    timing = replace(timing, system=timing.system.assuming(*simulator.assumed))

    record = None
    if results.json_file:
        from npusim.study.result import Run

        record = Run.of(
            program, inputs, outputs, None if input_files or shown else seed, map(str, simulator.warnings)
        )
    files: dict[Path, FileContent] = (
        {output: partial(write_outputs, outputs)} if output and write_outputs else {}
    )
    written = save(files | results.render(timing, model, target, record))
    show(
        heading(title(timing)),
        facts({"input": origin, "warning": excused(simulator.warnings)}),
        outputs_table(program.outputs, outputs) if outputs else _NO_OUTPUTS,
        *timing_parts(timing, results.layers),
        *cases_parts(cases, atol, rtol),
        written,
    )
    if any(case.failing for case in cases):
        raise Exit(FINDING)


def _run_inputs(
    simulator: Simulator, input_files: list[Path] | None, seed: int
) -> tuple[Arrays, Arrays, str]:
    """The inputs, the outputs, and where the inputs came from."""
    program = simulator.program
    if input_files:
        inputs, origin = read_inputs(input_files, program), ", ".join(map(str, input_files))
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
    simulators = [Simulator(replace(target, method=method).load(model), check=False) for method in others]
    return [case for each in (simulator, *simulators) for case in run_cases(each, atol, rtol)]


def _writer(path: Path, program: Program) -> Callable[[Arrays, Path], None]:
    suffix, count = path.suffix.lower() or ".npz", len(program.outputs)
    if not count:
        raise UsageError("the file does not say where its outputs are; give --output-at REGION:OFFSET:SHAPE")
    if suffix not in (".npz", ".npy", ".bin", ".raw") or path == STANDARD_OUTPUT:
        raise UsageError(f"-o writes a .npz, .npy or raw .bin file, not {path}")
    if suffix != ".npz" and count != 1:
        raise UsageError(f"a {suffix} file holds one array, and the model has {count} outputs; use .npz")

    def write(arrays: Arrays, draft: Path) -> None:
        with draft.open("wb") as file:  # given a name, numpy would add its own suffix
            if suffix == ".npz":
                np.savez(file, **{f"output_{index}": array for index, array in enumerate(arrays)})
            elif suffix == ".npy":
                np.save(file, arrays[0])
            else:
                program.outputs[0].to_memory(arrays[0]).tofile(file)

    return write


def time(model: ModelPath, target: Target, results: Results, input_files: InputFiles = None) -> None:
    """Count a model's cycles and bus traffic, and say what holds it back.

    It needs no input, unless you want to choose the path through a model's branches.
    """
    check_destinations(results.paths, [*target.files(model), *(input_files or ())])
    simulator = Simulator(*target.open(model), check=False)
    if input_files and not simulator.program.has_branches:
        raise UsageError(f"{model} has no branches, so its cycles do not depend on the input; leave out -i")
    if input_files:
        _run_inputs(simulator, input_files, 0)
    timing = simulator.time()
    written = save(results.render(timing, model, target))
    show(heading(title(timing)), *timing_parts(timing, results.layers), written)
