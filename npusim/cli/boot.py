"""`npusim boot`."""

import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from msgspec import Struct
from typer import Argument, Option

from npusim.cli.files import STANDARD_OUTPUT, FileContent, check_destinations, save
from npusim.cli.options import JsonFile, ReportFile, TraceFile
from npusim.errors import UsageError
from npusim.firmware.boot import TIME_LIMIT
from npusim.firmware.boot import boot as boot_firmware
from npusim.firmware.placements import data_at, dump_of
from npusim.firmware.result import Boot
from npusim.firmware.semihosting import Semihosting
from npusim.formats.limits import read_file
from npusim.report.boot import boot_json, show_boot


class BootFiles(Struct, frozen=True):
    """Each of them needs the instructions by function."""

    json_file: JsonFile = None
    report_file: ReportFile = None
    trace_file: TraceFile = None

    @property
    def paths(self) -> list[Path | None]:
        return [self.json_file, self.report_file, self.trace_file]

    def render(self, result: Boot) -> dict[Path, FileContent]:
        texts: dict[Path, FileContent] = {self.json_file: boot_json(result)} if self.json_file else {}
        if self.report_file:
            from npusim.report.boot_page import boot_page

            texts[self.report_file] = boot_page(result)
        if self.trace_file:
            from npusim.report.boot_trace import boot_trace

            texts[self.trace_file] = boot_trace(result)
        return texts


def boot(
    firmware: Annotated[Path, Argument(metavar="FIRMWARE", help="An .axf or .elf file for a Corstone.")],
    files: BootFiles,
    board: Annotated[
        str | None,
        Option("--board", metavar="NAME", help="corstone-300, -310 or -320. By default, the image's."),
    ] = None,
    npu: Annotated[
        str | None, Option("--npu", metavar="NAME", help="By default, that of the model that is loaded.")
    ] = None,
    data: Annotated[
        list[str] | None, Option("--data", metavar="FILE@ADDRESS", help="Load a file, such as a model.")
    ] = None,
    dumps: Annotated[
        list[str] | None, Option("--dump", metavar="FILE@ADDRESS,SIZE", help="Save memory at the end.")
    ] = None,
    uart_input: Annotated[Path | None, Option(metavar="FILE", help="What the UART receives.")] = None,
    end_tag: Annotated[str, Option(metavar="TEXT", help="End when the UART has sent this.")] = "",
    semihosting: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Let the firmware read and write the files in this folder."),
    ] = None,
    command_line: Annotated[str, Option(metavar="TEXT", help="What semihosting gives it as arguments.")] = "",
    profile: Annotated[bool, Option("--profile", help="Count the CPU's instructions by function.")] = False,
    marks: Annotated[
        list[str] | None,
        Option("--mark", metavar="PATTERN", help="Count each call of these functions, such as '*Eval*'."),
    ] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", help="Give up after so long.")] = TIME_LIMIT,
    cycle_limit: Annotated[int | None, Option(min=1, metavar="N", help="End after so many cycles.")] = None,
) -> None:
    """Boot firmware for Arm's FVP on QEMU, with npusim as its NPU.

    What the firmware prints goes to standard output, and what npusim has to say goes to standard error.
    """
    loads, saves = list(map(data_at, data or ())), list(map(dump_of, dumps or ()))
    if STANDARD_OUTPUT in (dump.path for dump in saves):
        raise UsageError("--dump writes bytes, so it needs a file")
    inputs = [firmware, uart_input, *(load.path for load in loads)]
    check_destinations([*files.paths, *(dump.path for dump in saves)], inputs)
    terminal = sys.stderr if STANDARD_OUTPUT in files.paths else sys.stdout

    def echo(text: bytes) -> None:
        terminal.buffer.write(text)
        terminal.flush()

    result = boot_firmware(
        firmware,
        board,
        npu,
        data=[(load.address, load.path) for load in loads],
        dumps=[(dump.address, dump.size) for dump in saves],
        uart_input=read_file(uart_input) if uart_input else b"",
        echo=echo,
        end_tag=end_tag.encode(),
        semihosting=Semihosting(semihosting, command_line),
        profile=profile or any(files.paths),
        marks=marks or (),
        time_limit=time_limit,
        cycle_limit=cycle_limit,
    )
    contents = zip(saves, result.dumps or (), strict=False)
    written = save({dump.path: partial(_write, content) for dump, content in contents} | files.render(result))
    with redirect_stdout(sys.stderr):
        show_boot(result, written)
    raise typer.Exit(result.status)


def _write(content: bytes, draft: Path) -> None:
    draft.write_bytes(content)
