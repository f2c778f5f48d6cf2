"""What a timing rests on: what it keeps in each memory and in which cycles, and what was assumed."""

from collections.abc import Iterator
from functools import cached_property
from math import inf
from typing import TYPE_CHECKING

from npusim.analysis.dataflow import Moment
from npusim.checks.capacity import memory_use
from npusim.hardware.board import BOARDS
from npusim.hardware.memory_system import AREAS, BoardCheck, Memory, System
from npusim.hardware.npu import PORTS, Npu
from npusim.hardware.system import PRESETS
from npusim.hardware.what_if import is_without, original_value
from npusim.program import MODE_GUESS, Stream
from npusim.timing import simulate
from npusim.timing.result import LayerTiming, Timing

if TYPE_CHECKING:
    from npusim.analysis.lifetimes import MemoryMap


def memory_title(name: str) -> str:
    """A memory's name, for a sentence."""
    return {"sram": "SRAM", "ext": "external memory"}.get(name, name)


class Occupancy:
    """It joins a memory map, which counts in moments of the program, to a timing's layers and cycles."""

    def __init__(self, timing: Timing) -> None:
        self.timing = timing
        self.use = memory_use(timing.program, timing.system)
        self._nodes = [index for index, node in enumerate(timing.program.nodes) if isinstance(node, Stream)]

    @property
    def map(self) -> "MemoryMap":
        from npusim.analysis.lifetimes import memory_map

        return memory_map(self.timing.program)

    def live(self, memory: str) -> dict[Moment, int]:
        return self.map.live(self.use[memory].buffers)

    def sram_bytes(self, layer: LayerTiming) -> int:
        """The most that is live while a layer runs."""
        moments = (Moment(self._nodes[stream], offset) for stream, offset in layer.operations)
        return max((self._live_sram.get(moment, 0) for moment in moments), default=0)

    def span(self, moment: Moment) -> tuple[int, int]:
        """Its first and last cycle. The host takes none, and so acts when the stream before it ends."""
        if moment in self._spans:
            return self._spans[moment]
        cycle = max((end for node, end in self._node_ends.items() if node < moment.node), default=0)
        return cycle, cycle

    @cached_property
    def _live_sram(self) -> dict[Moment, int]:
        return self.map.live([buffer for use in self.use.values() if use.is_sram for buffer in use.buffers])

    @cached_property
    def _spans(self) -> dict[Moment, tuple[int, int]]:
        operations = self.timing.trace.operations
        return {Moment(self._nodes[span.stream], span.offset): (span.start, span.end) for span in operations}

    @cached_property
    def _node_ends(self) -> dict[int, int]:
        ends: dict[int, int] = {}
        for moment, (_, end) in self._spans.items():
            ends[moment.node] = max(end, ends.get(moment.node, 0))
        return ends


def assumptions(timing: Timing) -> tuple[str, ...]:
    """What nobody chose. A guessed memory mode comes with the cycles of the others, which are simulated."""
    return *_with_alternatives(timing), *cpu_guesses(timing)


def cpu_guesses(timing: Timing) -> Iterator[str]:
    """Only where an operator's cost rests on them."""
    system = timing.system
    if timing.latency.cpu_ms and not system.cpu.core:
        yield f"a {system.cpu.beside(timing.npu)} for the CPU; choose with --board or --set cpu.core"
    if timing.latency_ms > timing.latency.npu_ms and not system.cpu.clock_mhz:
        yield "the NPU's clock for the CPU; choose with --set cpu.clock_mhz"


def _with_alternatives(timing: Timing) -> Iterator[str]:
    return (
        f"{text} ({_alternatives(timing)}; choose with --memory-mode)"
        if text.startswith(MODE_GUESS) and timing.program.other_memory_modes
        else text
        for text in timing.system.assumed
    )


def _alternatives(timing: Timing) -> str:
    program = timing.program
    systems = {mode: timing.system.replace({"memory_mode": mode}) for mode in program.other_memory_modes}
    possible = {mode: system for mode, system in systems.items() if not any(system.write_faults(program.npu))}
    return ", ".join(f"{mode} gives {simulate(program, s).cycles:,} cycles" for mode, s in possible.items())


def board_check_text(system: System) -> str | None:
    """How far a board's times can be trusted with this placement. None off a board."""
    if not system.is_board:
        return None
    if check := system.board_check:
        return check_text(check)
    return f"not checked against silicon{' with this placement' * bool(system.board_checks)}"


def check_text(check: BoardCheck) -> str:
    spread = f"a median error of {check.median:.1%}, and {check.worst:.1%} at worst"
    error = f"an error of {check.worst:.1%}" if check.median == check.worst else spread
    return f"checked against {check.against}: {error}"


def idle_settings(system: System, npu: Npu) -> Iterator[str]:
    """A sentence for each setting that something else keeps from having its effect. `npu` is unchanged."""
    used = list(dict.fromkeys(map(system.home, AREAS)))
    yield from _idle_memory_settings(system, npu, used)
    for key, value in system.npu_changes:
        port, _, name = key.removeprefix("npu.").rpartition(".")
        behind = [memory for memory in used if memory.port == port] if port in PORTS else used
        original, their_key = original_value(npu, key) or 0, {"bus_bytes": "bandwidth"}.get(name, name)
        limits = {memory.name: getattr(memory, their_key, 0) or inf for memory in behind}
        if is_without(npu, key):
            yield f"{key} has no effect, as {npu} has no such part"
        elif not behind:
            yield f"{key} has no effect, as no data lies behind that port"
        elif name == "max_writes" and not {system.home("arena"), system.home("cache")} & {*behind}:
            yield f"{key} has no effect, as nothing is written through that port"
        elif value > original >= max(limits.values()):
            held = " and ".join(f"{memory}.{their_key} is {limit:g}" for memory, limit in limits.items())
            yield f"{key}={value:g} can gain little or nothing while {held}"


def _idle_memory_settings(system: System, npu: Npu, used: list[Memory]) -> Iterator[str]:
    """Of a preset or a board that npusim ships, only the keys that the user has changed."""
    shipped = BOARDS[system.name].system(npu) if system.name in BOARDS else PRESETS.get(system.name)
    unchanged = {memory.name: memory for memory in (shipped.memories if shipped else ())}
    timing = system.changed(npu).timing
    for memory in system.memories:
        port = timing.port(memory.port)
        limits = {"bandwidth": timing.bus_bytes, "burst_bytes": timing.burst_bytes, "ports": port.ports}
        limits |= {"max_reads": port.max_reads, "max_writes": port.max_writes}
        for key in (*limits, "read_latency", "write_latency"):
            value, before = getattr(memory, key), unchanged.get(memory.name)
            if value is None or (value == getattr(before, key) if before else memory not in used):
                continue
            if memory not in used:
                yield f"{memory.name}.{key} has no effect, as {memory.name} holds nothing"
            elif value > limits.get(key, inf):
                # Reads and writes each have a bus, and together they can use twice its width.
                both = key == "bandwidth" and not memory.write_fault(npu) and value <= 2 * limits[key]
                effect = "helps only while reads and writes overlap" if both else "gains nothing"
                what = "bus" if key == "bandwidth" else key
                setting = f"{memory.name}.{key}={value:g}"
                yield f"{setting} is above the NPU's {what}, {limits[key]}, and so {effect}"
