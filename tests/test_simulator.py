"""Does the Python API behave as the manual says?"""

import copy
import pickle
import subprocess
import sys
import time

import numpy as np
import pytest

import npusim
from npusim.host.reference import Reference
from npusim.operations import Kernel
from npusim.performance import replace
from npusim.simulator import SAMPLES_PER_TASK
from tests.support.operators import Operators


@pytest.fixture(scope="module")
def sim(example_for):
    return npusim.Simulator(example_for("ethos-u55-128"))


@pytest.fixture(scope="module")
def image(sim):
    return npusim.random_inputs(sim.program, 1)[0]


def test_the_example_equals_the_reference(example, sim):
    images = [npusim.random_inputs(sim.program, seed) for seed in range(3)]
    with Reference(example) as reference:
        expected = [reference.run(inputs)[0].tolist() for inputs in images]
    assert expected[0] != expected[1]
    assert [sim.run(inputs)[0].tolist() for inputs in images] == expected


def test_steps_write_one_block_at_a_time(sim, image):
    (expected,) = sim.run([image])
    kernels = [op for op in sim.program.streams[0].operations if isinstance(op, Kernel)]
    stem, steps = kernels[0], sim.steps([~image])
    before, after = (next(s.read(stem.output.ofm) for s in steps if s.operation is stem) for _ in range(2))
    changed, second = before != after, list(stem.blocks())[1]
    assert changed[second.slices].sum() == changed.sum() > 0

    boxes = [step.box for step in sim.steps([image]) if step.box]
    assert boxes == [box for kernel in kernels for box in kernel.blocks()]
    np.testing.assert_array_equal(sim.outputs()[0], expected)


def test_a_step_shows_regions_and_layers(sim, image):
    step = next(step for step in sim.steps([image], blocks=False) if step.box)
    assert step.layer.name == "stem"
    assert step.region(0).tobytes() == step.node.regions[0].buffer.content
    with pytest.raises(npusim.UsageError, match="no region 7"):
        step.region(7)


def test_outputs_outlive_the_next_run(sim, image):
    (first,) = sim.run([image])
    kept = first.copy()
    assert (sim.run([~image])[0] != kept).any()
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 70])
def test_a_data_set_equals_its_samples_one_by_one(sim, workers, count):
    images, done = np.random.default_rng(0).integers(-128, 128, (count, 96, 96, 3), np.int8), []
    (outputs,) = sim.run_many([images], done.append, workers=workers)
    assert (outputs.shape, sum(done)) == ((count, 1, 10), count)
    assert outputs.tolist() == [sim.run([image])[0].tolist() for image in images]


@pytest.mark.parametrize("change", [np.asfortranarray, lambda x: x[0], lambda x: x[:, ::-1].copy()[:, ::-1]])
def test_the_layout_of_an_input_does_not_matter(sim, image, change):
    np.testing.assert_array_equal(sim.run([change(image)])[0], sim.run([image])[0])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (lambda x: [x.astype(np.float32)], r"must be int8, not float32.*round\(x / 0.0078125\)"),
        (lambda x: [x.view(np.uint8)], "must be int8, not uint8"),
        (lambda x: [x.transpose(0, 3, 1, 2)], r"must have shape \(1, 96, 96, 3\), not \(1, 3, 96, 96\)"),
        (lambda x: [x.tolist()], "is a list; give a numpy array of int8"),
        (lambda x: [x, x], "takes 1 input.*, not 2"),
        (lambda x: {"image": x}, "give a list of numpy arrays"),
    ],
)
def test_a_wrong_input_is_named_and_never_cast(sim, image, inputs, message):
    with pytest.raises(npusim.UsageError, match=message):
        sim.run(inputs(image))


def test_each_question_imports_only_what_it_needs(example):
    script = f"""
import sys, npusim
sim = npusim.Simulator(npusim.load({str(example)!r}, "ethos-u55-128"))
heavy = lambda: sorted({{"llvmlite", "numba", "matplotlib"}} & set(sys.modules))
print(heavy())
sim.time()
sim.run(npusim.random_inputs(sim.program))
print(heavy())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == ["[]", "['llvmlite']"]


@pytest.mark.parametrize(
    "intrude",
    [
        lambda sim, x: sim.run([x]),
        lambda sim, x: sim.run_many([np.stack([x] * 4)], workers=2),
        lambda sim, x: next(sim.steps([x])),
        lambda sim, x: sim.reset(),
    ],
)
def test_steps_do_not_go_on_in_memory_that_was_used_meanwhile(sim, image, intrude):
    steps = sim.steps([image], blocks=False)
    next(steps)
    intrude(sim, ~image)
    with pytest.raises(npusim.UsageError, match="use a second Simulator"):
        next(steps)


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
    model = Operators()
    path = tmp_path_factory.mktemp("lstm") / "lstm.tflite"
    return npusim.load(model.save(path, model.lstm(model.input((1, 2, 8)), 8)), "ethos-u55-128")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda sim: pickle.loads(pickle.dumps(sim))])
def test_a_copy_takes_the_state_along_and_then_has_its_own(lstm, clone):
    sim, inputs = npusim.Simulator(lstm), npusim.random_inputs(lstm)
    first = sim.run(inputs)[0].tolist()
    cloned = clone(sim)
    ahead = [cloned.run(inputs)[0].tolist() for _ in range(2)]
    assert ahead == [sim.run(inputs)[0].tolist() for _ in range(2)]
    assert ahead[0] != first


@pytest.mark.parametrize("changes", [{}, {"variables": (), "may_hide_state": True}])
def test_a_data_set_carries_state_from_sample_to_sample(lstm, changes):
    sim = npusim.Simulator(replace(lstm, **changes), check=False)
    samples = np.random.default_rng(0).integers(-128, 128, (40, 1, 2, 8), np.int8)
    expected = [sim.run([sample])[0].tolist() for sample in samples]
    sim.reset()
    assert sim.run_many([samples], workers=3)[0].tolist() == expected


def test_an_interrupted_data_set_stops_within_a_sample(lstm, monkeypatch):
    runs = []

    def slow_after_one_task(device, inputs):
        runs.append(inputs)
        time.sleep(0.2 * (len(runs) > SAMPLES_PER_TASK))
        return device.outputs()

    def interrupt(done):
        raise KeyboardInterrupt

    monkeypatch.setattr("npusim.runtime.interpreter.Runtime.run", slow_after_one_task)
    with pytest.raises(KeyboardInterrupt):
        npusim.Simulator(lstm).run_many([np.zeros((1000, 1, 2, 8), np.int8)], interrupt)
    assert len(runs) < 2 * SAMPLES_PER_TASK
