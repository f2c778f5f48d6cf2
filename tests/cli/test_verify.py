import json
from pathlib import Path

import numpy as np

from npusim.hardware.npu import find_npu
from npusim.host.vela import compile_model
from tests.study.test_verify import residual_network, with_changed_bias
from tests.study.test_verify_faults import chain, raced, unstaged, with_blockdep, with_too_few_weights
from tests.support.operators import Operators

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


def test_a_layer_that_was_not_checked_is_no_pass(cli, tmp_path):
    model = Operators()
    x = model.conv(model.input((1, 4, 4, 4)), 4)
    source = model.save(tmp_path / "neg.tflite", model.unary(x, "NEG", to=x.quantisation))
    status, out, _ = cli("verify", source, "--npu", "U55-128", "--json", "result.json")
    assert status == 1 and "is not verified" in out
    assert json.loads(Path("result.json").read_text())["passed"] is False
    assert cli("verify", source, "--npu", NPU, "--allow-unchecked").status == 0


def test_a_faulty_build_is_a_finding(cli, tmp_path):
    source = chain(tmp_path / "chain.tflite")
    with_too_few_weights(unstaged(source)).save("short.npz")
    with_blockdep(unstaged(source), 3).save("raced.npz")
    for build, unchecked_status in (("short.npz", 1), ("raced.npz", 0)):
        status, out, err = cli("verify", source, "--compiled", build, "--json", "-")
        assert (status, json.loads(out)["first_mismatch"]["layer"]) == (1, "second")
        assert "is faulty" in err and "damaged" not in err
        assert cli("verify", source, "--compiled", build, "--no-check").status == unchecked_status


def test_an_excused_race_is_shown(cli, tmp_path):
    source, program = raced(tmp_path / "raced.tflite")
    program.save("raced.npz")
    status, out, err = cli("verify", source, "--compiled", "raced.npz", "--json", "-")
    assert status == 0 and "Vela left 1 race" in err
    assert json.loads(out)["warnings"][0]["cause"].startswith("read-after-write")
