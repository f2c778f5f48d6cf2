"""The eleven NPUs."""

from dataclasses import dataclass
from enum import Enum

from npusim.errors import UsageError


class Family(Enum):
    """The value is the product number in a payload's config word."""

    U55 = 0
    U65 = 1
    U85 = 2


@dataclass(frozen=True, slots=True)
class Npu:
    family: Family
    macs: int  # 8-bit multiply-accumulates per cycle
    internal_bytes: int  # what a DMA can reach inside the NPU: one core's SHRAM, or U85's table memory
    cores: int = 1
    weight_decoders: int = 1

    @property
    def name(self) -> str:
        return f"ethos-{self.family.name.lower()}-{self.macs}"

    @property
    def beat_bytes(self) -> int:
        return 8 if self.family is Family.U55 else 16

    def __str__(self) -> str:
        return self.name


KIB = 1024
NPUS = {
    npu.name: npu
    for npu in (
        Npu(Family.U55, 32, 16 * KIB),
        Npu(Family.U55, 64, 16 * KIB),
        Npu(Family.U55, 128, 24 * KIB),
        Npu(Family.U55, 256, 48 * KIB),
        Npu(Family.U65, 256, 48 * KIB),
        Npu(Family.U65, 512, 48 * KIB, cores=2, weight_decoders=2),
        Npu(Family.U85, 128, 2 * KIB),
        Npu(Family.U85, 256, 2 * KIB),
        Npu(Family.U85, 512, 2 * KIB, weight_decoders=2),
        Npu(Family.U85, 1024, 2 * KIB, weight_decoders=4),
        Npu(Family.U85, 2048, 2 * KIB, weight_decoders=4),
    )
}


def find_npu(name: "str | Npu") -> Npu:
    """Look up an NPU by Vela's name for it, in any letter case."""
    try:
        return NPUS[str(name).strip().lower()]
    except KeyError:
        raise UsageError(f"unknown NPU {name!r}; choose one of {', '.join(NPUS)}") from None
