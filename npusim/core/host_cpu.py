"""What the kernels may use on this computer: special instructions, and vector registers."""

from functools import cache
from typing import NamedTuple

from npusim.core.launch import STRIP_BRICKS, STRIP_PIXELS
from npusim.jit.target import target


class Instruction(NamedTuple):
    feature: str
    bits: int  # of each factor
    lanes: int
    name: str  # in LLVM
    accumulates: bool


# Best first. LLVM aborts the process on an instruction that the CPU lacks.
INSTRUCTIONS = (
    Instruction("avx512vnni", 8, 16, "llvm.x86.avx512.vpdpbusd.512", True),
    Instruction("avxvnni", 8, 8, "llvm.x86.avx512.vpdpbusd.256", True),
    Instruction("avx512vnni", 16, 16, "llvm.x86.avx512.vpdpwssd.512", True),
    Instruction("avx512bw", 16, 16, "llvm.x86.avx512.pmaddw.d.512", False),
    Instruction("avx2", 16, 8, "llvm.x86.avx2.pmadd.wd", False),
    Instruction("sse2", 16, 4, "llvm.x86.sse2.pmadd.wd", False),
)


def strip_shape() -> tuple[int, int]:
    """Of how many pixels and bricks the sums fit in registers, beside the weights and an input."""
    return (STRIP_PIXELS, STRIP_BRICKS) if target().has("avx512f") else (STRIP_PIXELS // 2, 1)


def permutes_bytes() -> bool:
    return target().has("avx512vbmi") and not target().portable


def has_masked_stores() -> bool:
    """Of bytes. Without them, LLVM would branch for each lane."""
    return target().has("avx512bw")


@cache
def dot_instruction(bits: int) -> Instruction | None:
    """None stands for the portable form, which NPUSIM_PORTABLE=1 selects on any CPU."""
    if target().portable:
        return None
    return next((i for i in INSTRUCTIONS if i.bits == bits and target().has(i.feature)), None)
