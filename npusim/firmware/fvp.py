"""The command line of Arm's FVP, turned into a boot."""

import argparse
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple, NoReturn

from msgspec import structs

from npusim.errors import UsageError
from npusim.firmware.placements import data_at, dump_of
from npusim.hardware.board import BOARDS, Board
from npusim.storage import replacing


class Fvp(NamedTuple):
    board: str
    family: str
    macs: int  # unless `ethosu.num_macs` says otherwise


FVPS = {
    "FVP_Corstone_SSE-300_Ethos-U55": Fvp("corstone-300", "u55", 128),
    "FVP_Corstone_SSE-300_Ethos-U65": Fvp("corstone-300", "u65", 256),
    "FVP_Corstone_SSE-310": Fvp("corstone-310", "u55", 128),
    "FVP_Corstone_SSE-310_Ethos-U65": Fvp("corstone-310", "u65", 256),
    "FVP_Corstone_SSE-320": Fvp("corstone-320", "u85", 256),
}

# Each FVP has its own path to a component, so parameters are known by their last two parts.
_HEAP_INFO = [f"cpu0.semihosting-{name}" for name in ("heap_base", "heap_limit", "stack_base", "stack_limit")]
_HONOURED = (
    *("ethosu.num_macs", "ethosu.extra_args", "core_clk.mul", "cpu0.INITSVTOR", "mps3_board.FPGA_SRAM_SIZE"),
    *(f"uart0.{name}" for name in ("out_file", "in_file", "shutdown_on_eot", "shutdown_tag")),
    *(f"cpu0.semihosting-{name}" for name in ("enable", "cwd", "cmd_line")),
    *_HEAP_INFO,
)
_HARMLESS = (  # they concern windows, terminals and messages
    *(
        "*.disable?visualisation",
        "telnetterminal?.*",
        "visualisation.rate_limit-enable",
        "ethosu.diagnostics",
    ),
    *("uart?.unbuffered_output", "uart?.untimed_fifos", "uart0.uart_enable", "uart[1-5].out_file"),
)
_TRUTHS = {"1": True, "true": True, "0": False, "false": False}


