"""A sweep's points one by one: each one's number, its margins, and the command that repeats it."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from npusim.hardware.board import BOARDS, Board
from npusim.hardware.npu import find_npu
from npusim.hardware.system import PRESETS, System
from npusim.program import Program
from npusim.report.sweep_text import point_text
from npusim.report.text import LATENCY_PARTS, byte_size, counted, duration, energy, percent
from npusim.study.sweep import Point, Study, Sweep
from npusim.study.sweep.definition import Goal
from npusim.study.sweep.keys import DEFAULT

_OWN_OPTIONS = ("npu", "system", "board")  # keys that are not given with --set


def point_numbers(sweep: Sweep) -> dict[Point, int]:
    return {point: number for number, point in enumerate(sweep.points, 1)}


def command(point: Point) -> str | None:
    """For the folder that the sweep ran in. A command cannot name a Program or Board that Python made."""
    study = point.case.study
    index = study.names.index(point.model)
    if isinstance(board := study.board, Board) and board != BOARDS.get(board.name):
        return None
    if study.arguments:
        path, *reading = study.arguments[index]
    elif isinstance(model := study.models[index], Program):
        return None
    else:
        path, reading = os.fspath(model), []
    words = [f"./{path}" if path.startswith("-") else path, *reading]
    values = {key: value for key, value in point.values.items() if value != DEFAULT}
    if study.recompile:  # only a sweep tells Vela about the system
        varied = (f"--vary={key}={value}" for key, value in (values or point.values).items())
        return shlex.join(["npusim", "sweep", *words, *options(study), "--recompile", *varied])
    return shlex.join(["npusim", "time", *words, *options(study, values | _overdrafts(point))])


def options(study: Study, values: Mapping[str, Any] | None = None) -> list[str]:
    """What a study fixes, as options of any command, with these values of keys in its place."""
    board = study.board.name if isinstance(study.board, Board) else study.board
    own = {"npu": study.npu and find_npu(study.npu).name, "system": study.system, "board": board}
    settings = {**own, **study.overrides, **(values or {})}
    if isinstance(system := settings["system"], System):
        plain = PRESETS["ideal"].settings()
        changes = {key: value for key, value in system.settings().items() if value != plain.get(key)}
        settings = {**changes, **settings, "system": "ideal"}
    return list(_words(study, settings))


def _words(study: Study, settings: Mapping[str, Any]) -> Iterator[str]:
    named = {key: settings.get(key) for key in _OWN_OPTIONS}
    for option, value in (
        named | {"memory-mode": study.memory_mode, "vela-executable": study.vela_executable}
    ).items():
        if value:
            yield from (f"--{option}", str(value))
    if study.vela_flags:
        yield f"--vela={shlex.join(study.vela_flags)}"
    for key, value in settings.items():
        if key not in _OWN_OPTIONS:
            yield from ("--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}")


def _overdrafts(point: Point) -> dict[str, bool]:
    """Whether a memory overdraws depends on which of its keys are set together. A sweep sets them apart."""
    fixed, varied = (
        {key.rpartition(".")[0] for key in keys} for keys in (point.case.study.overrides, point.values)
    )
    keys = (f"{memory}.overdraws" for memory in sorted(fixed & varied))
    settings = point.case.system.settings() if fixed & varied else {}
    return {key: settings[key] for key in keys if key in settings}


def least_margin(sweep: Sweep, point: Point) -> float:
    return min(goal.margin(point.figures) for goal in sweep.goals)


def margins(sweep: Sweep, point: Point) -> str:
    return " and ".join(_margin_text(goal, point) for goal in sweep.goals)


def _margin_text(goal: Goal, point: Point) -> str:
    if (share := goal.margin(point.figures)) >= 0 and goal.is_open(point.figures):
        return f"not known to meet {goal}, as its figure leaves out some work"
    return f"{percent(abs(share))} {'under' if share >= 0 else 'over'} the limit of {goal}"


def near_miss(sweep: Sweep, point: Point) -> str:
    figures = point.figures
    outcome = f"{duration(figures.latency_ms)} with {byte_size(figures.sram_bytes)} of SRAM"
    return f"{point_text(point)}: {outcome}, {margins(sweep, point)}"


def point_caption(sweep: Sweep, point: Point, number: int) -> str:
    lines = [f"#{number} {point_text(point)}{', hypothetical' * bool(point.case.system.npu_changes)}"]
    if point.measured:
        figures = point.figures
        causes = [f"{cause} {percent(cycles / figures.cycles)}" for cause, cycles in figures.causes.items()]
        times = ((part, getattr(figures, key)) for key, part in LATENCY_PARTS.items())
        parts = [f"{part} {duration(ms)}" for part, ms in times if ms]
        untimed = f", plus {counted(figures.untimed, 'untimed CPU operator')}" if figures.untimed else ""
        lines += (
            f"{duration(figures.latency_ms)}{untimed}; {figures.cycles:,} cycles",
            ", ".join(parts) if len(parts) > 1 else "",
            "" if figures.energy_uj is None else f"{energy(figures.energy_uj)} of energy",
            f"{byte_size(figures.sram_bytes)} of SRAM, {byte_size(figures.ext_bytes)} of external memory",
            f"Cause: {', '.join(causes[:3])}" if causes else "",
            margins(sweep, point),
        )
    return "\n".join(filter(None, [*lines, point.problem]))
