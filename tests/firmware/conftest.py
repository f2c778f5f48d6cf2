"""Firmware for the tests: a piece of C on the example's start-up code."""

import itertools
from types import SimpleNamespace

import pytest

import npusim
from examples.build_firmware import build
from tests.support.tools import require_tools

# Every piece has the example network, a way to start it, and a clock.
PRELUDE = r"""
#include "corstone.h"
#ifdef HAS_MODEL
#include "model.h"
uint8_t arena[ARENA_SIZE] __attribute__((aligned(16)));
static void start(void) { npu_start(payload + HEADER_SIZE, sizeof payload - HEADER_SIZE, constants, arena); }
static uint32_t output(void)
{
    uint32_t hash = 0;
    for (int i = 0; i < OUTPUT_SIZE; i++) hash = hash * 31 + ((volatile uint8_t *)arena)[OUTPUT_OFFSET + i];
    return hash;
}
#endif
#define SYSTICK(n) WORD(0xE000E010 + 4 * (n))
#define ASM(...) __asm volatile(__VA_ARGS__)
#define NOINLINE __attribute__((noipa))
static uint32_t now(void) { WORD(0xE0001000) = 1; return WORD(0xE0001004); }
"""


@pytest.fixture
def firmware(tmp_path):
    """`firmware(c, board=..., program=...)` gives the path of an image."""
    require_tools("arm-none-eabi-gcc", "qemu-system-arm")
    numbers = itertools.count()

    def firmware(code, board="corstone-300", program=None, flags=("-O2",)):
        source = tmp_path / f"test{next(numbers)}.c"
        source.write_text("#define HAS_MODEL\n" * bool(program) + PRELUDE + code)
        return build(source, source.with_suffix(".elf"), board, program, flags)

    return firmware


@pytest.fixture
def boot(firmware):
    """`boot(c, board=..., program=..., **options of npusim.boot)` gives the result, and what it printed."""

    def boot(code, board="corstone-300", program=None, flags=("-O2",), **options):
        result = npusim.boot(firmware(code, board, program, flags), board, **options)
        lines = (line.split() for line in result.output.decode(errors="replace").splitlines())
        return result, SimpleNamespace(**{w[0]: int(w[1]) for w in lines if len(w) == 2 and w[1].isdigit()})

    return boot


@pytest.fixture(scope="session")
def network(example_for):
    """`network(npu)` gives the example's program, its cycles and the hash of its output for zeros."""

    def network(npu="ethos-u55-128"):
        program = example_for(npu, memory_mode="Shared_Sram")
        simulator = npusim.Simulator(program, "ideal")
        (output,) = simulator.run([0 * array for array in npusim.random_inputs(program)])
        digest = sum(byte * 31**power for power, byte in enumerate(reversed(output.tobytes()))) % 2**32
        return SimpleNamespace(program=program, cycles=simulator.time().cycles, output=digest)

    return network
