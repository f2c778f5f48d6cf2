"""A timing in sentences, for the terminal and for pages alike."""

from collections.abc import Mapping

from npusim.checks.preflight import preflight
from npusim.hardware.npu import PortName
from npusim.report.text import counted, percent, short_name
from npusim.study.conditions import assumptions
from npusim.timing.accuracy import accuracy_text
from npusim.timing.result import Cause, LayerTiming, Timing

PORT_NAMES: dict[str, str] = {"sram": "SRAM", "ext": "external"}
MUCH_PADDING = 0.25


def title(timing: Timing) -> str:
    return f"{timing.program.name} on {timing.npu if timing.program.streams else 'the CPU alone'}"


def share(cycles: int, timing: Timing) -> float:
    return cycles / (timing.cycles or 1)


def main_cause(layer: LayerTiming) -> Cause | None:
    return max(layer.causes, key=layer.causes.__getitem__, default=None)


def costliest(timing: Timing, count: int) -> Mapping[int, LayerTiming]:
    """Layers by their index, with the most cycles first."""
    return dict(sorted(enumerate(timing.layers), key=lambda item: -item[1].cycles)[:count])


def port_load(timing: Timing, port: PortName) -> float:
    """The share of its limit that a port's traffic used."""
    traffic = timing.ports[port]
    return share(traffic.read_bytes + traffic.write_bytes, timing) / traffic.limit


def bottleneck(timing: Timing) -> str:
    if not timing.cycles:
        return "Nothing runs on the NPU."
    (first, cycles), *others = timing.causes.items()
    text = f"It is held back most by {_subject(first)} ({percent(share(cycles, timing))} of cycles)"
    for second, cycles in others[:1]:
        text += f", then by {_subject(second)} ({percent(share(cycles, timing))})"
    padding = timing.padding_macs / (timing.macs + timing.padding_macs or 1)
    if first is Cause.MAC and padding >= MUCH_PADDING:
        text += f"; {percent(padding)} of the array's work is padding"
    if len(timing.layers) > 1:
        (layer,) = costliest(timing, 1).values()
        text += f". The costliest layer is {short_name(layer.name)} ({percent(share(layer.cycles, timing))})"
    return f"{text}."


def conditions(timing: Timing) -> dict[str, str]:
    """What the figures rest on, under labels."""
    system = timing.system
    found = {
        "system": f"{system.name}, {system.clock_mhz:g} MHz, {system.arrangement}",
        "assumed": "; ".join(assumptions(timing)),
        "warning": "; ".join(finding.message for finding in preflight(timing.program, system)),
        "untimed": _untimed(timing),
        "accuracy": accuracy_text(timing.npu),
    }
    return {label: text for label, text in found.items() if text}


def plus_untimed(timing: Timing) -> str:
    """What must follow a latency."""
    return ", plus the untimed CPU operators" if timing.untimed else ""


def _untimed(timing: Timing) -> str:
    if not timing.untimed:
        return ""
    kinds = ", ".join(dict.fromkeys(node.operator for node in timing.untimed))
    return f"{counted(len(timing.untimed), 'CPU operator')} ({kinds}), whose time is in no figure here"


def _subject(cause: Cause) -> str:
    return {Cause.MAC: "the MAC array", Cause.OUTPUT: "the output stage"}.get(cause, cause)
