"""A stream as work for the NPU's units. Nothing here depends on how fast the memories are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from npusim.errors import StreamError
from npusim.geometry import ceil_div, round_up
from npusim.hardware.npu import Npu
from npusim.operations import BRICK, INTERNAL, CommandStream, Dma, FeatureMap, Kernel, Queue, Ranges, Wait
from npusim.timing import compute
from npusim.timing.blocks import Block, Cutter
from npusim.timing.bursts import Bus, Move
from npusim.timing.constants import BUFFERED_JOBS, SCALE_BUFFER_BEATS, SHORT_BURST_BYTES, Fitted
from npusim.timing.result import Channel
from npusim.weights.order import weight_order
from npusim.weights.scales import RECORD_BYTES

COMMANDS = -1  # the pseudo-region of the command stream
MAX_STEPS = 2**28  # jobs, and beats by the bufferful


# All the traffic of one channel of one operation, to or from one region:
# its place in the chain, the channel, the region, whether it writes, the beats and the bursts.
Flow = tuple[int, Channel, int, bool, int, int]


@dataclass(slots=True)
class Form:
    """What operations share if they differ only in where their data lies."""

    blocks: list[Block]
    jobs: int
    whole_blocks: int  # as the hardware counts them, not in strips
    flows: list[Flow]
    uses_array: bool
    accumulator_blocks: float  # how many the accumulators hold
    passes: int  # over the weights and scales: one for each patch of pixels
    weight_count: int  # in one decoder's stream, with filler
    mac_cycles: int
    output_cycles: float
    macs: int
    padding_macs: int


@dataclass(slots=True)
class KernelWork:
    """A kernel operation, or a chain of them, which the queue takes as one."""

    offset: int  # of the last command
    chain: tuple[Kernel, ...]
    form: Form
    weights: Move | None  # for one pass
    scales: Move | None
    scale_filler: int  # beats, in whole bursts, for channels that only fill out the last microblock
    flows: list[Flow]

    def decode_cycles(self, npu: Npu, fitted: Fitted) -> float:
        """For one pass over the weights."""
        if not (self.weights and (weights := self.chain[0].weights)):
            return 0
        return compute.decode_cycles(
            weights, self.form.weight_count, self.weights.beats * npu.timing.bus_bytes, fitted
        )


@dataclass(slots=True)
class DmaWork:
    offset: int
    read: Move | None  # None inside the NPU
    write: Move | None
    indices: Move | None
    flows: list[Flow]


Work = KernelWork | DmaWork | Wait


def offsets(work: Work) -> list[int]:
    """Of each operation in it."""
    return [link.offset for link in work.chain] if isinstance(work, KernelWork) else [work.offset]


class Plan(NamedTuple):
    work: list[Work]
    commands: Move


def plan(stream: CommandStream, buses: Mapping[int, Bus]) -> Plan:
    planner = _Planner(stream.npu, buses)
    work: list[Work] = []
    operations = stream.operations
    for number, operation in enumerate(operations):
        if not isinstance(operation, Kernel):
            work.append(planner.dma(operation) if isinstance(operation, Dma) else operation)
        elif links := stream.chains.get(number):
            chain = tuple([kernel for link in links if isinstance(kernel := operations[link], Kernel)])
            work.append(planner.kernel(chain, operation.offset))
    work.append(Wait(len(stream.commands), Queue.KERNEL, 0))  # stands for the stop
    return Plan(work, planner.short[COMMANDS].move(Ranges(COMMANDS, 0, len(stream.commands))))


class _Planner:
    def __init__(self, npu: Npu, buses: Mapping[int, Bus]) -> None:
        self.npu, self.buses = npu, buses
        self.short = {region: Bus(bus.beat_bytes, SHORT_BURST_BYTES) for region, bus in buses.items()}
        self.forms: dict[object, Form] = {}
        self.steps = 0

    def _spend(self, jobs: int, flows: Sequence[Flow], offset: int) -> None:
        self.steps += jobs
        for _, _, _, _, beats, _ in flows:
            self.steps += beats // SCALE_BUFFER_BEATS
        if self.steps > MAX_STEPS:
            raise StreamError(f"timing it takes more than npusim's limit of {MAX_STEPS:,} steps", offset)

    def dma(self, dma: Dma) -> DmaWork:
        read, write = _move(self.buses, (dma.source,)), _move(self.buses, (dma.destination,))
        indices = _move(self.buses, (dma.indices.ranges.merged(),)) if dma.indices else None
        sides = (read, False), (write, True), (indices, False)
        flows = [_flow(0, Channel.DMA, writes, (move,)) for move, writes in sides if move]
        self._spend(0, flows, dma.offset)
        return DmaWork(dma.offset, read, write, indices, flows)

    def kernel(self, chain: tuple[Kernel, ...], offset: int) -> KernelWork:
        key = tuple([self._likeness(link) for link in chain])
        if (form := self.forms.get(key)) is None:
            form = self.forms[key] = self._form(chain)
        kernel, output, flows = chain[0], chain[0].output, form.flows.copy()
        weights = _move(self.buses, kernel.weights.streams) if kernel.weights else None
        scales = _move(self.short, output.records.streams) if output and output.records else None
        filler = 0
        if weights:
            flows.append(_flow(0, Channel.WEIGHTS, False, (weights,), form.passes))
        if scales:
            flows.append(_flow(0, Channel.SCALES, False, (scales,), form.passes))
            needed = round_up(kernel.shape.c * RECORD_BYTES, SHORT_BURST_BYTES) // self.npu.timing.bus_bytes
            filler = max(scales.beats - needed, 0)
        self._spend(form.jobs, flows, offset)
        return KernelWork(offset, chain, form, weights, scales, filler, flows)

    def _likeness(self, kernel: Kernel) -> object:
        """All that a Form depends on. A cascade repeats a few forms thousands of times."""
        weights, output = kernel.weights, kernel.output
        key: list[object] = [id(kernel.function), id(kernel.window)]  # both are shared, and slow to hash
        key += kernel.shape, kernel.block, kernel.microblock, kernel.resize
        key += kernel.ifm_block_depth, kernel.accumulator_bits, kernel.shram
        key.append(weights and (id(weights.traversal), weights.fast, weights.sparse))
        key.append(output and (output.axes, output.reverse, compute.output_rate(kernel, self.npu)))
        for data in kernel.places:
            key.append(data and (data.shape, data.dtype.itemsize))
            if isinstance(data, FeatureMap):
                burst = self.buses[data.region].burst_bytes
                key += data.region, data.is_bricked, data.stride_y, data.stride_x, data.stride_c
                for tile in data.tiles:
                    key.append((tile.rows, tile.columns, tile.base % burst))
        return tuple(key)

    def _form(self, chain: Sequence[Kernel]) -> Form:
        kernel, npu = chain[0], self.npu
        cutter = Cutter(chain, npu, self.buses)
        self._spend(cutter.job_count, (), kernel.offset)  # before making any
        blocks = cutter.blocks()
        jobs = whole_blocks = mac_cycles = 0
        output_cycles, reads, writes = 0.0, [], []
        streamed: dict[tuple[int, int], list[Move]] = {}
        for block in blocks:
            jobs += len(block.jobs)
            whole_blocks += block.completes
            output_cycles += block.output_cycles
            for job in block.jobs:
                mac_cycles += job.cycles
                if job.read:
                    reads.append(job.read)
            for place, move in block.streamed:
                streamed.setdefault((place, move.region), []).append(move)
            if block.write:
                writes.append(block.write)
        flows = [_flow(0, Channel.IFM, False, reads)] if reads else []
        flows += [_flow(place, Channel.IFM, False, moves) for (place, _), moves in streamed.items()]
        if writes:
            flows.append(_flow(len(chain) - 1, Channel.OFM, True, writes))
        macs = kernel.macs
        return Form(
            blocks=blocks,
            jobs=jobs,
            whole_blocks=whole_blocks,
            flows=flows,
            uses_array=cutter.uses_array,
            accumulator_blocks=_accumulator_blocks(kernel, npu),
            passes=ceil_div(kernel.shape.h, kernel.block.h) * ceil_div(kernel.shape.w, kernel.block.w),
            weight_count=weight_order(kernel, npu).stream_size(0) if kernel.weights else 0,
            mac_cycles=mac_cycles,
            output_cycles=output_cycles,
            macs=macs,
            padding_macs=macs and max(round(mac_cycles * compute.peak_macs(kernel, npu)) - macs, 0),
        )


def _move(buses: Mapping[int, Bus], sets: Sequence[Ranges]) -> Move | None:
    move = None
    for ranges in sets:
        if ranges.region != INTERNAL and ranges.length:
            part = buses[ranges.region].move(ranges)
            move = move + part if move else part
    return move


def _flow(place: int, channel: Channel, writes: bool, moves: Sequence[Move], times: int = 1) -> Flow:
    beats = bursts = 0
    for move in moves:
        beats += move.beats
        bursts += move.bursts
    return place, channel, moves[0].region, writes, beats * times, bursts * times


def _accumulator_blocks(kernel: Kernel, npu: Npu) -> float:
    if not npu.accumulator_bytes:
        return 2
    _, height, width, depth = map(min, kernel.block, kernel.shape)
    elements = (
        round_up(height, kernel.microblock.h) * round_up(width, kernel.microblock.w) * round_up(depth, BRICK)
    )
    size = elements * (4 if kernel.accumulator_bits <= 32 else 8)
    return min(max(npu.accumulator_bytes / size, 1), BUFFERED_JOBS)
