"""Timing one stream. SimPy runs the parser and its two queues, and the engine all that lies between."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from npusim.errors import StreamError, UsageError
from npusim.hardware.npu import PORTS, Npu
from npusim.hardware.system import Memory
from npusim.isa.encoding import WORD
from npusim.jit import Native, record
from npusim.operations import INTERNAL, CommandStream, Dma, Operation, Queue, Wait
from npusim.timing.constants import Fitted, configure, fitted_for
from npusim.timing.engine import state
from npusim.timing.engine.state import DEADLOCK, DMA, GRANTED, KERNEL, LINK, NOTHING, PAUSED
from npusim.timing.engine.tables import COMMAND_REGION, MEMORIES, Config, Work
from npusim.timing.templates import work_table

MOST_EVENTS = 1 << 31  # about a minute's work; a denoiser of 1080p images on a U55-32 takes under half
FOREVER = 1 << 57

_ENGINE, _TALLY = record(state.Engine), record(state.Tally)
_advance = Native("npusim.timing.engine.control", "advance", _ENGINE, record(Work), np.int64, _TALLY)
# The engine begins with the parser's request and the clock, which Python reaches as plain words.
_ISSUE, _TEMPLATE, _NUMBER, _POSITION, _KERNELS, _DISPATCHED, _DMAS, _UNTIL, _NOW = range(9)

Process = Generator[simpy.Event, Any, None]


@dataclass(frozen=True, eq=False)
class StreamTiming:
    """What became of one stream. The arrays are described in `engine/state.py`."""

    stream: CommandStream = field(repr=False)
    memories: tuple[Memory, ...] = field(repr=False)  # those that it used
    homes: tuple[int, ...] = field(repr=False)  # the index of each region's; their number for the NPU's own
    positions: NDArray[np.int64] = field(repr=False)  # command bytes read up to each operation, and in all
    cycles: int
    counters: Mapping[str, int]  # under the names of the NPU's PMU events
    beats: NDArray[np.int64] = field(repr=False)  # by memory and channel
    tallies: NDArray[np.void] = field(repr=False)  # a `Tally` for each operation, and one for the stop
    spans: NDArray[np.void] = field(repr=False)  # each `Span`, if it was traced


def load_engine() -> None:
    """Compile it now if the cache lacks it, so that new worker processes need not each do so."""
    _advance.load()


def time_stream(
    stream: CommandStream,
    memories: Mapping[int, Memory],
    commands: Memory,
    fitted: Fitted | None = None,
    trace_cycles: int = 0,
) -> StreamTiming:
    """Time one job, given the memory of each region and that of the commands. The NPU starts it afresh."""
    env = simpy.Environment()
    pipeline = Pipeline(env, stream, memories, commands, fitted, trace_cycles)
    env.run(pipeline.stopped)
    return pipeline.timing()


class Pipeline:
    """An NPU that starts on a stream now. It never gets ahead of the environment's other processes.

    `stopped` is its interrupt. With `trace_cycles`, spans are kept, and no transfer's is longer than that.
    """

    def __init__(
        self,
        env: simpy.Environment,
        stream: CommandStream,
        memories: Mapping[int, Memory],
        commands: Memory,
        fitted: Fitted | None = None,
        trace_cycles: int = 0,
    ) -> None:
        self._env, self._stream = env, stream
        placed = (*memories.items(), (COMMAND_REGION, commands))
        self._memories, self._homes, config = _wire(stream.npu, fitted or fitted_for(stream.npu), placed)
        engines = np.zeros(1, _ENGINE)
        self._engine, self._words = engines[0], engines.view(np.int64).data
        self._engine["config"] = config
        self._positions = stream.memo(_positions)
        self._engine["command_bytes"], self._engine["trace_cycles"] = self._positions[-1], trace_cycles
        self._tallies = np.zeros(len(stream.offsets) + 1, _TALLY)
        self._advance = _advance.bound(engines, stream.memo(work_table), stream.bases, self._tallies)
        self._spans: list[NDArray[np.void]] = []
        self.stopped = env.process(self._parse())

    def _parse(self) -> Process:
        """The environment catches up with the engine at each wait, and before any other process's event."""
        env, words, advance = self._env, self._words, self._advance
        start = int(env.now)

        def catch_up() -> Process:
            yield env.timeout(start + words[_NOW] - env.now)
            words[_UNTIL] = int(min(env.peek() - start, FOREVER))

        yield from catch_up()
        for is_wait in self._requests():
            while (status := advance()) != GRANTED:
                self._attend(status)
                yield from catch_up()
            if is_wait:
                yield from catch_up()

    def _requests(self) -> Iterator[bool]:
        """Read each operation's commands, wait for as long as it asks or its queue is full, and issue it.

        It yields once it has written each request, and tells whether that is for a wait or the stop.
        """
        stream, request = self._stream, self._words
        most_kernels, most_dmas = stream.npu.outstanding_kernels, stream.npu.outstanding_dmas
        actions = [*map(_action, stream.templates)]
        actions = [actions[template] for template in stream.template_of]
        links = (number for number in reversed(range(len(actions))) if actions[number][0] in (LINK, KERNEL))
        last_kernel = next(links, None)  # which ends its chain, whatever it says
        kernels = dmas = 0  # issued so far
        for number, position in enumerate(self._positions[:-1].tolist()):
            issue, queue, outstanding = actions[number]
            if issue == KERNEL or number == last_kernel:  # one kernel at a time is cut into jobs
                issue = KERNEL
                request[_KERNELS], request[_DISPATCHED] = kernels + 1 - most_kernels, kernels
                kernels += 1
            elif issue == DMA:
                request[_DMAS] = dmas + 1 - most_dmas
                dmas += 1
            elif queue is Queue.KERNEL:
                request[_KERNELS] = kernels - outstanding
            elif queue is Queue.DMA:
                request[_DMAS] = dmas - outstanding
            request[_NUMBER], request[_POSITION] = number, position
            yield issue == NOTHING
            request[_ISSUE], request[_TEMPLATE] = issue, stream.template_of[number]

        request[_NUMBER], request[_POSITION] = len(actions), int(self._positions[-1])
        request[_KERNELS], request[_DMAS] = kernels, dmas  # the stop waits for everything
        yield True

    def _attend(self, status: int) -> None:
        engine = self._engine
        self._spans.append(engine["log"][: engine["logged"]].copy())
        engine["logged"] = 0
        if status == PAUSED and engine["events"] < MOST_EVENTS:
            return
        if status == PAUSED:
            fault = f"timing it takes more than npusim's limit of {MOST_EVENTS:,} steps"
        elif status == DEADLOCK:
            fault = "deadlock: every unit of the NPU waits for another"
        else:
            fault = "a chain reads more inputs from memory than the NPU can stream"
        raise StreamError(fault, [0, *self._stream.offsets][self._words[_NUMBER]])

    def timing(self) -> StreamTiming:
        """Up to now."""
        engine, npu, count = self._engine, self._stream.npu, len(self._memories)
        adapters = engine["adapters"].reshape(MEMORIES, -1)[:count]
        beats, bursts = (adapters[name].sum(axis=1) for name in ("beats", "bursts"))
        active = engine["units"]["active"].tolist()
        counters = {
            "NPU_ACTIVE": self._words[_NOW],
            "MAC_ACTIVE": active[state.MAC],
            "AO_ACTIVE": active[state.OUTPUT],
            "WD_ACTIVE": active[state.DECODER],
        }
        for number, port in enumerate(PORTS):
            name = port.upper() if npu.is_u85 else f"AXI{number}"
            behind = [index for index, memory in enumerate(self._memories) if memory.port == port]
            for event, table, channels in (
                ("RD_TRANS_ACCEPTED", bursts, slice(state.DMA_WRITE)),
                ("RD_DATA_BEAT_RECEIVED", beats, slice(state.DMA_WRITE)),
                ("WR_TRANS_ACCEPTED", bursts, slice(state.DMA_WRITE, None)),
                ("WR_DATA_BEAT_WRITTEN", beats, slice(state.DMA_WRITE, None)),
            ):
                counters[f"{name}_{event}"] = sum([sum(table[index, channels].tolist()) for index in behind])
        spans = engine["log"][:0].copy()
        if engine["trace_cycles"]:
            spans = np.concatenate([*self._spans, engine["log"][: engine["logged"]], engine["spans"]])
            spans = spans[spans["end"] > 0]
        given = self._stream, self._memories, self._homes, self._positions
        return StreamTiming(*given, counters["NPU_ACTIVE"], counters, beats, self._tallies, spans)


