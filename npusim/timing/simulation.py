"""Timing a Program: each of its streams in turn, on the memories that the system gives their regions."""

from collections import Counter
from functools import partial

from npusim.errors import UsageError
from npusim.hardware.npu import PORTS, Npu, PortName
from npusim.hardware.system import Memory, System
from npusim.performance import collector_paused, replace
from npusim.program import Program, Stream
from npusim.timing.constants import Fitted, peak_bytes
from npusim.timing.layers import Layers, by_channel
from npusim.timing.pipeline import StreamTiming, time_stream
from npusim.timing.result import Ports, PortTiming, Timing

TRACE_STEPS = 4096  # in which a trace follows the traffic of a whole run


@collector_paused()
def simulate(program: Program, system: System | None = None, fitted: Fitted | None = None) -> Timing:
    """Time one inference. `fitted` stands in for the model's fitted constants while they are refitted."""
    system = program.system(system)
    npu = system.changed(program.npu)
    system.require_writable(npu)
    if program.has_jumps:
        raise UsageError(
            f"{program.name} has jumps, so it is timed along the path of a run; use Simulator.time"
        )
    timed = program if npu == program.npu else _moved_to(npu, program)
    runs = _time_streams(timed, system, fitted)
    counters: Counter[str] = Counter()
    for run in runs:
        counters.update(run.counters)
    cycles, bus_bytes = counters["NPU_ACTIVE"], npu.timing.bus_bytes

    beats = {memory.name: [0] * 8 for memory in system.memories}
    for run in runs:
        for memory, moved in zip(run.memories, run.beats.tolist(), strict=True):
            beats[memory.name] = list(map(sum, zip(beats[memory.name], moved, strict=True)))

    def traffic(limiting: Memory, *memories: Memory) -> PortTiming:
        moved = map(sum, zip(*(beats[memory.name] for memory in memories), strict=True))
        return PortTiming(bus_bytes, *by_channel(moved), peak_bytes(npu, limiting))

    behind = ([memory for memory in system.memories if memory.port == port] for port in PORTS)
    return Timing(
        program=program,
        npu=npu,
        system=system,
        cycles=cycles,
        ports=Ports(
            *(traffic(_busiest(system, port), *each) for port, each in zip(PORTS, behind, strict=True))
        ),
        memories={memory.name: traffic(memory, memory) for memory in system.memories},
        counters=dict(counters),
        job_cycles=tuple([run.cycles for run in runs]),
        details=Layers(timed, runs, partial(_time_streams, timed, system, fitted, cycles // TRACE_STEPS + 1)),
    )


def _moved_to(npu: Npu, program: Program) -> Program:
    nodes = (replace(node, npu=npu) if isinstance(node, Stream) else node for node in program.nodes)
    return replace(program, npu=npu, nodes=tuple(nodes))


def _time_streams(
    program: Program, system: System, fitted: Fitted | None, trace_cycles: int = 0
) -> list[StreamTiming]:
    commands = system.home("constants")
    return [
        time_stream(stream.decoded, _memories(stream, system), commands, fitted, trace_cycles)
        for stream in program.streams
    ]


def _memories(stream: Stream, system: System) -> dict[int, Memory]:
    stream.memo(Stream.require_in_bounds)
    return {region: system.home(extent.buffer.purpose.area) for region, extent in stream.regions.items()}


def _busiest(system: System, port: PortName) -> Memory:
    homes = (system.home(area) for area in ("arena", "cache", "constants"))
    return next((memory for memory in homes if memory.port == port), system.memory(port))
