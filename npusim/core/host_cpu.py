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


class Strip(NamedTuple):
    """Of how many pixels and bricks the sums fit in registers, beside the weights and an input."""

    pixels: int
    bricks: int
    unshared_pixels: int  # where each lane has an input of its own, which takes more registers
    wide_pixels: int  # where the sums also have 64 bits


def strip_shape() -> Strip:
    if target().has("avx512f"):
        return Strip(STRIP_PIXELS, STRIP_BRICKS, STRIP_PIXELS, STRIP_PIXELS)
    return Strip(6 if target().has("avx2") and not target().portable else 4, 1, 4, 2)


def has_split_vectors() -> bool:
    """AVX2's are two halves of 16 bytes, and most of its shuffles stay within each."""
    return target().has("avx2") and not target().has("avx512f")


def permutes_bytes() -> bool:
    return target().has("avx512vbmi") and not target().portable


def shuffles_bytes() -> bool:
    return target().has("avx2") and not target().portable


def has_masked_stores() -> bool:
    """Of bytes. Without them, LLVM would branch for each lane."""
    return target().has("avx512bw")


@cache
def dot_instruction(bits: int) -> Instruction | None:
    """None stands for the portable form, which NPUSIM_PORTABLE=1 selects on any CPU."""
    if target().portable:
        return None
    return next((i for i in INSTRUCTIONS if i.bits == bits and target().has(i.feature)), None)
