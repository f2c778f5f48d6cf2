import json
from pathlib import Path

import numpy as np

from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from tests.study.test_verify import residual_network, with_changed_bias

NPU = "ethos-u55-128"


def test_a_right_build_passes_on_the_users_inputs(cli, tmp_path):
    source = residual_network(tmp_path / "net.tflite")
    for shape, samples in (((24, 24, 3), 1), ((3, 1, 24, 24, 3), 3)):
        np.save("x.npy", np.random.default_rng(0).integers(-128, 128, shape, np.int8))
        status, out, _ = cli("verify", source, "--npu", NPU, "-i", "x.npy", "--json", "result.json")
        result = json.loads(Path("result.json").read_text())
        assert (status, result["first_mismatch"], result["samples"]) == (0, None, samples)
        assert "matches net.tflite" in out


def test_a_wrong_build_is_a_finding(cli, tmp_path):
    source = residual_network(tmp_path / "net.tflite")
    changed = with_changed_bias(source, "stem", 0.4, 3)
    Path("wrong.tflite").write_bytes(compile_model(changed.read_bytes(), find_npu(NPU)).model)
    status, out, _ = cli("verify", source, "--compiled", "wrong.tflite", "--json", "result.json")
    wrong = json.loads(Path("result.json").read_text())["first_mismatch"]
    assert (status, wrong["layer"], wrong["actual"] - wrong["expected"]) == (1, "stem", 1)
    assert f"offset {wrong['stream_offset']:#x}" in out

    status, _, err = cli("verify", "wrong.tflite")
    assert status == 2
    assert "give its source model" in err
