"""A timing in sentences, for the terminal and for pages alike."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

from npusim.checks.preflight import preflight
from npusim.hardware.npu import PortName
from npusim.report.text import LATENCY_PARTS, clipped, counted, duration, energy, percent, short_name
from npusim.study.conditions import assumptions, board_check_text, idle_settings
from npusim.timing.accuracy import accuracy_text
from npusim.timing.result import Cause, LayerTiming, Timing

PORT_NAMES: dict[str, str] = {"sram": "SRAM", "ext": "external"}
MUCH_PADDING = 0.25
MUCH_CPU = 0.25  # of the latency

_CPU_ACCURACY = " The CPU's time is an estimate, with its data in fast memory."


def title(timing: Timing) -> str:
    return f"{timing.program.name} on {timing.npu if timing.program.streams else 'the CPU alone'}"


def share(cycles: int, timing: Timing) -> float:
    return cycles / (timing.cycles or 1)


def main_cause(layer: LayerTiming) -> Cause | None:
    return max(layer.causes, key=layer.causes.__getitem__, default=None)


def costliest(timing: Timing, count: int) -> Mapping[int, LayerTiming]:
    """Layers by their index, with the most cycles first."""
    return dict(sorted(enumerate(timing.layers), key=lambda item: -item[1].cycles)[:count])


def by_operator(timing: Timing) -> dict[str, tuple[int, Counter[Cause]]]:
    """How many layers each operator has, and their cycles by cause, with the most cycles first."""
    counts, causes = (
        Counter(layer.operator for layer in timing.layers),
        defaultdict[str, Counter[Cause]](Counter),
    )
    for layer in timing.layers:
        causes[layer.operator].update(layer.causes)
    return {
        name: (counts[name], causes[name]) for name in sorted(counts, key=lambda name: -causes[name].total())
    }


def port_load(timing: Timing, port: PortName) -> float:
    """The share of its limit that a port's traffic used."""
    traffic = timing.ports[port]
    return share(traffic.read_bytes + traffic.write_bytes, timing) / traffic.limit


def bottleneck(timing: Timing) -> str:
    if not timing.cycles:
        return "Nothing runs on the NPU."
    cpu_ms = timing.latency.cpu_ms
    opening = (
        f"CPU operators take {percent(cpu_ms / timing.latency_ms)} of the time. The NPU"
        if cpu_ms >= MUCH_CPU * timing.latency_ms
        else "It"
    )
    (first, cycles), *others = timing.causes.items()
    text = f"{opening} is held back most by {_subject(first)}"
    text += f" ({percent(share(cycles, timing))} of cycles)"
    for second, cycles in others[:1]:
        text += f", then by {_subject(second)} ({percent(share(cycles, timing))})"
    padding = timing.padding_macs / (timing.macs + timing.padding_macs or 1)
    if first is Cause.MAC and padding >= MUCH_PADDING:
        text += f"; {percent(padding)} of the array's work is padding"
    if len(timing.layers) > 1:
        (layer,) = costliest(timing, 1).values()
        text += f". The costliest layer is {short_name(layer.name)} ({percent(share(layer.cycles, timing))})"
        operator, (count, causes) = next(iter(by_operator(timing).items()))
        if count > 1 and not any(each.macs for each in timing.layers if each.operator == operator):
            text += f", and {count:,} {clipped(operator, 40)} layers take"
            text += f" {percent(share(causes.total(), timing))}"
    return f"{text}."


def conditions(timing: Timing) -> dict[str, str]:
    """What the figures rest on, under labels."""
    system = timing.system
    changes = (f"{key}={value:g}" for key, value in system.npu_changes)
    check = board_check_text(system)
    found = {
        "system": f"{system.name}, {system.clock_mhz:g} MHz, {system.arrangement}",
        "hypothetical": f"no {timing.npu} has {', '.join(changes)}" if system.npu_changes else "",
        "assumed": "; ".join(assumptions(timing)),
        "no effect": "; ".join(idle_settings(system, timing.program.npu)),
        "warning": "; ".join(finding.message for finding in preflight(timing.program, system)),
        "untimed": _untimed(timing),
        "board": check and f"It was {check}.",
        "accuracy": accuracy_text(timing.npu) + _CPU_ACCURACY * bool(timing.latency.cpu_ms),
    }
    return {label: text for label, text in found.items() if text}


def latency_text(timing: Timing) -> str:
    """The whole, and its parts if it has several."""
    whole = f"{'at least ' * bool(timing.untimed)}{duration(timing.latency_ms)}"
    return f"{whole} ({parts})" if (parts := latency_parts(timing)) else whole


def latency_parts(timing: Timing) -> str:
    parts = [f"{LATENCY_PARTS[key]} {duration(ms)}" for key, ms in timing.latency._asdict().items() if ms]
    parts += [counted(len(timing.untimed), "untimed CPU operator")] if timing.untimed else []
    return ", ".join(parts) if timing.latency_ms > timing.latency.npu_ms or timing.untimed else ""


def energy_text(timing: Timing) -> str | None:
    """None if the system has no coefficients."""
    if timing.energy_uj is None:
        return None
    missing = timing.missing_coefficients
    whole = f"{'at least ' * bool(timing.untimed)}{energy(timing.energy_uj)}, by the system's coefficients"
    return f"{whole}; it gives no {', '.join(missing)}" if missing else whole


class CpuShare(NamedTuple):
    """The CPU operators of one kind that are there for one reason."""

    operator: str
    times: int
    ms: float | None  # None if any is untimed
    reason: str


def cpu_shares(timing: Timing) -> list[CpuShare]:
    """The untimed first, and then the costliest."""
    alike = defaultdict(list)
    for each in timing.cpu_operators:
        alike[each.operator, each.cycles is None, each.reason].append(each.ms)
    shares = (
        CpuShare(op, len(ms), None if untimed else sum(ms), why) for (op, untimed, why), ms in alike.items()
    )
    return sorted(shares, key=lambda each: -inf if each.ms is None else -each.ms)


def _untimed(timing: Timing) -> str:
    if not timing.untimed:
        return ""
    kinds = ", ".join(dict.fromkeys(node.operator for node in timing.untimed))
    return (
        f"npusim has no cost for {counted(len(timing.untimed), 'CPU operator')} ({kinds}) on this CPU, "
        "so the latency is a lower bound"
    )


def _subject(cause: Cause) -> str:
    return {Cause.MAC: "the MAC array", Cause.OUTPUT: "the output stage"}.get(cause, cause)
