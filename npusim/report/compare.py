"""A comparison, on the terminal and as JSON."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from npusim.report.terminal import Cell, facts, heading, show, table
from npusim.report.text import LATENCY_PARTS, byte_size, counted, duration, energy, short_name
from npusim.study.compare import (
    CPU_OPERATORS,
    METRICS,
    Comparison,
    PaddedOfm,
    cpu_operators,
    traffic,
    untimed,
)
from npusim.study.pairing import LayerPair
from npusim.study.result import LayerRecord, Result

_TOTALS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cycles": ("cycles", "{:,}".format),
    "latency": ("latency", duration),
    "sram_traffic": ("SRAM traffic", byte_size),
    "ext_traffic": ("external traffic", byte_size),
    "sram": ("SRAM needed", byte_size),
    "ext": ("external memory needed", byte_size),
}
_LAYER_METRICS: dict[str, Callable[[LayerRecord], int]] = {
    "cycles": lambda layer: layer.cycles,
    "traffic": lambda layer: traffic(layer.ports),
    "sram": lambda layer: layer.sram_bytes,
}
_SHOWN = 5  # depths that are padded; the JSON has them all
_AGREEMENT = {True: ("agree", "green"), False: ("differ", "bold red"), None: ("not compared", "yellow")}


def show_comparison(comparison: Comparison, names: tuple[str, str], layers: int, written: str | None) -> None:
    a, b = comparison.a, comparison.b
    changed = [
        f"{key}: {a.settings.get(key, 'not set')} -> {value}"
        for key, value in b.settings.items()
        if a.settings.get(key) != value
    ]
    sides: dict[str, str | list[str]] = {
        "A": _described(names[0], a),
        "B": _described(names[1], b),
        "changed": changed if a.system == b.system else [],
        "assumed": list(dict.fromkeys((*a.assumed, *b.assumed))),
        "no effect": list(dict.fromkeys((*a.idle_settings, *b.idle_settings))),
        "board": list({f"{side.system} was {side.board_check}": None for side in (a, b) if side.board_check}),
        "accuracy": b.blind_score or a.blind_score or "",
    }
    word, style = _AGREEMENT[comparison.outputs.same]
    show(
        facts(sides),
        table(["", ">A", ">B", ">change"], _totals(a, b)),
        _layers(comparison.layers, layers),
        *_padding(comparison.padded),
        *_untimed(comparison),
        heading(f"Outputs {word}: {comparison.outputs.detail}.", style),
        *_gate(comparison),
        written,
    )


def _described(name: str, result: Result) -> str:
    npu = f"a hypothetical {result.npu}" if result.hypothetical else result.npu
    return f"{name}: {npu}, system {result.system}, {result.settings.get('memory_mode')}"


def _totals(a: Result, b: Result) -> Iterator[list[Cell]]:
    def row(
        label: str, before: float, after: float, text: Callable[[float], str], is_fair: bool
    ) -> list[Cell]:
        change = _change(before, after)
        return [label, text(before), text(after), change if is_fair else change.plain]

    same_work = cpu_operators(a) == cpu_operators(b)
    for metric, (label, text) in _TOTALS.items():
        is_fair = untimed(a) == untimed(b) if metric == "latency" else same_work
        yield row(label, METRICS[metric](a), METRICS[metric](b), text, is_fair)
        if metric == "latency" and a.latency_ms + b.latency_ms > a.npu_ms + b.npu_ms:
            parts = ((name, getattr(a, key), getattr(b, key)) for key, name in LATENCY_PARTS.items())
            yield from (row(f"  {name}", x, y, duration, False) for name, x, y in parts if x or y)
    if a.energy_uj is not None and b.energy_uj is not None:
        yield row("energy", a.energy_uj, b.energy_uj, energy, same_work)
    for label, count in (("CPU operators", cpu_operators), ("untimed CPU operators", untimed)):
        if count(a) or count(b):
            yield row(label, count(a).total(), count(b).total(), str, True)


def _untimed(comparison: Comparison) -> Iterator[Text]:
    for side, own, other in (("A", comparison.a, comparison.b), ("B", comparison.b, comparison.a)):
        if more := cpu_operators(own) - cpu_operators(other):
            only = f"Only {side} leaves {_operators(more)} to the CPU"
            if untimed(own) - untimed(other):
                yield heading(
                    f"{only}. Untimed work is in none of {side}'s figures, so they flatter it.", "yellow"
                )
            else:
                yield heading(f"{only}. Of {side}'s figures, only the latency counts that work.", "yellow")


def _operators(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {operator}" for operator, count in counts.most_common())


def _padding(padded: Sequence[PaddedOfm]) -> Iterator[str]:
    alike = defaultdict(list)
    for side, layer, channels, stored in padded:
        alike[side, channels, stored].append(layer)
    lines = [
        f"In {side}, {counted(channels, 'channel')} {'is' if channels == 1 else 'are'} stored as {stored}: "
        + short_name(first)
        + (f" and {counted(len(more), 'more layer')}." if more else ".")
        for (side, channels, stored), (first, *more) in alike.items()
    ]
    if lines:
        yield "\n".join([*lines[:_SHOWN], "The NPU keeps feature maps in bricks of 16 channels (NHCWB16)."])


def _change(before: float, after: float) -> Text:
    if before == after:
        return Text("=", "dim")
    return Text(f"{after / before - 1:+.1%}" if before else "new", "red" if after > before else "green")


def _figures(pair: LayerPair, metric: str) -> tuple[int, int]:
    one, other = (_LAYER_METRICS[metric](layer) if layer else 0 for layer in pair)
    return one, other


def _layers(pairs: list[LayerPair], most: int) -> RenderableType | None:
    def movement(index: int) -> list[int]:
        return [abs(b - a) for a, b in (_figures(pairs[index], metric) for metric in _LAYER_METRICS)]

    moved = [index for index in range(len(pairs)) if any(movement(index))]
    if not (moved and most):
        return "No layer differs." if most else None
    shown = sorted(sorted(moved, key=movement, reverse=True)[:most])
    title = f"{counted(len(moved), 'layer')} of {len(pairs):,} changed"
    if len(shown) < len(moved):
        title += f"; these {len(shown)} moved most in cycles (--layers shows more)"
    columns = ["layer", ">cycles A", ">cycles B", ">change", ">traffic A", ">traffic B", ">SRAM A", ">SRAM B"]
    return table(columns, (_layer_row(pairs[index]) for index in shown), title)


def _layer_row(pair: LayerPair) -> list[Cell]:
    def cells(metric: str, text: Callable[[int], str]) -> list[str]:
        return [text(_LAYER_METRICS[metric](layer)) if layer else "-" for layer in pair]

    name = next(layer.name for layer in pair if layer)
    return [
        short_name(name, 26),
        *cells("cycles", "{:,}".format),
        _change(*_figures(pair, "cycles")),
        *cells("traffic", byte_size),
        *cells("sram", byte_size),
    ]


def _gate(comparison: Comparison) -> Iterator[Text]:
    for metric, a, b, threshold in comparison.regressions:
        if metric == CPU_OPERATORS:
            more = "more work to the CPU, where npusim has no cost for it"
            cause = f"B leaves {more if comparison.b.layers else 'all of its work to the CPU'}"
        else:
            rise = f"{b / a - 1:.2%}" if a else "more than any share"
            cause = f"{metric} rose by {rise}, and the threshold is {threshold:g}%"
        yield heading(f"Regression: {cause}.", "bold red")
    if comparison.thresholds and not comparison.regressions:
        limits = ", ".join(f"{metric} {percent:g}%" for metric, percent in comparison.thresholds.items())
        yield heading(f"Within the thresholds: {limits}.", "green")


def comparison_json(comparison: Comparison) -> str:
    def side(result: Result) -> dict[str, Any]:
        identity = result.fields(
            "model", "npu", "system", "settings", "assumed", "board_check", "hypothetical"
        )
        metrics = {metric: gauge(result) for metric, gauge in METRICS.items()}
        counts = {CPU_OPERATORS: dict(cpu_operators(result)), "untimed": dict(untimed(result))}
        return identity | metrics | result.fields(*LATENCY_PARTS) | {"energy": result.energy_uj} | counts

    def layer(record: LayerRecord | None) -> dict[str, Any] | None:
        if record is None:
            return None
        return {"name": record.name} | {metric: gauge(record) for metric, gauge in _LAYER_METRICS.items()}

    document = {
        "schema_version": 2,
        "passed": comparison.passed,
        "a": side(comparison.a),
        "b": side(comparison.b),
        "outputs": comparison.outputs._asdict(),
        "thresholds": dict(comparison.thresholds),
        "regressions": [regression._asdict() for regression in comparison.regressions],
        "layers": [{"a": layer(a), "b": layer(b)} for a, b in comparison.layers],
        "padded": [ofm._asdict() for ofm in comparison.padded],
    }
    return json.dumps(document, indent=2) + "\n"
