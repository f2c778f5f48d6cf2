"""The eleven NPUs."""

import re
from dataclasses import dataclass, fields
from enum import Enum
from functools import cached_property

from npusim.errors import UsageError
from npusim.geometry import Shape4D
from npusim.units import KIB

ALIGNMENT = 16  # bytes: of regions, payloads, bricks and weights
TABLE_MEMORY = 2 * KIB
TABLE_SLOT = 256  # bytes: the smallest table, and the alignment of all
SUB_KERNEL = 8  # the widest and tallest dilated kernel that the MAC array takes in one pass


class Family(Enum):
    """The value is the product number in a payload's config word."""

    U55 = 0
    U65 = 1
    U85 = 2


@dataclass(frozen=True)
class Npu:
    family: Family
    macs: int  # 8-bit multiply-accumulates per cycle
    internal_bytes: int  # what a DMA can reach inside the NPU: one core's SHRAM, or U85's table memory
    microblocks: tuple[Shape4D, ...]  # the OFM shapes that one core's MAC array can work on at once
    cores: int = 1
    weight_decoders: int = 1
    ifm_buffer_bytes: int = 0  # U85 only: the others cut both of these out of their SHRAM
    accumulator_bytes: int = 0

    @cached_property
    def name(self) -> str:
        return f"ethos-{self.family.name.lower()}-{self.macs}"

    @cached_property
    def is_u85(self) -> bool:
        return self.family is Family.U85

    @cached_property
    def beat_bytes(self) -> int:
        return 8 if self.family is Family.U55 else 16

    @property
    def outstanding_kernels(self) -> int:
        """How many kernel operations can be unfinished before the command parser stalls."""
        return 2

    @property
    def outstanding_dmas(self) -> int:
        return {Family.U55: 1, Family.U65: 2, Family.U85: 4}[self.family]

    @property
    def max_blockdep(self) -> int:
        return 7 if self.is_u85 else 3

    @property
    def table_address(self) -> int:
        """Where the table memory begins in the internal region."""
        return self.internal_bytes - TABLE_MEMORY

    @cached_property
    def lends_table_memory(self) -> bool:
        """Whether an operation that uses no table may overwrite the table memory."""
        return self.family is Family.U55 and self.macs <= 64

    def __getstate__(self) -> dict[str, object]:
        """Without what is cached, since a sweep knows a program by its pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __str__(self) -> str:
        return self.name


def _shapes(*shapes: tuple[int, int, int]) -> tuple[Shape4D, ...]:
    return tuple(Shape4D(1, *shape) for shape in shapes)


def _u85(
    macs: int, microblocks: tuple[Shape4D, ...], decoders: int, ifm_kib: int, accumulator_kib: int
) -> Npu:
    return Npu(Family.U85, macs, TABLE_MEMORY, microblocks, 1, decoders, ifm_kib * KIB, accumulator_kib * KIB)


NPUS = {
    npu.name: npu
    for npu in (
        Npu(Family.U55, 32, 16 * KIB, _shapes((1, 1, 4))),
        Npu(Family.U55, 64, 16 * KIB, _shapes((1, 1, 8))),
        Npu(Family.U55, 128, 24 * KIB, _shapes((1, 2, 8))),
        Npu(Family.U55, 256, 48 * KIB, _shapes((2, 2, 8))),
        Npu(Family.U65, 256, 48 * KIB, _shapes((2, 2, 8))),
        Npu(Family.U65, 512, 48 * KIB, _shapes((2, 2, 8)), cores=2, weight_decoders=2),
        _u85(128, _shapes((1, 2, 8), (1, 1, 16)), decoders=1, ifm_kib=8, accumulator_kib=8),
        _u85(256, _shapes((1, 2, 16), (1, 4, 8), (2, 2, 8)), decoders=1, ifm_kib=16, accumulator_kib=16),
        _u85(512, _shapes((2, 2, 16), (1, 4, 16)), decoders=2, ifm_kib=16, accumulator_kib=32),
        _u85(1024, _shapes((2, 2, 32), (1, 4, 32), (2, 4, 16)), decoders=4, ifm_kib=16, accumulator_kib=64),
        _u85(2048, _shapes((2, 2, 64), (1, 4, 64), (4, 4, 16)), decoders=4, ifm_kib=32, accumulator_kib=128),
    )
}


def vela_spelling(name: str) -> str:
    """Vela's name for what people call `U55-128`, `Ethos_U55_128` or `Arm Ethos-U55 128`."""
    words = re.sub(r"[\s_-]+", "-", name.strip().lower())
    return re.sub(r"^(arm-)?(ethos-?)?u", "ethos-u", words)


def find_npu(name: "str | Npu") -> Npu:
    try:
        return NPUS[vela_spelling(str(name))]
    except KeyError:
        raise UsageError(f"unknown NPU {name!r}; choose one of {', '.join(NPUS)}") from None
