"""Timing a Program: each stream goes through the pipeline, and the results are gathered by layer."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache, partial

from npusim.geometry import ceil_div
from npusim.hardware.npu import PORTS, Npu, PortName
from npusim.hardware.system import Memory, System
from npusim.operations import CommandStream, Wait
from npusim.performance import collector_paused
from npusim.program import CpuOperator, Program, Stream
from npusim.timing.bursts import Bus
from npusim.timing.constants import Fitted, burst_bytes, fitted_for
from npusim.timing.counters import Counters
from npusim.timing.layers import Layers, Tally, by_channel
from npusim.timing.pipeline import run_pipeline
from npusim.timing.plan import COMMANDS, KernelWork, Plan, offsets, plan
from npusim.timing.port import Port
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel, Ports, PortTiming, Timing, Trace


@dataclass(frozen=True)
class StreamTiming:
    cycles: int
    counters: Mapping[str, int]


def time_stream(stream: CommandStream, memories: Mapping[int, Memory], commands: Memory) -> StreamTiming:
    """Time one job, given the memory of each region and that of the commands."""
    npu, tally, counters = stream.npu, Tally(0, "", ""), Counters()
    run = StreamRun(stream, {**memories, COMMANDS: commands}, fitted_for(npu))
    run.tally(dict.fromkeys([*stream.offsets, len(stream.commands)], tally), counters)
    beats = by_channel(tally.beats)
    ports = Ports(*(PortTiming(npu.timing.bus_bytes, *beats[name], 0) for name in PORTS))
    return StreamTiming(counters.npu_active, counters.by_event(npu, ports))


def _memories(stream: Stream, system: System) -> dict[int, Memory]:
    stream.require_in_bounds()
    homes = {region: system.home(extent.buffer.purpose.area) for region, extent in stream.regions.items()}
    return homes | {COMMANDS: system.home("constants")}


@collector_paused()
def simulate(program: Program, system: System | None = None, fitted: Fitted | None = None) -> Timing:
    """Time one inference. `fitted` stands in for the model's fitted constants while they are refitted."""
    npu = program.npu
    system = program.system(system)
    system.require_writable(npu)
    fitted = fitted or fitted_for(npu)
    layers, counters = Layers(), Counters()
    for number, stream in enumerate(program.streams):
        run = StreamRun(stream.decoded, _memories(stream, system), fitted)
        run.tally(layers.assign(number, stream), counters)

    beats = by_channel(layers.beats())
    ports = Ports(
        *(
            PortTiming(npu.timing.bus_bytes, *beats[name], _limit(_busiest(system, name), npu, fitted))
            for name in PORTS
        )
    )
    return Timing(
        program=program,
        npu=npu,
        system=system,
        cycles=counters.npu_active,
        layers=tuple([tally.result(npu) for tally in layers.tallies.values()]),
        ports=ports,
        counters=counters.by_event(npu, ports),
        untimed=tuple(node for node in program.nodes if isinstance(node, CpuOperator)),
        tracer=partial(_trace, program, system, fitted),
    )


def _busiest(system: System, port: PortName) -> Memory:
    homes = (system.home(area) for area in ("arena", "cache", "constants"))
    return next((memory for memory in homes if memory.port == port), system.memory(port))


@lru_cache
def _limit(memory: Memory, npu: Npu, fitted: Fitted) -> float:
    """In bytes per cycle."""
    return Port(memory, npu, fitted).peak * npu.timing.bus_bytes


@collector_paused()
def _trace(program: Program, system: System, fitted: Fitted) -> Trace:
    trace, layers, cycle = Trace([], [], []), Layers(), 0
    for number, stream in enumerate(program.streams):
        recorder = Recorder()
        run = StreamRun(stream.decoded, _memories(stream, system), fitted, recorder)
        owners = {offset: tally.index for offset, tally in layers.assign(number, stream).items()}
        span = range(cycle, cycle + run.ledger.settled)
        recorder.extend(trace, number, run.plan.work, owners, span)
        cycle = span.stop
    for events in trace:
        events.sort(key=lambda event: event.start)
    return trace


def _plan(stream: CommandStream, bursts: tuple[tuple[int, int], ...]) -> Plan:
    return plan(stream, {region: Bus(stream.npu.timing.bus_bytes, size) for region, size in bursts})


class StreamRun:
    """One stream on one system. The NPU starts each stream afresh."""

    def __init__(
        self,
        stream: CommandStream,
        memories: Mapping[int, Memory],
        fitted: Fitted,
        recorder: Recorder | None = None,
    ) -> None:
        self.stream, self.fitted, npu = stream, fitted, stream.npu
        self.placement = {region: memory.port for region, memory in memories.items()}
        bursts = tuple((region, burst_bytes(npu, memory)) for region, memory in memories.items())
        self.plan = stream.memo(_plan, bursts)
        ports = {memory: Port(memory, npu, fitted) for memory in {*memories.values()}}
        wired = {region: ports[memory] for region, memory in memories.items()}
        self.ledger = run_pipeline(self.plan, npu, wired, fitted, recorder)

    def tally(self, owners: dict[int, Tally], counters: Counters) -> None:
        """Add the run to its layers, given by stream offset. A chain's cycles go to its first operation."""
        npu, placement, bursts = self.stream.npu, self.placement, counters.bursts
        for index, work in enumerate(self.plan.work):
            tallies = [owners[offset] for offset in offsets(work)]
            counters.npu_active = tallies[0].charge(self.ledger.causes(index), counters.npu_active)
            if isinstance(work, Wait):
                continue
            for tally in tallies[1:]:
                tally.charge((), counters.npu_active)
            for place, channel, region, writes, flow_beats, flow_bursts in work.flows:
                tallies[place].beats[placement[region], writes, channel] += flow_beats
                bursts[placement[region], writes] += flow_bursts
            if isinstance(work, KernelWork):
                form = work.form
                tallies[0].macs += form.macs
                tallies[0].padding_macs += form.padding_macs
                counters.mac_active += form.mac_cycles
                counters.output_active += round(form.output_cycles)
                counters.decoder_active += round(work.decode_cycles(npu, self.fitted) * form.passes)

        fetched, commands = 0, (placement[COMMANDS], False, Channel.COMMANDS)
        for offset, tally in owners.items():
            beats = ceil_div(offset, npu.timing.bus_bytes)
            tally.beats[commands] += beats - fetched
            fetched = beats
        bursts[placement[COMMANDS], False] += self.plan.commands.bursts
