"""The cycle model's numbers, each with its unit: documented, counted or fitted.

Documented ones are in Vela's source or Arm's core driver. Counted ones are the only whole numbers that give
the published counts of beats, bursts and MAC-active cycles. Fitted ones have their values in fitted.toml.
"""

import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from npusim.hardware.npu import Npu
from npusim.hardware.system import Memory

# Documented.
STEP = 4  # cycles that the MAC array spends on a microblock, at the least
DOT = 8  # 8-bit products that each element of a microblock sums in a cycle
DIVIDE_CYCLES = 33  # per element
SCALE_BUFFER_BEATS = 16  # documented for the U85, and assumed for each core of the others
PLAIN_WEIGHTS = 8  # per cycle, from a standard decoder
ZERO_WEIGHTS = 32  # per cycle, from a standard decoder in long runs of zeros
FAST_BYTES = 32  # per cycle, into the U85's fast decoder
FAST_WEIGHTS = 64  # per cycle, out of it

# Counted.
SHORT_BURST_BYTES = 64  # of commands and scales
BUFFERED_JOBS = 4  # the most that the input buffer keeps track of; assumed for accumulated blocks too


class Buffers(NamedTuple):
    """The beats that each channel can have requested and not yet used."""

    dma: float
    bypass: int  # inputs that go straight to the output stage
    weights: float
    fast_weights: float
    ifm: int


def _fit(unit: str, low: float, high: float, only: str | None = None) -> Any:
    """A constant that is sought between two bounds, and drawn to their middle where the data is silent."""
    return field(default=(low + high) / 2, metadata={"unit": unit, "bounds": (low, high), "only": only})


@dataclass(frozen=True, slots=True)
class Fitted:
    """One set serves every U55 and U65, which have the same core, and another every U85."""

    start: float = _fit("cycles", 0, 200)  # until the first command is requested
    launch: float = _fit("cycles", 0, 40)  # from an operation being free to start to its first request
    bus: float = _fit("cycles", 0, 6)  # that the interconnect adds to a memory's latency
    delay: float = _fit("cycles", 0, 16)  # from a port's answer to the unit that waits for it
    job: float = _fit("cycles", 0, 16)  # that the MAC array loses between jobs
    operation: float = _fit("cycles", 0, 160)  # and between operations
    drain: float = _fit("cycles", 0, 120)  # from a block's last product to the output stage
    block: float = _fit("cycles", 0, 48)  # that the output stage loses between blocks
    decode: float = _fit("bits per cycle", 20, 40)  # that a standard decoder takes in
    lead: float = _fit("cycles", 0, 128)  # of a decoder's output that wait for the MAC array
    command_buffer: float = _fit("beats", 8, 24)
    weight_buffer: float = _fit("beats", 80, 160, "U55")  # of each core
    dma_buffer: float = _fit("beats", 96, 160, "U55")
    ifm_buffer: float = _fit("beats", 64, 192, "U55")
    write_beat: float = _fit("cycles", 1, 3, "U85")  # for which a written beat occupies an SRAM port
    phase: float = _fit("share", 0, 1)  # of a timing adapter's pulse that has passed when the NPU starts


def core_name(npu: Npu) -> str:
    """Which set of fitted constants an NPU has."""
    return "U85" if npu.is_u85 else "U55"


FIT_RESULTS = tomllib.loads(files(__package__).joinpath("fitted.toml").read_text("utf-8"))


@cache
def fitted_for(npu: Npu) -> Fitted:
    values = FIT_RESULTS["constants"][core_name(npu)]
    return Fitted(**{name: float(value) for name, value in values.items()})


def buffers(npu: Npu, fitted: Fitted) -> Buffers:
    if sizes := npu.timing.buffers:
        one_burst = npu.timing.burst_bytes // npu.timing.bus_bytes  # which is leaving
        return Buffers(sizes.dma - one_burst, sizes.bypass, sizes.weights, sizes.fast_weights, sizes.ifm)
    weights, ifm = fitted.weight_buffer * npu.cores, round(fitted.ifm_buffer)
    return Buffers(fitted.dma_buffer, ifm, weights, weights, ifm)


def burst_bytes(npu: Npu, memory: Memory) -> int:
    longest = npu.timing.burst_bytes
    return min(memory.burst_bytes or longest, longest)


def outstanding_limits(npu: Npu, memory: Memory) -> tuple[int, int]:
    """The reads and writes that one AXI port can have outstanding."""
    limits = npu.timing.port(memory.port)
    reads, writes = limits.max_reads, limits.max_writes
    return min(memory.max_reads or reads, reads), min(memory.max_writes or writes, writes)
