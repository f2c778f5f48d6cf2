"""The application: which commands there are, how they share options, and how a run ends."""

import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import wraps
from importlib import import_module
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer
from msgspec import Struct

from npusim.errors import HazardError, NpusimError
from npusim.report.text import printable

COMMANDS = {  # and the module that has a function of that name
    **{name: name for name in ("run", "time")},
    **dict.fromkeys(["check", "info", "disasm"], "inspection"),
    **{name: name for name in ("verify", "sweep", "compare", "boards", "boot")},
    "fvp-shims": "firmware",
}

FINDING, BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 1, 2, 130, 141  # exit statuses


def main() -> None:
    """The process's entry point. Start-up and shut-down are most of a short command, so it trims both."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy would start threads that nothing here uses
    gc.set_threshold(500_000)  # imports make many objects and no garbage
    status: str | int | None = None

    @atexit.register
    def leave() -> None:
        """After all other clean-up, in place of taking every module apart."""
        if isinstance(status, int):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            os._exit(status)

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a tensor's name may not fit the locale
    for name in ("SIGTERM", "SIGHUP"):  # unwind, which ends child processes and removes their folders
        if (number := getattr(signal, name, None)) and signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        invoke(sys.argv[1:])
    except KeyboardInterrupt:  # during the imports, before typer can catch it
        status = INTERRUPTED
    except SystemExit as end:
        status = end.code
    sys.exit(status)


def invoke(args: Sequence[str]) -> None:
    """Run one command and exit with its status."""
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_npusim)
    # A command does not pay for the others' imports.
    for name in args[:1] if args and args[0] in COMMANDS else COMMANDS:
        command = getattr(import_module(f"npusim.cli.{COMMANDS[name]}"), name.replace("-", "_"))
        summary = (command.__doc__ or "").partition("\n")[0]  # whole, where typer would cut it short
        app.command(name, short_help=summary)(_ending_cleanly(with_option_groups(command)))
    app(args, prog_name="npusim")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"npusim {version('npusim')}")
        raise typer.Exit


def _npusim(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Run Arm Ethos-U command streams with no board: outputs, cycles and hazards.

    Exit status: 0 fine, 1 a finding (mismatch, hazard, does not fit, goal not met), 2 bad input or usage.
    """


def _ending_cleanly(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(**options: Any) -> None:
        try:
            with warnings.catch_warnings(), redirect_stdout(sys.stdout):  # which `save` may change
                warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
                command(**options)
        except NpusimError as error:
            _complain("error", error)
            raise typer.Exit(FINDING if isinstance(error, HazardError) else BAD_INPUT) from None
        except MemoryError:
            _complain("error", "this computer has too little memory for the model")
            raise typer.Exit(BAD_INPUT) from None
        except OSError as error:  # most likely of stdout: a closed pipe, or a file on a full disk
            # Python flushes stdout once more as it exits.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(BROKEN_PIPE) from None
            _complain("error", error)
            raise typer.Exit(BAD_INPUT) from None

    return guarded


def _complain(label: str, message: object) -> None:
    text = "\n".join(map(printable, str(message).split("\n")))
    typer.echo(f"{typer.style(f'{label}:', fg='red', bold=True)} {text}", err=True)


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show typer the fields of each parameter that is a Struct, and hand the command the Struct."""
    groups: dict[str, Any] = {}
    flat: list[Parameter] = []
    for parameter in signature(command).parameters.values():
        if isinstance(group := parameter.annotation, type) and issubclass(group, Struct):
            groups[parameter.name] = group
            flat += signature(group).parameters.values()
        else:
            flat.append(parameter)

    @wraps(command)
    def grouped(**options: Any) -> None:
        gathered = {
            name: group(**{field: options.pop(field) for field in group.__struct_fields__})
            for name, group in groups.items()
        }
        command(**options, **gathered)

    grouped.__signature__ = Signature([p.replace(kind=Parameter.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    grouped.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return grouped
