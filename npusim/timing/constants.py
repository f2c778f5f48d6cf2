"""The cycle model's fitted constants, and how they, an NPU and its memories configure the engine."""

import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from math import ceil, inf
from typing import Any

from npusim.hardware.npu import MOST_OUTSTANDING, PORTS, Npu
from npusim.hardware.system import Memory
from npusim.operations import BRICK
from npusim.timing.engine.tables import MEMORIES, ONE, Config, MemoryTiming
from npusim.weights.scales import RECORD_BYTES

CHAIN_SLOTS = 6  # into which the U85's chain buffer is divided; Vela
UNLIMITED = 1 << 60


def _fit(unit: str, low: int, high: int, *sets: str, otherwise: int = 0) -> Any:
    """A constant that is sought between two bounds, with a value for each of the sets that are named."""
    return field(default=otherwise, metadata={"unit": unit, "bounds": (low, high), "sets": sets})


@dataclass(frozen=True, slots=True)
class Fitted:
    """The set `U55` serves every U55 and U65, which have the same core, and `all` serves every NPU."""

    phase: int = _fit("percent", 45, 70, "all")  # of an adapter's pulse that has passed when the NPU starts
    issue: int = _fit("cycles", 0, 80, "all")  # that the parser spends on a kernel, beyond its words
    delay: int = _fit("cycles", 0, 32, "U55", "U85")  # from a memory's answer to the unit that waits for it
    operation: int = _fit("cycles", 0, 200, "U55", "U85")  # that the MAC array loses between operations
    drain: int = _fit("cycles", 0, 200, "U55", "U85")  # from a block's last product to the output stage
    scale_store: int = _fit("channels", 16, 48, "U55", "U85")  # whose scales a core's output stage holds
    job: int = _fit("cycles", 0, 16, "U55")  # that the MAC array loses between jobs
    release: int = _fit("cycles", 0, 100, "U55")  # from a job's last product until its IFM is replaced
    weight_buffer: int = _fit("beats", 80, 144, "U55")  # of each core
    read_buffer: int = _fit("beats", 112, 192, "U55")  # of the IFM's channel, and of the DMA's
    block: int = _fit("cycles", 0, 40, "U85")  # that the output stage loses between blocks
    fetch: int = _fit("cycles", 0, 32, "U85")  # from the start of a job to its first read
    sram_window: int = _fit("beats", 16, 40, "U85")  # of reads outstanding, for each SRAM port
    fast_prefetch: int = _fit("beats", 0, 40, "U85")  # that the fast decoder holds, beyond its buffer
    decode: int = _fit("bits per cycle", 28, 56, "U85", otherwise=32)  # into a standard decoder


def core_name(npu: Npu) -> str:
    """Which set of fitted constants an NPU has."""
    return "U85" if npu.is_u85 else "U55"


@cache
def fitted_for(npu: Npu) -> Fitted:
    text = files(__package__).joinpath("fitted.toml").read_text("utf-8")
    return from_sets(tomllib.loads(text), npu)


def from_sets(sets: Mapping[str, Mapping[str, int]], npu: Npu) -> Fitted:
    return Fitted(**sets["all"], **sets[core_name(npu)])


