"""`npusim info`, `disasm` and `check`, which look at a model without running it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli.app import FINDING
from npusim.cli.files import check_destinations, save
from npusim.cli.options import JsonFile, Loading, ModelPath, Target
from npusim.hardware.board import find_board
from npusim.hardware.npu import find_npu
from npusim.hardware.system import System, choose_system
from npusim.host.vela_flags import named_mode
from npusim.performance import replace
from npusim.program import Program
from npusim.report.disassembly import listing

WholeMap = Annotated[bool, typer.Option("--map", help="List every tensor, not only those live at the peak.")]


def info(model: ModelPath, loading: Loading) -> None:
    """Describe a model: its NPU, inputs, outputs, memory and operations."""
    from npusim.report.info import show_program

    show_program(loading.load(model))


def disasm(
    model: ModelPath,
    loading: Loading,
    brief: Annotated[
        bool, typer.Option("--brief", help="List operations only, without register writes.")
    ] = False,
) -> None:
    """List a model's commands, with their fields and what each operation does."""
    sys.stdout.writelines(f"{line}\n" for line in listing(loading.load(model), registers=not brief))
    sys.stdout.flush()  # a closed pipe must show here, not as Python exits


def check(model: ModelPath, target: Target, json_file: JsonFile = None, whole_map: WholeMap = False) -> None:
    """Find races and memory faults, map the memory, and test the model against a board."""
    from npusim.checks import result as checks
    from npusim.host.vela_log import with_reasons_asked
    from npusim.report.check import check_json, show_check

    check_destinations([json_file], target.files(model))
    program, system = _open(model, target)
    npu = target.npu or (find_board(target.board).npu_for(program.npu) if target.board else None)
    result = checks.check(with_reasons_asked(program), system, npu)
    written = save({json_file: check_json(result)} if json_file else {})
    show_check(result, whole_map, written)
    if result.findings:
        raise typer.Exit(FINDING)


def _open(model: Path, target: Target) -> tuple[Program, System]:
    """A board that does not suit the model is a finding here, where other commands refuse it."""
    if target.npu and not target.board:
        system = choose_system(target.npu, target.system, target.memory_mode, target.overrides)
        mode = system.memory_mode
        # Vela would not compile for it, or the build is meant to be for another mode than the board's.
        if (
            mode
            and (named_mode(target.vela_flags) or not mode.suits(find_npu(target.npu)))
            and target.source(model)
        ):
            return replace(target, memory_mode=None).load(model, any_npu=True), system
    return target.open(model, any_npu=True)
