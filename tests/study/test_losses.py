"""Is what the advice says of a model true? Each test makes the change that it names, and times that."""

import numpy as np
import pytest

import npusim
from examples.tflite_builder import Quantisation
from npusim.performance import replace
from npusim.study.advice import LossKind, losses
from npusim.timing.accuracy import tie_margin
from tests.support.advice import assert_follows
from tests.support.operators import Operators

FAMILIES = ["ethos-u55-128", "ethos-u65-256", "ethos-u85-256"]


@pytest.fixture
def timed(compile_model):
    def timed(build, *arguments, npu="ethos-u55-128", system=None, **options):
        model = Operators()
        program = compile_model(model, build(model, *arguments), npu=npu, **options)
        return npusim.Simulator(program, program.system(overrides=system)).time()

    return timed


def of_kind(timing, kind):
    return [loss for loss in losses(timing) if loss.kind is kind]


def assert_saves(loss, before, after):
    """What was said, to within the cycle model's error."""
    error, saved = tie_margin(before.npu), 1 - after.cycles / before.cycles
    assert saved == pytest.approx(loss.cycles / before.cycles, abs=error)


def convolutions(model, depth, outputs=8):
    x = model.input((1, 32, 32, 8))
    for _ in range(3):
        x = model.conv(x, depth, 3, activation="RELU")
    return model.conv(x, outputs, 3)


@pytest.mark.parametrize("npu", FAMILIES)
@pytest.mark.parametrize(("depth", "better"), [(17, 16), (36, 32)])
def test_a_ragged_depth(timed, npu, depth, better):
    before, after = (timed(convolutions, each, npu=npu) for each in (depth, better))
    first = losses(before)[0]
    assert first.change == f"Train with {better} in place of {depth}"
    assert_saves(first, before, after)
    assert of_kind(after, LossKind.DEPTH) == []


def test_a_depth_that_the_task_fixes_is_left_alone(timed):
    assert of_kind(timed(convolutions, 17, 17), LossKind.DEPTH) == []


