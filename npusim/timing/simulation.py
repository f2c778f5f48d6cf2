"""Timing a Program: run each stream through the pipeline, and gather the results by layer."""

from collections import Counter
from functools import partial
from weakref import WeakKeyDictionary

from npusim.geometry import ceil_div
from npusim.hardware.npu import Family, Npu
from npusim.hardware.system import PORTS, PortName, System, resolve_system
from npusim.memory.bounds import require_in_bounds
from npusim.program import CpuOperator, Program, Purpose, Stream
from npusim.timing import compute, constants
from npusim.timing.bursts import Bus
from npusim.timing.constants import Fitted
from npusim.timing.layers import Layers, Tally, by_channel
from npusim.timing.moments import CAUSES, accounts
from npusim.timing.pipeline import Pipeline
from npusim.timing.plan import COMMANDS, Flow, KernelWork, Plan, plan
from npusim.timing.port import Port
from npusim.timing.result import Activity, Channel, OperationSpan, Ports, PortTiming, Timing, Trace, Transfer

_plans: WeakKeyDictionary[Stream, dict[object, Plan]] = WeakKeyDictionary()


def _placement(stream: Stream, system: System) -> dict[int, PortName]:
    assert system.memory_mode
    purposes = {COMMANDS: Purpose.CONSTANTS} | {
        n: extent.buffer.purpose for n, extent in stream.regions.items()
    }
    return {region: system.memory_mode.port(purpose.value) for region, purpose in purposes.items()}


def run_stream(stream: Stream, system: System, fitted: Fitted, traced: bool = False) -> Pipeline:
    npu, placement = stream.npu, _placement(stream, system)
    longest = constants.design(npu).burst_bytes
    bursts = {port: min(system.memory(port).burst_bytes or longest, longest) for port in PORTS}
    buses = {region: Bus(npu.beat_bytes, bursts[port]) for region, port in placement.items()}
    plans, key = _plans.setdefault(stream, {}), tuple(buses.values())
    if key not in plans:
        require_in_bounds(stream)
        plans[key] = plan(stream, buses)
    ports = {port: Port(port, system.memory(port), npu, bursts[port], fitted) for port in PORTS}
    pipeline = Pipeline(
        plans[key], npu, {region: ports[port] for region, port in placement.items()}, fitted, traced
    )
    pipeline.run()
    return pipeline


def simulate(program: Program, system: System | None = None, fitted: Fitted | None = None) -> Timing:
    """Time one inference. `fitted` replaces the model's fitted constants, to refit them."""
    npu = program.npu
    system = resolve_system(npu, system, compiled_for=program.memory_mode)
    fitted = fitted or constants.fitted(npu.family)
    layers, counters, cycles = Layers(), Counter[str](), 0
    for number, stream in enumerate(program.streams):
        pipeline = run_stream(stream, system, fitted)
        owners = layers.assign(number, stream)
        cycles = _charge_cycles(pipeline, owners, cycles)
        _count_work(pipeline, owners, counters)
        _count_traffic(pipeline.plan, owners, _placement(stream, system), npu, counters)
    beats = sum((tally.beats for tally in layers.tallies.values()), Counter())
    return Timing(
        program=program,
        npu=npu,
        system=system,
        cycles=cycles,
        layers=tuple(tally.result(npu) for tally in layers.tallies.values()),
        ports=Ports(
            *(PortTiming(npu.beat_bytes, *by_channel(beats, p), *_limit(npu, system, p)) for p in PORTS)
        ),
        counters={"NPU_ACTIVE": cycles, **dict.fromkeys(_events(npu), 0), **counters},
        untimed=tuple(node for node in program.nodes if isinstance(node, CpuOperator)),
        tracer=partial(_trace, program, system, fitted),
    )


def _limit(npu: Npu, system: System, port: PortName) -> tuple[float, bool]:
    memory = system.memory(port)
    open_share = memory.pulse_on / (memory.pulse_on + memory.pulse_off) if memory.pulse_off else 1
    bus = npu.beat_bytes * open_share
    return min(memory.bandwidth or bus, bus) * memory.wired_ports(npu, port), 0 < memory.bandwidth < 2 * bus


def _offsets(plan: Plan, owners: dict[int, Tally]) -> list[int]:
    """Who answers for each group of accounts. A chain's cycles go to its first operation."""
    return [
        *(work.chain[0].offset if isinstance(work, KernelWork) else work.offset for work in plan.work),
        max(owners),
    ]


