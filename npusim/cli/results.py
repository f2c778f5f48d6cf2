"""How `run` and `time` show and save what they found."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from npusim.cli.options import CsvFile, JsonFile, ReportFile, Target, TraceFile
from npusim.report.terminal import progress
from npusim.timing.result import Timing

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
