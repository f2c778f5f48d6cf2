"""What `npusim verify` found, on the terminal and as JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict

from rich.console import RenderableType

from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import counted, short_name
from npusim.study.verify import Difference, Verification

_SHOWN = 10  # layers in a list; the JSON has them all


def show_verification(result: Verification, written: str | None) -> None:
    origin = "your own" if result.seed is None else f"random, from seed {result.seed}"
    context = {
        "inputs": f"{counted(result.samples, 'sample')}, {origin}",
        "oracle": " and ".join(result.interpreters),
    }
    wrong, build = result.first_mismatch, f"The build for {result.npu}"
    if wrong:
        verdict = heading(f"{build} differs from {result.source}", "bold red")
    else:
        where = " where it could be checked" if result.unchecked else ""
        but = ", but for rounding" if result.rounding else ""
        verdict = heading(f"{build} matches {result.source}{where}{but}", "bold green")
        context["agreed"] = f"{result.compared:,} of the source's {counted(result.tensors, 'tensor')}"
        if not result.unchecked and result.compared < result.tensors:
            context["agreed"] += "; the rest are checked through those that follow"
    show(
        verdict,
        _mismatch(wrong) if wrong else None,
        facts(context),
        *_notes(result),
        written,
    )


def _mismatch(wrong: Difference) -> RenderableType:
    return facts(
        {
            "first wrong layer": wrong.layer,
            "operator": wrong.operator,
            "or, unseen before it": [short_name(name, 70) for name in wrong.includes[:_SHOWN]],
            "element": f"{list(wrong.element)} of sample {wrong.sample}",
            "values": f"{wrong.actual} simulated, {wrong.expected} expected",
            "elements": f"{wrong.differing:,} of {wrong.elements:,} differ, by up to {wrong.largest:g}",
            "written by": _writer(wrong),
        }
    )


def _writer(difference: Difference) -> str:
    if difference.stream is None:
        return "the CPU"
    if difference.stream_offset is None:
        return f"no operation of stream {difference.stream}"
    return f"stream {difference.stream}, offset {difference.stream_offset:#x}"


def _notes(result: Verification) -> Iterator[RenderableType]:
    if result.rounding:
        rows = (
            (
                short_name(d.layer),
                d.operator,
                f"{d.differing:,} of {d.elements:,}",
                f"{d.largest:g}",
                _writer(d),
            )
            for d in result.rounding[:_SHOWN]
        )
        title = f"{counted(len(result.rounding), 'layer')} with a one-step rounding difference"
        yield table(["layer", "operator", ">elements", ">by", "written by"], rows, title)
    if result.unchecked:
        reasons = ((short_name(u.layer, 30), u.operator, u.reason) for u in result.unchecked[:_SHOWN])
        yield table(
            ["layer", "operator", "why"], reasons, f"{counted(len(result.unchecked), 'layer')} not checked"
        )
    if result.constant_outputs:
        names = ", ".join(map(short_name, result.constant_outputs[:_SHOWN]))
        yield f"These inputs leave {names} constant, which could hide an error there. Give real ones with -i."


def verification_json(result: Verification) -> str:
    return json.dumps({"schema_version": 1} | asdict(result), indent=2) + "\n"
