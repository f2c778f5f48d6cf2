"""A run by layer, and its trace. Both are worked out when first asked for, since a sweep needs neither."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from npusim.analysis.layers import layering
from npusim.geometry import Box, ceil_div
from npusim.hardware.npu import PORTS
from npusim.operations import CommandStream, Dma, Kernel, Wait
from npusim.performance import collector_paused
from npusim.program import Program
from npusim.timing.engine import state
from npusim.timing.engine.tables import COMMAND_REGION
from npusim.timing.pipeline import StreamTiming
from npusim.timing.result import (
    STRETCH,
    Activity,
    Cause,
    Channel,
    LayerTiming,
    OperationSpan,
    Ports,
    Trace,
    Traffic,
    Transfer,
    Unit,
    utilisation,
)
from npusim.timing.templates import peak_macs, work_table

Ints = NDArray[np.int64]

# By the engine's numbers.
_CAUSES = tuple(Cause)
_CHANNELS = (
    *(Channel.COMMANDS, Channel.WEIGHTS, Channel.SCALES, Channel.IFM, Channel.IFM),
    *(Channel.DMA, Channel.DMA, Channel.OFM),
)
_UNITS = {state.DECODER: Unit.WEIGHT_DECODER, state.MAC: Unit.MAC, state.OUTPUT: Unit.OUTPUT}
_OPERANDS = "ifm", "ifm2", "ofm", "weights", "scales"
_KERNEL_CHANNELS = state.IFM, state.IFM, state.OFM, state.WEIGHTS, state.SCALES
_DMA_CHANNELS = state.DMA_READ, state.DMA_READ, state.DMA_WRITE, state.WEIGHTS, state.SCALES


def by_channel(beats: Iterable[int]) -> tuple[dict[Channel, int], dict[Channel, int]]:
    """Reads and writes, from the beats of each of the engine's channels."""
    sides: tuple[dict[Channel, int], dict[Channel, int]] = {}, {}
    for number, count in enumerate(beats):
        if count:
            side, channel = sides[number >= state.DMA_WRITE], _CHANNELS[number]
            side[channel] = side.get(channel, 0) + count
    return sides


class Layers:
    """`rerun` times the program's streams again, with tracing."""

    def __init__(
        self, program: Program, runs: Sequence[StreamTiming], rerun: Callable[[], Sequence[StreamTiming]]
    ) -> None:
        self._program, self._runs, self._rerun = program, runs, rerun

    def macs(self) -> int:
        return sum(run.stream.memo(_useful_macs) for run in self._runs)

    def causes(self) -> dict[Cause, int]:
        spent = sum((run.tallies["causes"].sum(axis=0) for run in self._runs), np.zeros(len(Cause), np.int64))
        return _costliest_first(spent.tolist())

    @collector_paused()
    def layers(self) -> tuple[LayerTiming, ...]:
        (names, owners), npu = layering(self._program), self._program.npu
        count = len(names)
        causes, macs = np.zeros((count, state.CAUSES), np.int64), np.zeros((count, 2), np.int64)
        beats = np.zeros((count, len(PORTS) + 1, state.CHANNELS), np.int64)
        starts, cycle = np.full(count, np.iinfo(np.int64).max), 0
        operations: list[list[tuple[int, int]]] = [[] for _ in range(count)]
        for number, (run, owner) in enumerate(zip(self._runs, owners, strict=True)):
            stream, spent = run.stream, run.tallies["causes"].sum(axis=1)
            np.add.at(causes, owner, run.tallies["causes"])
            np.minimum.at(starts, owner, cycle + np.cumsum(spent) - spent)
            np.add.at(macs, owner[:-1], _macs(run))
            _add_traffic(beats, run, owner)
            waits = [isinstance(template, Wait) for template in stream.templates]
            for layer, template, offset in zip(
                owner.tolist(), stream.template_of, stream.offsets, strict=False
            ):
                if not waits[template]:
                    operations[layer].append((number, offset))
            cycle += run.cycles

        @cache
        def traffic(moved: tuple[int, ...]) -> Traffic:  # thousands of layers can be alike
            return Traffic(npu.timing.bus_bytes, *by_channel(moved))

        found = []
        rows = zip(names, causes.tolist(), macs.tolist(), beats.tolist(), starts.tolist(), strict=True)
        for named, spent, (useful, padding), (sram, ext, _), start in rows:
            cycles = sum(spent)
            ports = Ports(traffic(tuple(sram)), traffic(tuple(ext)))
            share, own = utilisation(useful, cycles, npu), tuple(operations[named.index])
            figures = start, cycles, _costliest_first(spent), useful, padding, share, ports, own
            found.append(LayerTiming(named.name, named.operator, *figures, named.source))
        return tuple(found)

    def operation_ends(self) -> list[Ints]:
        """For each stream: the cycle at which each operation has had those that its layer is given for it."""
        ends, cycle = [], 0
        for run in self._runs:
            ends.append(cycle + np.cumsum(run.tallies["causes"].sum(axis=1)))
            cycle += run.cycles
        return ends

    @cached_property
    def _traced(self) -> list[tuple[StreamTiming, Ints, int]]:
        """Each stream's run, its operations' layers and its first cycle."""
        runs = self._rerun()
        starts = np.cumsum([0] + [run.cycles for run in runs]).tolist()
        return list(zip(runs, layering(self._program).owners, starts, strict=False))

    def stretches(self) -> NDArray[np.void]:
        parts = [np.zeros(0, STRETCH)]
        for run, owner, cycle in self._traced:
            spans = run.spans[run.spans["unit"] == state.UNITS]
            columns = cycle + spans["start"], cycle + spans["end"], owner[spans["number"]], spans["detail"]
            parts.append(np.rec.fromarrays(columns, dtype=STRETCH))
        return np.concatenate(parts)

    @collector_paused()
    def trace(self) -> Trace:
        trace = Trace([], [], [])
        for number, (run, owner, cycle) in enumerate(self._traced):
            _add_spans(trace, run, owner.tolist(), cycle)
            _add_operations(trace, number, run, owner.tolist(), cycle)
        for events in trace:
            events.sort(key=lambda event: event.start)
        return trace


