"""The NPU's two memories, and which data lives in which."""

from enum import StrEnum
from typing import Literal

from npusim.errors import UsageError
from npusim.hardware.npu import Family, Npu

PortName = Literal["sram", "ext"]
PORTS: tuple[PortName, ...] = ("sram", "ext")


class MemoryMode(StrEnum):
    """Vela's names for where constants, the arena and the fast scratch live."""

    SRAM_ONLY = "Sram_Only"  # all in SRAM
    SHARED_SRAM = "Shared_Sram"  # constants and commands in external memory
    DEDICATED_SRAM = "Dedicated_Sram"  # only the fast scratch in SRAM

    @classmethod
    def _missing_(cls, value: object) -> "MemoryMode | None":
        return {mode.lower(): mode for mode in cls}.get(str(value).strip().lower())

    def port(self, purpose: str) -> PortName:
        """Where a buffer lives, given the value of its `Purpose`. Commands are constants."""
        if self is MemoryMode.SRAM_ONLY or purpose == "fast scratch":
            return "sram"
        return "ext" if purpose == "constants" or self is MemoryMode.DEDICATED_SRAM else "sram"

    def suits(self, npu: Npu) -> bool:
        return not (self is MemoryMode.DEDICATED_SRAM and npu.family is Family.U55)

    def require_to_suit(self, npu: Npu) -> None:
        if not self.suits(npu):
            raise UsageError(
                f"{npu} cannot write to external memory, as {self} needs; use Shared_Sram or Sram_Only"
            )

    @staticmethod
    def usual(npu: Npu) -> "MemoryMode":
        """What Vela and the evaluation kit choose."""
        return MemoryMode.SHARED_SRAM if npu.family is Family.U55 else MemoryMode.DEDICATED_SRAM