def configure(npu: Npu, fitted: Fitted, memories: Sequence[Memory], homes: Sequence[int]) -> Config:
    """`homes` has an index into `memories` for each region, or their number for the NPU's own memory.

    However small a buffer is said to be, it holds two bursts: one to use, and one to fill.
    """
    timing, sizes, rates, cores = npu.timing, npu.timing.buffers, npu.timing.decoder, npu.cores
    beat, burst = timing.bus_bytes, timing.burst_bytes

    def buffer(beats: int, bursts: int = burst) -> int:
        return max(beats * beat, 2 * bursts)

    def window(beats: int) -> int:
        return max(beats, burst // beat)

    ifm_beats, stream_beats = sizes.ifm or fitted.read_buffer, sizes.bypass or fitted.read_buffer
    output_buffer = max(timing.output_buffer_bytes * cores, 4 * burst, 1024)
    strip = min(timing.chain_buffer_bytes // CHAIN_SLOTS, output_buffer // 2)
    outputs = timing.u85_output_cycles
    described = [_memory(npu, fitted, memory, memories) for memory in memories]
    return Config(
        is_u85=npu.is_u85,
        cores=cores,
        beat_shift=beat.bit_length() - 1,
        limits=(*_port_limits(npu, memories), MOST_OUTSTANDING, MOST_OUTSTANDING),
        sram_window_beats=fitted.sram_window and window(fitted.sram_window * timing.sram.ports),
        command_buffer=buffer(sizes.commands, 64),
        weight_buffer=buffer(sizes.weights or fitted.weight_buffer * cores),
        fast_weight_buffer=buffer((sizes.fast_weights or 0) + fitted.fast_prefetch),
        scale_beats=max(sizes.scales * cores, 128 // beat),
        scale_store=fitted.scale_store * RECORD_BYTES * cores,
        ifm_beats=window(ifm_beats),
        ifm_buffer=npu.ifm_buffer_bytes,
        ifm_unit_bricks=timing.ifm_unit_bricks,
        ifm_jobs=4 if npu.is_u85 else 3,  # counted on the U85; two halves and the prefetch on the others
        stream_beats=window(stream_beats),
        stream_buffer=buffer(stream_beats) + timing.chain_buffer_bytes,
        strip=strip,
        dma_buffer=buffer(sizes.dma or fitted.read_buffer),
        accumulators=npu.accumulator_bytes,
        output_buffer=output_buffer,
        output_step=strip if npu.is_u85 else output_buffer // 2,
        output_width=2 if npu.is_u85 else 1,
        output_depth=min(ceil(1 / outputs.to8), BRICK) if outputs else 8 * cores,
        decoder_step=burst,
        decode_pace=int(8 * ONE / fitted.decode / rates.speed),
        zero_pace=round(ONE / rates.speed / rates.zero_weights / npu.weight_decoders),
        weight_pace=round(ONE / rates.speed / rates.weights / npu.weight_decoders),
        fast_byte_pace=round(ONE / rates.speed / rates.fast_bytes),
        fast_weight_pace=round(ONE / rates.speed / rates.fast_weights),
        mac_pace=round(ONE / timing.mac_speed),
        issue=fitted.issue,
        delay=fitted.delay,
        job=fitted.job,
        release=fitted.release,
        operation=fitted.operation,
        drain=fitted.drain,
        block=fitted.block,
        fetch=fitted.fetch,
        homes=tuple(homes),
        memories=described + [MemoryTiming()] * (MEMORIES - len(described)),
    )


def _limits(npu: Npu, memory: Memory) -> tuple[int, int]:
    """The reads and the writes that one port can have outstanding to a memory."""
    port = npu.timing.port(memory.port)
    reads, writes = port.max_reads, port.max_writes
    return min(memory.max_reads or reads, reads), min(memory.max_writes or writes, writes)


def _shares_port(memory: Memory, memories: Sequence[Memory]) -> bool:
    return sum(other.port == memory.port for other in memories) > 1


def _port_limits(npu: Npu, memories: Sequence[Memory]) -> list[int]:
    """A port with one memory takes on that memory's limits, which saves counting its bursts twice."""
    limits: list[int] = []
    for name in PORTS:
        alone = [m for m in memories if m.port == name and not _shares_port(m, memories)]
        limits += _limits(npu, alone[0] if alone else Memory(name, name))
    return limits


def _memory(npu: Npu, fitted: Fitted, memory: Memory, memories: Sequence[Memory]) -> MemoryTiming:
    beat, period = npu.timing.bus_bytes, memory.pulse_on + memory.pulse_off
    burst = min(memory.burst_bytes or npu.timing.burst_bytes, npu.timing.burst_bytes)
    is_rationed = memory.bandwidth * period >= burst  # an allowance of less than a burst would mean little
    return MemoryTiming(
        kind=PORTS.index(memory.port),
        is_external=memory.port == "ext" or memory.either_port,
        ports=memory.wired_ports(npu),
        burst_bytes=burst,
        latency=(memory.read_latency, memory.write_latency),
        limits=_limits(npu, memory) if _shares_port(memory, memories) else (0, 0),
        beat_pace=0 if is_rationed or not memory.bandwidth else round(ONE * beat / memory.bandwidth),
        period=period,
        pulse_on=memory.pulse_on,
        phase=memory.pulse_on * fitted.phase // 100,
        allowance=min(round(memory.bandwidth * period / beat * ONE), UNLIMITED) if is_rationed else UNLIMITED,
        repays=not memory.overdraws,
    )


def peak_bytes(npu: Npu, memory: Memory) -> float:
    """What all the ports to a memory can move in a cycle, reads and writes together."""
    period, bus = memory.pulse_on + memory.pulse_off, npu.timing.bus_bytes
    overdraft = npu.timing.burst_bytes / period if period and memory.overdraws else 0
    sides = 1 if memory.write_fault(npu) else 2
    return min((memory.bandwidth or inf) + overdraft, sides * bus) * memory.wired_ports(npu)