def _charge_cycles(pipeline: Pipeline, owners: dict[int, Tally], cycle: int) -> int:
    for i, offset in enumerate(_offsets(pipeline.plan, owners)):
        tally = owners[offset]
        if tally.start is None:
            tally.start = cycle
        for cause, cycles in zip(CAUSES, pipeline.ledger.cycles[accounts(i) : accounts(i + 1)], strict=True):
            if cycles:
                tally.causes[cause] += cycles
                cycle += cycles
    return cycle


def _count_work(pipeline: Pipeline, owners: dict[int, Tally], counters: Counter[str]) -> None:
    for _, work in pipeline.kernels:
        kernel = work.chain[0]
        tally, macs = owners[kernel.offset], kernel.macs
        tally.macs += macs
        tally.padding_macs += max(round(work.mac_cycles * compute.peak_macs(kernel, pipeline.npu)) - macs, 0)
        for link in work.chain[1:]:
            if owners[link.offset].start is None:
                owners[link.offset].start = tally.start
        counters["MAC_ACTIVE"] += work.mac_cycles
        counters["AO_ACTIVE"] += round(work.output_cycles)
        if work.weights:
            counters["WD_ACTIVE"] += round(pipeline.decode_cycles(work) * work.passes)


def _count_traffic(
    plan: Plan, owners: dict[int, Tally], placement: dict[int, PortName], npu: Npu, counters: Counter[str]
) -> None:
    fetched = 0
    for offset, tally in owners.items():
        beats = ceil_div(offset, npu.beat_bytes)
        tally.beats[placement[COMMANDS], False, Channel.COMMANDS] += beats - fetched
        fetched = beats
    for offset, channel, writes, move in plan.flows:
        owners[offset].beats[placement[move.region], writes, channel] += move.beats
    for _, _, writes, move in (*plan.flows, Flow(0, Channel.COMMANDS, False, plan.commands)):
        accepted, moved = _port_events(npu, placement[move.region], writes)
        counters[accepted] += move.bursts
        counters[moved] += move.beats


def _port_events(npu: Npu, port: PortName, writes: bool) -> tuple[str, str]:
    name = port.upper() if npu.family is Family.U85 else f"AXI{PORTS.index(port)}"
    if writes:
        return f"{name}_WR_TRANS_ACCEPTED", f"{name}_WR_DATA_BEAT_WRITTEN"
    return f"{name}_RD_TRANS_ACCEPTED", f"{name}_RD_DATA_BEAT_RECEIVED"


def _events(npu: Npu) -> list[str]:
    ports = (event for port in PORTS for writes in (False, True) for event in _port_events(npu, port, writes))
    return ["MAC_ACTIVE", "AO_ACTIVE", "WD_ACTIVE", *ports]


def _trace(program: Program, system: System, fitted: Fitted) -> Trace:
    trace, layers, origin = Trace([], [], []), Layers(), 0
    for number, stream in enumerate(program.streams):
        pipeline = run_stream(stream, system, fitted, traced=True)
        owners = layers.assign(number, stream)
        works, offsets = pipeline.plan.work, _offsets(pipeline.plan, owners)
        total = pipeline.ledger.settled
        boxes = {}
        spans = {}
        for unit, start, end, account, block in pipeline.activities:
            i = account // len(CAUSES)
            start, end = origin + int(start), origin + min(int(end), total)
            if block is not None and i not in boxes:
                each, boxes[i] = works[i].chain[0].blocks(), []
                fresh = True
                for b in works[i].blocks:
                    boxes[i].append(next(each) if fresh else boxes[i][-1])
                    fresh = b.completes
            trace.activities.append(
                Activity(
                    unit, start, end, owners[offsets[i]].index, None if block is None else boxes[i][block]
                )
            )
            spans[i] = min(spans.get(i, (start, end))[0], start), max(spans.get(i, (start, end))[1], end)
        for i, (start, end) in spans.items():
            for link in works[i].chain if isinstance(works[i], KernelWork) else [works[i]]:
                trace.operations.append(
                    OperationSpan(number, link.offset, origin * 0 + start, end, owners[link.offset].index)
                )
        moved = Counter()
        for port, channel, writes, start, end, beats, account in pipeline.transfers:
            before = round(moved[port, channel, writes])
            moved[port, channel, writes] += beats
            trace.transfers.append(
                Transfer(
                    port,
                    channel,
                    writes,
                    origin + int(start),
                    origin + min(int(end) + 1, total),
                    round(moved[port, channel, writes]) - before,
                    owners[offsets[account // len(CAUSES)]].index,
                )
            )
        origin += total
    for spans in trace:
        spans.sort(key=lambda span: span.start)
    return trace
