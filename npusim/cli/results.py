"""The options with which `run` and `time` show and save a timing."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from msgspec import Struct
from rich.console import RenderableType
from typer import Option

from npusim.cli.options import CsvFile, JsonFile, ReportFile, Target, TraceFile
from npusim.hardware.system import System
from npusim.performance import replace
from npusim.program import Program
from npusim.report.advice import advice_parts
from npusim.report.terminal import progress
from npusim.report.timing import timing_parts
from npusim.study.advice import Advice, Change, advise
from npusim.timing.result import Timing

if TYPE_CHECKING:
    from npusim.study.result import Run


class Results(Struct, frozen=True):
    """Each format is imported only if it is asked for."""

    json_file: JsonFile = None
    csv_file: CsvFile = None
    report_file: ReportFile = None
    trace_file: TraceFile = None
    layers: Annotated[int, Option(min=0, metavar="N", help="How many of the costliest layers to show.")] = 8
    all_advice: Annotated[
        bool, Option("--advice", help="Give all advice, for which other builds and hardware are simulated.")
    ] = False

    @property
    def paths(self) -> list[Path | None]:
        return [self.json_file, self.csv_file, self.report_file, self.trace_file]

    def render(
        self, timing: Timing, model: Path, target: Target, run: "Run | None" = None
    ) -> tuple[dict[Path, str], list[RenderableType]]:
        """The files to save, and what to show."""
        texts, advice = {}, self._advice(timing, model, target)
        if self.json_file:
            from npusim.study.result import Result

            texts[self.json_file] = Result.of(timing, run, advice).to_json()
        if self.csv_file:
            from npusim.report.spreadsheets import layers_csv

            texts[self.csv_file] = layers_csv(timing)
        if self.report_file:
            from npusim.report.pages import timing_page

            with progress("Drawing"):
                texts[self.report_file] = timing_page(timing, advice)
        if self.trace_file:
            from npusim.report.chrome_trace import chrome_trace

            texts[self.trace_file] = chrome_trace(timing)
        *figures, conditions = timing_parts(timing, self.layers)
        return texts, [*figures, *advice_parts(timing, advice if self.all_advice else None), conditions]

    def _advice(self, timing: Timing, model: Path, target: Target) -> Advice | None:
        if not (self.all_advice or self.report_file):
            return None
        with progress("Trying changes"):
            return advise(timing, target.source(model), reopen=partial(_reopened, model, target))


def _reopened(model: Path, target: Target, change: Change) -> tuple[Program, System]:
    """As the command would, with the change's options after its own."""
    return replace(
        target,
        npu=change.npu.name if change.npu else target.npu,
        system=change.system or target.system,
        memory_mode=change.memory_mode or target.memory_mode,
        places=[*(target.places or ()), *map("=".join, change.places.items())],
        vela=[*(target.vela or ()), change.flags],
    ).open(model)
