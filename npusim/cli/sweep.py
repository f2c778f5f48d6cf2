"""`npusim sweep`."""

from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from npusim.cli.app import FINDING
from npusim.cli.files import check_destinations, save
from npusim.cli.options import CsvFile, ReportFile, Target, assignments, system_files
from npusim.errors import UsageError
from npusim.report.spreadsheets import sweep_csv
from npusim.report.sweep import sweep_parts
from npusim.report.terminal import progress, show
from npusim.study.sweep import Study, read_study, run_study
from npusim.study.sweep.executors import dask_executor


def sweep(
    files: Annotated[list[Path], Argument(metavar="MODEL", help="Models, a TOML study file, or both.")],
    target: Target,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="KEY=V1,V2...",
            help="npu or board (all, or a pattern), memory_mode, optimise, arena_cache_size, system, or any "
            "key of --set. Numbers may be FIRST:LAST:STEP.",
        ),
    ] = None,
    goal: Annotated[
        list[str] | None,
        Option(
            metavar="LIMIT",
            help="Find the cheapest points within a limit, such as 'latency<1ms' or sram=256KiB. "
            "Without --vary, it searches for the smallest NPU and SRAM.",
        ),
    ] = None,
    recompile: Annotated[
        bool, Option("--recompile", help="Compile for each system too, with a vela.ini that describes it.")
    ] = False,
    csv_file: CsvFile = None,
    report_file: ReportFile = None,
    jobs: Annotated[
        int | None, Option("--jobs", "-j", min=1, metavar="N", help="Use N cores, not all.")
    ] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")] = None,
    resume: Annotated[bool, Option(help="Reuse the points that an earlier sweep finished.")] = True,
) -> None:
    """Time models at every combination of some settings, and find the cheapest that meets a goal."""
    study = _study(files, target, assignments("--vary", vary), goal, recompile)
    check_destinations([csv_file, report_file], _files_read(files, study, target))
    with dask_executor(scheduler) if scheduler else nullcontext() as executor, progress("Sweeping") as update:
        result = run_study(study, executor=executor, jobs=jobs, resume=resume, progress=update)
    if not any(point.measured for point in result.points):
        raise UsageError(f"every point failed; the first because {result.points[0].problem}")

    texts = {csv_file: sweep_csv(result)} if csv_file else {}
    if report_file:
        from npusim.report.pages import sweep_page

        texts[report_file] = sweep_page(result)
    written = save(texts)
    show(*sweep_parts(result), written)
    if not result.met:
        raise Exit(FINDING)


def _study(
    files: list[Path], target: Target, vary: dict[str, str], goals: list[str] | None, recompile: bool
) -> Study:
    """The study file's, if there is one, under what the command line says."""
    studies = [file for file in files if file.suffix.lower() == ".toml"]
    if len(studies) > 1:
        raise UsageError("give one study file at a time")
    base = read_study(studies[0]) if studies else Study()
    models = [file for file in files if file not in studies] or [Path(str(model)) for model in base.models]
    needs_options = target.array or target.regions or target.is_for_pte
    return Study(
        models=[target.load(model) if needs_options else model for model in models],
        vary={**base.vary, **vary},
        goals=goals or base.goals,
        npu=target.npu or base.npu,
        system=target.system or (None if target.board else base.system),
        board=target.board or (None if target.system else base.board),
        memory_mode=target.memory_mode or base.memory_mode,
        overrides={**base.overrides, **target.overrides},
        vela_flags=(*base.vela_flags, *target.vela_flags),
        recompile=recompile or base.recompile,
        vela_executable=target.vela_executable,
        arguments=[target.arguments(model) for model in models],
    )


def _files_read(files: list[Path], study: Study, target: Target) -> Iterator[Path | str]:
    for model in (*files, *study.models):
        if isinstance(model, Path):
            yield from target.files(model)
    yield from study.vela_flags
    varied = (values.get(key) for values in study.combinations() for key in ("system", "board"))
    for system in {study.system, str(study.board), *varied} - {None}:
        yield from system_files(system)
