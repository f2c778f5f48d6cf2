"""ExecuTorch's `arm_executor_runner`, as its Arm tests use it: a program and inputs in, outputs out.

The tests look for that firmware in a build folder, and give it a command line by semihosting. npusim puts
placeholders there, and does the runner's work itself.
"""

import argparse
from pathlib import Path
from typing import NoReturn

import numpy as np

from npusim.errors import UsageError
from npusim.hardware.npu import Npu

PLACEHOLDER = "npusim stands in for ExecuTorch's arm_executor_runner.\n"
PLACEHOLDER_PATHS = [
    Path("arm_test", f"arm_semihosting_executor_runner_{kernels}{board}", "arm_executor_runner")
    for kernels in ("", "portable-ops_")
    for board in ("corstone-300", "corstone-300-u65", "corstone-320")
]


class _RunnerParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"in the runner's command line, {message}")


def is_placeholder(image: Path) -> bool:
    with image.open("rb") as file:
        return file.read(len(PLACEHOLDER)) == PLACEHOLDER.encode()


def run(command_line: str, folder: Path, npu: Npu) -> None:
    """Carry out `executor_runner -m MODEL -o NAME [-i INPUT]...`, which writes NAME-0.bin and so on."""
    from npusim.loading import load  # not for `--version`, which the tests ask of every FVP
    from npusim.runtime.inputs import without_fixed
    from npusim.simulator import Simulator

    parser = _RunnerParser(add_help=False)
    parser.add_argument("-m", dest="model", required=True)
    parser.add_argument("-o", dest="output", required=True)
    parser.add_argument("-i", dest="inputs", action="append", default=[])
    given = parser.parse_args(command_line.split()[1:])
    program = load(folder / given.model, npu)
    if len(given.inputs) != (count := len(program.inputs) + len(program.fixed_inputs)):
        raise UsageError(f"the program takes {count} input(s), not {len(given.inputs)}")
    inputs = []
    for name, tensor in zip(without_fixed(program, given.inputs), program.inputs, strict=True):
        if len(data := np.fromfile(folder / name, np.uint8)) != tensor.nbytes:
            raise UsageError(f"{name} has {len(data):,} bytes, but {tensor.name} takes {tensor.nbytes:,}")
        inputs.append(tensor.from_memory(data))
    program.require_accepted()
    outputs = Simulator(program, check=False).run(inputs)  # the FVP looks for no hazards
    for number, (tensor, output) in enumerate(zip(program.outputs, outputs, strict=True)):
        tensor.to_memory(output).tofile(folder / f"{given.output}-{number}.bin")