def _costliest_first(spent: list[int]) -> dict[Cause, int]:
    costliest = sorted([(-cycles, cause) for cycles, cause in zip(spent, _CAUSES, strict=True) if cycles])
    return {cause: -cycles for cycles, cause in costliest}


def _useful_macs(stream: CommandStream) -> int:
    each = [template.macs if isinstance(template, Kernel) else 0 for template in stream.templates]
    return sum(map(each.__getitem__, stream.template_of))


def _macs(run: StreamTiming) -> Ints:
    """For each operation: the useful multiply-accumulates, and those that only fill the array."""
    stream = run.stream
    kinds = [
        (k.macs, peak_macs(k, stream.npu)) if isinstance(k, Kernel) else (0, 0) for k in stream.templates
    ]
    useful, peak = np.array(kinds, float).reshape(-1, 2)[stream.template_of].T
    padding = np.maximum(np.round(run.tallies["mac_active"][:-1] * peak) - useful, 0)
    return np.array([useful, padding], np.int64).T


def _add_traffic(beats: Ints, run: StreamTiming, owner: Ints) -> None:
    """To `beats`, by layer, port and channel. The last port stands for the NPU's own memory."""
    stream, bus_bytes = run.stream, run.stream.npu.timing.bus_bytes
    ports = np.array([*(PORTS.index(memory.port) for memory in run.memories), len(PORTS)])[list(run.homes)]
    table, templates = stream.memo(work_table), np.array(stream.template_of, np.intp)
    regions = np.stack([table[operand]["region"] for operand in _OPERANDS], axis=1)[templates]
    is_dma = np.array([isinstance(template, Dma) for template in stream.templates], bool)[templates, None]
    channels = np.where(is_dma, _DMA_CHANNELS, _KERNEL_CHANNELS)
    np.add.at(
        beats, (owner[:-1, None], ports[regions], channels), run.tallies["beats"][:-1, : len(_OPERANDS)]
    )
    fetched = -(-run.positions // bus_bytes)
    np.add.at(beats[:, ports[COMMAND_REGION], state.COMMANDS], owner, np.diff(fetched, prepend=0))


def _add_spans(trace: Trace, run: StreamTiming, owner: list[int], cycle: int) -> None:
    stream = run.stream

    @cache
    def box(template: int, index: int) -> Box:
        kernel = stream.templates[template]
        assert isinstance(kernel, Kernel)
        corner = []
        for size, step in zip(kernel.shape[:0:-1], kernel.block[:0:-1], strict=True):  # depth goes fastest
            index, place = divmod(index, ceil_div(size, step))
            corner.append((place * step, min(place * step + step, size)))
        return Box.spanning(*corner[::-1])

    for unit, number, detail, start, end, amount in run.spans[run.spans["unit"] != state.UNITS].tolist():
        start, end, layer = cycle + start, cycle + end, owner[number]
        if unit >= state.CHANNELS:
            block = box(stream.template_of[number], detail) if detail >= 0 else None
            trace.activities.append(Activity(_UNITS[unit], start, end, layer, block, amount))
        elif detail < len(run.memories):
            port, writes = run.memories[detail].port, unit >= state.DMA_WRITE
            trace.transfers.append(Transfer(port, _CHANNELS[unit], writes, start, end, amount, layer))


def _add_operations(trace: Trace, number: int, run: StreamTiming, owner: list[int], cycle: int) -> None:
    """A kernel is under way from when a unit first works on it. The DMAs follow one another."""
    stream, copied = run.stream, cycle
    issued, finished = (cycle + run.tallies[field].astype(np.int64) for field in ("issued", "finished"))
    work = run.spans[np.isin(run.spans["unit"], list(_UNITS))]
    begun = finished.copy()
    np.minimum.at(begun, work["number"], cycle + work["start"])
    heads = {link: links[0] for links in stream.chains.values() for link in links}
    for index, (template, offset) in enumerate(zip(stream.template_of, stream.offsets, strict=True)):
        if isinstance(stream.templates[template], Dma):
            start, copied = max(int(issued[index]), copied), int(finished[index])
            trace.activities.append(Activity(Unit.DMA, start, copied, owner[index], None, copied - start))
            trace.operations.append(OperationSpan(number, offset, start, copied, owner[index]))
        elif (head := heads.get(index)) is not None:
            trace.operations.append(
                OperationSpan(number, offset, int(begun[head]), int(finished[head]), owner[index])
            )
