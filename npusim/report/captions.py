"""What a page says of the layer, tensor or stretch that is pointed at. The first line is its heading."""

from npusim.report.memory_layout import PlacedTensor
from npusim.report.series import Pause
from npusim.report.text import byte_size, clipped, duration, percent, printable, short_name
from npusim.report.timing_text import PORT_NAMES, share
from npusim.timing.result import Timing

HEADING_WIDTH, NAME_WIDTH = 48, 160


def milliseconds(timing: Timing, cycles: float) -> float:
    return cycles / timing.system.clock_mhz / 1000


def layer_caption(timing: Timing, index: int) -> str:
    layer = timing.layers[index]
    time, part = duration(milliseconds(timing, layer.cycles)), percent(share(layer.cycles, timing))
    causes = (f"{cause} {percent(cycles / layer.cycles)}" for cause, cycles in layer.causes.items())
    moved = {PORT_NAMES[port]: each.read_bytes + each.write_bytes for port, each in layer.ports.items()}
    traffic = " and ".join(f"{byte_size(count)} on the {port} port" for port, count in moved.items() if count)
    lines = (
        f"#{index} {short_name(layer.name, HEADING_WIDTH)}",
        f"{clipped(layer.operator, 40)}: {time}, {layer.cycles:,} cycles, {part} of the NPU's",
        f"Cause: {', '.join(causes)}" if layer.cycles else "Its cycles count for the layer before it",
        f"{layer.macs:,} MACs, MAC use {percent(layer.utilisation)}" if layer.macs else "",
        f"Moves {traffic}" if traffic else "",
        _in_full(layer.name),
        f"Source: {short_name(layer.source, NAME_WIDTH)}" if layer.source else "",
    )
    return "\n".join(filter(None, lines))


def _in_full(name: str) -> str:
    return f"Name: {clipped(name, NAME_WIDTH)}" if len(name) > HEADING_WIDTH else ""


def block_caption(timing: Timing, block: PlacedTensor) -> str:
    first, last = (duration(milliseconds(timing, cycle)) for cycle in (block.first, block.last))
    return (
        f"{short_name(block.name, HEADING_WIDTH)}\n{block.kind.capitalize()}: {byte_size(block.size)}, "
        f"{block.size:,} bytes at {block.address:#x}\nLive from {first} to {last}"
    )


def pause_caption(timing: Timing, pause: Pause) -> str:
    ms = milliseconds(timing, pause.end - pause.start)
    time = f"{duration(ms)}, {percent(ms / (timing.latency_ms or 1))} of the latency"
    if not (operator := pause.operator):
        return f"The driver, for {pause.name}\n{time}"
    cost = (
        "Untimed: npusim has no cost for it"
        if operator.cycles is None
        else f"{time}, {operator.cycles:,} CPU cycles"
    )
    name, reason = short_name(operator.name, HEADING_WIDTH), printable(operator.reason)
    return f"On the CPU: {clipped(operator.operator, 40)}\n{name}\n{cost}\nWhy: {reason}"
