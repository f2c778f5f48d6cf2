"""The FVP shims, called as ExecuTorch's tests call them."""

import subprocess

import numpy as np
import pytest

import npusim
from npusim.firmware.shims import write_shims
from tests.formats.conftest import subject  # noqa: F401
from tests.formats.containers import delegate_blob, delegated

U55 = "FVP_Corstone_SSE-300_Ethos-U55"
RUNNER = "arm_test/arm_semihosting_executor_runner_corstone-300/arm_executor_runner"


@pytest.fixture
def fvp(tmp_path, subject):  # noqa: F811
    """Runs the subject's .pte, in a folder that has its inputs."""
    write_shims(tmp_path / "the shims")
    pte, *sides = delegated(subject, delegate_blob(subject.build("--output-format", "raw").model))
    (tmp_path / "program.pte").write_bytes(pte.pack(*sides))
    for number, array in enumerate(subject.inputs):
        array.tofile(tmp_path / f"i{number}.bin")

    def fvp(inputs="-i i0.bin -i i1.bin", macs=128):
        parameters = (
            f"ethosu.num_macs={macs}",
            "mps3_board.uart0.out_file='-'",
            f"cpu0.semihosting-cwd={tmp_path}",
            f"cpu0.semihosting-cmd_line='executor_runner -m program.pte -o out {inputs}'",
        )
        flags = [word for parameter in parameters for word in ("-C", parameter)]
        shims = tmp_path / "the shims"
        command = [shims / "bin" / U55, *flags, "-a", shims / RUNNER, "--timelimit", "120"]
        return subprocess.run(command, capture_output=True, text=True)

    return fvp


def test_it_writes_each_output(fvp, subject, tmp_path):  # noqa: F811
    assert fvp().returncode == 0
    for number, expected in enumerate(subject.expected):
        np.testing.assert_array_equal(np.fromfile(tmp_path / f"out-{number}.bin", np.int8), expected.ravel())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"macs": 64}, "compiled for ethos-u55-128"),
        ({"inputs": "-i i0.bin"}, "takes 2 input"),
        ({"inputs": "-i i0.bin -i program.pte"}, "bytes, but"),
        ({"inputs": "-i i0.bin -i absent.bin"}, "absent.bin"),
    ],
)
def test_a_failure_is_logged_as_executorch_would(fvp, options, cause):
    done = fvp(**options)
    assert done.returncode == 1 and done.stdout.startswith("E ") and cause in done.stdout


def test_each_shim_answers_version(tmp_path):
    shims = [path for path in write_shims(tmp_path) if path.parent.name == "bin"]
    assert len(shims) >= 3
    for shim in shims:
        assert (
            "npusim" in subprocess.run([shim, "--version"], capture_output=True, text=True, check=True).stdout
        )


def test_shims_replace_each_other_but_no_real_runner(tmp_path):
    assert write_shims(tmp_path) == write_shims(tmp_path)
    (tmp_path / RUNNER).write_bytes(b"\x7fELF")
    with pytest.raises(npusim.UsageError, match="not one of npusim's shims"):
        write_shims(tmp_path)
    assert (tmp_path / RUNNER).read_bytes() == b"\x7fELF"
