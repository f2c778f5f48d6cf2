"""What `npusim verify` found, on the terminal and as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from rich.console import RenderableType

from npusim.report.scores import top_class_rows
from npusim.report.terminal import facts, heading, show, table
from npusim.report.text import counted, short_name
from npusim.study.verify import BuildFault, Difference, Verification

_SHOWN = 10  # layers in a list; the JSON has them all


def show_verification(
    result: Verification, written: str | None, files: Sequence[object] = (), notes: Sequence[str] = ()
) -> None:
    """`files` are those of the samples, and `notes` are on how they were read."""
    origin = "your own" if result.seed is None else f"random, from seed {result.seed}"
    context = {
        "inputs": f"{counted(result.samples, 'sample')}, {origin}",
        "check": "; ".join(notes),
        "oracle": " and ".join(result.interpreters),
    }
    wrong = result.first_mismatch
    if not wrong:
        context["agreed"] = f"{result.compared:,} of the source's {counted(result.tensors, 'tensor')}"
        if not result.never_checked and result.compared < result.tensors:
            context["agreed"] += "; the rest are checked through those that follow"
    if result.top_class:
        context |= top_class_rows(result.top_class, files)
    show(_verdict(result), _mismatch(wrong) if wrong else None, facts(context), *_notes(result), written)


def _verdict(result: Verification) -> RenderableType:
    build = f"The build for {result.npu}"
    if isinstance(result.first_mismatch, BuildFault):
        return heading(f"{build} is faulty, and would not reliably compute {result.source}", "bold red")
    if result.first_mismatch:
        return heading(f"{build} differs from {result.source}", "bold red")
    if result.never_checked:
        layers = counted(len(result.never_checked), "layer")
        return heading(
            f"{build} is not verified: {layers} of {result.source} could not be checked", "bold red"
        )
    if not result.uses_npu:
        return heading(f"{build} matches, but only as Vela left every operator on the CPU", "bold yellow")
    only = f" on {result.disagreements[0].agrees} only" if result.disagreements else ""
    but = ", but for rounding" if result.rounding else ""
    return heading(f"{build} matches {result.source}{only}{but}", "bold green")


def _mismatch(wrong: Difference | BuildFault) -> RenderableType:
    if isinstance(wrong, BuildFault):
        inferred = " (inferred, as there is no debug database)" if wrong.is_inferred else ""
        return facts(
            {
                "faulty layer": wrong.layer + inferred,
                "operator": wrong.operator,
                "fault": wrong.cause,
                "in": _place(wrong),
            }
        )
    return facts(
        {
            "first wrong layer": wrong.layer,
            "operator": wrong.operator,
            "source": wrong.source,
            "TOSA tensor": wrong.tensor,
            "or, unseen before it": [short_name(name, 70) for name in wrong.includes[:_SHOWN]],
            "element": f"{list(wrong.element)} of sample {wrong.sample}",
            "values": f"{wrong.actual} simulated, {wrong.expected} expected",
            "elements": f"{wrong.differing:,} of {wrong.elements:,} differ, by up to {wrong.largest:g}",
            "not rounding": wrong.cause,
            "written by": _place(wrong),
        }
    )


def _place(found: Difference | BuildFault) -> str:
    if found.stream is None:
        return "the CPU"
    if found.stream_offset is None:
        return f"no operation of stream {found.stream}"
    return f"stream {found.stream}, offset {found.stream_offset:#x}"


def _notes(result: Verification) -> Iterator[RenderableType]:
    if faults := [fault for fault in result.faults if fault is not result.first_mismatch]:
        more = "more " * (len(faults) < len(result.faults))
        yield _faults(faults, f"{counted(len(faults), f'{more}fault')} in the build; see `npusim check`")
    if result.warnings:
        races = counted(len(result.warnings), "race")
        yield _faults(
            result.warnings, f"Vela left {races} that hardware may lose; the simulation runs in order"
        )
    if result.rounding:
        rows = (
            (
                short_name(d.layer, 34),
                d.operator,
                _share(d.differing, d.elements),
                f"{d.largest:g}",
                _place(d),
            )
            for d in result.rounding[:_SHOWN]
        )
        title = f"{counted(len(result.rounding), 'layer')} with a rounding difference"
        yield table(["layer", "operator", ">elements", ">by", "written by"], rows, title)
        if any(difference.largest > 1 for difference in result.rounding[:_SHOWN]):
            yield "More than one step comes of one step in an unseen layer, which the next one scales up."
    if result.disagreements:
        first, layers = result.disagreements[0], counted(len(result.disagreements), "layer")
        splits = (
            (short_name(d.layer), d.operator, _share(d.differing, d.elements), f"{d.largest:g}")
            for d in result.disagreements[:_SHOWN]
        )
        columns = ["layer", "operator", f">differ in {first.differs}", ">by"]
        yield table(columns, splits, f"{layers} where only {first.agrees} agrees")
    if result.unchecked:
        reasons = (
            (short_name(u.layer, 30), u.operator, _share(u.samples, result.samples), u.reason)
            for u in result.unchecked[:_SHOWN]
        )
        title = f"{counted(len(result.unchecked), 'layer')} not checked"
        yield table(["layer", "operator", ">samples", "why"], reasons, title)
    if result.uncertain_sources and isinstance(result.first_mismatch, Difference):
        yield (
            "The Vela at hand compiles the intermediates otherwise than the export did. If it is a later"
            " release, try exporting with it. If it is the same one, they are another export's."
        )
    if result.constant_outputs:
        names = ", ".join(map(short_name, result.constant_outputs[:_SHOWN]))
        advice = "" if result.seed is None else " Give real ones with -i."
        yield f"These inputs leave {names} constant, which could hide an error there.{advice}"


def _faults(faults: Sequence[BuildFault], title: str) -> RenderableType:
    return table(["layer", "what"], ((short_name(f.layer, 30), f.cause) for f in faults[:_SHOWN]), title)


def _share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,}"


def verification_json(result: Verification) -> str:
    return json.dumps({"schema_version": 1, "passed": result.passed} | asdict(result), indent=2) + "\n"
