"""Every number of the cycle model. Documented ones come from Vela's source or Arm's driver."""

from functools import cache
from typing import NamedTuple

from npusim.hardware.npu import KIB, Family, Npu


class Design(NamedTuple):
    """Documented: what one size of NPU is built from."""

    burst_bytes: int
    # Output stage, in cycles per element. The kinds of work are listed in `compute.output_rate`.
    output_cycles: tuple[float, ...]
    ifm_bytes: int = 0  # U85 only; the others have two halves, sized by each operation
    accumulator_bytes: int = 0
    # U85 only: beats that each channel can have requested and not yet used.
    dma_beats: int = 0
    stream_beats: int = 0
    weight_beats: int = 0
    fast_weight_beats: int = 0
    ifm_beats: int = 0


# fmt: off
_DESIGNS = {
    "ethos-u55-32":   Design(64,  (2, 3, 3, 3, 4, 6, 1, 2, 1)),
    "ethos-u55-64":   Design(64,  (1, 1.5, 1.5, 1.5, 2, 3, 1/2, 1, 1)),
    "ethos-u55-128":  Design(64,  (3/4, 5/4, 3/4, 3/4, 1, 3/2, 1/4, 1/2, 1)),
    "ethos-u55-256":  Design(64,  (5/8, 9/8, 1/2, 3/8, 1/2, 3/4, 1/8, 1/4, 1)),
    "ethos-u65-256":  Design(128, (5/8, 9/8, 1/2, 3/8, 1/2, 3/4, 1/8, 1/4, 1)),
    "ethos-u65-512":  Design(128, (5/16, 9/16, 1/4, 3/16, 1/4, 3/8, 1/16, 1/8, 1/2)),
    "ethos-u85-128":  Design(256, (1/2, 1/2, 1/2, 1, 1, 1),          8 * KIB,   8 * KIB,  64,  64, 128, 128, 104),
    "ethos-u85-256":  Design(256, (1/4, 1/4, 1/4, 1/2, 1/2, 1/2),   16 * KIB,  16 * KIB, 104, 104, 128, 128, 128),
    "ethos-u85-512":  Design(256, (1/8, 1/8, 1/4, 1/2, 1/4, 1/4),   16 * KIB,  32 * KIB, 128, 128, 256, 256, 128),
    "ethos-u85-1024": Design(256, (1/16, 1/8, 1/4, 1/2, 1/8, 1/4),  16 * KIB,  64 * KIB, 256, 256, 416, 208, 256),
    "ethos-u85-2048": Design(256, (1/32, 1/16, 1/8, 1/4, 1/16, 1/8), 32 * KIB, 128 * KIB, 256, 256, 512, 256, 256),
}
# fmt: on

SHORT_BURST_BYTES = 64  # of commands and scales


class Fitted(NamedTuple):
    start: float = 100
    parse: float = 1
    command_bytes: float = 256
    bus: float = 4
    read: float = 8
    write: float = 8
    launch: float = 10
    job: float = 4
    drain: float = 20
    block: float = 4
    phase: float = 0
    weight_bytes: float = 1024
    dma_bytes: float = 1024
    ifm_bytes: float = 2048
    scale_bytes: float = 256
    decode: float = 8


def design(npu: Npu) -> Design:
    return _DESIGNS[npu.name]


@cache
def fitted(family: Family) -> Fitted:
    return Fitted()


def outstanding_limits(npu: Npu, port: str) -> tuple[int, int]:
    """The reads and writes that Arm's driver lets each AXI port have outstanding."""
    if npu.family is Family.U55:
        return 32, 16
    return (12, 16) if npu.family is Family.U85 and port == "sram" else (64, 32)
