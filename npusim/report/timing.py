"""A timing on the terminal."""

from collections.abc import Iterator
from pathlib import PureWindowsPath

from rich.console import RenderableType

from npusim.report.terminal import facts, table
from npusim.report.text import byte_size, clipped, duration, percent, short_name
from npusim.report.timing_text import (
    PORT_NAMES,
    bottleneck,
    conditions,
    costliest,
    cpu_shares,
    energy_text,
    latency_text,
    main_cause,
    port_load,
    share,
)
from npusim.study.conditions import Occupancy
from npusim.timing.result import Timing


def timing_parts(timing: Timing, layers: int) -> Iterator[RenderableType]:
    """The totals, the ports, this many of the costliest layers, and what it all rests on."""
    yield facts(
        {
            "cycles": f"{timing.cycles:,}",
            "latency": latency_text(timing),
            "energy": energy_text(timing),
            "MAC utilisation": f"{percent(timing.utilisation)} ({timing.macs:,} MACs)",
            "bottleneck": bottleneck(timing),
        }
    )
    columns = ["memory", ">needed", ">read", ">written", ">bandwidth", ">bytes/cycle", ">of limit"]
    yield table(columns, _ports(timing), spare=[">bytes/cycle", ">written", ">read"])
    if rows := list(_layers(timing, layers)):
        name = f"layer (costliest {len(rows)} of {len(timing.layers):,})"
        columns = [">#", name, "operator", ">cycles", ">share", ">MAC use", "main cause"]
        columns += ["source"] * any(layer.source for layer in timing.layers)
        rows = [row[: len(columns)] for row in rows]
        yield table(columns, rows, spare=["operator", ">share", "main cause", ">MAC use"])
    if rows := list(_cpu_operators(timing, layers)):
        yield table(["on the CPU", ">count", ">time", ">share", "why"], rows)
    yield facts(conditions(timing))


def _ports(timing: Timing) -> Iterator[list[str]]:
    use, system = Occupancy(timing).use, timing.system
    for port, traffic in timing.ports.items():
        rate = share(traffic.read_bytes + traffic.write_bytes, timing)
        names = [memory.name for memory in system.memories if memory.port == port and use[memory.name].needed]
        if system.is_board and not names:
            continue
        yield [
            " + ".join(PORT_NAMES.get(name, name) for name in names) or PORT_NAMES[port],
            byte_size(sum(use[name].needed for name in names)),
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
            short_name(layer.name, 32),
            clipped(layer.operator, 17),
            f"{layer.cycles:,}",
            percent(share(layer.cycles, timing)),
            percent(layer.utilisation) if layer.macs else "",
            main_cause(layer) or "",
            clipped(PureWindowsPath(layer.source or "").name, 24),  # which knows both kinds of slash
        ]


def _cpu_operators(timing: Timing, count: int) -> Iterator[list[str]]:
    for operator, times, ms, reason in cpu_shares(timing)[:count]:
        cost = ["untimed", ""] if ms is None else [duration(ms), percent(ms / (timing.latency_ms or 1))]
        yield [clipped(operator, 32), f"{times:,}", *cost, reason]
