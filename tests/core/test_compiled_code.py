"""Is compiled code safe to cache, and right without this CPU's own instructions?"""

import os
import subprocess
import sys

import pytest

from npusim.jit.target import target
from tests.support.paths import ROOT

# The weight decoder is the quicker kernel to compile. Any stream that it finishes with shows that it ran.
DECODE = """
import numpy as np
from npusim.weights.standard import decode_standard
try:
    decode_standard(np.full(16, 255, np.uint8), np.zeros(8, np.int16))
except ValueError as error:
    print(error)
"""


def start(cache, **environment):
    environment = os.environ | {"NPUSIM_CACHE": str(cache)} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([sys.executable, "-c", DECODE], env=environment, text=True, **pipes)


def compiles(process):
    out, err = process.communicate(timeout=120)
    assert (process.returncode, out) == (0, "holds 0 weights, where the operation needs 8\n"), err
    return "Compiling" in err


def test_the_cache_survives_a_race_damage_and_another_cpu(tmp_path):
    racers = [start(tmp_path), start(tmp_path)]
    assert True in [compiles(racer) for racer in racers]
    (entry,) = (tmp_path / "kernels").iterdir()
    assert not compiles(start(tmp_path))

    assert compiles(start(tmp_path, NUMBA_CPU_NAME="generic"))
    (foreign,) = set((tmp_path / "kernels").iterdir()) - {entry}
    entry.write_bytes(foreign.read_bytes())
    assert compiles(start(tmp_path))

    damaged = bytearray(entry.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    entry.write_bytes(damaged)
    assert compiles(start(tmp_path))


def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert compiles(start(tmp_path / "file" / "cache"))


def test_what_the_compiler_prints_is_not_taken_for_code(tmp_path):
    assert compiles(start(tmp_path, NUMBA_DUMP_BYTECODE="1"))


AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}


@pytest.mark.parametrize(
    "cpu", [{"NPUSIM_PORTABLE": "1", "NUMBA_CPU_NAME": "generic"}, AVX2], ids=["portable", "AVX2"]
)
def test_the_forms_for_lesser_cpus_equal_the_reference(cpu):
    if cpu is AVX2 and not target().has("avx2"):
        pytest.skip("this CPU cannot run it")
    chosen = "past_32_bits or table_of_bytes or partial_brick or example_equals"
    files = "tests/core/test_arithmetic.py", "tests/test_simulator.py"
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", chosen]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | cpu, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert "9 passed" in done.stdout
