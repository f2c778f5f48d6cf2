"""Timing a Program: each stream goes through the pipeline, and the results are gathered by layer."""

from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from npusim.garbage import collector_paused
from npusim.geometry import ceil_div
from npusim.hardware.npu import Npu
from npusim.hardware.system import PORTS, Memory, MemoryMode, PortName, System, resolve_system
from npusim.memory.bounds import require_in_bounds
from npusim.operations import Wait
from npusim.program import CpuOperator, Program, Purpose, Stream
from npusim.timing.bursts import Bus
from npusim.timing.constants import Fitted, burst_bytes, fitted_for
from npusim.timing.counters import Counters
from npusim.timing.layers import Layers, Tally, by_channel
from npusim.timing.pipeline import run_pipeline
from npusim.timing.plan import COMMANDS, KernelWork, Plan, offsets, plan
from npusim.timing.port import Port
from npusim.timing.recorder import Recorder
from npusim.timing.result import Channel, Ports, PortTiming, Timing, Trace

_plans: WeakKeyDictionary[Stream, dict[tuple[Bus, ...], Plan]] = WeakKeyDictionary()


@collector_paused()
def simulate(program: Program, system: System | None = None, fitted: Fitted | None = None) -> Timing:
    """Time one inference. `fitted` stands in for the model's fitted constants while they are refitted."""
    npu = program.npu
    system = resolve_system(npu, system, compiled_for=program.memory_mode)
    fitted = fitted or fitted_for(npu)
    layers, counters = Layers(), Counters()
    for number, stream in enumerate(program.streams):
        run = StreamRun(stream, system, fitted)
        run.tally(layers.assign(number, stream), counters)

    beats = by_channel(layers.beats())
    ports = Ports(
        *(
            PortTiming(npu.beat_bytes, *beats[name], _limit(name, system.memory(name), npu, fitted))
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


@lru_cache
def _limit(name: PortName, memory: Memory, npu: Npu, fitted: Fitted) -> float:
    """In bytes per cycle."""
    return Port(name, memory, npu, fitted).peak * npu.beat_bytes


@collector_paused()
def _trace(program: Program, system: System, fitted: Fitted) -> Trace:
    trace, layers, cycle = Trace([], [], []), Layers(), 0
    for number, stream in enumerate(program.streams):
        recorder = Recorder()
        run = StreamRun(stream, system, fitted, recorder)
        owners = {offset: tally.index for offset, tally in layers.assign(number, stream).items()}
        span = range(cycle, cycle + run.ledger.settled)
        recorder.extend(trace, number, run.plan.work, owners, span)
        cycle = span.stop
    for events in trace:
        events.sort(key=lambda event: event.start)
    return trace


class StreamRun:
    """One stream on one system. The NPU starts each stream afresh."""

    def __init__(
        self, stream: Stream, system: System, fitted: Fitted, recorder: Recorder | None = None
    ) -> None:
        self.stream, self.fitted = stream, fitted
        npu, mode = stream.npu, system.memory_mode or MemoryMode.usual(stream.npu)
        mode.require_to_suit(npu)
        self.placement = {n: mode.port(extent.buffer.purpose.value) for n, extent in stream.regions.items()}
        self.placement[COMMANDS] = mode.port(Purpose.CONSTANTS.value)

        buses = {
            region: Bus(npu.beat_bytes, burst_bytes(npu, system.memory(name)))
            for region, name in self.placement.items()
        }
        plans, key = _plans.setdefault(stream, {}), tuple(buses.values())
        if key not in plans:
            require_in_bounds(stream)
            plans[key] = plan(stream, buses)
        self.plan = plans[key]

        ports = {name: Port(name, system.memory(name), npu, fitted) for name in PORTS}
        wired = {region: ports[name] for region, name in self.placement.items()}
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
            beats = ceil_div(offset, npu.beat_bytes)
            tally.beats[commands] += beats - fetched
            fetched = beats
        bursts[placement[COMMANDS], False] += self.plan.commands.bursts
