"""Files that vendors and Arm ship load, run and time. Each equals its golden, and its source's oracle."""

import numpy as np
import pytest

import npusim
from tests.corpus.manifest import CORPUS, entries

pytestmark = pytest.mark.corpus


def each(key):
    chosen = [entry for entry in entries("compiled") if entry.get(key)]
    return pytest.mark.parametrize("entry", chosen, ids=[entry["name"] for entry in chosen])


def load(entry):
    if entry["format"] != "raw":
        return npusim.load(CORPUS / entry["file"])
    regions = {
        int(n): CORPUS / at["file"] if "file" in at else at["size"] for n, at in entry["regions"].items()
    }

    def places(side, golden):
        found = [at for name, at in entry["layout"].items() if name.startswith(side)]
        sizes = [(CORPUS / file).stat().st_size for file in entry.get("golden", {}).get(golden, ())]
        return [f"{at['region']}:{at['offset']}:{at.get('size') or sizes[i]}" for i, at in enumerate(found)]

    tensors = {"inputs": places("input", "inputs"), "outputs": places("output", "expected")}
    return npusim.load(CORPUS / entry["file"], entry["npu"] or "ethos-u55-128", regions=regions, **tensors)


@each("file")
def test_loads_runs_and_times(entry):
    program = load(entry)
    assert entry["npu"] in (None, program.npu.name)
    simulator = npusim.Simulator(program)
    outputs = simulator.run(npusim.random_inputs(program))
    assert [(array.shape, array.dtype) for array in outputs] == [(t.shape, t.dtype) for t in program.outputs]
    timing = simulator.time()
    macs = sum(getattr(op, "macs", 0) for stream in program.streams for op in stream.operations)
    assert timing.cycles == sum(layer.cycles for layer in timing.layers) > macs / program.npu.macs / 2


@each("golden")
def test_equals_its_golden(entry):
    program, golden = load(entry), entry["golden"]
    files = zip(golden["inputs"], program.inputs, strict=True)
    outputs = npusim.Simulator(program).run(
        [np.fromfile(CORPUS / f, t.dtype).reshape(t.shape) for f, t in files]
    )
    assert [array.tobytes() for array in outputs] == [(CORPUS / f).read_bytes() for f in golden["expected"]]


@each("source")
def test_equals_the_oracle_of_its_source(assert_equals_oracle, entry):
    assert_equals_oracle(load(entry), entry["source"])
