"""A timing on the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from npusim.report.summary import PORT_NAMES, bottleneck, conditions, costliest, main_cause, port_load, share
from npusim.report.terminal import facts, table
from npusim.report.text import byte_size, duration, percent, short_name
from npusim.study.advice import memory_of
from npusim.timing.result import Timing


def timing_parts(timing: Timing, layers: int) -> Iterator[RenderableType]:
    """The totals, the ports, this many of the costliest layers, and what it all rests on."""
    yield facts(
        {
            "cycles": f"{timing.cycles:,}",
            "latency": duration(timing.latency_ms)
            + (", plus the untimed CPU operators" if timing.untimed else ""),
            "MAC utilisation": f"{percent(timing.utilisation)} ({timing.macs:,} MACs)",
            "bottleneck": bottleneck(timing),
        }
    )
    yield table(
        ["memory", ">needed", ">read", ">written", ">bandwidth", ">bytes/cycle", ">of limit"], _ports(timing)
    )
    if rows := list(_layers(timing, layers)):
        name = f"layer (costliest {len(rows)} of {len(timing.layers):,})"
        yield table([">#", name, "operator", ">cycles", ">share", ">MAC use", "main cause"], rows)
    yield facts(conditions(timing))


def _ports(timing: Timing) -> Iterator[list[str]]:
    memory = memory_of(timing)
    for port, traffic in timing.ports.items():
        rate = share(traffic.read_bytes + traffic.write_bytes, timing)
        yield [
            PORT_NAMES[port],
            byte_size(memory[port].needed),
            byte_size(traffic.read_bytes),
            byte_size(traffic.write_bytes),
            f"{rate * timing.system.clock_mhz:,.0f} MB/s",
            f"{rate:.2f}",
            percent(port_load(timing, port)),
        ]


def _layers(timing: Timing, count: int) -> Iterator[list[str]]:
    for index, layer in costliest(timing, count).items():
        yield [
            str(index),
            short_name(layer.name, 30),
            short_name(layer.operator, 17),
            f"{layer.cycles:,}",
            percent(share(layer.cycles, timing)),
            percent(layer.utilisation) if layer.macs else "",
            main_cause(layer) or "",
        ]
