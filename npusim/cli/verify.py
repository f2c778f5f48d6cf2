"""`npusim verify`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from npusim.cli.app import FINDING
from npusim.cli.data import Data
from npusim.cli.files import check_destinations, is_data_set, save
from npusim.cli.options import JsonFile, Loading, Seed
from npusim.report.terminal import progress
from npusim.report.verify import show_verification, verification_json
from npusim.runtime.inputs import checked
from npusim.study import verify as study


def verify(
    source: Annotated[
        Path,
        Argument(metavar="SOURCE", help="An uncompiled .tflite or .tosa, or a .pte with --intermediates."),
    ],
    loading: Loading,
    data: Data,
    compiled: Annotated[
        Path | None, Option(metavar="FILE", help="The build to test. By default, a new one for --npu.")
    ] = None,
    samples: Annotated[
        int, Option(min=1, metavar="N", help="How many random inputs to try.")
    ] = study.SAMPLES,
    seed: Seed = 0,
    exact: Annotated[bool, Option("--exact", help="Count a rounding difference as a mismatch.")] = False,
    check: Annotated[bool, Option(help="Count a hazard in the stream as a mismatch.")] = True,
    allow_unchecked: Annotated[
        bool, Option("--allow-unchecked", help="Exit with 0 even if some layers could not be checked.")
    ] = False,
    json_file: JsonFile = None,
) -> None:
    """Compare a compiled model with its source, layer by layer, and name the first wrong one."""
    check_destinations([json_file], [source, *loading.files(compiled or source), *data.paths])
    program = loading.load(compiled or source)
    model = study.read_source(source, program) if data.input_files else program
    given, inputs = data.read(model), None
    task = data.classification(model, given, asked=False)
    if given:
        inputs = given.arrays
        if not is_data_set(inputs, model.inputs):
            inputs = [array[None] for array in checked(model, inputs)]
        samples = len(inputs[0])
    with progress("Verifying", samples) as advance:
        result = study.verify(
            source,
            program,
            inputs,
            samples=samples,
            seed=seed,
            exact=exact,
            check=check,
            progress=advance,
            labels=task.labels if task else None,
            scores=data.scores,
        )
    written = save({json_file: verification_json(result)} if json_file else {})
    show_verification(result, written, *((given.files, given.notes) if given else ()))
    if result.first_mismatch or not (result.passed or allow_unchecked):
        raise typer.Exit(FINDING)
