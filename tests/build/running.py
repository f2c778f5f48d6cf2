"""What every built program must do."""

import tempfile
from pathlib import Path

import numpy as np

import npusim
from npusim.checks.hazards import hazards
from npusim.operations import Kernel
from tests.support.comparison import difference

NPUS = [f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)] + ["ethos-u65-256", "ethos-u65-512"]


def kernels(program):
    return [operation for operation in program.streams[0].operations if isinstance(operation, Kernel)]


def arena_bytes(program):
    return program.streams[0].regions[1].size


def noise(tensor, seed=0):
    limits = np.iinfo(tensor.dtype)
    return np.random.default_rng(seed).integers(limits.min, limits.max, tensor.shape, tensor.dtype, True)


def assert_gives(program, inputs, expected):
    """It has no hazard, and gives these outputs, also once it has been saved and loaded."""
    assert not (found := hazards(program)), found[0]
    with tempfile.TemporaryDirectory() as folder:
        program.save(Path(folder, "built.npz"))
        loaded = npusim.load(Path(folder, "built.npz"))
    assert loaded.streams[0].commands == program.streams[0].commands
    for version in (program, loaded):
        outputs = npusim.Simulator(version, check=False).run(inputs)
        for output, wanted in zip(outputs, expected, strict=True):
            assert not (fault := difference(output, wanted)), fault
