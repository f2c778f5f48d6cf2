"""What a check reports."""

from dataclasses import dataclass
from enum import StrEnum

from npusim.geometry import Box
from npusim.operations import INTERNAL


class Kind(StrEnum):
    READ_AFTER_WRITE = "read-after-write"
    WRITE_AFTER_READ = "write-after-read"
    WRITE_AFTER_WRITE = "write-after-write"
    OVERRUN = "in-place overrun"
    OVERWRITTEN = "overwritten while needed"
    WRONG_TENSOR = "another tensor's bytes"
    NEVER_WRITTEN = "never written"
    OUT_OF_BOUNDS = "out of bounds"
    READ_ONLY = "write to read-only memory"
    MISALIGNED = "misaligned"
    REGISTER_UNSET = "register never set"
    BLOCK_FIT = "block does not fit"
    DRIVER = "refused by the driver"
    RUNTIME = "refused by the runtime"
    NPU_UNUSED = "NPU not used"
    MEMORY_MODE = "memory mode"
    TOO_BIG = "memory too small"


@dataclass(frozen=True)
class Site:
    """An operation's part in a finding."""

    node: int  # an index into Program.nodes
    offset: int | None  # in the node's stream; None for the host
    operation: str
    layer: str | None = None
    role: str | None = None  # IFM, weights, destination...
    box: Box | None = None  # of that role's feature map

    def __str__(self) -> str:
        """Without the layer, whose name may run to pages."""
        part = " ".join(str(detail) for detail in (self.role, self.box) if detail)
        where = self.operation + ("" if self.offset is None else f" at {self.offset:#x}")
        return f"the {part} of {where}" if part else where


@dataclass(frozen=True)
class Bytes:
    """`size` bytes of a region, which lie from `start` up to `end`."""

    region: int
    start: int
    end: int
    size: int

    def __str__(self) -> str:
        return f"{self.size:,} in {place(self.region)}, from {self.start:#x} up to {self.end:#x}"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    message: str
    fix: str
    sites: tuple[Site, ...] = ()  # in the order that they run
    bytes: Bytes | None = None
    tolerated: bool = False  # only a warning, such as a race that products ship with

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}; {self.fix}"


def place(region: int) -> str:
    return "the NPU's internal memory" if region == INTERNAL else f"region {region}"
