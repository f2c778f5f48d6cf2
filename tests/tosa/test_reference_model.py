"""Does a stream from Vela's TOSA front end give what TOSA's reference model gives?

The cases of a topic share one graph, since starting Vela costs more than compiling them.
"""

import numpy as np
import pytest

import npusim
from npusim.hardware.npu import NPUS, Family
from tests.support.matrix import on
from tests.support.releases import Fault, fault_of, since
from tests.tosa.cases import TOPICS
from tests.tosa.graph import Graph


def _saturated(x):
    return np.clip(x, -128, 127)


def _rounded_twice(a, b):
    product = a * b
    return product + (1 << 39) + np.where(product < 0, -(1 << 30), 1 << 30) >> 40


def _saturated_product(a, b):
    return np.clip(a * b, -(2**31), 2**31 - 1)


# Where Vela's stream asks for something else than TOSA: the families, and what the stream computes instead.
DEPARTURES = {
    "cast-int16-int8": ({Family.U55, Family.U65}, _saturated),
    "mul_32-40": (set(Family), _rounded_twice),
    "mul_32_overflow": ({Family.U55, Family.U65}, _saturated_product),
}
FAULTS = [
    Fault("^max_pool.*True", "u55|u65", "5.0", "5.1"),
    Fault("^tile", "u55", "5.0", "5.0", "misaligned"),
]


@on("u55-128", "u85-256")
@since("5.0")
@pytest.mark.parametrize("topic", TOPICS)
def test_outputs_equal_the_reference_model(topic, npu, tmp_path):
    family, graph, inputs = NPUS[npu].family, Graph(), {}
    for case in TOPICS[topic]:
        fault = fault_of(FAULTS, case.name, npu)
        if (case.u55 or family is Family.U85) and not (fault and fault.error):
            first = len(graph.samples)
            graph.seed(case.name)
            graph.output(case.build(graph, *case.arguments))
            inputs[case.name] = [sample.astype(np.int64) for sample in graph.samples[first:]]
    (tmp_path / "graph.tosa").write_bytes(graph.serialize())
    program = npusim.load(tmp_path / "graph.tosa", npu)

    # Vela gives depthwise weights that are an input its own shape for the same bytes.
    samples = [x.reshape(tensor.shape) for x, tensor in zip(graph.samples, program.inputs, strict=True)]
    outputs = npusim.Simulator(program).run(samples)

    wrong = []
    for name, output, expected in zip(inputs, outputs, graph.expected(), strict=True):
        families, instead = DEPARTURES.get(name, ((), None))
        if family in families:
            assert not np.array_equal(output, expected), f"Vela now follows TOSA in {name}"
            expected = instead(*inputs[name])
        if not np.array_equal(output, expected):
            wrong.append(name)
    assert inputs
    assert wrong == [name for name in inputs if fault_of(FAULTS, name, npu)]
