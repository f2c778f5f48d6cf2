"""`npusim compare`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from npusim.cli.app import FINDING
from npusim.cli.files import check_destinations, read_inputs, save
from npusim.cli.options import InputFiles, JsonFile, Target
from npusim.errors import UsageError
from npusim.performance import replace
from npusim.report.compare import comparison_json, show_comparison
from npusim.simulator import Simulator
from npusim.study import compare as study
from npusim.study.result import read_result

Thresholds = Annotated[
    list[str] | None,
    Option(
        "--threshold",
        metavar="[METRIC=]PERCENT",
        help=f"Exit with 1 if B is worse by more than this. The metric is one of {', '.join(study.METRICS)}; "
        "by default, cycles.",
    ),
]


def compare(
    a: Annotated[Path, Argument(metavar="A", help="The baseline: a model, or the JSON of `run` or `time`.")],
    b: Annotated[Path, Argument(metavar="B", help="What to compare with it: either kind.")],
    target: Target,
    threshold: Thresholds = None,
    input_files: InputFiles = None,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="Of random inputs; by default a saved run's, or 0.")
    ] = None,
    outputs: Annotated[bool, Option(help="Run both, and exit with 1 if their outputs differ.")] = True,
    layers: Annotated[int, Option(min=0, metavar="N", help="How many of the changed layers to show.")] = 20,
    json_file: JsonFile = None,
) -> None:
    """Lay two builds or saved results side by side: cycles, traffic, memory and outputs."""
    check_destinations([json_file], [*target.files(a), *target.files(b), *(input_files or ())])
    thresholds = dict(map(_threshold, threshold or ()))
    sides = _sides(a, b, target)
    programs = [side.program for side in sides if isinstance(side, Simulator)]
    if not programs and (input_files or target != Target()):
        raise UsageError("two saved results are compared as they are; options for models do not apply")
    inputs = read_inputs(input_files, programs[0]) if input_files else None
    comparison = study.compare(*sides, thresholds=thresholds, inputs=inputs, seed=seed, outputs=outputs)
    written = save({json_file: comparison_json(comparison)} if json_file else {})
    show_comparison(comparison, (str(a), str(b)), layers, written)
    if not comparison.passed:
        raise typer.Exit(FINDING)


def _sides(a: Path, b: Path, target: Target) -> list[study.Side]:
    """Beside a compiled model, a source model has the options for compiling to itself."""
    models = [path for path in (a, b) if path.suffix.lower() != ".json"]
    sources = [path for path in models if target.source(path)]
    opened = {}
    if len(models) == 2 and len(sources) == 1:
        (compiled,) = (path for path in models if path not in sources)
        opened[compiled] = Simulator(
            *replace(target, npu=None, vela=None, vela_executable=None).open(compiled)
        )
        npu = target.npu or opened[compiled].program.npu.name
        target = replace(target, npu=npu, regions=None, inputs_at=None, outputs_at=None)
        target = replace(target, method=None, ptd=None, intermediates=None)
    return [opened.get(p) or (Simulator(*target.open(p)) if p in models else read_result(p)) for p in (a, b)]


def _threshold(text: str) -> tuple[str, float]:
    metric, _, percent = text.rpartition("=")
    try:
        return metric.strip().lower() or "cycles", float(percent.strip().removesuffix("%"))
    except ValueError:
        raise UsageError(f"--threshold takes a percentage, such as 2 or sram=0.5, not {text!r}") from None