def _positions(stream: CommandStream) -> NDArray[np.int64]:
    """Along a path, commands are read each time that they are met."""
    if stream.basic_blocks:
        raise UsageError(
            "a stream with branches is timed along the path of a run; use Simulator.time or Device.time"
        )
    starts, end = (
        (stream.parsed[:-1], stream.parsed[-1]) if stream.parsed else (stream.offsets, len(stream.commands))
    )
    return np.append(np.asarray(starts, np.int64) + WORD, end)


def _action(template: Operation) -> tuple[int, Queue | None, int]:
    """What the parser issues for it, or else the queue that it waits for and how much may be left there."""
    if isinstance(template, Wait):
        return NOTHING, template.queue, template.outstanding
    return DMA if isinstance(template, Dma) else LINK if template.continues_chain else KERNEL, None, 0


@lru_cache
def _wire(
    npu: Npu, fitted: Fitted, placed: tuple[tuple[int, Memory], ...]
) -> tuple[tuple[Memory, ...], tuple[int, ...], np.void]:
    regions = dict(placed)
    regions.pop(INTERNAL, None)
    memories = tuple(dict.fromkeys(regions.values()))
    homes = tuple(memories.index(regions[n]) if n in regions else len(memories) for n in range(MEMORIES))
    return memories, homes, np.array([configure(npu, fitted, memories, homes)], record(Config))[0]
