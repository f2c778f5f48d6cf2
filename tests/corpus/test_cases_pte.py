"""Real exports of ExecuTorch 1.4.1 and 1.6.0 give their known answers. `make executorch` runs all of them."""

import json
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec

import numpy as np
import pytest

import npusim
from npusim.performance import replace
from tests.cli.conftest import cli  # noqa: F401
from tests.support.paths import SHARED

pytestmark = [pytest.mark.corpus, pytest.mark.usefixtures("shared")]

CASES = SHARED / "cases/pte"
MISCOMPILED = CASES / "mm_ffn_u55-128_et141"


def folders(pattern):
    found = sorted({path.parent for path in CASES.glob(f"*/{pattern}")} - {MISCOMPILED})
    return pytest.mark.parametrize("folder", found, ids=lambda folder: folder.name)


def arrays(folder, kind):
    return [np.load(path) for path in sorted(folder.glob(f"{kind}_*.npy"))]


def samples(folder, kind):
    """With a leading axis of calls."""
    has_steps = json.loads((folder / "meta.json").read_text())["opts"].get("steps")
    return [array if has_steps else array[None] for array in arrays(folder, kind)]


@contextmanager
def skipped_without_executorch():
    try:
        yield
    except npusim.HostError as error:
        if find_spec("executorch") or "needs ExecuTorch's kernels" not in str(error):
            raise
        pytest.skip("it has operators for ExecuTorch's kernels")


def with_pytorchs_upsampling(program):
    """The known answers ran CPU operators in PyTorch. ExecuTorch's kernel rounds ties otherwise."""

    def swapped(node):
        if getattr(node, "operator", None) != "aten::upsample_bilinear2d":
            return node
        torch, size = pytest.importorskip("torch"), node.outputs[0].shape[2:]
        resize = partial(torch.nn.functional.interpolate, size=size, mode="bilinear")
        return replace(node, kernel=lambda inputs: [resize(torch.tensor(inputs[0])).numpy()])

    return replace(program, nodes=tuple(map(swapped, program.nodes)))


@folders("tosa_0.npy")
def test_outputs_equal_those_with_tosas_reference_model(folder):
    with skipped_without_executorch():
        program = with_pytorchs_upsampling(npusim.load(folder / "model.pte"))
        outputs = npusim.Simulator(program).run_many(samples(folder, "input"))
    for output, expected in zip(outputs, samples(folder, "tosa"), strict=True):
        np.testing.assert_array_equal(output, expected, strict=True)


@folders("intermediates")
def test_every_delegate_is_verified_and_named(folder):
    program = npusim.load(folder / "model.pte", intermediates=folder / "intermediates")
    names = [layer.name for layer in npusim.Simulator(program).time().layers]
    assert not [name for name in names if "tosa_" in name or "rescale" in name]
    with skipped_without_executorch():
        assert npusim.verify(folder / "model.pte", program, samples(folder, "input")).passed


def test_a_miscompiled_export_is_blamed_at_its_first_wrong_layer():
    found = npusim.verify(
        MISCOMPILED / "model.pte", intermediates=MISCOMPILED / "intermediates"
    ).first_mismatch
    assert (found.operator, found.includes[0]) == ("aten.gelu", "aten_convolution_default")


def test_the_inputs_transposition_is_a_layer_of_its_own():
    folder = CASES / "cnn_debug_u55-128_et141"
    timing = npusim.Simulator(
        npusim.load(folder / "model.pte", intermediates=folder / "intermediates")
    ).time()
    assert [layer.name for layer in timing.layers] == [
        "0.0 (layout)",
        "0.0",
        "1",
        "2.0",
        "3",
        "3 (layout)",
        "5",
    ]
    assert timing.layers[0].cycles > 0.3 * timing.cycles
    assert timing.layers[-1].source.endswith("linear.py:134")


def test_the_intermediates_of_another_export_are_refused():
    with pytest.raises(npusim.UsageError, match="no TOSA graph with the weights and scales"):
        npusim.load(
            CASES / "cnn_chlast_u55-128_et141/model.pte",
            intermediates=CASES / "cnn_ptd_u85-256_et160/intermediates",
        )


def test_a_program_without_forward_runs_the_method_that_is_named():
    folder = CASES / "methods_u85-256_et160"
    with pytest.raises(npusim.UsageError, match="--method one of"):
        npusim.load(folder / "model.pte")
    (output,) = npusim.Simulator(npusim.load(folder / "model.pte", method="encode")).run(
        arrays(folder, "input")
    )
    np.testing.assert_array_equal(output, *arrays(folder, "torchq"))


def test_a_bundle_fails_if_its_case_does(cli):  # noqa: F811
    folder = CASES / "cnn_bundled_u55-128_et141"
    assert [cli("run", folder / name).status for name in ("model.bpte", "wrong_expected.bpte")] == [0, 1]


def test_a_loop_on_the_npu_runs_until_its_condition_fails():
    folder = CASES / "while_loop_u85_et141"
    a, b = inputs = arrays(folder, "input")
    while b.sum() > 0:
        a, b = a + b, b - 1
    outputs = npusim.Simulator(npusim.load(folder / "model.pte")).run(inputs)
    for output, expected in zip(outputs, (a, b), strict=True):
        np.testing.assert_allclose(output, expected, atol=0.1)