class FvpParameters(dict[str, str]):
    """Those of `-C` and `-f` that matter. Scripts quote values for a shell that they do not use."""

    def __init__(self, texts: Sequence[str]) -> None:
        for text in texts:
            key, is_assignment, value = (part.strip() for part in text.partition("="))
            name = ".".join(key.split(".")[-2:])
            if not is_assignment:
                raise UsageError(f"-C takes KEY=VALUE, not {text!r}")
            if name in _HONOURED:
                self[name] = value[1:-1] if re.fullmatch(r"""(['"]).*\1""", value) else value
            elif not any(fnmatchcase(name, pattern) for pattern in _HARMLESS):
                raise UsageError(f"npusim does not have the parameter {key}, which could change the result")
        if (extra := self.get("ethosu.extra_args", "")).strip() not in ("", "--fast"):
            raise UsageError(f"of ethosu.extra_args, npusim takes only --fast, not {extra!r}")

    def flag(self, name: str) -> bool:
        if (value := self.get(name, "0").lower()) not in _TRUTHS:
            raise UsageError(f"{name} must be 0 or 1, not {self[name]!r}")
        return _TRUTHS[value]

    def number(self, name: str, default: int = 0) -> int:
        if not re.fullmatch(r"0x[0-9a-f]{1,8}|0|[1-9]\d{0,9}", text := self.get(name, str(default)).lower()):
            raise UsageError(f"{name} must be a number, not {self[name]!r}")
        return int(text, 0) & 0xFFFF_FFFF


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse(name: str, arguments: Sequence[str], version: str) -> argparse.Namespace:
    """The result has the `image`, the `npu`'s name and the `parameters`, besides the other flags."""
    parser = _Parser(name, description="npusim, in place of Arm's FVP.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"npusim {version}, as {name}")
    parser.add_argument("images", nargs="*", metavar="IMAGE")
    parser.add_argument("-a", "--application", action="append", default=[], metavar="IMAGE")
    parser.add_argument("-C", "--parameter", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("-f", "--config-file", action="append", default=[], type=Path, metavar="FILE")
    parser.add_argument("--data", action="append", default=[], metavar="FILE@ADDRESS")
    parser.add_argument("--dump", action="append", default=[], metavar="FILE@ADDRESS,SIZE")
    parser.add_argument("-T", "--timelimit", "--cpulimit", type=float, metavar="SECONDS")
    parser.add_argument("--cyclelimit", type=int, metavar="N")
    parser.add_argument("--simlimit", type=float, metavar="SECONDS", help="Of the firmware's own time.")
    parser.add_argument("--stat", action="store_true", help="Count the instructions and the NPU's cycles.")
    parser.add_argument("-q", "--quiet", action="store_true", help="Say nothing of how the run ended.")
    given, unknown = parser.parse_known_intermixed_args(arguments)
    if unknown:
        raise UsageError(
            f"npusim does not have the flag {unknown[0].partition('=')[0]}; {name} --help lists its own"
        )
    if len(images := given.application + given.images) != 1:
        raise UsageError(f"give one image with -a, not {len(images)}; --data loads more")
    given.image = Path(re.sub(r"^[\w.]*cpu[\d*]=", "", images[0]))
    lines = [line for path in given.config_file for line in _settings(path)]
    given.parameters = FvpParameters([*lines, *given.parameter])
    fvp = FVPS[name]
    given.npu = f"ethos-{fvp.family}-{given.parameters.number('ethosu.num_macs', fvp.macs)}"
    return given


def _settings(path: Path) -> list[str]:
    from npusim.formats.limits import read_file

    lines = read_file(path).decode("utf-8-sig", errors="replace").splitlines()
    return [setting for line in lines if (setting := re.sub(r"(^|\s)#.*", "", line).strip())]


def _board(fvp: Fvp, parameters: FvpParameters) -> Board:
    board = BOARDS[fvp.board]
    assert board.devices
    bram = board.address_map["bram"]
    size = parameters.number("mps3_board.FPGA_SRAM_SIZE", bram.size >> 20) << 20
    hertz = parameters.number("core_clk.mul", round(board.devices.cpu_mhz * 1e6))
    if size not in (1 << 20, 2 << 20) or hertz < 100:
        raise UsageError("FPGA_SRAM_SIZE must be 1 or 2, and core_clk.mul at least 100")
    table = parameters.number("cpu0.INITSVTOR", board.devices.vector_table)
    return structs.replace(
        board,
        address_map=board.address_map | {"bram": structs.replace(bram, size=size)},
        devices=structs.replace(board.devices, vector_table=table, cpu_mhz=hertz / 1e6),
    )


def boot_as(fvp: Fvp, given: argparse.Namespace) -> int:
    """Gives the exit status, which is 0 too if firmware just stops, or meets a limit that was set."""
    from npusim.firmware.boot import TIME_LIMIT, boot
    from npusim.firmware.result import Ending
    from npusim.firmware.semihosting import Semihosting
    from npusim.formats.limits import read_file

    parameters: FvpParameters = given.parameters
    board = _board(fvp, parameters)
    assert board.devices
    loads, dumps = list(map(data_at, given.data)), list(map(dump_of, given.dump))
    cycle_limits = [given.cyclelimit] if given.cyclelimit is not None else []
    if given.simlimit is not None:
        if not 0 < given.simlimit < 1e9:
            raise UsageError("--simlimit must be a number of seconds above 0")
        cycle_limits.append(round(given.simlimit * board.devices.cpu_mhz * 1e6))
    semihosting = Semihosting(
        Path(parameters.get("cpu0.semihosting-cwd") or ".")
        if parameters.flag("cpu0.semihosting-enable")
        else None,
        parameters.get("cpu0.semihosting-cmd_line", ""),
        tuple(parameters.number(name) for name in _HEAP_INFO),
    )
    in_file, out_file = parameters.get("uart0.in_file", ""), parameters.get("uart0.out_file", "")
    if in_file == "-":
        raise UsageError("npusim's UART reads only a file, so uart0.in_file cannot be -")
    with ExitStack() as files:
        drafts = [files.enter_context(replacing(dump.path)) for dump in dumps]
        log = sys.stdout.buffer if out_file in ("", "-") else files.enter_context(Path(out_file).open("wb"))

        def echo(text: bytes) -> None:
            log.write(text)
            log.flush()

        result = boot(
            given.image,
            board,
            given.npu,
            data=[(load.address, load.path) for load in loads],
            dumps=[(dump.address, dump.size) for dump in dumps],
            uart_input=read_file(Path(in_file)) if in_file else b"",
            echo=echo,
            ends_at_eot=parameters.flag("uart0.shutdown_on_eot"),
            end_tag=parameters.get("uart0.shutdown_tag", "").encode(),
            semihosting=semihosting,
            time_limit=TIME_LIMIT if given.timelimit is None else given.timelimit,
            cycle_limit=min(cycle_limits, default=None),
        )
        if dumps and result.dumps is None:
            raise UsageError(f"there is nothing to dump, as {result.explanation}")
        for draft, content in zip(drafts, result.dumps or (), strict=True):
            draft.write_bytes(content)

    is_expected = result.ending is Ending.STUCK or (result.ending is Ending.TIME_LIMIT and given.timelimit)
    status = 0 if is_expected and not result.findings else result.status
    lines = [
        *result.notes,
        *(f"warning: {w}" for w in result.warnings),
        *(f"finding: {f}" for f in result.findings),
    ]
    lines += [f"{result.instructions:,} instructions, {result.npu_cycles:,} NPU cycles"] if given.stat else []
    lines += [result.explanation] if status or not given.quiet else []
    for line in lines:
        print(f"npusim: {line.encode('unicode_escape').decode()}", file=sys.stderr)
    return status
