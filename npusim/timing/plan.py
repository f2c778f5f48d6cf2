"""A stream as work for the NPU's units. Nothing here depends on how fast the memories are."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from npusim.hardware.npu import Npu
from npusim.operations import INTERNAL, ChainBuffer, Dma, Kernel, Ranges, Wait
from npusim.program import Stream
from npusim.timing.blocks import Block, Blocks
from npusim.timing.bursts import Bus, Move
from npusim.timing.constants import SHORT_BURST_BYTES
from npusim.timing.result import Channel
from npusim.weights.order import weight_order

COMMANDS = -1  # the pseudo-region of the command stream


class Flow(NamedTuple):
    """All the traffic of one channel of one operation."""

    offset: int
    channel: Channel
    writes: bool
    move: Move


class KernelWork(NamedTuple):
    """A kernel operation, or a chain of them, which the queue takes as one."""

    chain: tuple[Kernel, ...]
    blocks: list[Block]
    uses_array: bool
    ifm_slots: int
    accumulator_slots: int
    passes: int
    weights: Move | None  # for one pass
    weight_count: int  # in the longest stream, with filler, for one pass
    scales: Move | None
    mac_cycles: int
    output_cycles: float

    @property
    def offset(self) -> int:
        return self.chain[-1].offset


class DmaWork(NamedTuple):
    offset: int
    read: Move | None  # None inside the NPU
    write: Move | None
    indices: Move | None


Work = KernelWork | DmaWork | Wait


class Plan(NamedTuple):
    work: list[Work]
    commands: Move
    flows: list[Flow]


def plan(stream: Stream, buses: Mapping[int, Bus]) -> Plan:
    work: list[Work] = []
    flows: list[Flow] = []
    chain: list[Kernel] = []
    for operation in stream.operations:
        match operation:
            case Kernel():
                chain.append(operation)
                if not (operation.output and isinstance(operation.output.ofm, ChainBuffer)):
                    work.append(_kernel_work(chain, stream.npu, buses, flows))
                    chain = []
            case Dma():
                work.append(_dma_work(operation, buses, flows))
            case Wait():
                work.append(operation)
    if chain:
        work.append(_kernel_work(chain, stream.npu, buses, flows))
    return Plan(work, _short(buses[COMMANDS]).move(Ranges(COMMANDS, 0, len(stream.commands))), flows)


def _dma_work(dma: Dma, buses: Mapping[int, Bus], flows: list[Flow]) -> DmaWork:
    sides = dma.source, dma.destination, dma.indices and dma.indices.ranges.merged()
    moves = [buses[side.region].move(side) if side and side.region != INTERNAL else None for side in sides]
    flows += (Flow(dma.offset, Channel.DMA, i == 1, move) for i, move in enumerate(moves) if move)
    return DmaWork(dma.offset, *moves)


def _kernel_work(
    chain: Sequence[Kernel], npu: Npu, buses: Mapping[int, Bus], flows: list[Flow]
) -> KernelWork:
    kernel = chain[0]
    cutter = Blocks(chain, npu, buses)
    blocks = list(cutter)
    jobs = [job for block in blocks for job in block.jobs]

    for (place, move), times in Counter(read for job in jobs for read in job.reads).items():
        flows.append(Flow(chain[place].offset, Channel.IFM, False, _times(move, times)))
    for move, times in Counter(block.write for block in blocks if block.write).items():
        flows.append(Flow(chain[-1].offset, Channel.OFM, True, _times(move, times)))

    def parameters(channel: Channel, streams: Sequence[Ranges]) -> Move | None:
        if not streams:
            return None
        bus = buses[streams[0].region]
        move = (_short(bus) if channel is Channel.SCALES else bus).move(*streams)
        flows.append(Flow(kernel.offset, channel, False, _times(move, cutter.passes)))
        return move if move.beats else None

    records = kernel.output and kernel.output.records
    return KernelWork(
        chain=tuple(chain),
        blocks=blocks,
        uses_array=cutter.uses_array,
        ifm_slots=cutter.ifm_slots,
        accumulator_slots=cutter.accumulator_slots,
        passes=cutter.passes,
        weights=parameters(Channel.WEIGHTS, kernel.weights.streams if kernel.weights else ()),
        weight_count=weight_order(kernel, npu).stream_sizes()[0] if kernel.weights else 0,
        scales=parameters(Channel.SCALES, records.streams if records else ()),
        mac_cycles=sum(job.cycles for job in jobs),
        output_cycles=sum(block.output_cycles for block in blocks),
    )


def _times(move: Move, times: int) -> Move:
    return Move(move.region, move.beats * times, move.bursts * times)


def _short(bus: Bus) -> Bus:
    return bus._replace(burst_bytes=SHORT_BURST_BYTES)
