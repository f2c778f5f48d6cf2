import pytest

import npusim
from npusim.host.child import Child
from npusim.host.reference import Reference, installed_interpreters
from tests.corpus.manifest import CORPUS, entries
from tests.support.comparison import difference
from tests.support.releases import as_in_source

RUNS, STATEFUL_RUNS = 2, 10


@pytest.fixture(scope="session")
def assert_equals_oracle():
    """`assert_equals_oracle(program, source, variant=None)` gives the oracle's outputs for each input.

    `source` is the manifest's path of a model, and `variant` the file of an edited copy to use instead.
    Each oracle runs once, whatever the model is compiled for.
    """
    described = {entry["file"]: entry for entry in entries("source")}
    child, known = Child(), {}

    def oracle(program, source, model):
        entry = described.get(source, {"oracle": "tflite-micro", "stateful": False})
        if entry["oracle"] not in installed_interpreters():
            pytest.skip(f"{entry['oracle']} is not installed")
        runs = [
            npusim.random_inputs(program, seed)
            for seed in range(STATEFUL_RUNS if entry["stateful"] else RUNS)
        ]
        with Reference(model, entry["oracle"], child=child) as reference:
            return [(inputs, reference.run(inputs)) for inputs in runs]

    def assert_equals_oracle(program, source, variant=None, check=True):
        key = source, variant is None
        if key not in known:
            known[key] = oracle(program, source, variant or CORPUS / source)
        simulator = npusim.Simulator(program, check=check)
        for run, (inputs, expected) in enumerate(known[key]):
            for tensor, actual, wanted in zip(program.outputs, simulator.run(inputs), expected, strict=True):
                fault = difference(as_in_source(actual, wanted, program.npu.name), wanted)
                assert not fault, f"{tensor.name}, on input {run}: {fault}"
        return [expected for _, expected in known[key]]

    yield assert_equals_oracle
    child.close()
