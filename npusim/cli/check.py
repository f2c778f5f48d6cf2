"""`npusim check`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from npusim.cli.app import FINDING
from npusim.cli.options import JsonFile, Model, Target
from npusim.cli.saving import check_destinations, save
from npusim.hardware.npu import find_npu
from npusim.hardware.system import System, choose_system
from npusim.program import Program
from npusim.report.check import checkup_json, show_checkup
from npusim.study import checkup

WholeMap = Annotated[bool, typer.Option("--map", help="List every tensor, not only those live at the peak.")]


def check(model: Model, target: Target, json_file: JsonFile = None, whole_map: WholeMap = False) -> None:
    """Find races and memory faults, map the memory, and test the model against a board."""
    check_destinations([json_file], target.files(model))
    result = checkup.check(*_open(model, target), target.npu)
    written = save({json_file: checkup_json(result)} if json_file else {})
    show_checkup(result, whole_map, written)
    if result.findings:
        raise typer.Exit(FINDING)


def _open(model: Path, target: Target) -> tuple[Program, System]:
    """A board that does not suit the model is a finding here, where other commands refuse it."""
    if target.npu:
        system = choose_system(target.npu, target.system, target.memory_mode, target.overrides)
        mode = system.memory_mode
        if mode and not mode.suits(find_npu(target.npu)):  # Vela would not compile for it
            return replace(target, memory_mode=None).load(model, any_npu=True), system
    return target.open(model, any_npu=True)