def stem(model, fold):
    x = model.input((1, 48 // fold, 48 // fold, fold * fold))
    return model.conv(model.conv(x, 32, 8 // fold, 2 // fold), 32)


def test_a_shallow_input_with_a_stride(timed):
    before, after = timed(stem, 1), timed(stem, 2)
    (loss,) = of_kind(before, LossKind.DEPTH)
    assert "2x2 pixels of the input into 4 channels" in loss.change
    assert_saves(loss, before, after)
    assert of_kind(after, LossKind.DEPTH) == []


def transposed(model, where):
    x = model.input((1, 3, 24, 32) if where == "input" else (1, 24, 32, 3))
    x = model.conv(model.transpose(x, (0, 2, 3, 1)) if where == "input" else x, 16, 3)
    if where == "between":  # a channel shuffle
        x = model.reshape(model.transpose(model.reshape(x, (768, 2, 8)), (0, 2, 1)), x.shape)
    x = model.conv(x, 16, 3)
    return model.transpose(x, (0, 3, 1, 2)) if where == "output" else x


@pytest.mark.since("5.0", "4.2")
@pytest.mark.parametrize("npu", FAMILIES[:2])
@pytest.mark.parametrize(
    ("where", "what"),
    [
        ("input", "The input is channels-first"),
        ("output", "The output is channels-first"),
        ("between", "between"),
    ],
)
def test_a_transposition(timed, npu, where, what):
    before, after = (timed(transposed, each, npu=npu, memory_mode="Shared_Sram") for each in (where, None))
    (loss,) = of_kind(before, LossKind.TRANSPOSITION)
    assert what in loss.what
    assert_saves(loss, before, after)
    assert of_kind(after, LossKind.TRANSPOSITION) == []


@pytest.mark.since("5.0", "4.2")
def test_an_input_that_is_needed_in_both_orders_cannot_be_given_in_the_other(timed):
    def both(model):
        x = model.input((1, 24, 24, 24))
        return model.add(model.conv(model.transpose(x, (0, 2, 3, 1)), 24), x)

    (loss,) = of_kind(timed(both), LossKind.TRANSPOSITION)
    assert "between layers" in loss.what


class Pruned(Operators):
    def weights(self, shape):
        return super().weights(shape) * (self.random.random(shape) < 0.1)


def dense(model):
    return model.fully_connected(model.fully_connected(model.input((1, 512)), 256), 64)


def test_weights_that_stream(timed, compile_model):
    before, in_sram = timed(dense), timed(dense, system={"place.constants": "sram"})
    (loss,) = losses(before)
    assert (loss.kind, loss.layers[0]) == (LossKind.WEIGHTS, 0)
    assert loss.change.startswith("Prune")
    assert 0.7 < 1 - in_sram.cycles / before.cycles < loss.saving
    assert [each.what.partition(",")[0] for each in losses(in_sram)] == [
        "The NPU waits for weights to be decoded"
    ]

    model = Pruned()
    program = compile_model(model, dense(model))
    pruned = npusim.Simulator(program).time()
    pruned_in_sram = npusim.Simulator(program, in_sram.system).time()
    assert 0.1 < 1 - pruned_in_sram.cycles / in_sram.cycles < losses(in_sram)[0].saving
    assert 0.3 < 1 - pruned.cycles / before.cycles < loss.saving
    assert not any("Prune" in each.change for each in losses(pruned))


def test_feature_maps_that_spill(timed):
    def sums(model):
        return model.add(model.input((1, 64, 64, 16)), model.input((1, 64, 64, 16)))

    slow = {"ext.bandwidth": 2}
    before = timed(sums, npu="ethos-u65-256", system=slow)
    after = timed(sums, npu="ethos-u65-256", system=slow, memory_mode="Shared_Sram")
    (loss,) = losses(before)
    assert loss.kind is LossKind.SPILLING
    assert 0.4 < 1 - after.cycles / before.cycles <= loss.saving
    assert of_kind(after, LossKind.SPILLING) == []


def bulge(model, depth):
    x = model.conv(model.input((1, 32, 32, 16)), depth, name="wide")
    return model.conv(model.conv(x, 16, 3, name="narrow"), 16)


def test_the_tensors_at_the_peak(timed):
    before, after = timed(bulge, 128), timed(bulge, 16)
    (loss,) = of_kind(before, LossKind.PEAK)
    assert loss.tensors[0] == ("wide", 32 * 32 * 128)
    needed = [npusim.check(timing.program).memory["sram"].needed for timing in (before, after)]
    assert 0.8 * loss.memory_bytes < needed[0] - needed[1] <= 1.1 * loss.memory_bytes
    assert loss not in losses(before, peak=False)


def test_a_peak_that_does_not_fit_comes_first(timed):
    for size, is_enough in ("64KB", True), ("8KB", False):
        first = losses(timed(bulge, 130, system={"sram.size": size}), peak=False)[0]
        assert (first.kind, first.is_needed) == (LossKind.PEAK, True)
        assert ("too little" not in first.change) == is_enough


def test_no_advice_depends_on_a_name(compile_model, tmp_path):
    model = Operators()
    program = compile_model(model, transposed(model, "input"))
    program.save(tmp_path / "raw.npz")
    arrays = dict(np.load(tmp_path / "raw.npz"))
    del arrays["npusim"]  # the names of layers and tensors
    np.savez(tmp_path / "bare.npz", **arrays)
    named, bare = (
        losses(npusim.Simulator(each).time()) for each in (program, npusim.load(tmp_path / "bare.npz"))
    )
    assert named and [(a.what, a.cycles) for a in named] == [(b.what, b.cycles) for b in bare]


def test_floats_at_the_edges(timed):
    def edges(model, are_floats):
        whole, real = Quantisation("int8", 1 / 32), Quantisation("float32")
        x = model.input(
            (1, 32, 32, 8), to=real if are_floats else whole, sample=model.noise((1, 32, 32, 8), whole)
        )
        x = model.conv(model.operator("QUANTIZE", [x], x.sample, to=whole) if are_floats else x, 16, 3)
        return model.operator("DEQUANTIZE", [x], x.sample, to=real) if are_floats else x

    before = timed(edges, True)
    first = losses(before)[0]
    assert first.change == "Export the model with integer inputs and outputs"
    assert_follows(first, before, timed(edges, False))


def time_of(path):
    return npusim.Simulator(npusim.load(path)).time()


@pytest.mark.corpus
def test_following_the_advice_on_17_channels(shared):
    before, after = (time_of(shared / f"cases/studies/{n}_channels_vela.tflite") for n in (17, 16))
    first = losses(before)[0]
    assert first.change == "Train with 16 in place of 17"
    assert_follows(first, before, after)


@pytest.mark.corpus
def test_following_the_advice_on_an_export_with_floats(shared):
    """The passes that it names leave only the stream, as tests/executorch shows with a real export."""
    before = time_of(shared / "cases/pte/cnn_debug_u55-128_et141/model.pte")
    quantise, stream, dequantise = before.program.nodes
    integers = replace(before.program, nodes=(stream,), inputs=quantise.outputs, outputs=dequantise.inputs)
    first = losses(before)[0]
    assert "integer inputs" in first.change
    assert_follows(first, before, npusim.Simulator(integers).time())


@pytest.mark.corpus
def test_following_the_advice_on_a_channels_first_export(shared):
    before, after = (
        time_of(shared / f"cases/pte/cnn_{n}_u55-128_et141/model.pte") for n in ("debug", "chlast")
    )
    (loss,) = (each for each in losses(before) if "channels_last" in each.change)
    assert_follows(loss, before, after)
    assert loss.cycles == pytest.approx(before.cycles - after.cycles, rel=tie_margin(before.npu))


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("case", "what"),
    [
        ("embedding_u85-256_et141", "64-bit inputs"),
        ("stream_state_u55-128_et141", "floats inside the model"),
    ],
)
def test_conversions_are_not_blamed_on_the_partitioner(shared, case, what):
    found = [loss for loss in losses(time_of(shared / f"cases/pte/{case}/model.pte")) if loss.saving]
    assert any(what in loss.what for loss in found)
    assert not any("delegates" in loss.change for loss in found)


@pytest.mark.corpus
def test_conversions_go_with_the_float_operator_that_needs_them(shared):
    timing = time_of(shared / "cases/pte/kv_init_u85-256_et160/model.pte")
    first = losses(timing)[0]
    own_ms = sum(each.ms for each in timing.cpu_operators if "index_put" in each.operator)
    assert first.what == "The CPU runs aten::index_put" and first.saving > own_ms / timing.latency_ms


@pytest.mark.since("5.2", "5.2")
def test_operators_on_the_cpu_are_ranked_with_the_rest(timed, monkeypatch):
    def refused(model):
        return model.pool(convolutions(model, 17), "MAX", kernel=2, stride=(2, 2))

    flags = {"vela_flags": ("--ignore-ops", "MAX_POOL_2D")}
    for cycles, kinds in (None, ["depth", "CPU operator"]), (10**7, ["CPU operator"]), (1, ["depth"]):
        monkeypatch.setattr("npusim.timing.latency.cpu_cycles", lambda *_, cycles=cycles: cycles)
        timing = timed(refused, **flags)
        found = losses(timing, peak=False)
        assert [loss.kind for loss in found] == kinds
        if kinds == ["CPU operator"]:
            assert found[0].what == "The CPU runs MAX_POOL_2D"
            assert found[0].saving == pytest.approx(timing.latency.cpu_ms / timing.latency_ms)
