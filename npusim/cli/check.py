"""`npusim check`."""

from typing import Annotated

import typer

from npusim.cli.app import FINDING
from npusim.cli.options import JsonFile, Model, Target
from npusim.cli.saving import check_destinations, save
from npusim.memory import checkup
from npusim.report.check import checkup_json, show_checkup

WholeMap = Annotated[bool, typer.Option("--map", help="List every tensor, not only those live at the peak.")]


def check(model: Model, target: Target, json_file: JsonFile = None, whole_map: WholeMap = False) -> None:
    """Find races and memory faults, map the memory, and test the model against a board."""
    check_destinations([json_file], target.files(model))
    program, system = target.open(model, any_npu=True)
    result = checkup.check(program, system, target.npu)
    written = save({json_file: checkup_json(result)} if json_file else {})
    show_checkup(result, whole_map, written)
    if result.findings:
        raise typer.Exit(FINDING)
