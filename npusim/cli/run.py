"""`npusim run`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from npusim.cli.inputs import is_data_set, read_inputs
from npusim.cli.options import InputFiles, Model, Seed, Target
from npusim.cli.results import Results
from npusim.cli.saving import Content, check_destinations, save
from npusim.inputs import random_inputs
from npusim.program import Arrays
from npusim.report.outputs import outputs_table
from npusim.report.terminal import facts, heading, progress, show
from npusim.report.text import counted
from npusim.report.timing import timing_parts
from npusim.report.timing_text import title
from npusim.simulator import Simulator

_NO_OUTPUTS = "The file does not say where its outputs are. Give --output-at REGION:OFFSET:SHAPE for each."


def run(
    model: Model,
    target: Target,
    results: Results,
    input_files: InputFiles = None,
    seed: Seed = 0,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="OUT.npz", help="Write output_0, output_1, ...")
    ] = None,
    check: Annotated[bool, Option(help="Refuse a stream that hardware would not reliably run.")] = True,
) -> None:
    """Run a model: its bit-exact outputs, and its cycles."""
    check_destinations([output, *results.paths], [*target.files(model), *(input_files or ())])
    program, system = target.open(model)
    simulator = Simulator(program, system, check=check)
    if input_files:
        inputs, origin = read_inputs(input_files, program.inputs), ", ".join(map(str, input_files))
    else:
        inputs, origin = random_inputs(program, seed), f"random, from seed {seed}; give your own with -i"
    if is_data_set(inputs, program.inputs):
        with progress("Running", len(inputs[0])) as advance:
            outputs = simulator.run_many(inputs, advance)
        origin += f": a data set of {counted(len(inputs[0]), 'sample')}. Cycles are for one."
    else:
        outputs = simulator.run(inputs)
    timing = simulator.time()

    record = None
    if results.json_file:
        from npusim.study.result import Run

        record = Run.of(program, inputs, outputs, None if input_files else seed)
    files: dict[Path, Content] = {output: partial(_write_arrays, outputs)} if output else {}
    written = save(files | results.render(timing, model, target, record))
    show(
        heading(title(timing)),
        facts({"input": origin}),
        outputs_table(program.outputs, outputs) if outputs else _NO_OUTPUTS,
        *timing_parts(timing, results.layers),
        written,
    )


def _write_arrays(arrays: Arrays, path: Path) -> None:
    with path.open("wb") as file:  # given a name, numpy would add its own suffix
        np.savez(file, **{f"output_{index}": array for index, array in enumerate(arrays)})
