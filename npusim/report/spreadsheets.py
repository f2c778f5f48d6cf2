"""Layers and sweeps as CSV."""

import csv
import io
import shlex
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from npusim.report.text import printable
from npusim.study.result import PortRecords, Result
from npusim.timing.result import Cause, Timing

if TYPE_CHECKING:
    from npusim.study.sweep import Point, Sweep

_FIGURES = ("cycles", "latency_ms", "utilisation", "npu_macs", "sram_bytes", "ext_bytes")


def layers_csv(timing: Timing) -> str:
    rows = (
        {"index": index}
        | {key: value for key, value in layer.fields().items() if key not in ("causes", "ports")}
        | _traffic(layer.ports)
        | _causes(layer.causes)
        for index, layer in enumerate(Result.of(timing).layers)
    )
    return _csv(["index", "name", "operator", "cycles"], rows)


def sweep_csv(sweep: "Sweep") -> str:
    """A row for each point, failed or not, with every setting that it ran with."""
    return _csv(["model", *sweep.axes, "cycles"], (_point(sweep, point) for point in sweep.points))


def _point(sweep: "Sweep", point: "Point") -> dict[str, Any]:
    from npusim.report.points import command

    identity = {"model": point.model, "npu": point.npu.name}
    verdicts: dict[str, Any] = {"pareto": point in sweep.front}
    if sweep.goals:
        verdicts |= {"meets_goals": sweep.meets_goals(point), "cheapest": point in sweep.cheapest}
    verdicts |= {"build": point.build, "how": point.how, "error": point.problem}
    if not point.measured:
        return {**identity, **verdicts, **point.values}
    figures = point.figures
    return {
        **identity,
        **figures.fields(*_FIGURES),
        "bottleneck": next(iter(figures.causes), None),
        "untimed_operators": figures.untimed,
        **figures.fields("cpu_operators", "npu_ms", "cpu_ms", "driver_ms", "energy_uj"),
        **verdicts,
        **_traffic(figures.ports),
        **_causes(figures.causes),
        "system": figures.system,
        **figures.settings,
        "assumed": "; ".join(figures.assumed),
        "board_check": figures.board_check,
        "hypothetical": bool(point.case.system.npu_changes),
        "no_effect": "; ".join(figures.idle_settings),
        "vela_version": figures.vela_version,
        "vela": shlex.join(["vela", *figures.vela_flags]) if figures.vela_flags else None,
        "command": command(point),
        **point.values,
    }


def _traffic(ports: PortRecords) -> dict[str, int]:
    return {
        f"{name}_{count}": getattr(port, count)
        for name, port in ports.fields().items()
        for count in ("read_beats", "write_beats")
    }


def _causes(causes: Mapping[str, int]) -> dict[str, int]:
    return {f"{cause.name.lower()}_cycles": causes.get(cause, 0) for cause in Cause}


def _csv(first: list[str], rows: Iterable[Mapping[str, Any]]) -> str:
    rows = list(rows)
    widest_first = sorted(rows, key=len, reverse=True)
    columns = dict.fromkeys([*first, *(column for row in widest_first for column in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, list(columns), lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):  # a spreadsheet would run text that starts like a formula
        return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)
    return round(value, 9) if isinstance(value, float) else value
